package ratelimit_test

import (
	"bytes"
	"context"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

type (
	wrapper     = func(http.Handler) http.Handler
	limiterFunc = func(int64, time.Duration, ...ratelimit.Option) (ratelimit.Limiter, error)
	requestEdit = func(*http.Request)
)

// rig makes limiters on one fake clock, which starts on a boundary of every window up to a day.
type rig struct {
	*ratelimittest.Clock
	t     *testing.T
	start time.Time
}

func newRig(t *testing.T) *rig {
	start := time.Date(2027, time.February, 1, 0, 0, 0, 0, time.UTC)
	return &rig{Clock: ratelimittest.NewClock(start), t: t, start: start}
}

// at sets the clock to d after its start.
func (g *rig) at(d time.Duration) { g.Advance(g.start.Add(d).Sub(g.Now())) }

func (g *rig) must(l ratelimit.Limiter, err error) ratelimit.Limiter {
	g.t.Helper()
	require.NoError(g.t, err)
	return l
}

func (g *rig) limiter(build limiterFunc, quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	g.t.Helper()
	return g.must(build(quota, window, append(opts, ratelimit.WithClock(hastyClock{g.Clock}))...))
}

func (g *rig) bucket(quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	g.t.Helper()
	return g.limiter(ratelimit.NewTokenBucket, quota, window, opts...)
}

func (g *rig) fixed(quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	g.t.Helper()
	return g.limiter(ratelimit.NewFixedWindow, quota, window, opts...)
}

// left returns what key may still spend.
func (g *rig) left(l ratelimit.Limiter, key string) int64 {
	g.t.Helper()
	d, err := l.Take(g.t.Context(), key, 0)
	require.NoError(g.t, err)
	return d.Remaining
}

// hastyClock skips a leaky bucket's delays, so that it can be counted like the other algorithms.
type hastyClock struct{ *ratelimittest.Clock }

func (hastyClock) SleepUntil(context.Context, time.Time) error { return nil }

// wrappedLimiter is a user's wrapper around another limiter.
type wrappedLimiter struct{ ratelimit.Limiter }

// ownLimiter hides a built-in limiter by dropping the context, so that the middleware has only the interface.
type ownLimiter struct{ ratelimit.Limiter }

func (l ownLimiter) Take(_ context.Context, key string, cost int64) (ratelimit.Decision, error) {
	return l.Limiter.Take(context.Background(), key, cost)
}

func (l ownLimiter) Adjust(_ context.Context, key string, receipt, delta int64) error {
	return l.Limiter.Adjust(context.Background(), key, receipt, delta)
}

// brokenLimiter fails every Take.
type brokenLimiter struct {
	ratelimit.Limiter
	err error
}

func (l brokenLimiter) Take(context.Context, string, int64) (ratelimit.Decision, error) {
	return ratelimit.Decision{}, l.err
}

// kindRig makes limiters of one kind, which admit their whole quota on a stopped clock.
type kindRig struct {
	*rig
	build limiterFunc
}

func (g kindRig) per(quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	g.t.Helper()
	return g.limiter(g.build, quota, window, opts...)
}

func (g kindRig) perMinute(quota int64, opts ...ratelimit.Option) ratelimit.Limiter {
	g.t.Helper()
	return g.per(quota, time.Minute, opts...)
}

var builtinKinds = map[string]limiterFunc{
	"token bucket":    ratelimit.NewTokenBucket,
	"fixed window":    ratelimit.NewFixedWindow,
	"sliding log":     ratelimit.NewSlidingLog,
	"sliding counter": ratelimit.NewSlidingCounter,
	"leaky bucket": func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		return ratelimit.NewLeakyBucket(quota, window, append(opts, ratelimit.WithBurst(max(quota, 1)))...)
	},
}

func onKind(t *testing.T, name string, build limiterFunc, test func(*testing.T, kindRig)) {
	t.Run(name, func(t *testing.T) { test(t, kindRig{newRig(t), build}) })
}

