package ratelimit_test

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

func estimateOf(l ratelimit.Limiter, estimate int64) ratelimit.Rule {
	return ratelimit.Rule{Limiter: l, Cost: costing(estimate), Estimate: true}
}

func TestAnEstimateAboveTheLimitIsCapped(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		random := rand.New(rand.NewPCG(1, 10))
		for range 50 {
			l := g.perMinute(100)
			rule := estimateOf(l, []int64{101, 1024, math.MaxInt64}[random.IntN(3)])
			rule.Headroom, rule.DryRun = random.IntN(2)*random.IntN(100), random.IntN(4) == 0
			cost, during := random.Int64N(100), int64(-1)
			rules := []ratelimit.Rule{rule, {Limiter: g.perMinute(5)}}[:1+random.IntN(2)]
			w := hit(enforcing(rules)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				during = g.left(l, testClient)
				assert.NoError(t, ratelimit.Settle(r.Context(), cost))
			})))
			require.Equal(t, 200, w.Code, "%+v", rules)
			assert.EqualValues(t, rule.Headroom, during, "it takes all but the headroom")
			assert.Equal(t, 100-cost, g.left(l, testClient))
		}
	})
}

func TestACappedEstimateWaitsForTheWholeLimitAndPaysTheWholeCost(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		capped, exact := g.perMinute(100), g.perMinute(100)
		hit(estimating(capped, 1024)(settling(t, 1024)))
		hit(estimating(exact, 100)(settling(t, 1024)))
		refusal := toldBy(hit(estimating(capped, 1024)(silentHandler)))
		assert.Equal(t, toldBy(hit(estimating(exact, 100)(silentHandler))), refusal)
		wait := must(time.ParseDuration(refusal.retryAfter + "s"))
		assert.GreaterOrEqual(t, wait, 10*time.Minute)
		g.Advance(wait)
		assert.Equal(t, 1, passing(estimating(capped, 1024)(silentHandler), 2), "unsettled, the capped estimate stands")
	})
}

func TestReserveCapsItsEstimate(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(100)
		job := must(ratelimit.Reserve(t.Context(), l, "k", 1024))
		assert.True(t, job.Allowed)
		assert.Zero(t, g.left(l, "k"))
		require.NoError(t, job.Settle(t.Context(), 30))
		assert.EqualValues(t, 70, g.left(l, "k"))
		assert.Less(t, must(ratelimit.Reserve(t.Context(), l, "k", 1024)).RetryAfter, time.Hour)
	})
}

func TestWhatNoCapLetsThrough(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		noRoom := estimateOf(g.perMinute(100), 1024)
		noRoom.Headroom = 100
		for name, rule := range map[string]ratelimit.Rule{
			"quota 0":           estimateOf(g.perMinute(0), 1024),
			"all is headroom":   noRoom,
			"a final cost":      {Limiter: g.perMinute(100), Cost: costing(101)},
			"a refundable cost": {Limiter: g.perMinute(100), Cost: costing(101), Refund: ratelimit.UnlessFailed},
			"in flight":         estimateOf(must(ratelimit.NewInFlight(2)), 3),
			"wrapped in flight": estimateOf(wrappedLimiter{must(ratelimit.NewInFlight(2))}, 3),
		} {
			got := toldBy(hit(enforcingOne(rule)(silentHandler)))
			assert.Equal(t, 429, got.status, name)
			assert.Empty(t, got.retryAfter, name)
		}
		assert.False(t, must(ratelimit.Reserve(t.Context(), g.perMinute(0), "k", 9)).Allowed)
	})
}

func TestACapLeavesRoomForOtherRulesOnTheCount(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		for i, arrange := range []func(estimate, plain ratelimit.Rule) []ratelimit.Rule{
			func(estimate, plain ratelimit.Rule) []ratelimit.Rule { return []ratelimit.Rule{estimate, plain} },
			func(estimate, plain ratelimit.Rule) []ratelimit.Rule { return []ratelimit.Rule{plain, estimate} },
			func(estimate, _ ratelimit.Rule) []ratelimit.Rule { return []ratelimit.Rule{estimate, estimate} },
		} {
			l := g.perMinute(100)
			assert.Equal(t, 200, hit(enforcing(arrange(estimateOf(l, 1024), ratelimit.Rule{Limiter: l}))(silentHandler)).Code, i)
			assert.Zero(t, g.left(l, testClient), i)
		}
	})
}

// tenfoldLimiter is a user's wrapper that counts in smaller units than it is asked in.
type tenfoldLimiter struct{ ratelimit.Limiter }

func (l tenfoldLimiter) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	return l.Limiter.Take(ctx, key, 10*cost)
}

func (l tenfoldLimiter) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	return l.Limiter.Adjust(ctx, key, receipt, 10*delta)
}

func TestACapIsInTheUnitsOfAWrapper(t *testing.T) {
	g := newRig(t)
	l := g.fixed(105, time.Minute)
	assert.Equal(t, 200, hit(estimating(tenfoldLimiter{l}, 50)(settling(t, 3))).Code)
	assert.EqualValues(t, 75, g.left(l, testClient))
}

func TestCappedEstimatesTakeTurnsInAQueue(t *testing.T) {
	for name, wrap := range map[string]func(ratelimit.Limiter) ratelimit.Limiter{
		"built-in": func(l ratelimit.Limiter) ratelimit.Limiter { return l },
		"wrapper":  func(l ratelimit.Limiter) ratelimit.Limiter { return wrappedLimiter{l} },
		"own":      func(l ratelimit.Limiter) ratelimit.Limiter { return ownLimiter{l} },
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			queued := must(ratelimit.NewQueue(wrap(must(ratelimit.NewTokenBucket(100, time.Minute))), time.Hour, 9))
			assert.Equal(t, 4, passingAtOnce(estimating(queued, 1024)(silentHandler), 4), name)
			assert.Equal(t, 3*time.Minute, time.Since(start), name)
		})
	}
}

func TestACappedEstimateEarnsNoBanOnAnyStore(t *testing.T) {
	for _, store := range []ratelimit.Store{must(ratelimit.NewMemoryStore(0)), redisstore.New(redistest.Start(t).Client())} {
		g := newRig(t)
		for name, construct := range limittest.Algorithms {
			l := g.limiter(construct, 100, time.Minute, ratelimit.WithName(name), ratelimit.WithStore(store), ratelimit.WithBan(time.Hour))
			assert.Equal(t, 200, hit(estimating(l, 1024)(settling(t, 5))).Code, name)
			assert.Equal(t, 429, hit(estimating(l, 1024)(silentHandler)).Code, name)
			assert.Equal(t, 429, hit(estimating(wrappedLimiter{l}, 1024)(silentHandler)).Code, name)
			assert.False(t, must(ratelimit.Reserve(t.Context(), l, testClient, 1024)).Allowed, name)
			assert.EqualValues(t, 95, g.left(l, testClient), name)
		}
	}
}
