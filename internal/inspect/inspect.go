// Package inspect gives the module's other packages what they need from inside the root package and package
// policy. None of it belongs in the public API.
//
// Both packages hand over a value with methods, and not functions in variables. That lets the linker drop
// each method that a program never calls.
package inspect

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/forwarded"
	"github.com/ratelimit/ratelimit/internal/hook"
	"github.com/ratelimit/ratelimit/internal/track"
)

// Root is the root package's internals.
var Root = hook.Root.(interface {
	// Settings is what [Options] returns, field by field.
	Settings(options []ratelimit.MiddlewareOption) (ratelimit.ClientIP, forwarded.Trust, bool, ReportDenial)
	// TrackOption returns the option that makes a middleware feed a tracker.
	TrackOption(*track.Tracker) ratelimit.MiddlewareOption
	// LimitOf describes a limiter. To see inside a user's limiter, it takes cost 0 from it.
	LimitOf(context.Context, ratelimit.Limiter) track.Limit
	// Exchanges takes the arguments of [ratelimit.Enforce], and returns a function that makes exchanges.
	Exchanges(choose func(*http.Request) []ratelimit.Rule, options []ratelimit.MiddlewareOption) func() hook.Exchange
})

// ReportDenial tells the observer and the tracker about a request that was refused before it reached the
// middleware, either for its caller or else for its address.
type ReportDenial = func(r *http.Request, refusal ratelimit.Event, isOfCaller bool)

// Settings is what a list of middleware options sets.
type Settings struct {
	ClientIP     ratelimit.ClientIP
	Trust        forwarded.Trust // how ClientIP finds a request's client
	HasKey       bool            // whether the default key is other than the address
	ReportDenial ReportDenial
}

// Options reads a list of middleware options.
func Options(options []ratelimit.MiddlewareOption) Settings {
	clientIP, trust, hasKey, reportDenial := Root.Settings(options)
	return Settings{clientIP, trust, hasKey, reportDenial}
}
