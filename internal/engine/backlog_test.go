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

// This file tests a newcomer's predicted wait, above all when others join the line while it is decided.

// overtaken decides a request of cost 1 that may wait for maxWait, and lets others arrive before it joins the line.
// It reports whether the request waits.
func (c *crowd) overtaken(l *Limiter, maxWait time.Duration, others func(), alsoNeeds ...*Limiter) (waits bool) {
	hasty := *l
	hasty.Queue = &Queue{MaxWait: maxWait, MaxWaiters: 100}
	r, mayWait := decideOn(c.t, false, append(alsoNeeds, &hasty)...)
	require.True(c.t, mayWait)
	others()
	var w Waiter
	w.Start(r, newSleeper())
	defer w.leave(false)
	_, done, err := w.Step(c.t.Context(), false)
	require.NoError(c.t, err)
	return !done
}

// drainedCrowd returns a crowd with one bucket of 4 a second, which is used up.
func drainedCrowd(t *testing.T) (*crowd, *Limiter) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 100)
	c.arrive(units(0, 4))
	return c, c.limiters[0]
}

func TestOnlyThoseWhoJoinMeanwhileAreAddedToAWait(t *testing.T) {
	const due = 2*time.Second + time.Second/4
	for _, maxWait := range []time.Duration{due - 1, due} {
		c, l := drainedCrowd(t)
		c.arrive(units(0, 4))
		assert.Equal(t, maxWait == due, c.overtaken(l, maxWait, func() { c.arrive(units(0, 4)) }))
	}
}

func TestThoseWhoJoinMeanwhileMayFitInWhatIsFree(t *testing.T) {
	c, l := drainedCrowd(t)
	c.arrive(units(0, 1))
	c.now = time.Second // The bucket is full, and the waiter has yet to wake.
	assert.True(t, c.overtaken(l, time.Millisecond, func() { c.arrive(units(0, 2)) }))
}

func TestAWrappersOwnRefusalSaysNothingOfTheWaitBehindOthers(t *testing.T) {
	for _, want := range []struct {
		used                int64
		retryAfter, maxWait time.Duration
	}{{0, 0, time.Second / 2}, {4, time.Second, 1250 * time.Millisecond}} {
		c := newCrowd(t, 1)
		c.add(algo.TokenBucket, 4, 100)
		counted := c.limiters[0]
		c.arrive(units(0, want.used))
		wrapper := &Limiter{Own: &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
			d, err := counted.Take(ctx, key, cost)
			d.Refuse(want.retryAfter)
			return d, err
		}}}
		assert.True(t, c.overtaken(wrapper, want.maxWait, func() { require.True(t, c.arrive(units(0, 4)).isWaiting) }), want)
	}
}

// waitWithEstimate puts an estimate of 4 units in the line of l.
func waitWithEstimate(t *testing.T, l *Limiter) *Waiter {
	r, w := new(Request), new(Waiter)
	op := &r.Start(1)[0]
	op.Set(l, "k", 4)
	op.MayReturn = store.Provisional
	_, err := r.Decide(t.Context())
	require.NoError(t, err)
	w.Start(r, newSleeper())
	t.Cleanup(func() { w.leave(false) })
	_, done, _ := w.Step(t.Context(), false)
	require.False(t, done)
	return w
}

func TestAnEstimateThatJoinsOrLeavesMeanwhileAddsNothingToAWait(t *testing.T) {
	c, l := drainedCrowd(t)
	assert.True(t, c.overtaken(l, time.Second/2, func() { waitWithEstimate(t, l) }))

	c, l = drainedCrowd(t)
	c.arrive(units(0, 4))
	estimate := waitWithEstimate(t, l)
	assert.True(t, c.overtaken(l, 1250*time.Millisecond, func() { estimate.Cancel(t.Context()) }))
}

func TestASeatInAnotherLineDoesNotKeepAnOvertakenRequestWaiting(t *testing.T) {
	c, l := drainedCrowd(t)
	c.add(algo.TokenBucket, 10, 100)
	c.arrive(units(1, 10))
	assert.False(t, c.overtaken(l, 1100*time.Millisecond, func() { c.arrive(units(0, 4)) }, c.limiters[1]))
}

func TestOnlyABucketsWaitIsRounded(t *testing.T) {
	const s = int64(time.Second)
	opOn := func(l algo.Limit) *Op { return &Op{Count: new(Count), Op: store.Op{Limit: new(l.Derive())}} }
	for limit, isRounded := range map[algo.Limit]bool{
		{Kind: algo.TokenBucket, Quota: 3, Burst: 2, Window: s}: true,
		{Kind: algo.TokenBucket, Quota: 3, Burst: 1, Window: s}: false,
		{Kind: algo.TokenBucket, Quota: 4, Burst: 2, Window: s}: false,
		{Kind: algo.TokenBucket, Quota: 0, Burst: 2, Window: s}: false,
		{Kind: algo.FixedWindow, Quota: 3, Burst: 3, Window: s}: false,
	} {
		assert.Equal(t, isRounded, opOn(limit).waitIsRounded(), "%+v", limit)
	}
	const day = int64(24 * time.Hour)
	monthly := algo.Limit{Kind: algo.FixedWindow, Quota: 1, Burst: 1, Window: 31 * day, Calendar: &algo.Calendar{Monthly: true, Zone: time.UTC}}
	assert.LessOrEqual(t, opOn(monthly).timeToRefill(1, 1), 28*day, "the next month may be February")
}