func onBuiltinKinds(t *testing.T, test func(*testing.T, kindRig)) {
	for name, build := range builtinKinds {
		onKind(t, name, build, test)
	}
}

// onKeyedKinds adds a user's own Limiter and a user's wrapper to the five algorithms.
func onKeyedKinds(t *testing.T, test func(*testing.T, kindRig)) {
	onBuiltinKinds(t, test)
	own := func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		l, err := ratelimit.NewTokenBucket(quota, window, opts...)
		return ownLimiter{l}, err
	}
	onKind(t, "own limiter", own, test)
	wrapped := func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		l, err := ratelimit.NewTokenBucket(quota, window, opts...)
		return wrappedLimiter{l}, err
	}
	onKind(t, "wrapper", wrapped, test)
}

// onAllKinds also adds FromRate, which has one count for all keys.
func onAllKinds(t *testing.T, test func(*testing.T, kindRig)) {
	onKeyedKinds(t, test)
	adapted := func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		perSecond := rate.Limit(float64(quota) / window.Seconds())
		return ratelimit.FromRate(rate.NewLimiter(perSecond, int(quota)), opts...)
	}
	onKind(t, "FromRate", adapted, test)
}

// testClient is where requests come from by default, and so also their default key.
const testClient = "192.0.2.1"

var silentHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func answering(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func enforcing(rules []ratelimit.Rule, opts ...ratelimit.MiddlewareOption) wrapper {
	return ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules }, opts...)
}

func enforcingOne(rule ratelimit.Rule, opts ...ratelimit.MiddlewareOption) wrapper {
	return enforcing([]ratelimit.Rule{rule}, opts...)
}

func costing(cost int64) func(*http.Request) int64 {
	return func(*http.Request) int64 { return cost }
}

func keyed(key string) ratelimit.KeyFunc {
	return func(*http.Request) (string, error) { return key, nil }
}

func fromPeer(address string) requestEdit {
	return func(r *http.Request) { r.RemoteAddr = address }
}

func withHeader(name string, lines ...string) requestEdit {
	return func(r *http.Request) { r.Header[http.CanonicalHeaderKey(name)] = lines }
}

func withMethod(method string) requestEdit { return func(r *http.Request) { r.Method = method } }

func withPath(path string) requestEdit { return func(r *http.Request) { r.URL.Path = path } }

func withContext(ctx context.Context) requestEdit {
	return func(r *http.Request) { *r = *r.WithContext(ctx) }
}

func requestWith(edits ...requestEdit) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = testClient + ":1000"
	for _, edit := range edits {
		edit(r)
	}
	return r
}

func hit(h http.Handler, edits ...requestEdit) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, requestWith(edits...))
	return w
}

// passing sends n requests and counts the 200s.
func passing(h http.Handler, n int, edits ...requestEdit) (passed int) {
	for range n {
		if hit(h, edits...).Code == http.StatusOK {
			passed++
		}
	}
	return passed
}

// passingAtOnce is passing with a goroutine for each request.
func passingAtOnce(h http.Handler, n int) int {
	var passed atomic.Int64
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { passed.Add(int64(passing(h, 1))) })
	}
	wg.Wait()
	return int(passed.Load())
}

// told is a response's status, RateLimit-Limit, -Remaining, -Reset and Retry-After.
type told struct {
	status                              int
	limit, remaining, reset, retryAfter string
}

func toldBy(w *httptest.ResponseRecorder) told {
	get := w.Header().Get
	return told{w.Code, get("RateLimit-Limit"), get("RateLimit-Remaining"), get("RateLimit-Reset"),
		get("Retry-After")}
}

// captureSlog collects what the default logger gets until the test ends.
func captureSlog(t *testing.T) *bytes.Buffer {
	logger, writer, flags := slog.Default(), log.Writer(), log.Flags()
	t.Cleanup(func() {
		slog.SetDefault(logger)
		log.SetOutput(writer) // SetDefault redirects package log, and does not undo that
		log.SetFlags(flags)
	})
	var logged bytes.Buffer
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	return &logged
}
