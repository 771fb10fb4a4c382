package ratelimittest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit"
)

// TestLimiter checks a Limiter against the laws that the built-in ones keep, and returns an error
// that names each one it breaks. To check a store, give it a built-in limiter on that store.
//
// It calls newLimiter several times. Each limiter must allow about quota units for each key in
// each window, by clock. Limiters may share their storage, as no key is used twice. The tick is
// the smallest step of time that they tell apart.
//
// A refund must give back only its own units, even if the key is reset and spent again at the same
// instant. So a limiter's Receipt has to hold more than the time of the charge. A wrapper around a
// built-in limiter only has to pass the context on.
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
				random: rand.New(rand.NewPCG(uint64(rate.quota), 1)),
				run:    fmt.Sprintf("%x-", rand.Uint64()),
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
	run          string

	limiter ratelimit.Limiter
	limit   int64
}

type violation struct{ error }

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

func (t *trial) take(key string, cost int64) ratelimit.Decision {
	d, err := t.limiter.Take(context.Background(), t.run+key, cost)
	t.succeeds(err)
	t.expect(d.Remaining >= 0 && d.Remaining <= d.Limit, "Remaining is out of range in %+v", d)
	t.expect(d.Allowed == (d.RetryAfter == 0), "Allowed and RetryAfter disagree in %+v", d)
	t.expect(d.Allowed || d.ResetAfter == d.RetryAfter, "ResetAfter is not RetryAfter in %+v", d)
	d.Receipt = 0
	return d
}

func (t *trial) reserve(key string, estimate int64) *ratelimit.Reservation {
	r, err := ratelimit.Reserve(context.Background(), t.limiter, t.run+key, estimate)
	t.succeeds(err)
	t.expect(r.Allowed, "a reservation of %d was refused: %+v", estimate, r.Decision)
	return r
}

// drain returns how many unit calls pass on the stopped clock.
func (t *trial) drain(key string) (passed int64) {
	for t.take(key, 1).Allowed {
		passed++
		t.expect(passed <= t.limit, "more than the Limit of %d passed at once", t.limit)
	}
	return passed
}

// traffic calls step with a cost at random times.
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
