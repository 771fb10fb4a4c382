package ratelimit

// This file has what internal/inspect gives to the module's other packages. The methods are documented there.

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/forwarded"
	"github.com/ratelimit/ratelimit/internal/hook"
	"github.com/ratelimit/ratelimit/internal/track"
)

type internals struct{}

func init() { hook.Root = internals{} }

func (internals) Settings(options []MiddlewareOption) (ClientIP, forwarded.Trust, bool, func(*http.Request, Event, bool)) {
	m := newMiddleware(options)
	return *m.client, m.client.trust, m.key != nil, m.reportDenial
}

func (internals) TrackOption(t *track.Tracker) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.tracker = t })
}

func (internals) LimitOf(ctx context.Context, limiter Limiter) track.Limit {
	described := describe(limiter)
	op := engine.Op{Count: described.Count}
	if op.Count == nil {
		op, _ = described.Measure(ctx, keyForAll) // If that fails, nothing is known of what is inside.
	}
	return track.Limit{Name: op.Name(), Count: op.Count, Limiter: limiter}
}
