package ratelimit_test

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestMiddlewareCountsDownThenRefuses(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		served := 0
		h := ratelimit.Middleware(g.perMinute(3))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			served++
		}))
		for _, remaining := range []string{"2", "1", "0"} {
			got := toldBy(hit(h))
			assert.Equal(t, told{200, "3", remaining, got.reset, ""}, got)
		}
		got := toldBy(hit(h))
		assert.Equal(t, told{429, "3", "0", got.reset, got.reset}, got)
		assert.Equal(t, 3, served)

		seconds, err := strconv.Atoi(got.retryAfter)
		require.NoError(t, err)
		g.at(time.Duration(seconds-1) * time.Second)
		assert.Equal(t, told{429, "3", "0", "1", "1"}, toldBy(hit(h)), "a second early")
		g.Advance(time.Second)
		assert.Equal(t, 200, hit(h).Code, "after Retry-After")
	})
}

// A lone plain rule takes a shortcut, and the same rule with a Cost function does not.
func TestALonePlainRuleAnswersAsAnyOther(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		opts := []ratelimit.MiddlewareOption{
			ratelimit.WithKey(ratelimit.KeyByHeader("X-API-Key")),
			ratelimit.WithHeaders(ratelimit.DefaultHeaders | ratelimit.LegacyHeaders | ratelimit.IETFHeaders),
		}
		plain := enforcingOne(ratelimit.Rule{Limiter: g.perMinute(5)}, opts...)(silentHandler)
		costed := enforcingOne(ratelimit.Rule{Limiter: g.perMinute(5), Cost: costing(1)}, opts...)(silentHandler)
		random := rand.New(rand.NewPCG(1, 2))
		for range 1000 {
			g.Advance(time.Duration(random.IntN(3000)) * time.Millisecond)
			key := withHeader("X-API-Key", []string{"", "a", "b"}[random.IntN(3)])
			require.Equal(t, hit(costed, key), hit(plain, key))
		}
	})
}

func TestALoneRefundRuleAnswersAsAnyOther(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		answers := func(cost func(*http.Request) int64) (all []any) {
			random, depth := rand.New(rand.NewPCG(1, 3)), 0
			g.Advance(time.Hour)
			var h http.Handler
			rule := ratelimit.Rule{Limiter: g.perMinute(5), Cost: cost, Refund: ratelimit.UnlessFailed}
			h = enforcingOne(rule, ratelimit.WithRefundWait(0, 0))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				for depth++; depth < 8 && random.IntN(3) > 0; { // These arrive while its charge is open.
					all = append(all, hit(h))
				}
				depth--
				w.WriteHeader([]int{http.StatusOK, http.StatusOK, http.StatusUnauthorized}[random.IntN(3)])
			}))
			for range 60 {
				g.Advance(10 * time.Second)
				all = append(all, hit(h))
			}
			return all
		}
		require.Equal(t, answers(costing(1)), answers(nil))
	})
}

func TestMiddlewareAdmitsExactlyTheQuotaInParallel(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		assert.Equal(t, 25, passingAtOnce(ratelimit.Middleware(g.perMinute(25))(silentHandler), 50))
	})
}

func TestMiddlewareTimelines(t *testing.T) {
	type burst struct {
		at           time.Duration
		sent, passed int
	}
	const s = time.Second
	boundary := func(second int) []burst {
		return []burst{{59900 * time.Millisecond, 10, 10}, {60 * s, 10, second}}
	}
	for name, c := range map[string]struct {
		build  limiterFunc
		quota  int64
		window time.Duration
		burst  int64
		bursts []burst
	}{
		"bucket refills": {ratelimit.NewTokenBucket, 1, s, 5,
			[]burst{{0, 7, 5}, {2 * s, 3, 2}, {10 * s, 10, 5}}},
		"bucket does not overfill": {ratelimit.NewTokenBucket, 5, s, 0, []burst{{0, 1, 1}, {10 * s, 10, 5}}},
		"bucket, clock back": {ratelimit.NewTokenBucket, 1, s, 10,
			[]burst{{10 * s, 9, 9}, {5 * s, 1, 1}, {10 * s, 1, 0}}},
		"fixed at a boundary":   {ratelimit.NewFixedWindow, 10, time.Minute, 0, boundary(10)},
		"log at a boundary":     {ratelimit.NewSlidingLog, 10, time.Minute, 0, boundary(0)},
		"counter at a boundary": {ratelimit.NewSlidingCounter, 10, time.Minute, 0, boundary(0)},
		"a day stays spent": {ratelimit.NewFixedWindow, 3, 24 * time.Hour, 0,
			[]burst{{0, 3, 3}, {19 * time.Hour, 1, 0}}},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t)
			var opts []ratelimit.Option
			if c.burst > 0 {
				opts = append(opts, ratelimit.WithBurst(c.burst))
			}
			h := ratelimit.Middleware(g.limiter(c.build, c.quota, c.window, opts...))(silentHandler)
			for _, b := range c.bursts {
				g.at(b.at)
				assert.Equal(t, b.passed, passing(h, b.sent), "at %v", b.at)
			}
		})
	}
}

