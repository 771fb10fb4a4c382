package ratelimit_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests how long a request waits behind others or for a leaky bucket, and what it is told if
// that would take too long. None may be refused that could have made it.

func TestTheWaitBehindOthersIsNeverOverstated(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	inTimeline(t, "when part of the limit is free", func(tl *timeline) {
		l := tl.must(ratelimit.NewTokenBucket(5, 5*s))
		tl.take(l, 3)
		tl.take(tl.queue(l, time.Minute), 5)
		hasty, patient := tl.take(tl.queue(l, 2*s), 1), tl.take(tl.queue(l, 4*s), 1)
		tl.expect(hasty, false, 0)
		assert.Equal(tl, 3*s, hasty.RetryAfter, "the first waiter goes no sooner")
		tl.expect(patient, true, 4*s)
	})
	for name, c := range map[string]struct {
		build limiterFunc
		wait  time.Duration
	}{"window": {ratelimit.NewFixedWindow, 3 * s}, "bucket": {ratelimit.NewTokenBucket, 2600 * ms}} {
		inTimeline(t, "behind a higher priority on a "+name, func(tl *timeline) {
			l := tl.must(c.build(10, s))
			must(l.Take(tl.Context(), "all", 10))
			tl.route(0, forAll(tl.queue(l, time.Minute), 0)).sendMany(20, "payer")
			hasty := tl.route(0, forAll(tl.queue(l, c.wait-ms), 50)).send("a")
			patient := tl.route(0, forAll(tl.queue(l, c.wait), 50)).send("b")
			assert.Equal(tl, []time.Duration{-1, c.wait}, tl.starts(hasty, patient))
			assert.Zero(tl, hasty.ended)
		})
	}
	inTimeline(t, "behind a larger plan", func(tl *timeline) {
		small := tl.queue(tl.must(ratelimit.NewFixedWindow(2, s)), 3*s)
		large := tl.must(ratelimit.Resize(small, 10))
		tl.take(large, 10)
		for range 15 {
			tl.take(large, 1)
		}
		first, second := tl.take(small, 1), tl.take(small, 1)
		tl.expect(first, true, 3*s)
		tl.expect(second, true, 3*s)
	})
	inTimeline(t, "and is known again once an estimate has left the line", func(tl *timeline) {
		l := tl.drainedBucket()
		q := tl.queue(l, time.Minute)
		ctx, cancel := context.WithCancel(tl.Context())
		tl.take(q, 1)
		tl.request(ctx, limittest.Estimating(limittest.Rule(q, "k", 1)))
		cancel()
		tl.sleepUntil(ms)
		tl.expect(tl.take(tl.queue(l, 1500*ms), 1), false, ms)
	})
}

func TestAnAdjustmentWakesTheFirstWaiter(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewFixedWindow(1, time.Minute))
		taken, waiter := tl.take(l, 1), tl.take(tl.queue(l, time.Hour), 1)
		require.NoError(tl, l.Adjust(tl.Context(), "k", taken.Receipt, -1))
		tl.expect(waiter, true, 0)
	})
}

func TestAFailureRefusesThoseWhoWaitForItsRefundAtOnce(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		rule := limittest.FailuresOnly(limittest.Rule(tl.must(ratelimit.NewFixedWindow(1, time.Hour)), "k", 1))
		running := limittest.Begin(rule)
		waiter := tl.request(tl.Context(), rule)
		running.End(http.StatusUnauthorized)
		tl.expect(waiter, false, 0)
	})
}

func TestALeakyBucketsDelayAndADeadline(t *testing.T) {
	const s = time.Second
	// leaky returns a bucket whose next delay is 3 s.
	leaky := func(tl *timeline, opts ...ratelimit.Option) ratelimit.Limiter {
		l := tl.must(ratelimit.NewLeakyBucket(1, s, append(opts, ratelimit.WithBurst(10))...))
		tl.take(l, 3)
		return l
	}
	// within returns the Retry-After of a request with a deadline, or "" if it is admitted.
	within := func(tl *timeline, patience time.Duration, rules ...ratelimit.Rule) string {
		ctx, cancel := context.WithTimeout(tl.Context(), patience+1)
		defer cancel()
		w, _ := limittest.Serve(ctx, rules...)
		return w.Header().Get("Retry-After")
	}
	inTimeline(t, "a queue waits the delay out", func(tl *timeline) {
		tl.expect(tl.take(tl.queue(leaky(tl), time.Minute), 1), true, 3*s)
	})
	inTimeline(t, "without a queue the delay is the caller's", func(tl *timeline) {
		r := must(ratelimit.Reserve(tl.Context(), wrappedLimiter{leaky(tl)}, "k", 1))
		assert.Equal(tl, 3*s, r.Delay)
		assert.Zero(tl, time.Since(tl.start))
	})
	inTimeline(t, "a short deadline earns no ban", func(tl *timeline) {
		l := leaky(tl, ratelimit.WithBan(time.Hour))
		assert.Equal(tl, "2", within(tl, s, limittest.Rule(l, "k", 1)))
		assert.Equal(tl, 3*s, tl.take(l, 1).Delay)
	})
	inTimeline(t, "a dry run is counted whatever the deadline", func(tl *timeline) {
		rule := limittest.Rule(leaky(tl), "k", 1)
		rule.DryRun = true
		assert.Empty(tl, within(tl, s, rule))
		assert.Equal(tl, 4*s, tl.take(rule.Limiter, 1).Delay)
	})
	inTimeline(t, "a look has no delay", func(tl *timeline) {
		assert.Empty(tl, within(tl, s, limittest.Rule(leaky(tl), "k", 0)))
	})
	inTimeline(t, "a second rule on the bucket waits behind the first", func(tl *timeline) {
		l := leaky(tl)
		assert.Equal(tl, "2", within(tl, 3*s, limittest.Rule(l, "k", 2), limittest.Rule(l, "k", 1)))
		assert.Empty(tl, within(tl, 5*s, limittest.Rule(l, "k", 2), limittest.Rule(l, "k", 1)))
	})
	inTimeline(t, "a delay that is half a slot too long charges no other limit", func(tl *timeline) {
		l, other := leaky(tl), tl.must(ratelimit.NewFixedWindow(5, time.Hour))
		assert.Equal(tl, "1", within(tl, 2500*time.Millisecond, limittest.Rule(other, "k", 1), limittest.Rule(l, "k", 1)))
		assert.EqualValues(tl, 5, tl.take(other, 0).Remaining)
		assert.Equal(tl, 3*s, tl.take(l, 1).Delay)
	})
}

