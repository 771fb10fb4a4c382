package ratelimit_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests when the charges of a running request become final, and that the observer hears of each once.

func costsOf(events []ratelimit.Event) (costs []int64) {
	for _, e := range events {
		costs = append(costs, e.Cost)
	}
	return costs
}

func TestTheTopUpOfAnEstimateOfZeroIsOpen(t *testing.T) {
	l := newRig(t).fixed(1000, time.Minute)
	limittest.Handle(func(ctx context.Context) {
		must(ratelimit.Spend(ctx, 1))
		assert.Zero(t, usageNow(l).Used)
		assert.Positive(t, usageNow(l).Pending)
	}, spendingOn(l, 0))
}

func TestSpendTakesTheLastUnitsWhicheverRuleComesFirst(t *testing.T) {
	for _, first := range []int{0, 1} {
		g := newRig(t)
		l := g.fixed(100, time.Minute)
		rules := []ratelimit.Rule{spendingOn(l, 10), spendingOn(g.fixed(12, time.Minute), 10)}
		limittest.Handle(func(ctx context.Context) {
			must(l.Take(t.Context(), "k", 89))
			assert.True(t, must(ratelimit.Spend(ctx, 11)).Allowed)
		}, rules[first], rules[1-first])
	}
}

func TestSpendDoesNotMindALeakyBucketsDelay(t *testing.T) {
	l := newRig(t).limiter(ratelimit.NewLeakyBucket, 1, time.Hour, ratelimit.WithBurst(100))
	limittest.Handle(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		assert.True(t, must(ratelimit.Spend(ctx, 11)).Allowed)
	}, spendingOn(l, 10))
}

func TestSpendIsTooLateOnceTheHandlerHasReturned(t *testing.T) {
	g := newRig(t)
	l := &failingLimiter{Limiter: g.fixed(100, time.Minute)}
	var kept context.Context
	limittest.Handle(func(ctx context.Context) { kept = ctx }, spendingOn(l, 10))
	_, err := ratelimit.Spend(kept, 20)
	assert.ErrorIs(t, err, ratelimit.ErrSettled)

	l.err = errFlaky
	require.Error(t, ratelimit.Settle(kept, 5))
	l.err = nil
	_, err = ratelimit.Spend(kept, 20)
	assert.ErrorIs(t, err, ratelimit.ErrSettled, "also after a Settle that failed")
	assert.EqualValues(t, 90, g.left(l, "k"))
}

func TestATopUpThatLapsesAfterAFailedSettleGivesBackOnlyItsOwnUnits(t *testing.T) {
	g := newRig(t)
	l := &failingLimiter{Limiter: g.limiter(ratelimit.NewSlidingLog, 1000, time.Hour)}
	must(l.Take(t.Context(), "k", 50))
	events := limittest.Handle(func(ctx context.Context) {
		must(ratelimit.Spend(ctx, 30))
		l.err = errFlaky
		require.Error(t, ratelimit.Settle(ctx, 4))
		l.err = nil
		g.Advance(time.Minute)
		must(ratelimit.Spend(ctx, 0))
		assert.EqualValues(t, 1000-50-10, g.left(l, "k"))
	}, spendingOn(l, 10))
	assert.EqualValues(t, 4, limittest.CostOf(events))
	assert.EqualValues(t, 54, usageNow(l).Used)
}

func TestTheObserverHearsNothingOfASettleThatFails(t *testing.T) {
	l := &failingLimiter{Limiter: newRig(t).fixed(100, time.Minute)}
	events := limittest.Handle(func(ctx context.Context) {
		l.err = errFlaky
		require.Error(t, ratelimit.Settle(ctx, 50))
		l.err = nil
		require.NoError(t, ratelimit.Settle(ctx, 4))
	}, spendingOn(l, 10))
	assert.Equal(t, []int64{10, -6}, costsOf(events))
}

func TestTheObserverHearsOnceOfATopUpThatLapses(t *testing.T) {
	g := newRig(t)
	l := g.limiter(ratelimit.NewSlidingLog, 1000, time.Hour)
	events := limittest.Handle(func(ctx context.Context) {
		must(ratelimit.Spend(ctx, 11))
		g.Advance(time.Minute)
		must(ratelimit.Spend(ctx, 0))
	}, spendingOn(l, 10))
	assert.Equal(t, []int64{10, 1, 0}, costsOf(events), "the estimate, the top-up, and the end of the estimate")
}

func TestAnOwnLimitersThresholdIsCrossedByOneRequest(t *testing.T) {
	l, crossings := ownLimiter{newRig(t).fixed(100, time.Minute)}, 0
	for range 4 {
		crossings += limittest.Crossings(limittest.Handle(func(ctx context.Context) {
			require.NoError(t, ratelimit.Settle(ctx, 20))
		}, spendingOn(l, 10)), 0.5)
	}
	assert.Equal(t, 1, crossings)
}

func TestAThresholdIsReportedBesideALimitInAnotherStore(t *testing.T) {
	g := newRig(t)
	quota := limittest.Rule(wrappedLimiter{g.fixed(100, time.Minute)}, "k", 30)
	other, crossings := limittest.Rule(g.fixed(1000, time.Minute), "k", 1), 0
	for range 3 {
		_, events := limittest.Serve(t.Context(), quota, other)
		crossings += limittest.Crossings(events, 0.5)
	}
	assert.Equal(t, 1, crossings)
}

func TestADryRunLowersNoEstimateOfARuleInForce(t *testing.T) {
	g := newRig(t)
	l := g.fixed(100, time.Minute)
	dry := limittest.Rule(l, "k", 30)
	dry.DryRun = true
	w, _ := limittest.Serve(t.Context(), dry, spendingOn(l, 90))
	assert.Equal(t, http.StatusOK, w.Code)
	assert.EqualValues(t, 10, g.left(l, "k"))
}

func TestARefundThatFailsAtTheEndOfAStreamIsLogged(t *testing.T) {
	logged := captureSlog(t)
	l := &failingLimiter{Limiter: newRig(t).fixed(100, time.Minute)}
	limittest.Handle(func(ctx context.Context) {
		must(ratelimit.Spend(ctx, 3))
		l.err = errFlaky
	}, spendingOn(l, 10))
	assert.NotEmpty(t, logged.String())
}
