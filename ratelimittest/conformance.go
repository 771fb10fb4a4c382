package ratelimittest

// This file runs the conformance suite, and has the steps that its laws are written with.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit"
)

// TestLimiter checks that a Limiter behaves as the built-in ones do. It returns nil, or an error with a line
// for each check that failed. It checks that:
//
//   - no more than the limit is admitted, in parallel calls and over time;
//   - Remaining, RetryAfter and ResetAfter are exact;
//   - refused calls and calls of cost 0 use no quota, and a negative cost is an error;
//   - keys are independent, and Reset restores only its own key;
//   - moving the clock backwards grants no extra quota;
//   - Adjust corrects a charge, and a refund gives back only its own units;
//   - in the middleware, a request is charged to all of its limits or to none, and counts until it is refunded;
//   - a queue around the limiter serves one caller's calls in order.
//
// It tests one limiter at a time. It does not compare two stores, and does not test bans or outages.
//
// TestLimiter calls newLimiter several times. Each limiter must read the time from clock, and allow about
// quota units for each key in each window, with a Limit of at most 1000. The limiters may share their
// storage, because each gets its own keys. The tick is the smallest step of time that they can tell apart.
//
// A key may be reset and spent again at the same instant, and an earlier charge's refund must not undo that.
// So a Receipt has to hold more than the time of the charge. A wrapper around a built-in limiter only has to
// pass the receipt on.
func TestLimiter(tick time.Duration, newLimiter func(quota int64, window time.Duration, clock ratelimit.Clock) (ratelimit.Limiter, error)) error {
	var errs []error
	for _, law := range laws {
		for _, rate := range []struct {
			quota  int64
			window time.Duration
		}{{1, time.Second}, {7, 3 * time.Second}, {25, time.Minute}} {
			t := &trial{
				quota: rate.quota, window: rate.window, tick: tick, newLimiter: newLimiter,
				clock: NewClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)),
				// Seeded, so that a failure repeats. Only the keys differ from run to run.
				random:    rand.New(rand.NewPCG(uint64(rate.quota), 1)),
				keyPrefix: fmt.Sprintf("%x-", rand.Uint64()),
			}
			if err := t.check(law.check); err != nil {
				errs = append(errs, fmt.Errorf("%s, at %d per %v: %w", law.name, rate.quota, rate.window, err))
				break
			}
		}
	}
	return errors.Join(errs...)
}

// trial is one law's check of one limiter. Its methods end the check at the first violation.
type trial struct {
	quota        int64
	window, tick time.Duration
	newLimiter   func(int64, time.Duration, ratelimit.Clock) (ratelimit.Limiter, error)
	clock        *Clock
	random       *rand.Rand
	keyPrefix    string // keeps this trial's keys apart from all others in a shared store

	limiter ratelimit.Limiter
	limit   int64 // the Limit that the limiter reports for a new key
}

// violation is the panic that ends a check.
type violation struct{ error }

// check runs law on a new limiter, and returns the first violation.
func (t *trial) check(law func(*trial)) (err error) {
	defer func() {
		switch v := recover().(type) {
		case nil:
		case violation:
			err = v.error
		default:
			panic(v)
		}
	}()
	t.limiter, err = t.newLimiter(t.quota, t.window, t.clock)
	t.succeeds(err)
	t.limit = t.take("new", 0).Limit
	t.expect(t.limit > 0 && t.limit <= 1000, "a new key has Limit %d, not 1 to 1000", t.limit)
	law(t)
	return nil
}

func (t *trial) expect(holds bool, format string, args ...any) {
	if !holds {
		panic(violation{fmt.Errorf(format, args...)})
	}
}

func (t *trial) succeeds(err error) { t.expect(err == nil, "unexpected error: %w", err) }

// take calls Take, and checks what must hold for every decision. It clears the receipt, so that decisions
// can be compared.
func (t *trial) take(key string, cost int64) ratelimit.Decision {
	d, err := t.limiter.Take(context.Background(), t.keyPrefix+key, cost)
	t.succeeds(err)
	t.expect(d.Remaining >= 0 && d.Remaining <= d.Limit, "Remaining is out of range in %+v", d)
	t.expect(d.Allowed == (d.RetryAfter == 0), "Allowed and RetryAfter disagree in %+v", d)
	t.expect(d.Allowed || d.ResetAfter == d.RetryAfter, "ResetAfter is not RetryAfter in %+v", d)
	d.Receipt = 0
	return d
}

func (t *trial) reserve(key string, estimate int64) *ratelimit.Reservation {
	r, err := ratelimit.Reserve(context.Background(), t.limiter, t.keyPrefix+key, estimate)
	t.succeeds(err)
	t.expect(r.Allowed, "a reservation of %d was refused: %+v", estimate, r.Decision)
	return r
}

// drain uses up the key without moving the clock, and returns how many calls of cost 1 passed.
func (t *trial) drain(key string) (passed int64) {
	for t.take(key, 1).Allowed {
		passed++
		t.expect(passed <= t.limit, "more than the Limit of %d passed at once", t.limit)
	}
	return passed
}

// traffic calls step 60 times with a random cost, and moves the clock at random between the calls.
func (t *trial) traffic(step func(cost int64)) {
	for range 60 {
		if t.random.IntN(3) > 0 {
			t.clock.Advance(time.Duration(t.random.Int64N(int64(t.window / 3))).Truncate(t.tick))
		}
		step(1 + t.random.Int64N(t.limit))
	}
}

// recovery is at least as long as any algorithm takes to restore a spent key.
func (t *trial) recovery() time.Duration { return t.window * time.Duration(2+t.limit/t.quota) }
