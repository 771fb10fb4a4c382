package ratelimittest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/limittest"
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

// ownLimiter stands for a limiter that a user wrote from scratch. The engine cannot reach the one
// inside it, and its receipts number the charges.
type ownLimiter struct {
	ratelimit.Limiter
	mu      sync.Mutex
	charges []ownCharge
}

type ownCharge struct {
	*ratelimit.Reservation
	cost int64
}

func (l *ownLimiter) Take(_ context.Context, key string, cost int64) (ratelimit.Decision, error) {
	if look, err := l.Limiter.Take(context.Background(), key, 0); err == nil && cost > look.Limit {
		return l.Limiter.Take(context.Background(), key, cost) // Reserve would cap it.
	}
	r, err := ratelimit.Reserve(context.Background(), l.Limiter, key, cost)
	if err != nil {
		return ratelimit.Decision{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	d := r.Decision
	d.Receipt = int64(len(l.charges))
	l.charges = append(l.charges, ownCharge{r, cost})
	return d, nil
}

func (l *ownLimiter) Adjust(_ context.Context, _ string, receipt, delta int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	charge := l.charges[receipt]
	return charge.Settle(context.Background(), charge.cost+delta)
}

func TestSuitePassesSoundLimiters(t *testing.T) {
	for kind, dress := range map[string]func(ratelimit.Limiter) ratelimit.Limiter{
		"built-in":                    func(l ratelimit.Limiter) ratelimit.Limiter { return l },
		"wrapped":                     func(l ratelimit.Limiter) ratelimit.Limiter { return struct{ ratelimit.Limiter }{l} },
		"wrapped without the context": func(l ratelimit.Limiter) ratelimit.Limiter { return flawed{Limiter: l} },
		"own":                         func(l ratelimit.Limiter) ratelimit.Limiter { return &ownLimiter{Limiter: l} },
	} {
		for name, construct := range limittest.Algorithms {
			err := ratelimittest.TestLimiter(time.Nanosecond, func(quota int64, window time.Duration, clock ratelimit.Clock) (ratelimit.Limiter, error) {
				l, err := construct(quota, window, ratelimit.WithClock(clock))
				return dress(l), err
			})
			assert.NoError(t, err, "%s %s", kind, name)
		}
	}
}

// flawed is a token bucket with something spoiled. It drops the context, because the engine would
// otherwise reach the sound limiter inside.
type flawed struct {
	ratelimit.Limiter
	// symptom is part of what the suite must say. It shows that the check itself found the flaw.
	symptom string

	clock           func(ratelimit.Clock) ratelimit.Clock
	key             func(string) string
	cost            func(int64) int64
	decision        func(*ratelimit.Decision)
	receipt         func(int64) int64
	err             error
	noAdjust, stuck bool
}

func (f flawed) Take(_ context.Context, key string, cost int64) (ratelimit.Decision, error) {
	if f.key != nil {
		key = f.key(key)
	}
	if f.cost != nil {
		cost = f.cost(cost)
	}
	d, err := f.Limiter.Take(context.Background(), key, cost)
	if f.decision != nil {
		f.decision(&d)
	}
	return d, errors.Join(err, f.err)
}

func (f flawed) Adjust(_ context.Context, key string, receipt, delta int64) error {
	if f.noAdjust {
		return nil
	}
	if f.receipt != nil {
		receipt = f.receipt(receipt)
	}
	return f.Limiter.Adjust(context.Background(), key, receipt, delta)
}

func (f flawed) Reset(ctx context.Context, key string) error {
	if f.stuck {
		return nil
	}
	return f.Limiter.Reset(ctx, key)
}

func (f flawed) runSuite() error {
	return ratelimittest.TestLimiter(time.Nanosecond, func(quota int64, window time.Duration, clock ratelimit.Clock) (_ ratelimit.Limiter, err error) {
		if f.clock != nil {
			clock = f.clock(clock)
		}
		f.Limiter, err = ratelimit.NewTokenBucket(quota, window, ratelimit.WithClock(clock))
		return f, err
	})
}

// warpedClock changes how much time has passed since its start.
type warpedClock struct {
	ratelimit.Clock
	start time.Time
	warp  func(time.Duration) time.Duration
}

func (c warpedClock) Now() time.Time { return c.start.Add(c.warp(c.Clock.Now().Sub(c.start))) }

func warped(warp func(time.Duration) time.Duration) func(ratelimit.Clock) ratelimit.Clock {
	return func(c ratelimit.Clock) ratelimit.Clock { return warpedClock{c, c.Now(), warp} }
}

func chargeLooks(cost int64) int64 { return max(cost, 1) }

// forgeMark makes a receipt claim that its charge came after every reset and refund.
func forgeMark(receipt int64) int64 {
	return algo.Pack(algo.Receipt{Stamp: receipt}.Unpacked().Stamp, algo.MaxMark)
}

// flaws has a limiter that breaks each law.
var flaws = map[string]flawed{
	"never too many at once": {
		symptom: "parallel calls passed", decision: func(d *ratelimit.Decision) { d.Allowed, d.RetryAfter = true, 0 },
	},
	"never too many over time": {
		symptom: "passed within", clock: warped(func(d time.Duration) time.Duration { return 2 * d }),
	},
	"RetryAfter is exact": {symptom: "a tick before its wait", decision: func(d *ratelimit.Decision) {
		if !d.Allowed && d.RetryAfter != ratelimit.Never {
			d.RetryAfter, d.ResetAfter = d.RetryAfter+1, d.ResetAfter+1
		}
	}},
	"Remaining is exact": {symptom: "passed with Remaining", decision: func(d *ratelimit.Decision) { d.Remaining /= 2 }},
	"ResetAfter is exact": {symptom: "were not back", decision: func(d *ratelimit.Decision) {
		if d.Allowed {
			d.ResetAfter /= 2
		}
	}},
	"refusals and looks are free":      {symptom: "after refusals and calls of cost 0", cost: chargeLooks},
	"keys are independent":             {symptom: "lost quota to another", key: func(k string) string { return k[:len(k)-1] }},
	"a short step back is waited out":  {symptom: "took the wait from", clock: warped(time.Duration.Abs)},
	"a long step back keeps the usage": {symptom: "a spent key gets", clock: warped(time.Duration.Abs)},
	"bad costs change nothing":         {symptom: "gave no error", cost: func(c int64) int64 { return max(c, 0) }},
	"settling corrects a charge":       {symptom: "not given in full", noAdjust: true},
	"a late refund mints nothing": {
		symptom: "into a later window", receipt: func(r int64) int64 { return r + int64(3*time.Second) },
	},
	"a reset restores one key":                   {symptom: "is not full", stuck: true},
	"a refund does not reach past a reset":       {symptom: "refunded from later usage", receipt: forgeMark},
	"a refund gives back only its own units":     {symptom: "passed beyond the Limit", receipt: forgeMark},
	"several limits are charged all or nothing":  {symptom: "refused requests used up a limit", cost: chargeLooks},
	"open charges count until they are refunded": {symptom: "were left after", noAdjust: true},
	"a queue serves in order": {symptom: "did not wait", decision: func(d *ratelimit.Decision) {
		if !d.Allowed {
			d.RetryAfter, d.ResetAfter = ratelimit.Never, ratelimit.Never
		}
	}},
}

func TestEveryLawHasAFlawedLimiter(t *testing.T) {
	assert.ElementsMatch(t, ratelimittest.LawNames(), slices.Collect(maps.Keys(flaws)))
}

func TestSuiteNamesTheBrokenLaw(t *testing.T) {
	for law, flaw := range flaws {
		t.Run(law, func(t *testing.T) {
			assert.Regexp(t, "(?m)^"+regexp.QuoteMeta(law)+", at .*"+regexp.QuoteMeta(flaw.symptom), fmt.Sprint(flaw.runSuite()))
		})
	}
}

func TestSuiteChecksEveryAnswer(t *testing.T) {
	for _, flaw := range []flawed{
		{symptom: "unexpected error: out of order", err: errors.New("out of order")},
		{symptom: "not 1 to 1000", decision: func(d *ratelimit.Decision) { d.Limit += 1000 }},
		{symptom: "Remaining is out of range", decision: func(d *ratelimit.Decision) { d.Remaining++ }},
		{symptom: "Allowed and RetryAfter disagree", decision: func(d *ratelimit.Decision) { d.RetryAfter = 0 }},
		{symptom: "ResetAfter is not RetryAfter", decision: func(d *ratelimit.Decision) { d.ResetAfter = 0 }},
		{symptom: "more than the Limit", cost: func(int64) int64 { return 0 }},
		{symptom: "a reservation of 1 was refused", cost: func(c int64) int64 { return 2 * c }},
	} {
		assert.ErrorContains(t, flaw.runSuite(), flaw.symptom)
	}
}
