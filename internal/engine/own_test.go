package engine

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file tests users' limiters that decide one request in different ways from one attempt to the next.

type takeFunc func(ctx context.Context, key string, cost int64) (algo.Decision, error)

// changeable is a user's limiter whose Take a test can replace.
type changeable struct{ take takeFunc }

func (c *changeable) Take(ctx context.Context, key string, cost int64) (algo.Decision, error) {
	return c.take(ctx, key, cost)
}

func (*changeable) Adjust(context.Context, string, int64, int64) error { return nil }
func (*changeable) Reset(context.Context, string) error                { return nil }

func answering(d algo.Decision) takeFunc {
	return func(context.Context, string, int64) (algo.Decision, error) { return d, nil }
}

// startWaiting sends a request through l, and returns it when it waits. The test steps it from there.
func (c *crowd) startWaiting(l *Limiter) *guest {
	c.limiters = append(c.limiters, l)
	g := c.invite("", 0, 0, units(len(c.limiters)-1, 1))
	g.act()
	require.True(c.t, g.isWaiting)
	c.t.Cleanup(func() { g.waiter.leave(false) })
	return g
}

// addUsedUp adds a queued limit of which nothing is left for key.
func (c *crowd) addUsedUp(key string) *Limiter {
	c.add(algo.TokenBucket, 1, 10)
	l := c.limiters[len(c.limiters)-1]
	_, err := l.Take(c.t.Context(), key, 1)
	require.NoError(c.t, err)
	return l
}

func TestAWaiterIsRefusedWhenItsWrapperTurnsToALimitWithoutAQueue(t *testing.T) {
	c := newCrowd(t, 1)
	queued, plain := c.addUsedUp("k"), c.addUsedUp("k")
	plain.Queue = nil
	wrapper := &changeable{queued.Take}
	g := c.startWaiting(&Limiter{Own: wrapper})

	wrapper.take = plain.Take
	g.step(false)
	assert.False(t, g.isWaiting)
	assert.True(t, g.request.Ops.IsRefused())
}

func TestAWaiterWhoseWrapperStopsPassingItOnWaitsForTheWrappersOwnKey(t *testing.T) {
	c := newCrowd(t, 1)
	inner := c.addUsedUp("plan/k")
	wrapper := &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
		return inner.Take(ctx, "plan/"+key, cost)
	}}
	outer := &Limiter{Own: wrapper, Queue: &Queue{MaxWait: time.Hour, MaxWaiters: 10, Clock: c}}
	inner.Queue = nil
	g := c.startWaiting(outer)

	wrapper.take = answering(algo.Decision{Limit: 1, RetryAfter: time.Minute})
	g.step(false)
	require.True(t, g.isWaiting)
	assert.Equal(t, CustomName, g.request.Ops[0].Name())
	c.rung = nil
	require.NoError(t, outer.Reset(t.Context(), "k"))
	assert.Len(t, c.rung, 1, "the reset wakes it")
}

// inOutage is a counter that answers as a shared store's fallback does.
type inOutage struct{ store.Counter }

func (c inOutage) Take(ctx context.Context, ops []*store.Op, commit bool) error {
	ops[0].Counter = c.Counter
	err := c.Counter.Take(ctx, ops, commit)
	ops[0].Outage = errors.New("the store is down")
	return err
}

func TestAWrappersOwnAnswerDoesNotReportTheOutageOfAnEarlierAttempt(t *testing.T) {
	c := newCrowd(t, 1)
	inner := c.addUsedUp("k")
	inner.Count.Counter = inOutage{inner.Count.Counter}
	wrapper := &changeable{inner.Take}
	g := c.startWaiting(&Limiter{Own: wrapper})
	require.Error(t, g.request.Ops[0].Outage)

	wrapper.take = answering(algo.Decision{Allowed: true, Limit: 1})
	g.step(false)
	assert.False(t, g.request.Ops.IsRefused())
	assert.NoError(t, g.request.Ops[0].Outage)
}

func TestALoweredEstimateStaysOpenUntilTheOtherLimitsHaveAgreed(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 10)
	c.add(algo.TokenBucket, 4, 10)
	inner, other := c.limiters[0], c.limiters[1]
	read := func() store.Reading {
		op, err := inner.Measure(t.Context(), "k")
		require.NoError(t, err)
		return op.Reading
	}
	var meanwhile store.Reading
	wrapper := &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
		d, err := inner.Take(ctx, key, cost)
		meanwhile = read()
		return d, err
	}}
	var r Request
	ops := r.Start(2)
	ops[0].Set(&Limiter{Own: wrapper}, "k", 100)
	ops[0].IsEstimate = true
	ops[1].Set(other, "k", 1)
	_, err := r.Decide(t.Context())
	require.NoError(t, err)
	require.False(t, ops.IsRefused())
	assert.Equal(t, store.Reading{IsTaken: true, Open: 4}, meanwhile)
	assert.Equal(t, store.Reading{IsTaken: true, Before: 4, After: 4}, read())
}
