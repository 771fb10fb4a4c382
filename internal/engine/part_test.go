package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file tests how a running request's charges end, and what its observer is told.

// admitOpen returns an op of cost 1 that l has admitted with an open charge. The changes are made to the op first.
func admitOpen(t *testing.T, l *Limiter, changes ...func(*Op)) *Op {
	var r Request
	op := &r.Start(1)[0]
	op.Set(l, "k", 1)
	op.MayReturn = store.Provisional
	for _, change := range changes {
		change(op)
	}
	_, err := r.Decide(t.Context())
	require.NoError(t, err)
	require.True(t, op.Charged)
	return op
}

func watch(op *Op) { op.Measures = true }

// deltas notes what an observer is told.
type deltas []int64

func (d *deltas) report(delta, _ int64, _ store.Reading) { *d = append(*d, delta) }

func spendOn(t *testing.T, tab *Tab, cost int64) algo.Decision {
	d, err := Spend(t.Context(), []*Tab{tab}, cost)
	require.NoError(t, err)
	return d
}

func TestARefundThatTheStoreWillMakeLaterIsToldOnceAndNotClosed(t *testing.T) {
	l, calls := newCrowd(t, 1).addRecorded(algo.FixedWindow)
	op := admitOpen(t, l)
	calls.failure = store.PendingError{Cause: errUnreadable}
	var told deltas
	require.ErrorIs(t, op.End(t.Context(), true, told.report), errUnreadable)
	assert.Equal(t, deltas{-1}, told)
	assert.Len(t, calls.changes, 1)
}

func TestASettlementThatIsPendingIsNotToldAgainWithAnotherCost(t *testing.T) {
	l, calls := newCrowd(t, 1).addRecorded(algo.FixedWindow)
	var tab Tab
	var told deltas
	tab.Hold(admitOpen(t, l), told.report)
	calls.failure = store.PendingError{Cause: errUnreadable}
	require.Error(t, tab.Settle(t.Context(), 3))
	require.NoError(t, tab.Settle(t.Context(), 5))
	assert.Equal(t, deltas{2}, told, "the store makes the first change, and no other")
}

func TestAnObserverThatPanicsAtARefundHearsNothingMore(t *testing.T) {
	l, _ := newCrowd(t, 1).addRecorded(algo.FixedWindow)
	op := admitOpen(t, l)
	var told deltas
	assert.Panics(t, func() {
		_ = op.End(t.Context(), true, func(delta, at int64, reading store.Reading) {
			told.report(delta, at, reading)
			panic("observer")
		})
	})
	assert.Equal(t, deltas{-1}, told)
}

func TestAnObserverIsToldTheUsageAsOfTheSettlement(t *testing.T) {
	l, _ := newCrowd(t, 1).addDaily()
	op := admitOpen(t, l, watch)
	_, err := l.Take(t.Context(), "k", 5)
	require.NoError(t, err)
	var told store.Reading
	require.NoError(t, op.End(t.Context(), false, func(_, _ int64, reading store.Reading) { told = reading }))
	assert.Equal(t, []int64{5, 6}, []int64{told.Before, told.After})
}

func TestTellingOfOneChargeAllocatesNothing(t *testing.T) {
	tab := Tab{report: func(int64, int64, store.Reading) {}}
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		tab.note(1, 0, store.Reading{})
		tab.tell()
	}))
}

func TestATopUpLeavesTheHeadroom(t *testing.T) {
	l, _ := newCrowd(t, 1).addRecorded(algo.FixedWindow)
	var tab Tab
	tab.Hold(admitOpen(t, l, func(op *Op) { op.Headroom = 50 }), nil)
	assert.True(t, spendOn(t, &tab, 5).Allowed)
	assert.False(t, spendOn(t, &tab, 1).Allowed)
}

func TestASpentTopUpWaitsForItsStoreOnlyIfItIsWatched(t *testing.T) {
	for _, isWatched := range []bool{false, true} {
		l, calls := newCrowd(t, 1).addDaily()
		var tab Tab
		tab.Hold(admitOpen(t, l, func(op *Op) { op.Measures = isWatched }), nil)
		require.True(t, spendOn(t, &tab, 10).Allowed)
		require.NoError(t, tab.End(t.Context()))
		assert.Equal(t, !isWatched, calls.changes[0].Soon)
	}
}

func TestAWrappersTopUpCanBeRefundedAfterPartOfItHasLapsed(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.SlidingLog, 100, 10)
	l := c.limiters[0]
	var tab Tab
	tab.Hold(admitOpen(t, &Limiter{Own: passingOn{l}}), nil)
	spendOn(t, &tab, 3)
	c.now = 200 * time.Millisecond
	spendOn(t, &tab, 0)
	require.NoError(t, tab.Settle(t.Context(), 0))
	d, err := l.Take(t.Context(), "k", 0)
	require.NoError(t, err)
	assert.EqualValues(t, 100, d.Remaining)
}

func TestOnlyAReservationInAQueueAsksForAReceiptOfItsOwn(t *testing.T) {
	l, calls := newCrowd(t, 1).addRecorded(algo.TokenBucket)
	_, err := l.Take(t.Context(), "k", 1)
	require.NoError(t, err)
	_, err = l.Reserve(t.Context(), "k", 1, new(Charge))
	require.NoError(t, err)
	assert.Equal(t, []bool{false, true}, []bool{calls.asked[0].MayChange, calls.asked[1].MayChange})
}
