package ratelimittest

// This file lists the laws, and holds those that are checked by calling the limiter directly.

import (
	"context"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

var laws = []struct {
	name  string
	check func(*trial)
}{
	{"never too many at once", (*trial).neverTooManyAtOnce},
	{"never too many over time", (*trial).neverTooManyOverTime},
	{"RetryAfter is exact", (*trial).retryAfterIsExact},
	{"Remaining is exact", (*trial).remainingIsExact},
	{"ResetAfter is exact", (*trial).resetAfterIsExact},
	{"refusals and looks are free", (*trial).refusalsAreFree},
	{"keys are independent", (*trial).keysAreIndependent},
	{"a short step back is waited out", (*trial).shortStepBack},
	{"a long step back keeps the usage", (*trial).longStepBack},
	{"bad costs change nothing", (*trial).badCosts},
	{"settling corrects a charge", (*trial).settling},
	{"a late refund mints nothing", (*trial).lateRefund},
	{"a reset restores one key", (*trial).reset},
	{"a refund does not reach past a reset", (*trial).refundAfterReset},
	{"a refund gives back only its own units", (*trial).refundAfterRefunds},
	{"several limits are charged all or nothing", (*trial).allOrNothing},
	{"open charges count until they are refunded", (*trial).openCharges},
	{"a queue serves in order", (*trial).queueOrder},
}

func (t *trial) neverTooManyAtOnce() {
	var passed, failed atomic.Int64
	var wg sync.WaitGroup
	for range 2*t.limit + 10 {
		wg.Go(func() {
			if d, err := t.limiter.Take(context.Background(), t.keyPrefix+"k", 1); err != nil {
				failed.Add(1)
			} else if d.Allowed {
				passed.Add(1)
			}
		})
	}
	wg.Wait()
	t.expect(failed.Load() == 0, "%d parallel calls gave errors", failed.Load())
	t.expect(passed.Load() == t.limit, "%d parallel calls passed a Limit of %d", passed.Load(), t.limit)
}

func (t *trial) neverTooManyOverTime() {
	start, passed := t.clock.Now(), int64(0)
	t.traffic(func(int64) {
		passed += t.drain("k")
		windows := int64((t.clock.Now().Sub(start) + t.window - 1) / t.window)
		t.expect(passed <= t.limit+windows*t.quota, "%d passed within %d windows", passed, windows)
	})
}

func (t *trial) retryAfterIsExact() {
	t.traffic(func(cost int64) {
		if d := t.take("k", cost); !d.Allowed {
			t.expect(d.RetryAfter <= t.recovery(), "cost %d has to wait %v", cost, d.RetryAfter)
			t.clock.Advance(d.RetryAfter - t.tick)
			t.expect(!t.take("k", cost).Allowed, "cost %d passed a tick before its wait of %v", cost, d.RetryAfter)
			t.clock.Advance(t.tick)
			t.expect(t.take("k", cost).Allowed, "cost %d was refused after its wait of %v", cost, d.RetryAfter)
		}
	})
}

func (t *trial) remainingIsExact() {
	t.traffic(func(cost int64) {
		d := t.take("k", cost/2)
		passed := t.drain("k")
		t.expect(passed == d.Remaining, "%d passed with Remaining %d", passed, d.Remaining)
	})
}

func (t *trial) resetAfterIsExact() {
	t.traffic(func(cost int64) {
		d := t.take("k", cost)
		if !d.Allowed {
			return
		}
		promised := t.limit
		if d.Remaining == 0 {
			promised = 1
		}
		t.clock.Advance(d.ResetAfter - t.tick)
		t.expect(t.take("k", 0).Remaining < promised, "%d were back a tick before the reset of %+v", promised, d)
		t.clock.Advance(t.tick)
		t.expect(t.take("k", 0).Remaining >= promised, "%d were not back at the reset of %+v", promised, d)
	})
}

func (t *trial) refusalsAreFree() {
	t.traffic(func(cost int64) {
		tooMuch := t.take("pestered", 0).Remaining + 1
		t.expect(!t.take("pestered", tooMuch).Allowed, "cost %d passed with one less remaining", tooMuch)
		pestered, quiet := t.take("pestered", cost), t.take("quiet", cost)
		t.expect(pestered == quiet, "after refusals and calls of cost 0 %+v, without them %+v", pestered, quiet)
	})
}

func (t *trial) keysAreIndependent() {
	t.drain("k")
	for _, other := range []string{"", "K", "k ", "k\x00", "{k}", "k:ban"} {
		t.expect(t.drain(other) == t.limit, "key %q lost quota to another", other)
	}
	t.clock.Advance(t.recovery())
	t.traffic(func(cost int64) {
		old, fresh := t.take("k", cost), t.take("fresh", cost)
		t.expect(old == fresh, "an expired key gets %+v, a new one %+v", old, fresh)
	})
}

func (t *trial) shortStepBack() {
	step := t.window / time.Duration(2*t.quota) / t.tick * t.tick
	t.drain("k")
	before := t.take("k", 1)
	t.clock.Advance(-step)
	after := t.take("k", 1)
	t.expect(after.RetryAfter == before.RetryAfter+step, "a step of %v took the wait from %v to %v", step, before.RetryAfter, after.RetryAfter)
	t.clock.Advance(step)
	t.expect(t.drain("k") == 0, "moving the clock forward again granted extra quota")
}

func (t *trial) longStepBack() {
	t.take("k", t.limit/2)
	t.drain("spent")
	t.clock.Advance(-100 * t.recovery())
	passed := t.drain("k")
	t.expect(passed == t.limit-t.limit/2, "%d passed after %d of %d were used", passed, t.limit/2, t.limit)
	d := t.take("spent", 1)
	t.expect(!d.Allowed && d.RetryAfter <= t.recovery(), "a spent key gets %+v", d)
	t.clock.Advance(d.RetryAfter)
	t.expect(t.take("spent", 1).Allowed, "service did not resume after %v", d.RetryAfter)
}

func (t *trial) badCosts() {
	for _, cost := range []int64{-1, math.MinInt64} {
		_, err := t.limiter.Take(context.Background(), t.keyPrefix+"k", cost)
		t.expect(err != nil, "cost %d gave no error", cost)
	}
	for _, cost := range []int64{t.limit + 1, math.MaxInt64} {
		t.expect(t.take("k", cost).RetryAfter == ratelimit.Never, "cost %d is not refused with Never", cost)
	}
	t.expect(t.drain("k") == t.limit, "the key's count changed")
}

func (t *trial) settling() {
	ctx := context.Background()
	t.succeeds(t.reserve("down", t.limit).Settle(ctx, t.limit/3))
	t.expect(t.drain("down") == t.limit-t.limit/3, "a refund was not given in full")

	t.succeeds(t.reserve("debt", 1).Settle(ctx, 5*t.limit))
	t.drain("spent")
	debt, spent := t.take("debt", 1), t.take("spent", 1)
	t.expect(debt.RetryAfter > spent.RetryAfter, "an overrun waits %v, a spent key %v", debt.RetryAfter, spent.RetryAfter)
	t.clock.Advance(debt.RetryAfter - t.tick)
	t.expect(!t.take("debt", 1).Allowed, "a debt was forgiven early")
	t.clock.Advance(t.tick)
	t.expect(t.take("debt", 1).Allowed, "a debt outlasted its wait")

	t.succeeds(t.reserve("huge", 1).Settle(ctx, math.MaxInt64))
	t.clock.Advance(t.recovery())
	t.expect(!t.take("huge", 1).Allowed, "an enormous overrun overflowed")
}

func (t *trial) lateRefund() {
	r := t.reserve("k", t.limit)
	t.clock.Advance(t.recovery())
	t.drain("k")
	t.succeeds(r.Settle(context.Background(), 0))
	t.expect(t.drain("k") == 0, "the refund went into a later window")
}

func (t *trial) reset() {
	t.drain("k")
	t.drain("other")
	for _, key := range []string{"k", "unseen"} {
		t.succeeds(t.limiter.Reset(context.Background(), t.keyPrefix+key))
		t.expect(t.drain(key) == t.limit, "a reset key is not full")
	}
	t.expect(t.drain("other") == 0, "another key was reset too")
}

func (t *trial) refundAfterReset() {
	ctx := context.Background()
	// Without a pause, the time cannot tell which charge came before the reset.
	for _, pause := range []time.Duration{0, t.tick} {
		key := pause.String()
		before := t.reserve(key, t.limit)
		t.clock.Advance(pause)
		t.succeeds(t.limiter.Reset(ctx, t.keyPrefix+key))
		after := t.reserve(key, t.limit)
		t.succeeds(before.Settle(ctx, 0))
		t.expect(t.drain(key) == 0, "a charge from before the reset was refunded from later usage")
		t.succeeds(after.Settle(ctx, 0))
		t.expect(t.drain(key) == t.limit, "a charge from after the reset was not refunded")
	}
}

// refundAfterRefunds keeps one charge open while two others are refunded. Those refunds let a bucket
// restore the open charge's units early. Once the whole limit has been spent again, refunding the open
// charge must give nothing back.
func (t *trial) refundAfterRefunds() {
	ctx, third := context.Background(), t.limit/3
	for held := range 3 {
		key := strconv.Itoa(held)
		charges := []*ratelimit.Reservation{t.reserve(key, third), t.reserve(key, third), t.reserve(key, third)}
		t.clock.Advance((t.window / time.Duration(t.quota)).Truncate(t.tick))
		for i, charge := range charges {
			if i != held {
				t.succeeds(charge.Settle(ctx, 0))
			}
		}
		if d := t.take(key, t.limit); !d.Allowed {
			t.clock.Advance(d.RetryAfter)
			t.drain(key)
		}
		t.succeeds(charges[held].Settle(ctx, 0))
		passed := t.drain(key)
		t.expect(passed == 0, "%d passed beyond the Limit after a refund of units that were restored already", passed)
	}
}
