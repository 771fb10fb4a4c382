package ratelimit_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file tests that a queue's longest wait covers the time in line and a leaky bucket's delay together.

func TestAWaitInLineCountsTowardsTheBoundOnADelay(t *testing.T) {
	const s = time.Second
	for name, nest := range nestings {
		// The request waits 4 s for another limit. By then, 3 s of the slots taken at 1 s have drained.
		for slots, want := range map[int64]struct {
			isServed bool
			at       time.Duration
		}{3: {true, 4 * s}, 9: {true, 10 * s}, 10: {false, 4 * s}, 90: {false, 4 * s}} {
			inTimeline(t, fmt.Sprint(name, " behind ", slots), func(tl *timeline) {
				leaky := tl.must(ratelimit.NewLeakyBucket(1, s, ratelimit.WithBurst(100)))
				queued := nest(leaky, func(l ratelimit.Limiter) ratelimit.Limiter { return tl.queue(l, 10*s) })
				other := tl.queue(tl.must(ratelimit.NewTokenBucket(1, 4*s)), 10*s)
				tl.take(other, 1)
				got := tl.request(tl.Context(), limittest.Rule(other, "k", 1), limittest.Rule(queued, "k", 1))
				tl.sleepUntil(s)
				tl.take(leaky, slots)
				tl.expect(got, want.isServed, want.at)
				if !want.isServed {
					assert.Equal(tl, 100-(slots-3), tl.take(leaky, 0).Remaining, "the request has no slot")
					assert.EqualValues(tl, 1, tl.take(other, 0).Remaining)
				}
			})
		}
	}
}

func TestALeakyBucketServesAllThatItsQueueHasAccepted(t *testing.T) {
	const maxWait = 3 * time.Second
	for _, rate := range []int64{1, 3, 7, 10} {
		for _, burst := range []int64{1, 2, 3, 5} {
			inTimeline(t, fmt.Sprint(rate, " a second, burst ", burst), func(tl *timeline) {
				q := tl.queue(tl.must(ratelimit.NewLeakyBucket(rate, time.Second, ratelimit.WithBurst(burst))), maxWait)
				turns := make([]*turn, 4*rate+2)
				for i := range turns {
					turns[i] = tl.take(q, 1)
				}
				tl.wg.Wait()
				for i, got := range turns {
					slot := time.Duration(i) * time.Second / time.Duration(rate)
					if got.Allowed {
						assert.InDelta(tl, slot, got.at, float64(time.Microsecond), i)
						assert.LessOrEqual(tl, got.at, maxWait, i)
					} else {
						assert.GreaterOrEqual(tl, slot, maxWait, i)
						assert.Zero(tl, got.at, i)
					}
				}
			})
		}
	}
}

func TestALateTimerDoesNotCostAWaiterItsSlot(t *testing.T) {
	const s = time.Second
	for _, lateBy := range []time.Duration{1, s / 2, 2 * s, time.Minute} {
		inTimeline(t, lateBy.String(), func(tl *timeline) {
			clock := ratelimittest.NewClock(limittest.Start)
			leaky := tl.must(ratelimit.NewLeakyBucket(1, s, ratelimit.WithBurst(3), ratelimit.WithClock(clock)))
			tl.take(leaky, 3)
			last := tl.take(tl.queue(leaky, 3*s), 1) // Its slot is at the very end of its longest wait.
			clock.Advance(s + lateBy)
			synctest.Wait()
			clock.Advance(max(2*s-lateBy, 0))
			tl.expect(last, true, 0)
		})
	}
}
