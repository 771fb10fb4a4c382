// Package limittest holds the tests that every store must pass, so that they are written once.
package limittest

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// Start is a boundary of every usual window.
var Start = time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC)

// Constructor makes a limiter of one algorithm.
type Constructor = func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error)

// Algorithms are the five by name. The leaky bucket has the quota for its burst, as the others do.
var Algorithms = map[string]Constructor{
	"token bucket": ratelimit.NewTokenBucket,
	"leaky bucket": func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		return ratelimit.NewLeakyBucket(quota, window, append([]ratelimit.Option{ratelimit.WithBurst(max(quota, 1))}, opts...)...)
	},
	"fixed window":    ratelimit.NewFixedWindow,
	"sliding log":     ratelimit.NewSlidingLog,
	"sliding counter": ratelimit.NewSlidingCounter,
}

// Calendar is a Constructor that takes a period in place of the window.
func Calendar(t *testing.T, period ratelimit.Period, zoneName string) Constructor {
	zone, err := time.LoadLocation(zoneName)
	require.NoError(t, err)
	return func(quota int64, _ time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		return ratelimit.NewCalendarWindow(quota, period, zone, opts...)
	}
}

// Backend is a store under test.
type Backend struct {
	NewStore func(*testing.T) ratelimit.Store
	Tick     time.Duration
}

// Memory is the memory store.
var Memory = Backend{Tick: time.Nanosecond, NewStore: func(t *testing.T) ratelimit.Store {
	store, err := ratelimit.NewMemoryStore(0)
	require.NoError(t, err)
	return store
}}

// fixture is a store and a fake clock. Its limiters have one name, which no other fixture has.
type fixture struct {
	*testing.T
	clock *ratelimittest.Clock
	store ratelimit.Store
	tick  time.Duration
	name  string
}

func (b Backend) fixture(t *testing.T) *fixture {
	return &fixture{T: t, clock: ratelimittest.NewClock(Start), store: b.NewStore(t), tick: b.Tick, name: rand.Text()}
}

func (f *fixture) options(opts ...ratelimit.Option) []ratelimit.Option {
	return append([]ratelimit.Option{ratelimit.WithClock(f.clock), ratelimit.WithStore(f.store), ratelimit.WithName(f.name)}, opts...)
}

func (f *fixture) limiter(construct Constructor, quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	f.Helper()
	l, err := construct(quota, window, f.options(opts...)...)
	require.NoError(f, err)
	return l
}

func (f *fixture) goTo(t time.Time) { f.clock.Advance(t.Sub(f.clock.Now())) }

func (f *fixture) at(sinceStart time.Duration) { f.goTo(Start.Add(sinceStart)) }

func (f *fixture) take(l ratelimit.Limiter, cost int64) ratelimit.Decision {
	f.Helper()
	return f.takeKey(l, "k", cost)
}

func (f *fixture) takeKey(l ratelimit.Limiter, key string, cost int64) ratelimit.Decision {
	f.Helper()
	d, err := l.Take(context.Background(), key, cost)
	require.NoError(f, err)
	return d
}

// passes returns how many of n unit calls pass.
func (f *fixture) passes(l ratelimit.Limiter, n int) (passed int) {
	f.Helper()
	for range n {
		if f.take(l, 1).Allowed {
			passed++
		}
	}
	return passed
}

func (f *fixture) reserve(l ratelimit.Limiter, estimate int64) (settle func(cost int64)) {
	f.Helper()
	r, err := ratelimit.Reserve(context.Background(), l, "k", estimate)
	require.NoError(f, err)
	require.True(f, r.Allowed)
	return func(cost int64) { require.NoError(f, r.Settle(context.Background(), cost)) }
}

// Rule charges cost to key.
func Rule(l ratelimit.Limiter, key string, cost int64) ratelimit.Rule {
	return ratelimit.Rule{
		Limiter: l,
		Key:     func(*http.Request) (string, error) { return key, nil },
		Cost:    func(*http.Request) int64 { return cost },
	}
}

// Serve sends one request through rules, and returns the response and what the observer saw.
func Serve(ctx context.Context, rules ...ratelimit.Rule) (w *httptest.ResponseRecorder, events []ratelimit.Event) {
	enforce := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules },
		ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) { events = append(events, e) }))
	w = httptest.NewRecorder()
	enforce(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).
		ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	return w, events
}

func (f *fixture) serve(rules ...ratelimit.Rule) (status int, retryAfter string) {
	w, _ := Serve(f.Context(), rules...)
	return w.Code, w.Header().Get("Retry-After")
}

// Run runs every shared test on b.
func (b Backend) Run(t *testing.T) {
	for _, set := range []map[string]func(*fixture){cases, togetherCases, quotaCases, debtCases, receiptCases} {
		for name, test := range set {
			t.Run(name, func(t *testing.T) { test(b.fixture(t)) })
		}
	}
	for algorithm, construct := range Algorithms {
		for _, set := range []map[string]func(*fixture, Constructor){casesForEachAlgorithm, togetherCasesForEachAlgorithm, quotaCasesForEachAlgorithm, receiptCasesForEachAlgorithm} {
			for name, test := range set {
				t.Run(algorithm+"/"+name, func(t *testing.T) { test(b.fixture(t), construct) })
			}
		}
		t.Run(algorithm+"/laws", func(t *testing.T) {
			require.NoError(t, ratelimittest.TestLimiter(b.Tick, func(quota int64, window time.Duration, clock ratelimit.Clock) (ratelimit.Limiter, error) {
				return construct(quota, window, b.fixture(t).options(ratelimit.WithClock(clock))...)
			}))
		})
	}
}