func TestMiddlewareAfterTheClockGoesBackAnHour(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		h := ratelimit.Middleware(g.perMinute(5))(silentHandler)
		require.Equal(t, 2, passing(h, 2))
		g.Advance(-time.Hour)
		assert.Equal(t, 3, passing(h, 10))
		g.Advance(2 * time.Minute)
		assert.Equal(t, 5, passing(h, 10))
	})
}

func TestPerIPNeverRefusesAClientThatKeepsToTheRate(t *testing.T) {
	for _, gap := range []time.Duration{60 * time.Second, 90 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			h := ratelimit.PerIP(1, time.Minute)(silentHandler)
			for i := range 20 {
				require.Equal(t, 1, passing(h, 2), "call %d, one every %v", i, gap)
				time.Sleep(gap)
			}
		})
	}
}

func TestMiddlewareWeighsCosts(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(10)
		spend := func(cost int64) told {
			return toldBy(hit(enforcingOne(ratelimit.Rule{Limiter: l, Cost: costing(cost)})(silentHandler)))
		}
		assert.Equal(t, told{200, "10", "10", "0", ""}, spend(0))
		assert.Equal(t, "2", spend(8).remaining)
		got := spend(5)
		assert.Equal(t, told{429, "10", "2", got.retryAfter, got.reset}, got)
		assert.Equal(t, 200, spend(2).status)
	})
}

func TestMiddlewareGivesNoWaitForACostThatNeverFits(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		assert.Equal(t, told{429, "0", "0", "", ""},
			toldBy(hit(ratelimit.Middleware(g.perMinute(0))(silentHandler))))
		l := g.perMinute(3)
		for _, cost := range []int64{4, math.MaxInt32 + 2, math.MaxInt64} {
			h := enforcingOne(ratelimit.Rule{Limiter: l, Cost: costing(cost)})(silentHandler)
			assert.Equal(t, told{429, "3", "3", "", ""}, toldBy(hit(h)), "cost %d", cost)
		}
		assert.EqualValues(t, 3, g.left(l, testClient))
	})
}

// leakyHandler releases one request a second from a queue of two, on the system's clock.
func leakyHandler(t *testing.T) http.Handler {
	l, err := ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(2))
	require.NoError(t, err)
	return ratelimit.Middleware(l)(silentHandler)
}

func TestMiddlewareWaitsOutALeakyBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := leakyHandler(t), time.Now()
		assert.Equal(t, 200, hit(h).Code)
		assert.Zero(t, time.Since(start))
		second := make(chan int)
		go func() { second <- hit(h).Code }()
		synctest.Wait()
		assert.Equal(t, told{429, "2", "0", "1", "1"}, toldBy(hit(h)))
		assert.Equal(t, 200, <-second)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestMiddlewareEndsADelayWithItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := leakyHandler(t), time.Now()
		hit(h)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(300*time.Millisecond, cancel)
		assert.Equal(t, 503, hit(h, withContext(ctx)).Code)
		assert.Equal(t, 300*time.Millisecond, time.Since(start))

		assert.Equal(t, 200, hit(h).Code)
		assert.Equal(t, time.Second, time.Since(start), "the next caller has the place")
	})
}

func TestMiddlewareRefusesADelayPastTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := leakyHandler(t), time.Now()
		hit(h)
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		assert.Equal(t, 429, hit(h, withContext(ctx)).Code)
		assert.Zero(t, time.Since(start))
	})
}

func TestMiddlewareKeepsItsStateWhenItWrapsAgain(t *testing.T) {
	limit := ratelimit.PerIP(1, time.Hour)
	assert.Equal(t, 200, hit(limit(silentHandler)).Code)
	assert.Equal(t, 429, hit(limit(silentHandler)).Code)
}

