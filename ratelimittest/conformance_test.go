package ratelimittest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func ExampleTestLimiter() {
	err := ratelimittest.TestLimiter(time.Nanosecond,
		func(quota int64, window time.Duration, clock ratelimit.Clock) (ratelimit.Limiter, error) {
			return ratelimit.NewSlidingLog(quota, window, ratelimit.WithClock(clock))
		})
	fmt.Println(err)
	// Output: <nil>
}

// flawed is a token bucket with one method or decision spoiled.
type flawed struct {
	ratelimit.Limiter
	key             func(string) string
	cost            func(int64) int64
	decision        func(*ratelimit.Decision)
	receipt         func(int64) int64
	noAdjust, stuck bool
}

func (f flawed) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	if f.key != nil {
		key = f.key(key)
	}
	if f.cost != nil {
		cost = f.cost(cost)
	}
	d, err := f.Limiter.Take(ctx, key, cost)
	if f.decision != nil {
		f.decision(&d)
	}
	return d, err
}

func (f flawed) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	if f.noAdjust {
		return nil
	}
	if f.receipt != nil {
		receipt = f.receipt(receipt)
	}
	return f.Limiter.Adjust(ctx, key, receipt, delta)
}

func (f flawed) Reset(ctx context.Context, key string) error {
	if f.stuck {
		return nil
	}
	return f.Limiter.Reset(ctx, key)
}

func TestSuiteNamesTheBrokenLaw(t *testing.T) {
	for law, flaw := range map[string]flawed{
		"never too many at once": {decision: func(d *ratelimit.Decision) { d.Allowed, d.RetryAfter = true, 0 }},
		"RetryAfter is exact": {decision: func(d *ratelimit.Decision) {
			if !d.Allowed && d.RetryAfter != ratelimit.Never {
				d.RetryAfter, d.ResetAfter = d.RetryAfter+1, d.ResetAfter+1
			}
		}},
		"Remaining is exact": {decision: func(d *ratelimit.Decision) { d.Remaining /= 2 }},
		"ResetAfter is exact": {decision: func(d *ratelimit.Decision) {
			if d.Allowed {
				d.ResetAfter /= 2
			}
		}},
		"refusals and looks are free": {cost: func(c int64) int64 { return max(c, 1) }},
		"keys are independent":        {key: func(k string) string { return k[:len(k)-1] }},
		"bad costs change nothing":    {cost: func(c int64) int64 { return max(c, 0) }},
		"settling corrects a charge":  {noAdjust: true},
		"a late refund mints nothing": {receipt: func(r int64) int64 { return r + int64(3*time.Second) }},
		"a reset restores one key":    {stuck: true},
	} {
		err := ratelimittest.TestLimiter(time.Nanosecond, func(quota int64, window time.Duration, clock ratelimit.Clock) (l ratelimit.Limiter, err error) {
			flaw.Limiter, err = ratelimit.NewTokenBucket(quota, window, ratelimit.WithClock(clock))
			return flaw, err
		})
		assert.ErrorContains(t, err, law)
	}
}

func TestSuiteCatchesALimiterThatIgnoresStepsBack(t *testing.T) {
	err := ratelimittest.TestLimiter(time.Nanosecond, func(quota int64, window time.Duration, clock ratelimit.Clock) (ratelimit.Limiter, error) {
		return ratelimit.NewTokenBucket(quota, window, ratelimit.WithClock(&mirror{clock, clock.Now()}))
	})
	assert.ErrorContains(t, err, "a short step back")
	assert.ErrorContains(t, err, "a long step back")
}

// mirror turns the time before its start into time after it.
type mirror struct {
	ratelimit.Clock
	start time.Time
}

func (m *mirror) Now() time.Time { return m.start.Add(m.Clock.Now().Sub(m.start).Abs()) }
