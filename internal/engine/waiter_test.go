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

// This file steps waiters one by one, to test what happens between a change and the step that it wakes.

// arrive sends a request now, and returns when it is done or waits.
func (c *crowd) arrive(needs ...need) *guest {
	g := c.invite("", c.now, 0, needs...)
	g.act()
	c.t.Cleanup(func() { g.waiter.leave(false) })
	return g
}

func (g *guest) cancel() {
	g.cancels = g.crowd.now
	g.act()
}

// busyCrowd returns a crowd with limits of 4 units in flight, which are all in use.
func busyCrowd(t *testing.T, maxWaiters ...int) *crowd {
	c := newCrowd(t, 1)
	for i, most := range maxWaiters {
		c.add(algo.InFlight, 4, most)
		c.arrive(units(i, 4))
	}
	return c
}

func TestTheWaitOfACancelledWaiterIsNotHeldAgainstANewcomer(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 10)
	c.arrive(units(0, 4))
	large := c.arrive(units(0, 4))
	c.arrive(units(0, 1))
	large.cancel()
	c.limiters[0].Queue = &Queue{MaxWait: time.Second / 2, MaxWaiters: 10}
	assert.True(t, c.arrive(units(0, 1)).isWaiting)
}

func TestAGuessedWaitIsNotHeldAgainstANewcomer(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 10)
	var estimate Request
	op := &estimate.Start(1)[0]
	op.Set(c.limiters[0], "k", 3)
	op.MayReturn = store.Provisional
	_, err := estimate.Decide(t.Context())
	require.NoError(t, err)
	require.True(t, c.arrive(units(0, 4)).isWaiting)
	assert.Zero(t, c.stores[0].lines.byKey[op.line().lineKey].firstAt.Load())
}

func TestAWaiterNeedsOneSeatInEachLineThatRefusesIt(t *testing.T) {
	c := busyCrowd(t, 1, 1, 1)
	assert.True(t, c.arrive(units(0, 1), units(1, 1), units(1, 1), units(2, 1)).isWaiting, "two rules on one limit share a seat")
	for i := range c.limiters {
		assert.False(t, c.arrive(units(i, 1)).isWaiting, "line %d is full", i)
	}
}

func TestADisplacedWaiterThatWakesLateLeavesANewLineAlone(t *testing.T) {
	c := busyCrowd(t, 10, 1)
	displaced := c.arrive(need{limiter: 0, cost: 1, headroom: 25}, need{limiter: 1, cost: 1, headroom: 25})
	c.arrive(units(1, 1)).cancel()
	later := c.arrive(units(1, 1))
	displaced.step(false)
	require.False(t, displaced.isWaiting)

	c.rung = nil
	c.guests[1].act()
	assert.Equal(t, []*guest{later}, c.rung, "the release wakes it")
}

func TestUnitsAreHeldInALineWhereTheWaiterHasNoSeat(t *testing.T) {
	const s, a, b = time.Second, 0, 1
	for name, onB := range map[string][]need{"one rule": {units(b, 2)}, "two rules": {units(b, 1), units(b, 1)}} {
		c := inFlightCrowd(t, 2, false)
		c.invite("", 0, s, units(a, 4))
		holder := c.invite("", 1, s, append(onB, units(a, 1))...) // It waits for a, for b from 1 s, and for a again from 3 s.
		c.invite("", s/2, 2*s+s/2, units(b, 4))
		c.invite("", 2*s, 3*s, units(a, 4))
		blocked := c.invite("", 4*s, 9*s, units(b, 3))
		c.run()
		assert.Equal(t, []time.Duration{5 * s, 6 * s}, []time.Duration{holder.start, blocked.start}, name)
	}
}

// The units that a request must leave for a holder are no part of what it has asked for.
func TestHeldUnitsEarnNoOneABan(t *testing.T) {
	c := newCrowd(t, 1)
	limit := algo.Limit{Kind: algo.FixedWindow, Quota: 4, Burst: 4, Window: int64(time.Hour)}
	count := &Count{Spec: store.Spec{Limit: limit.Derive(), ID: "logins", Ban: algo.NewBan(time.Hour)}}
	require.NoError(t, count.Bind(c.stores[0], c))
	l := &Limiter{Count: count, Size: &count.Limit}
	_, err := l.Take(t.Context(), "k", 2)
	require.NoError(t, err)
	holder := &Waiter{position: position{crossing: new(crossing)}}
	lineOf(count, nil, "k").edit(holder, func(l *waitLine) {
		l.holder.Store(holder)
		l.heldUnits = 2
	})

	login := Request{RefundWait: &Queue{MaxWait: time.Minute, MaxWaiters: 10}}
	op := &login.Start(1)[0]
	op.Set(l, "k", 1)
	op.MayReturn = store.Refundable
	mayWait, err := login.Decide(t.Context())
	require.NoError(t, err)
	assert.True(t, mayWait)
	assert.Zero(t, op.BanLeft)
}