func TestMiddlewareExemptsRequests(t *testing.T) {
	health := ratelimit.WithExempt(func(r *http.Request) bool { return r.URL.Path == "/health" })
	for name, limit := range map[string]wrapper{"no rules": enforcing(nil),
		"WithExempt": ratelimit.PerIP(0, time.Hour, health)} {
		w := hit(limit(answering(204)), withPath("/health"))
		assert.Equal(t, 204, w.Code, name)
		assert.Empty(t, w.Header(), name)
	}
}

func TestMiddlewareExemptsPreflights(t *testing.T) {
	limited := ratelimit.PerIP(1, time.Hour, ratelimit.WithExempt(ratelimit.IsPreflight))(silentHandler)
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		limited.ServeHTTP(w, r)
	})
	options, origin := withMethod(http.MethodOptions), withHeader("Origin", "https://app.example")
	asks := withHeader("Access-Control-Request-Method", "PUT")

	assert.Equal(t, 5, passing(h, 5, options, origin, asks))
	assert.Equal(t, 1, passing(h, 2, options), "a plain OPTIONS counts")
	assert.Zero(t, passing(h, 1, options, origin)+passing(h, 1, options, asks)+passing(h, 1, origin, asks))
	assert.Equal(t, "*", hit(h).Header().Get("Access-Control-Allow-Origin"))
	assert.Equal(t, 1, passing(h, 1, options, origin, asks), "a spent client may still ask")
}

func TestMiddlewarePanicsOnWiringMistakes(t *testing.T) {
	assert.PanicsWithError(t, "ratelimit: the limiter is nil", func() { ratelimit.Middleware(nil) })
	assert.Panics(t, func() { ratelimit.Enforce(nil) })
	assert.PanicsWithError(t, "ratelimit: quota -1 is not between 0 and 10^12",
		func() { ratelimit.PerIP(-1, time.Second) })
	assert.PanicsWithError(t, "ratelimit: window -1s is not between 1ns and 366 days",
		func() { ratelimit.PerIP(1, -time.Second) })
}

// headerSink is a ResponseWriter that allocates nothing itself.
type headerSink http.Header

func (s headerSink) Header() http.Header       { return http.Header(s) }
func (headerSink) Write(p []byte) (int, error) { return len(p), nil }
func (headerSink) WriteHeader(int)             {}

func TestMiddlewareAllocations(t *testing.T) {
	allocations := func(limit wrapper, edits ...requestEdit) float64 {
		h, w, r := limit(silentHandler), headerSink{}, requestWith(edits...)
		return testing.AllocsPerRun(200, func() {
			clear(w)
			h.ServeHTTP(w, r)
		})
	}
	assert.LessOrEqual(t, allocations(ratelimit.PerIP(1e6, time.Hour)), 1.0, "PerIP")
	assert.Zero(t, allocations(ratelimit.PerIP(1e6, time.Hour,
		ratelimit.WithHeaders(ratelimit.NoHeaders))), "no headers")
	assert.Zero(t, allocations(enforcing(nil)), "exempt")
	refunding := ratelimit.Rule{Limiter: must(ratelimit.NewFixedWindow(1e6, time.Hour)), Refund: ratelimit.UnlessFailed}
	assert.LessOrEqual(t, allocations(enforcingOne(refunding, ratelimit.WithHeaders(ratelimit.NoHeaders))), 1.0, "a refund")
	estimating := ratelimit.Rule{Limiter: refunding.Limiter, Estimate: true}
	assert.LessOrEqual(t, allocations(enforcingOne(estimating, ratelimit.WithHeaders(ratelimit.NoHeaders))), 1.0, "an estimate")
	assert.Zero(t, allocations(ratelimit.Middleware(must(ratelimit.NewInFlight(1)), ratelimit.WithHeaders(ratelimit.NoHeaders))), "in flight")
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		rules := []ratelimit.Rule{
			{Limiter: g.perMinute(1e6)},
			{Limiter: g.perMinute(1e6), Key: ratelimit.KeyByHeader("X-API-Key"), Cost: costing(2)},
			{Limiter: g.perMinute(1e6), Key: ratelimit.KeyForAll, Headroom: 10},
		}
		assert.LessOrEqual(t, allocations(enforcing(rules), withHeader("X-API-Key", "k")), 2.0, "three rules")
	})
}
