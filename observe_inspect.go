package ratelimit

// This file shows the observer to package policy, which reports the requests that it denies.

import "github.com/ratelimit/ratelimit/internal/inspect"

func init() {
	inspect.Observer = func(options any) any { return newMiddleware(options.([]MiddlewareOption)).observe }
}
