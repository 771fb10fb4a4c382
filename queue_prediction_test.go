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

// This file tests waits that depend on open charges, on other plans or on a request's other limits.

func TestAWaitBehindAnEstimate(t *testing.T) {
	const ms = time.Millisecond
	inTimeline(t, "is not begun if the limit alone takes too long", func(tl *timeline) {
		l := tl.must(ratelimit.NewFixedWindow(1, time.Hour))
		tl.take(l, 1)
		tl.request(tl.Context(), spendingOn(tl.queue(l, 2*time.Hour), 1))
		hasty := tl.take(tl.queue(l, time.Minute), 1)
		tl.expect(hasty, false, 0)
		assert.Equal(tl, time.Hour, hasty.RetryAfter)
	})
	inTimeline(t, "is begun if it may be short enough", func(tl *timeline) {
		l := tl.must(ratelimit.NewTokenBucket(10, time.Second))
		tl.take(l, 5)
		tl.request(tl.Context(), spendingOn(tl.queue(l, time.Minute), 10))
		tl.expect(tl.take(tl.queue(l, 600*ms), 1), true, 600*ms)
	})
}

func TestAWaiterIsNotRefusedForThoseWhoCameAfterItToItsOtherLimit(t *testing.T) {
	const s = time.Second
	inTimeline(t, "", func(tl *timeline) {
		first, busy := tl.drainedBucket(), tl.must(ratelimit.NewTokenBucket(2, 2*s))
		low := func(maxWait time.Duration) ratelimit.Rule {
			rule := limittest.Rule(tl.queue(busy, maxWait), "k", 1)
			rule.Headroom = 50
			return rule
		}
		waiter := tl.route(0, limittest.Rule(tl.queue(first, 4*s), "k", 1), low(4*s)).send("a")
		tl.take(busy, 2)
		tl.take(tl.queue(busy, time.Hour), 2) // It is still ahead at 1 s, when the waiter comes to this line.
		tl.route(0, low(time.Hour)).sendMany(10, "a")
		assert.Equal(tl, []time.Duration{4 * s}, tl.starts(waiter))
	})
}

func TestARuleWithoutAQueueIsToldItsOwnWaitAndNotAWaiters(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewTokenBucket(5, 5*time.Second))
		tl.take(l, 5)
		tl.take(tl.queue(l, time.Minute), 5)
		login := tl.decide(tl.Context(), limittest.FailuresOnly(limittest.Rule(l, "k", 1)))
		tl.expect(login, false, 0)
		assert.Equal(tl, time.Second, login.RetryAfter)
	})
}

func TestAPlainRuleThatWaitsForARefundIsReportedAsDelayed(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		rule := limittest.Rule(tl.must(ratelimit.NewFixedWindow(1, time.Hour)), "k", 1)
		tl.route(time.Second, limittest.FailuresOnly(rule)).send("a")
		_, events := limittest.Serve(tl.Context(), rule)
		require.Len(tl, events, 1)
		assert.Equal(tl, ratelimit.Delayed, events[0].Outcome)
	})
}

func TestARequestThatHasWaitedForARefundDoesNotOvertakeWhenItComesBack(t *testing.T) {
	const s = time.Second
	inTimeline(t, "", func(tl *timeline) {
		l, running := tl.must(ratelimit.NewFixedWindow(4, time.Hour)), limittest.Rule(tl.inFlight(1, time.Minute, 10), "k", 1)
		login := func(cost int64) ratelimit.Rule { return limittest.FailuresOnly(limittest.Rule(l, "k", cost)) }
		low := limittest.Rule(l, "k", 1)
		low.Headroom = 25
		tl.route(s, login(4)).send("a")
		plain := tl.route(0, low, running).send("b") // It waits for the refund, and from 1 s for the other limit.
		tl.route(3*s, running).send("c")
		tl.sleepUntil(2 * s)
		tl.route(2*s, login(2)).send("d")
		urgent := tl.route(0, login(4)).send("e")
		assert.Equal(tl, []time.Duration{4 * s, 4 * s}, tl.starts(urgent, plain))
	})
}

func TestADelayThatOnlyAnEstimateMakesTooLongGetsAShortRetryAfter(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewLeakyBucket(1, 10*time.Second, ratelimit.WithBurst(10)))
		running := limittest.Begin(spendingOn(l, 3))
		defer running.End(http.StatusOK)
		ctx, cancel := context.WithTimeout(tl.Context(), 5*time.Second)
		defer cancel()
		hasty := tl.decide(ctx, limittest.Rule(l, "k", 1))
		tl.expect(hasty, false, 0)
		assert.Equal(tl, time.Second, hasty.RetryAfter)
	})
}

func TestASecondRuleOnALeakyBucketIsRefusedBeforeAnOwnLimiterIsCharged(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		leaky := tl.must(ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(10)))
		other := tl.must(ratelimit.NewFixedWindow(5, time.Hour))
		keeping := adjustFunc{ownLimiter{other}, func(context.Context, string, int64, int64) error { return nil }}
		tl.take(leaky, 3)
		ctx, cancel := context.WithTimeout(tl.Context(), 3*time.Second+1)
		defer cancel()
		tl.expect(tl.request(ctx, limittest.Rule(keeping, "k", 1), limittest.Rule(leaky, "k", 2), limittest.Rule(leaky, "k", 1)), false, 0)
		assert.Zero(tl, usageNow(other).Used)
	})
}

func TestALeakyBucketThatAFasterPlanEmptiesIsNotExpectedToBeFull(t *testing.T) {
	const s = time.Second
	inTimeline(t, "", func(tl *timeline) {
		slow := tl.must(ratelimit.NewLeakyBucket(1, s, ratelimit.WithBurst(10)))
		fast := tl.must(ratelimit.Resize(slow, 10, ratelimit.WithBurst(2)))
		tl.take(fast, 2)
		tl.take(slow, 8)
		tl.take(tl.queue(fast, time.Hour), 1)
		last := tl.take(tl.queue(slow, 9*s+s/2), 1)
		tl.wg.Wait()
		assert.True(tl, last.Allowed)
	})
}

func TestADelayLeavesTheRefusalOfADryRunAsItIs(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		leaky := tl.must(ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(10)))
		dry := limittest.Rule(tl.must(ratelimit.NewFixedWindow(1, time.Minute)), "k", 1)
		dry.DryRun = true
		tl.take(leaky, 3)
		tl.take(dry.Limiter, 1)
		told := tl.decide(tl.Context(), dry, limittest.Rule(leaky, "k", 1))
		tl.expect(told, false, 3*time.Second)
		assert.Equal(tl, told.RetryAfter, told.ResetAfter)
	})
}
