package engine

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file tests that a charge is open for just as long as it may come back, and that no attempt
// keeps anything from the one before.

// audited is a counter that sums up the units which its store has been told are open, and are final.
type audited struct {
	store.Counter
	open, final, mostFinal int64
}

func audit(l *Limiter) *audited {
	a := &audited{Counter: l.Count.Counter}
	l.Count.Counter = a
	return a
}

func (a *audited) Take(ctx context.Context, ops []*store.Op, commit bool) error {
	op := ops[0]
	op.Counter = a.Counter
	err := a.Counter.Take(ctx, ops, commit)
	op.Counter = a
	if op.Charged {
		open := op.Open.Units(op.Cost).All
		a.note(open, op.Cost-open)
	}
	return err
}

func (a *audited) Adjust(ctx context.Context, change store.Change) error {
	a.note(-change.Open.All, change.Open.All+change.Delta)
	return a.Counter.Adjust(ctx, change)
}

func (a *audited) note(open, final int64) {
	a.open += open
	a.final += final
	a.mostFinal = max(a.mostFinal, a.final)
}

func TestAChargeThatWaitsForAnotherStoreIsClosedOnceWhenThatAgrees(t *testing.T) {
	for kind, mayReturn := range map[algo.Kind]store.Openness{algo.FixedWindow: store.Final, algo.InFlight: store.Refundable} {
		c := newCrowd(t, 1)
		c.add(kind, 4, 10)
		c.add(algo.TokenBucket, 4, 10)
		book := audit(c.limiters[0])
		var r Request
		ops := r.Start(2)
		for i, l := range c.limiters {
			ops[i].Set(&Limiter{Own: passingOn{l}}, "k", 3)
		}
		ops[0].MayReturn = mayReturn
		_, err := r.Decide(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []int64{0, 3}, []int64{book.open, book.final}, "admitted by kind %d", kind)
		ops.GiveBack(t.Context())
		assert.Equal(t, []int64{0, 0}, []int64{book.open, book.final}, "given back to kind %d", kind)
	}
}

func TestAChargeThatIsMadeOnlyToLearnTheWaitIsNeverFinal(t *testing.T) {
	c := newCrowd(t, 1)
	inner, other := c.addUsedUp("k"), c.addUsedUp("k")
	book := audit(inner)
	var r Request
	ops := r.Start(2)
	ops[0].Set(&Limiter{Own: freedAfterALook{passingOn{inner}}}, "k", 1)
	ops[1].Set(&Limiter{Own: passingOn{other}}, "k", 1)
	_, err := r.Decide(t.Context())
	require.NoError(t, err)
	require.True(t, ops[0].Allowed && ops.IsRefused())
	assert.Equal(t, []int64{0, 0}, []int64{book.open, book.mostFinal})
}

// freedAfterALook is a wrapper whose key is reset just after each look.
type freedAfterALook struct{ passingOn }

func (f freedAfterALook) Take(ctx context.Context, key string, cost int64) (algo.Decision, error) {
	d, err := f.passingOn.Take(ctx, key, cost)
	if err == nil && cost == 0 {
		err = f.Reset(context.Background(), key)
	}
	return d, err
}

func TestTheUnspentUnitsOfATopUpAreNeverFinal(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.FixedWindow, 100, 10)
	book := audit(c.limiters[0])
	var r Request
	op := &r.Start(1)[0]
	op.Set(c.limiters[0], "k", 1)
	op.MayReturn = store.Provisional
	_, err := r.Decide(t.Context())
	require.NoError(t, err)
	var tab Tab
	tab.Hold(op, nil)
	_, err = Spend(t.Context(), []*Tab{&tab}, 2)
	require.NoError(t, err)
	require.Greater(t, book.open, int64(2))
	require.NoError(t, tab.End(t.Context()))
	assert.Equal(t, []int64{0, 2}, []int64{book.open, book.mostFinal})
}

// unrefunding is a user's limiter that fails to give a charge back.
type unrefunding struct{ Own }

func (unrefunding) Adjust(context.Context, string, int64, int64) error { return errUnreadable }

func TestAChargeThatCannotBeGivenBackIsNotToldAsRemaining(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 10, 10)
	var r Request
	ops := r.Start(1)
	ops[0].Set(&Limiter{Own: unrefunding{passingOn{c.limiters[0]}}}, "k", 3)
	_, err := r.Decide(t.Context())
	require.NoError(t, err)
	ops.GiveBack(t.Context())
	assert.EqualValues(t, 7, ops[0].Remaining)
}

// apart is a counter that shares no call of its store with another.
type apart struct{ store.Counter }

func (a apart) Group(string) any { return a }

func (a apart) Take(ctx context.Context, ops []*store.Op, commit bool) error {
	defer func() { ops[0].Counter = a }()
	return a.Counter.Take(ctx, ops, commit)
}

func TestADryRunThatAnAttemptPassesOverDoesNotReportAnEarlierOutage(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 1, 10)
	c.addUsedUp("k")
	c.add(algo.TokenBucket, 1, 10)
	dry := c.limiters[2].Count
	dry.Counter = apart{inOutage{dry.Counter}}
	c.limiters[0] = &Limiter{Own: passingOn{c.limiters[0]}}
	g := c.arrive(units(0, 1), units(1, 1), need{limiter: 2, cost: 1, isDryRun: true})
	require.Error(t, g.request.Ops[2].Outage)

	c.now = time.Second
	c.arrive(units(0, 1))
	g.step(true)
	assert.NoError(t, g.request.Ops[2].Outage)
}

func TestAnEstimateGetsTheWholeLimitOnceItsWrapperHasLeftASharedCount(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 10)
	c.addUsedUp("k")
	wrapper := &changeable{c.limiters[0].Take}
	c.limiters = append(c.limiters, &Limiter{Own: wrapper})
	g := c.arrive(units(0, 1), units(1, 1), units(2, 3))
	op := &g.request.Ops[2]

	op.IsEstimate = true
	wrapper.take = func(_ context.Context, _ string, cost int64) (algo.Decision, error) {
		if cost > 2 {
			return algo.Decision{Limit: 2, Remaining: 2, RetryAfter: algo.Never}, nil
		}
		return algo.Decision{Allowed: true, Limit: 2, Remaining: 2 - cost}, nil
	}
	c.now = time.Second
	g.step(true)
	require.True(t, op.Charged)
	assert.EqualValues(t, 2, op.CallersCost())
}

func TestADryRunIsChargedOnceItsWrapperHasLeftTheCountOfARuleInForce(t *testing.T) {
	c := newCrowd(t, 1)
	inForce := c.addUsedUp("k")
	c.add(algo.TokenBucket, 4, 10)
	wrapper := &changeable{inForce.Take}
	c.limiters = append(c.limiters, &Limiter{Own: passingOn{inForce}}, &Limiter{Own: wrapper})
	g := c.arrive(units(2, 1), need{limiter: 3, cost: 1, isDryRun: true})
	op := &g.request.Ops[1]
	require.True(t, op.OnlyLooks)

	wrapper.take = c.limiters[1].Take
	c.now = time.Second
	g.step(true)
	require.True(t, op.Charged)
	assert.False(t, op.OnlyLooks, "its charge would never be settled")
}
