package ratelimit

// This file makes the middleware.

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/track"
)

// PerIP returns middleware that limits each client address with a token bucket in memory. A client can send quota
// requests at once, and then quota more in each window. For a strict limit, give [Middleware] a [NewSlidingLog].
//
// Behind a proxy, add [WithClientIP]. PerIP panics on a quota or window that [NewTokenBucket] rejects.
func PerIP(quota int64, window time.Duration, opts ...MiddlewareOption) func(http.Handler) http.Handler {
	l, err := NewTokenBucket(quota, window, WithLogger(newMiddleware(opts).logger))
	if err != nil {
		panic(err)
	}
	return Middleware(l, opts...)
}

// Middleware returns middleware that charges l one unit for each request, and answers 429 when l refuses.
// The key is the client's address, unless [WithKey] sets another. It panics if l is nil.
func Middleware(l Limiter, opts ...MiddlewareOption) func(http.Handler) http.Handler {
	if l == nil {
		panic(errNilLimiter)
	}
	rules := []Rule{{Limiter: l}}
	return Enforce(func(*http.Request) []Rule { return rules }, opts...)
}

// Enforce returns middleware that applies several limits to each request. It calls choose for the request's
// rules, and charges all of them or none. A refused request gets a 429 with the longest of the waits.
// A request with no rules is exempt.
//
// Enforce does not change the slice, so choose can return the same one each time. You must not change it
// while the request runs. Enforce panics if choose is nil.
func Enforce(choose func(*http.Request) []Rule, opts ...MiddlewareOption) func(http.Handler) http.Handler {
	if choose == nil {
		panic(errorf("Enforce needs a function that chooses the rules"))
	}
	// All state is made here: gorilla/mux calls the function below on every request.
	m := newMiddleware(opts)
	m.choose = choose
	if m.tracker != nil {
		m.tracker.NoteIPv6Prefix(m.client.IPv6Prefix)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
}

type middleware struct {
	choose       func(*http.Request) []Rule
	exempt       func(*http.Request) bool
	key          KeyFunc
	client       *ClientIP
	headers      Headers
	showDecision bool
	onRefusal    func(http.ResponseWriter, *http.Request, Decision)
	onError      func(http.ResponseWriter, *http.Request, error)
	observe      func(*http.Request, Event)
	tracker      *track.Tracker
	refundWait   *engine.Queue
	logger       *slog.Logger

	proxyHinted atomic.Bool
	errorLog    rate.Sometimes
}

var defaultRefundWait = engine.Queue{MaxWait: 5 * time.Second, MaxWaiters: 100}

func newMiddleware(opts []MiddlewareOption) *middleware {
	m := &middleware{client: &ClientIP{}, headers: DefaultHeaders, refundWait: &defaultRefundWait}
	m.errorLog.Interval = 10 * time.Second
	for _, opt := range opts {
		opt.apply(m)
	}
	return m
}
