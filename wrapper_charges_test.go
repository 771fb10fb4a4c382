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

// This file tests that a charge through a user's limiter counts once, however that limiter passes it on.

func TestAWrapperMayPassARefundOnInPieces(t *testing.T) {
	l := newRig(t).fixed(10, time.Minute)
	halving := adjustFunc{l, func(ctx context.Context, key string, receipt, delta int64) error {
		require.NoError(t, l.Adjust(ctx, key, receipt, delta/2))
		return l.Adjust(ctx, key, receipt, delta/2)
	}}
	require.NoError(t, must(ratelimit.Reserve(t.Context(), halving, "k", 6)).Settle(t.Context(), 2))
	assert.EqualValues(t, 2, usageNow(l).Used)
}

func TestSettlingThroughAWrapperLeavesOtherChargesOpen(t *testing.T) {
	for _, isLate := range []bool{false, true} {
		l, later := newRig(t).fixed(100, time.Minute), func() error { return nil }
		passing := adjustFunc{l, func(ctx context.Context, key string, receipt, delta int64) error {
			pass := func() error { return l.Adjust(ctx, key, receipt, delta) }
			if isLate {
				later = pass
				return nil
			}
			return pass()
		}}
		var others []*limittest.Running
		limittest.Handle(func(ctx context.Context) {
			for range 40 { // The store joins the records of so many open charges.
				others = append(others, limittest.Begin(spendingOn(l, 2)))
			}
			require.NoError(t, ratelimit.Settle(ctx, 1))
		}, spendingOn(passing, 2))
		require.NoError(t, later())
		usage := usageNow(l)
		assert.Equal(t, []int64{1, 80}, []int64{usage.Used, usage.Pending}, "late: %v", isLate)
		for _, other := range others {
			other.End(http.StatusOK)
		}
	}
}

func TestAChargeIsFinalIfItsWrapperFailsAfterMakingIt(t *testing.T) {
	captureSlog(t)
	l := newRig(t).fixed(10, time.Minute)
	failing := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		return must(l.Take(ctx, key, cost)), errFlaky
	}}
	w, _ := limittest.Serve(t.Context(), spendingOn(failing, 4))
	assert.Equal(t, http.StatusInternalServerError, w.Code)
	usage := usageNow(l)
	assert.Equal(t, []int64{4, 0}, []int64{usage.Used, usage.Pending})
}

func TestARefusedReservationChangesNothingWhenItIsSettled(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(10)
		must(l.Take(t.Context(), "k", 8))
		for _, cost := range []int64{0, 9} {
			r := must(ratelimit.Reserve(t.Context(), l, "k", 5))
			require.False(t, r.Allowed)
			require.NoError(t, r.Settle(t.Context(), cost))
			assert.EqualValues(t, 2, g.left(l, "k"))
		}
	})
}

func TestAnOwnLimitersRefusalForHeadroomLastsUntilItsReset(t *testing.T) {
	l := newRig(t).fixed(10, time.Minute)
	must(l.Take(t.Context(), "k", 5))
	low := limittest.Rule(ownLimiter{l}, "k", 1)
	low.Headroom = 50
	w, _ := limittest.Serve(t.Context(), low)
	assert.Equal(t, "60", toldBy(w).retryAfter)
}

func TestAQueueWaitsForAnOwnLimitersUnitsInFlight(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		q := tl.queue(ownLimiter{tl.must(ratelimit.NewInFlight(1))}, time.Minute)
		job := must(ratelimit.Reserve(tl.Context(), q, "k", 1))
		waiter := tl.take(q, 1)
		tl.sleepUntil(300 * time.Millisecond)
		require.NoError(tl, job.Settle(tl.Context(), 0))
		tl.expect(waiter, true, 300*time.Millisecond)
	})
}

func TestTheQueueOfAWrappersOtherKeyMakesNoOneWaitForTheRequestsKey(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		site, user := tl.queue(tl.must(ratelimit.NewFixedWindow(10, time.Hour)), time.Minute), tl.drainedBucket()
		both := takeFunc{user, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			must(site.Take(ctx, "all", cost))
			return user.Take(ctx, key, cost)
		}}
		tl.expect(tl.request(tl.Context(), limittest.Rule(both, "k", 1)), false, 0)
	})
}

func TestAWrapperThatChangesTheKeyIsRefundedOnTheFirstLimitThatItCharges(t *testing.T) {
	g := newRig(t)
	l, audit := g.fixed(10, time.Minute), g.fixed(10, time.Minute)
	both := takeFunc{l, func(ctx context.Context, _ string, cost int64) (ratelimit.Decision, error) {
		defer func() { must(audit.Take(ctx, "audit", cost)) }()
		return l.Take(ctx, "k", cost)
	}}
	limittest.Handle(func(context.Context) {
		assert.EqualValues(t, 4, usageNow(l).Pending)
	}, limittest.Estimating(limittest.Rule(both, "user", 4)))
}

func TestADryRunOnTheCountOfARuleInForceIsJudgedButCostsNothing(t *testing.T) {
	for name, wrap := range map[string]func(ratelimit.Limiter) ratelimit.Limiter{"bare": unwrapped, "wrapped": wrapped} {
		for cost, fits := range map[int64]bool{4: true, 11: false} {
			l := newRig(t).fixed(10, time.Minute)
			dry := limittest.Rule(wrap(l), "k", cost)
			dry.DryRun = true
			_, events := limittest.Serve(t.Context(), limittest.Rule(l, "k", 2), dry)
			require.Len(t, events, 2, name)
			assert.Equal(t, fits, events[1].Decision.Allowed, name)
			assert.EqualValues(t, 2, limittest.CostOf(events), name)
		}
	}
}

func TestAWrapperThatSaysItsUnitsAreHeldGetsThemBack(t *testing.T) {
	l := newRig(t).fixed(1, time.Minute)
	holding := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		d, err := l.Take(ctx, key, cost)
		d.Held = true
		return d, err
	}}
	assert.Equal(t, 3, passing(ratelimit.Middleware(holding)(silentHandler), 3))
}
