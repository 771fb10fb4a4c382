package ratelimittest

import (
	"context"
	"math"
	"net/http"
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
	{"several limits are charged all or nothing", (*trial).allOrNothing},
}

func (t *trial) neverTooManyAtOnce() {
	var passed, failed atomic.Int64
	var wg sync.WaitGroup
	for range 2*t.limit + 10 {
		wg.Go(func() {
			if d, err := t.limiter.Take(context.Background(), t.run+"k", 1); err != nil {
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
		t.expect(pestered == quiet, "after looks and refusals %+v, without them %+v", pestered, quiet)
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
	t.expect(t.drain("k") == 0, "the clock's return minted quota")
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
		_, err := t.limiter.Take(context.Background(), t.run+"k", cost)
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
		t.succeeds(t.limiter.Reset(context.Background(), t.run+key))
		t.expect(t.drain(key) == t.limit, "a reset key is not full")
	}
	t.expect(t.drain("other") == 0, "another key was reset too")
}

func (t *trial) allOrNothing() {
	rule := func(key string) ratelimit.Rule {
		return ratelimit.Rule{Limiter: t.limiter, Key: func(*http.Request) (string, error) { return t.run + key, nil }}
	}
	t.drain("spent")
	for _, rules := range [][]ratelimit.Rule{{rule("k"), rule("spent")}, {rule("spent"), rule("k")}} {
		t.expect(!t.serves(rules), "a request passed a spent limit")
	}
	t.expect(t.serves([]ratelimit.Rule{rule("k"), rule("other")}), "refused requests used up a limit")
	for _, key := range []string{"k", "other"} {
		t.expect(t.drain(key) == t.limit-1, "one request was not charged once")
	}
}

func (t *trial) serves(rules []ratelimit.Rule) (served bool) {
	enforce := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules },
		ratelimit.WithHeaders(ratelimit.NoHeaders),
		ratelimit.WithRefusal(func(http.ResponseWriter, *http.Request, ratelimit.Decision) {}),
		ratelimit.WithErrorHandler(func(_ http.ResponseWriter, _ *http.Request, err error) { t.succeeds(err) }))
	enforce(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true })).ServeHTTP(headersOnly{}, new(http.Request))
	return served
}

// headersOnly is a ResponseWriter for a middleware that has been told to write nothing.
type headersOnly struct{ http.ResponseWriter }

func (headersOnly) Header() http.Header { return http.Header{} }
