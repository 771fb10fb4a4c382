package ratelimit_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests the batches of units with which Spend tops an estimate up.

func spendingOn(l ratelimit.Limiter, estimate int64) ratelimit.Rule {
	return limittest.Estimating(limittest.Rule(l, "k", estimate))
}

func usageNow(l ratelimit.Limiter) ratelimit.Usage {
	return must(ratelimit.ReadUsage(context.Background(), l, "k"))
}

// failingLimiter fails every call while err is set.
type failingLimiter struct {
	ratelimit.Limiter
	err error
}

func (l *failingLimiter) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	if l.err != nil {
		return ratelimit.Decision{}, l.err
	}
	return l.Limiter.Take(ctx, key, cost)
}

func (l *failingLimiter) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	if l.err != nil {
		return l.err
	}
	return l.Limiter.Adjust(ctx, key, receipt, delta)
}

func TestSpendWorksOnEveryKindOfLimiter(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(100)
		events := limittest.Handle(func(ctx context.Context) {
			for spent := int64(3); spent < 100; spent += 3 {
				d := must(ratelimit.Spend(ctx, 3))
				require.True(t, d.Allowed)
				require.Equal(t, 100-spent, d.Remaining)
			}
			assert.False(t, must(ratelimit.Spend(ctx, 3)).Allowed)
		}, spendingOn(l, 10))
		assert.EqualValues(t, 99, limittest.CostOf(events))
		assert.EqualValues(t, 1, g.left(l, "k"))
		for _, share := range []float64{0.05, 0.5, 0.99} {
			assert.True(t, slices.ContainsFunc(events, func(e ratelimit.Event) bool { return e.Crossed(share) }), share)
		}
	})
}

func TestSpendTellsOfTheTightestLimitInForce(t *testing.T) {
	g := newRig(t)
	dry := spendingOn(g.fixed(20, time.Minute, ratelimit.WithName("trial")), 10)
	dry.DryRun = true
	limittest.Handle(func(ctx context.Context) {
		g.Advance(10 * time.Second)
		want := ratelimit.Decision{Allowed: true, Limit: 100, Remaining: 95, ResetAfter: 50 * time.Second}
		assert.Equal(t, want, must(ratelimit.Spend(ctx, 5)))
		require.NoError(t, ratelimit.Settle(ctx, 5, "trial"))
		for _, cost := range []int64{1, 20, 1} { // The second needs a top-up.
			g.Advance(10 * time.Second)
			want.Remaining, want.ResetAfter = want.Remaining-cost, want.ResetAfter-10*time.Second
			assert.Equal(t, want, must(ratelimit.Spend(ctx, cost)))
		}
	}, dry, spendingOn(g.fixed(500, time.Hour), 10), spendingOn(g.fixed(100, time.Minute), 10), spendingOn(g.fixed(900, time.Hour), 10))
}

func TestATopUpLeavesMostOfTheLimitToOthers(t *testing.T) {
	l := newRig(t).fixed(1010, time.Minute)
	limittest.Handle(func(ctx context.Context) {
		must(ratelimit.Spend(ctx, 10))
		assert.EqualValues(t, 10, usageNow(l).Pending, "the estimate is enough")
		must(ratelimit.Spend(ctx, 100))
		assert.EqualValues(t, 10+1000/4, usageNow(l).Pending)
	}, spendingOn(l, 10))
}

func TestSpendTakesTheLastUnitsAndEarnsNoBan(t *testing.T) {
	g := newRig(t)
	l, wide := g.fixed(100, time.Minute, ratelimit.WithBan(time.Hour)), g.fixed(12, time.Minute)
	limittest.Handle(func(ctx context.Context) {
		must(l.Take(t.Context(), "k", 89))
		assert.True(t, must(ratelimit.Spend(ctx, 11)).Allowed, "a batch does not fit, but what is needed does")
		assert.False(t, must(ratelimit.Spend(ctx, 1)).Allowed)
	}, spendingOn(l, 10), spendingOn(wide, 10))
	g.Advance(time.Minute)
	limittest.Handle(func(ctx context.Context) {
		must(l.Take(t.Context(), "k", 90))
		assert.False(t, must(ratelimit.Spend(ctx, 50)).Allowed)
	}, spendingOn(l, 10))
	assert.Zero(t, usageNow(l).BannedUntil)
}

