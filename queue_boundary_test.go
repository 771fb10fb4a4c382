package ratelimit_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests that a queue does not make a request wait in vain, however near its turn is to the end of its patience.

// crowd is a number of requests of cost 1 that arrive at a limit one after another.
type crowd struct {
	build        func() (ratelimit.Limiter, error)
	size         int
	gap          time.Duration
	isMiddleware bool
}

// follow returns whether a request that comes after the crowd is served, and how long it waits.
func (c crowd) follow(t *testing.T, maxWait, timeout time.Duration) (isServed bool, waited time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		tl := &timeline{T: t, start: time.Now()}
		l := tl.must(c.build())
		send := func(ctx context.Context, maxWait time.Duration) *turn {
			if c.isMiddleware {
				return tl.request(ctx, limittest.Rule(tl.queue(l, maxWait), "k", 1))
			}
			return tl.takeWith(ctx, tl.queue(l, maxWait), 1)
		}
		for range c.size {
			send(tl.Context(), time.Hour)
			time.Sleep(c.gap)
		}
		ctx, cancel := context.WithTimeout(tl.Context(), timeout)
		defer cancel()
		arrived, last := time.Since(tl.start), send(ctx, maxWait)
		tl.wg.Wait()
		assert.NoError(tl, last.err)
		isServed, waited = last.Allowed, last.at-arrived
	})
	return isServed, waited
}

// checkBoundary tries each maxWait and each deadline near the turn of a request that follows the crowd.
// Its turn must be predicted to within rounding.
func (c crowd) checkBoundary(t *testing.T, rounding time.Duration) {
	_, due := c.follow(t, time.Hour, time.Hour)
	for spare := time.Duration(-3); spare <= 3 && due > 3; spare++ {
		about := fmt.Sprintf("behind %d, %v apart, with %v to spare", c.size, c.gap, spare)
		isServed, waited := c.follow(t, due+spare, time.Hour)
		assert.Equal(t, map[bool]time.Duration{true: due}[isServed], waited, "maxWait %s", about)
		if spare >= 0 || spare < -rounding {
			assert.Equal(t, spare >= 0, isServed, "maxWait %s", about)
		}
		isServed, waited = c.follow(t, time.Hour, due+spare)
		assert.Equal(t, map[bool]time.Duration{true: due}[isServed], waited, "deadline %s", about)
		if spare <= 0 || spare == 3 {
			assert.Equal(t, spare > 0, isServed, "deadline %s", about)
		}
	}
}

func TestARequestIsServedOrElseRefusedAtOnce(t *testing.T) {
	for name, limit := range map[string]struct {
		build limiterFunc
		burst int64
	}{
		"leaky bucket of 1": {ratelimit.NewLeakyBucket, 1}, "leaky bucket of 2": {ratelimit.NewLeakyBucket, 2},
		"leaky bucket of 3": {ratelimit.NewLeakyBucket, 3}, "token bucket of 1": {ratelimit.NewTokenBucket, 1},
		"token bucket of 2": {ratelimit.NewTokenBucket, 2}, "fixed window": {ratelimit.NewFixedWindow, 0},
		"sliding log": {ratelimit.NewSlidingLog, 0},
	} {
		for _, rate := range []int64{2, 3, 7} {
			t.Run(fmt.Sprint(name, " at ", rate, " a second"), func(t *testing.T) {
				var opts []ratelimit.Option
				if limit.burst > 0 {
					opts = append(opts, ratelimit.WithBurst(limit.burst))
				}
				var rounding time.Duration
				if limit.burst > 1 && rate != 2 { // The time for a unit is no whole number of nanoseconds.
					rounding = 2
				}
				build := func() (ratelimit.Limiter, error) { return limit.build(rate, time.Second, opts...) }
				for size := 1; size <= 10; size++ {
					crowd{build, size, 0, size%2 == 0}.checkBoundary(t, rounding)
					crowd{build, size, 7*time.Millisecond + 1, size%2 == 1}.checkBoundary(t, rounding)
				}
			})
		}
	}
}

func TestRequestsThatArriveTogetherAllowForEachOther(t *testing.T) {
	const lag, requests = time.Millisecond, 30
	for name, c := range map[string]struct {
		build  limiterFunc
		served int
	}{
		"leaky bucket": {ratelimit.NewLeakyBucket, 9}, "token bucket": {ratelimit.NewTokenBucket, 12},
		"fixed window": {ratelimit.NewFixedWindow, 12}, "sliding log": {ratelimit.NewSlidingLog, 12},
	} {
		for _, waiting := range []int{0, 4} {
			inTimeline(t, fmt.Sprint(name, " behind ", waiting), func(tl *timeline) {
				l := tl.must(c.build(4, time.Second))
				tl.take(l, 4)
				// Each answer is on its way for a moment, as from a shared store. So no newcomer sees another in line.
				slow := tl.queue(takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
					defer time.Sleep(lag)
					return l.Take(ctx, key, cost)
				}}, 3100*time.Millisecond)
				var turns []*turn
				for range waiting {
					turns = append(turns, tl.take(tl.queue(l, time.Hour), 1))
				}
				for range requests {
					turns = append(turns, tl.take(slow, 1))
				}
				tl.wg.Wait()
				served := 0
				for _, got := range turns {
					if got.Allowed {
						served++
						continue
					}
					assert.Equal(tl, lag, got.at)
					assert.Greater(tl, got.RetryAfter, 2*time.Second)
				}
				assert.Equal(tl, c.served, served)
			})
		}
	}
}