func TestAWaiterThatGivesUpIsToldOfEachLimitAsOfNow(t *testing.T) {
	const ms = time.Millisecond
	c := busyCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 1)
	c.add(algo.TokenBucket, 4, 1)
	c.arrive(units(1, 4))
	g := c.arrive(need{limiter: 0, cost: 1, headroom: 25}, units(1, 2), units(2, 1))
	c.now = 100 * ms
	c.arrive(units(0, 1)) // It takes the seat.
	g.step(false)
	require.False(t, g.isWaiting)
	for i, want := range []time.Duration{algo.UnknownWait, 400 * ms, 0} {
		op := &g.request.Ops[i]
		assert.Equal(t, want, op.RetryAfter, "limit %d", i)
		assert.Equal(t, c.Now().UnixNano(), op.At, "limit %d", i)
	}
}

func TestADelayEndsOnlyWithItsTimeAndKeepsTheReceipt(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.LeakyBucket, 4, 10)
	c.arrive(units(0, 2))
	var r Request
	op := &r.Start(1)[0]
	op.Set(c.limiters[0], "k", 1)
	_, err := r.Decide(t.Context())
	require.NoError(t, err)
	receipt := op.FullReceipt()

	var w Waiter
	w.Start(&r, newSleeper())
	wait, _, _ := w.Step(t.Context(), false)
	assert.Equal(t, time.Second/2, wait.Expected)
	_, done, _ := w.Step(t.Context(), false)
	assert.False(t, done)
	_, done, _ = w.Step(t.Context(), true)
	assert.True(t, done)
	assert.Equal(t, receipt, op.FullReceipt())
}

func TestARequestThatLosesARaceIsToldWhatRemainsWithoutIt(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 10, 10)
	c.add(algo.TokenBucket, 1, 10)
	first, second := c.limiters[0], c.limiters[1]
	first.Queue, second.Queue = nil, nil
	_, err := first.Take(t.Context(), "k", 2)
	require.NoError(t, err)
	var r Request
	ops := r.Start(2)
	ops[0].Set(&Limiter{Own: racedBy{passingOn{first}, second}}, "k", 3)
	ops[1].Set(second, "k", 1)
	_, err = r.Decide(t.Context())
	require.NoError(t, err)
	require.True(t, ops.IsRefused())
	assert.EqualValues(t, 8, ops[0].Remaining)
}

// racedBy is a wrapper during whose Take another caller takes a unit of other.
type racedBy struct {
	passingOn
	other *Limiter
}

func (r racedBy) Take(ctx context.Context, key string, cost int64) (algo.Decision, error) {
	if _, err := r.other.Take(context.Background(), key, 1); err != nil {
		return algo.Decision{}, err
	}
	return r.passingOn.Take(ctx, key, cost)
}

// failingFirst is a counter whose store cannot read the state of a batch's first op.
type failingFirst struct{ store.Counter }

var errUnreadable = errors.New("the state is unreadable")

func (failingFirst) Take(_ context.Context, ops []*store.Op, _ bool) error {
	ops[0].Err = errUnreadable
	return nil
}

func TestTheErrorOfOneLimitIsNotHiddenByTheNext(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 10)
	c.add(algo.TokenBucket, 4, 10)
	c.limiters[0].Count.Counter = failingFirst{c.limiters[0].Count.Counter}
	var r Request
	ops := r.Start(2)
	for i, l := range c.limiters {
		ops[i].Set(l, "k", 1)
	}
	_, err := r.Decide(t.Context())
	assert.ErrorIs(t, err, errUnreadable)
}

func TestASimulatedWaitForRefundsIgnoresRealTime(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.FixedWindow, 1, 10)
	c.limiters[0].Queue = nil
	var logins [2]Request
	for i := range logins {
		logins[i].RefundWait, logins[i].IsSimulated = &Queue{MaxWait: time.Minute, MaxWaiters: 10}, true
		op := &logins[i].Start(1)[0]
		op.Set(c.limiters[0], "k", 1)
		op.MayReturn = store.Refundable
		_, err := logins[i].Decide(t.Context())
		require.NoError(t, err)
	}
	var w Waiter
	w.Start(&logins[1], newSleeper())
	wait, done, _ := w.Step(t.Context(), false)
	require.False(t, done)
	assert.Equal(t, algo.Never, wait.AtMost)
}

func TestCountsHaveOneIdentityOnlyIfTheyShareTheirUsage(t *testing.T) {
	c, elsewhere := busyCrowd(t, 1, 1), busyCrowd(t, 1)
	count := c.limiters[0].Count
	twin := &Count{Spec: count.Spec}
	require.NoError(t, twin.Bind(c.stores[0], c))
	names := map[CountID]string{count.Identity(): "first"}
	assert.Equal(t, "first", names[twin.Identity()])
	assert.Empty(t, names[c.limiters[1].Count.Identity()])
	assert.Empty(t, names[elsewhere.limiters[0].Count.Identity()])
}

func TestAnOwnLimiterCanBeTakenWithoutAQueue(t *testing.T) {
	want := algo.Decision{Allowed: true, Limit: 3, Remaining: 2}
	d, err := (&Limiter{Own: &changeable{answering(want)}}).Take(t.Context(), "k", 1)
	require.NoError(t, err)
	assert.Equal(t, want, d)
}

func TestALineKnowsThatItsWaitersHaveAnotherBurst(t *testing.T) {
	l := waitLine{size: &algo.Limit{Quota: 10, Burst: 10}}
	assert.True(t, l.hasOtherSize(&algo.Limit{Quota: 10, Burst: 20}))
	assert.False(t, l.hasOtherSize(nil), "a user's limiter may tell no size")
}
