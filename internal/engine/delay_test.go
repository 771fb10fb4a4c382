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

// This file tests which charges stay open because their request may be delayed.

// recorded is a counter that keeps what its store was asked, for ops that are in any batch.
type recorded struct {
	store.Counter
	asked   []store.Op
	changes []store.Change
	failure error // of the next change, which is then not made
}

func record(l *Limiter) *recorded {
	r := &recorded{Counter: l.Count.Counter}
	l.Count.Counter = r
	return r
}

func (r *recorded) Take(ctx context.Context, ops []*store.Op, commit bool) error {
	for _, op := range ops {
		if own, ok := op.Counter.(*recorded); ok {
			own.asked = append(own.asked, *op)
			op.Counter = own.Counter
			defer func() { op.Counter = own }()
		}
	}
	return r.Counter.Take(ctx, ops, commit)
}

func (r *recorded) Adjust(ctx context.Context, change store.Change) error {
	r.changes = append(r.changes, change)
	if failure := r.failure; failure != nil {
		r.failure = nil
		return failure
	}
	return r.Counter.Adjust(ctx, change)
}

// isOpen reports whether the last charge was open, and has not been closed.
func (r *recorded) isOpen() bool {
	return r.asked[len(r.asked)-1].Open != store.Final && len(r.changes) == 0
}

// addRecorded adds a limit of 10 a second, and records its calls.
func (c *crowd) addRecorded(kind algo.Kind) (*Limiter, *recorded) {
	c.add(kind, 10, 10)
	l := c.limiters[len(c.limiters)-1]
	return l, record(l)
}

// addDaily is addRecorded for a calendar quota.
func (c *crowd) addDaily() (*Limiter, *recorded) {
	limit := algo.Limit{Kind: algo.FixedWindow, Quota: 10, Burst: 10, Window: int64(24 * time.Hour), Calendar: &algo.Calendar{Zone: time.UTC}}
	count := &Count{Spec: store.Spec{Limit: limit.Derive(), ID: "daily"}}
	require.NoError(c.t, count.Bind(c.stores[0], c))
	l := &Limiter{Count: count, Size: &count.Limit}
	return l, record(l)
}

// decideOn makes the first attempt at a request of cost 1. A nil limiter leaves its op unset.
func decideOn(t *testing.T, isWatched bool, limiters ...*Limiter) (r *Request, mayWait bool) {
	r = new(Request)
	ops := r.Start(len(limiters))
	for i, l := range limiters {
		if l != nil {
			ops[i].Set(l, "k", 1)
			ops[i].Measures = isWatched
		}
	}
	mayWait, err := r.Decide(t.Context())
	require.NoError(t, err)
	return r, mayWait
}

func TestOnlyAWatchedQuotaBesideAPossibleDelayCostsASecondCall(t *testing.T) {
	for name, want := range map[string]struct {
		beside    algo.Kind
		isWatched bool
		changes   int
	}{
		"beside a leaky bucket": {algo.LeakyBucket, true, 1},
		"with no observer":      {algo.LeakyBucket, false, 0},
		"beside a token bucket": {algo.TokenBucket, true, 0},
	} {
		c := newCrowd(t, 1)
		quota, calls := c.addDaily()
		other, _ := c.addRecorded(want.beside)
		_, mayWait := decideOn(t, want.isWatched, quota, other)
		assert.False(t, mayWait, name)
		assert.False(t, calls.isOpen(), name)
		assert.Len(t, calls.changes, want.changes, name)
	}

	quota, calls := newCrowd(t, 1).addDaily()
	decideOn(t, true, &Limiter{Own: passingOn{quota}})
	assert.Equal(t, store.Final, calls.asked[0].Open, "a wrapper is not beside itself")
	decideOn(t, true, quota, nil)
	assert.Empty(t, calls.changes, "an unset op delays no one")
}

func TestOnlyAWatchedQuotaStaysOpenDuringADelay(t *testing.T) {
	for _, isWrapped := range []bool{false, true} {
		c := newCrowd(t, 1)
		quota, quotaCalls := c.addDaily()
		window, windowCalls := c.addRecorded(algo.FixedWindow)
		c.add(algo.LeakyBucket, 10, 10)
		pace := c.limiters[1]
		_, err := pace.Take(t.Context(), "k", 1)
		require.NoError(t, err)
		limiters := []*Limiter{quota, window, pace}
		if isWrapped {
			admitting := &changeable{answering(algo.Decision{Allowed: true, Limit: 1, Remaining: 1})}
			limiters = []*Limiter{{Own: passingOn{window}}, quota, {Own: admitting}, {Own: passingOn{pace}}}
		}
		r, mayWait := decideOn(t, true, limiters...)
		require.True(t, mayWait)
		var w Waiter
		w.Start(r, newSleeper())
		_, done, _ := w.Step(t.Context(), false)
		require.False(t, done)
		assert.True(t, quotaCalls.isOpen())
		assert.False(t, windowCalls.isOpen())

		_, done, _ = w.Step(t.Context(), true)
		require.True(t, done)
		assert.False(t, quotaCalls.isOpen())
	}
}