func TestRulesWithDifferentAnchorsDoNotShareACount(t *testing.T) {
	l := must(ratelimit.NewCalendarWindow(10, ratelimit.Month, time.UTC))
	anchored := must(ratelimit.Resize(l, 10, ratelimit.WithAnchor(limittest.Start.AddDate(0, 0, 9))))
	w, _ := limittest.Serve(t.Context(), limittest.Rule(l, "k", 6), limittest.Rule(anchored, "k", 6))
	assert.Equal(t, http.StatusOK, w.Code)
}

func TestADisplacedWaiterIsToldWhatIsLeftOfItsWait(t *testing.T) {
	const s = time.Second
	inTimeline(t, "", func(tl *timeline) {
		q := tl.must(ratelimit.NewQueue(tl.must(ratelimit.NewTokenBucket(10, 10*s)), time.Minute, 1))
		taken, low := tl.take(q, 10), limittest.Rule(q, "k", 1)
		low.Headroom = 50
		displaced := tl.arrive(func() (ratelimit.Decision, error) {
			_, events := limittest.Serve(tl.Context(), low)
			return events[0].Decision, nil
		})
		tl.sleepUntil(s)
		require.NoError(tl, q.Adjust(tl.Context(), "k", taken.Receipt, 1)) // It asks again, and is due at 7 s.
		tl.sleepUntil(2 * s)
		tl.take(q, 5)
		tl.expect(displaced, false, 2*s)
		assert.Equal(tl, []time.Duration{5 * s, 5 * s}, []time.Duration{displaced.RetryAfter, displaced.ResetAfter})
	})
}

func TestHeadersCountFromTheEndOfADelay(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(10)))
		tl.take(l, 3)
		w := hit(enforcingOne(limittest.Rule(l, "k", 2), ratelimit.WithHeaders(ratelimit.DefaultHeaders|ratelimit.LegacyHeaders))(silentHandler))
		assert.Equal(tl, "2", toldBy(w).reset)
		assert.Equal(tl, strconv.FormatInt(tl.start.Unix()+5, 10), w.Header().Get("X-RateLimit-Reset"))
	})
}

func TestADeadlineEndsAWaitBehindOthers(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		q := tl.inFlight(1, time.Minute, 10)
		tl.take(q, 1)
		tl.take(q, 1)
		ctx, cancel := context.WithTimeout(tl.Context(), 2*time.Second)
		defer cancel()
		tl.expect(tl.takeWith(ctx, q, 1), false, 2*time.Second-1)
	})
}

func TestAQueueOnAStoppedClockWaitsForThatClock(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		clock := stoppedClock()
		q := tl.queue(tl.must(ratelimit.NewFixedWindow(1, time.Second, ratelimit.WithClock(clock))), time.Minute)
		tl.take(q, 1)
		waiter := tl.take(q, 1)
		tl.sleepUntil(time.Hour)
		clock.Advance(time.Second)
		tl.expect(waiter, true, time.Hour)
	})
}

func TestARefundDuringAWrappersAttemptIsNotMissed(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewFixedWindow(1, time.Minute))
		job := must(ratelimit.Reserve(tl.Context(), l, "k", 1))
		slow := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			defer time.Sleep(time.Second)
			return l.Take(ctx, key, cost)
		}}
		waiter := tl.take(tl.queue(slow, time.Hour), 1)
		tl.sleepUntil(1500 * time.Millisecond) // Its second attempt has been refused, and has not returned yet.
		require.NoError(tl, job.Settle(tl.Context(), 0))
		tl.expect(waiter, true, 3*time.Second)
	})
}

func TestADelayThatIsTooLongIsReportedBesideAnotherRefusal(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		leaky := tl.must(ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(10)))
		tl.take(leaky, 3)
		for patience, want := range map[time.Duration]int{2500: 2, 3500: 1} {
			ctx, cancel := context.WithTimeout(tl.Context(), patience*time.Millisecond)
			_, events := limittest.Serve(ctx, limittest.Rule(tl.drainedBucket(), "k", 1), limittest.Rule(leaky, "k", 1))
			cancel()
			assert.Len(tl, events, want, "each limit that refuses has an event")
		}
	})
}