func TestUnspentUnitsOfATopUpLapse(t *testing.T) {
	for name, c := range map[string]struct {
		build        limiterFunc
		window, life time.Duration
	}{
		"at the end of a window":       {ratelimit.NewFixedWindow, time.Hour, time.Hour},
		"also of a sliding counter":    {ratelimit.NewSlidingCounter, time.Hour, time.Hour},
		"after a hundredth of a log":   {ratelimit.NewSlidingLog, time.Hour, 36 * time.Second},
		"but after no less than 0.1 s": {ratelimit.NewSlidingLog, time.Second, 100 * time.Millisecond},
	} {
		onKind(t, name, c.build, func(t *testing.T, g kindRig) {
			counting := &countingLimiter{Limiter: g.per(1000, c.window)}
			limittest.Handle(func(ctx context.Context) {
				must(ratelimit.Spend(ctx, 11))
				g.Advance(c.life - 1)
				must(ratelimit.Spend(ctx, 1))
				assert.EqualValues(t, 2, counting.takes.Load())
				g.Advance(1)
				assert.EqualValues(t, 988, must(ratelimit.Spend(ctx, 0)).Remaining)
				must(ratelimit.Spend(ctx, 1))
				assert.EqualValues(t, 3, counting.takes.Load())
			}, spendingOn(counting, 10))
		})
	}
}

func TestOnlyTheNewest128TopUpsCanBeRefunded(t *testing.T) {
	l := newRig(t).fixed(1000, time.Hour)
	stingy := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		d, err := l.Take(ctx, key, cost)
		d.Remaining = 0 // So each unit needs a top-up of its own.
		return d, err
	}}
	limittest.Handle(func(ctx context.Context) {
		for range 1 + 130 {
			must(ratelimit.Spend(ctx, 1))
		}
		require.NoError(t, ratelimit.Settle(ctx, 0))
	}, spendingOn(stingy, 1))
	assert.EqualValues(t, 2, usageNow(l).Used)
	assert.Zero(t, usageNow(l).Pending)
}

func TestSpendingThroughALimiterThatFails(t *testing.T) {
	run := func(story func(ctx context.Context, g *rig, l *failingLimiter)) (ratelimit.Usage, int64) {
		g := newRig(t)
		l := &failingLimiter{Limiter: g.limiter(ratelimit.NewSlidingLog, 1000, time.Hour)}
		events := limittest.Handle(func(ctx context.Context) { story(ctx, g, l) }, spendingOn(l, 10))
		return usageNow(l.Limiter), limittest.CostOf(events)
	}
	captureSlog(t)
	expect := func(cost int64, story func(context.Context, *rig, *failingLimiter)) {
		t.Helper()
		usage, reported := run(story)
		assert.Equal(t, ratelimit.Usage{Limit: 1000, Used: cost}, usage)
		assert.Equal(t, cost, reported)
	}
	failing := func(l *failingLimiter, call func() error) {
		t.Helper()
		l.err = errFlaky
		assert.ErrorIs(t, call(), errFlaky)
		l.err = nil
	}
	spend := func(ctx context.Context, cost int64) func() error {
		return func() error { _, err := ratelimit.Spend(ctx, cost); return err }
	}

	// A Spend that fails spends nothing, whether it needs a top-up or gives a lapsed one back.
	expect(11, func(ctx context.Context, g *rig, l *failingLimiter) {
		must(ratelimit.Spend(ctx, 11))
		failing(l, spend(ctx, 500))
		g.Advance(time.Minute)
		failing(l, spend(ctx, 0))
	})
	// A Settle that fails is made when the request ends.
	expect(4, func(ctx context.Context, _ *rig, l *failingLimiter) {
		must(ratelimit.Spend(ctx, 30))
		failing(l, func() error { return ratelimit.Settle(ctx, 4) })
	})
	// But it does not count as spent.
	expect(3, func(ctx context.Context, _ *rig, l *failingLimiter) {
		failing(l, func() error { return ratelimit.Settle(ctx, 50) })
		must(ratelimit.Spend(ctx, 3))
	})
	// What cannot be given back at the end stands, and is final.
	expect(10+16*11, func(ctx context.Context, _ *rig, l *failingLimiter) {
		must(ratelimit.Spend(ctx, 11))
		l.err = errFlaky
	})
}

func TestACapLeavesTheHeadroomOfOtherRulesOnTheCount(t *testing.T) {
	g := newRig(t)
	l := g.fixed(100, time.Minute)
	low := ratelimit.Rule{Limiter: l, Cost: costing(5), Headroom: 30}
	assert.Equal(t, http.StatusOK, hit(enforcing([]ratelimit.Rule{estimateOf(l, 1000), low})(silentHandler)).Code)
	assert.EqualValues(t, 30, g.left(l, testClient))
}

func TestACapThroughAWrapperLeavesRoomForOtherRules(t *testing.T) {
	for cost, want := range map[int64]int{5: http.StatusOK, 100: http.StatusTooManyRequests} {
		g := newRig(t)
		l := g.fixed(100, time.Minute)
		rules := []ratelimit.Rule{{Limiter: l, Cost: costing(cost)}, estimateOf(wrappedLimiter{l}, 1000)}
		assert.Equal(t, want, hit(enforcing(rules)(silentHandler)).Code)
	}
}
