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

// This file tests what users' limiters are told when others wait ahead, or when they overrule a count.

// queuedOwn returns a queue around a user's limiter, in which one request waits for a second. From then on the
// user's limiter has room.
func (c *crowd) queuedOwn() (*Limiter, *changeable) {
	inner := &changeable{answering(algo.Decision{Limit: 5, RetryAfter: time.Second})}
	l := &Limiter{Own: inner, Queue: &Queue{MaxWait: time.Hour, MaxWaiters: 10, Clock: c}}
	c.startWaiting(l)
	inner.take = answering(algo.Decision{Allowed: true, Limit: 5, Remaining: 5})
	return l, inner
}

func TestAWrappersLookIsNotRefusedForThoseWhoWait(t *testing.T) {
	l, _ := newCrowd(t, 1).queuedOwn()
	var look algo.Decision
	wrapper := &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
		d, err := l.Take(ctx, key, cost)
		require.NoError(t, err)
		look, err = l.Take(ctx, key, 0)
		return d, err
	}}
	r, _ := decideOn(t, false, &Limiter{Own: wrapper})
	assert.True(t, r.Ops.IsRefused())
	assert.True(t, look.Allowed)
}

func TestTheErrorOfALookBehindOthersIsReturned(t *testing.T) {
	l, inner := newCrowd(t, 1).queuedOwn()
	inner.take = func(context.Context, string, int64) (algo.Decision, error) { return algo.Decision{}, errUnreadable }
	_, err := (&Limiter{Own: passingOn{l}}).Take(t.Context(), "k", 1)
	assert.ErrorIs(t, err, errUnreadable)
}

func TestALookThatFindsACountDoesNotLetItsRequestOvertake(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 5, 10)
	l, inner := c.queuedOwn()
	inner.take = c.limiters[0].Take
	r, _ := decideOn(t, false, &Limiter{Own: passingOn{l}})
	assert.True(t, r.Ops.IsRefused())
	assert.Equal(t, time.Second, r.Ops[0].RetryAfter)
}

func TestACallBehindOthersThatOutlivesItsWrapperIsRefused(t *testing.T) {
	l, inner := newCrowd(t, 1).queuedOwn()
	isAsked, hasReturned, late := make(chan struct{}), make(chan struct{}), make(chan algo.Decision)
	inner.take = func(context.Context, string, int64) (algo.Decision, error) {
		close(isAsked)
		<-hasReturned
		return algo.Decision{Allowed: true, Limit: 5, Remaining: 5}, nil
	}
	hasty := &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
		go func() {
			d, _ := l.Take(ctx, key, cost)
			late <- d
		}()
		<-isAsked
		return algo.Decision{RetryAfter: algo.Never}, nil
	}}
	decideOn(t, false, &Limiter{Own: hasty})
	close(hasReturned)
	d := <-late
	assert.False(t, d.Allowed)
	assert.Equal(t, algo.UnknownWait, d.RetryAfter)
}

func TestAWrapperThatLooksFirstIsToldTheWholeWaitBehindOthers(t *testing.T) {
	c := newCrowd(t, 1)
	counted := c.addUsedUp("k")
	c.arrive(units(0, 1))
	c.arrive(units(0, 1))
	l := &Limiter{Own: passingOn{counted}, Queue: counted.Queue}
	var told algo.Decision
	wrapper := &changeable{func(ctx context.Context, key string, cost int64) (_ algo.Decision, err error) {
		_, err = l.Take(ctx, key, 0)
		require.NoError(t, err)
		told, err = l.Take(ctx, key, cost)
		return told, err
	}}
	decideOn(t, false, &Limiter{Own: wrapper})
	assert.Equal(t, 3*time.Second, told.RetryAfter)
}

func TestADryRunThatItsWrapperRefusesStillOnlyLooks(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 5, 10)
	l := c.limiters[0]
	refusing := &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
		d, err := l.Take(ctx, key, cost)
		d.Refuse(time.Second)
		return d, err
	}}
	c.limiters = append(c.limiters, &Limiter{Own: refusing})
	dry := &c.arrive(units(0, 1), need{limiter: 1, cost: 2, isDryRun: true}).request.Ops[1]
	require.True(t, dry.OnlyLooks && !dry.Allowed)
	assert.Zero(t, dry.CallersCost())
}

func TestAWrapperThatOverrulesARefusalDoesNotKeepItsCause(t *testing.T) {
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 1, 10)
	l := c.limiters[0]
	admitOpen(t, l)
	lenient := &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
		_, err := l.Take(ctx, key, cost)
		return algo.Decision{Allowed: true, Limit: 1}, err
	}}
	r, _ := decideOn(t, false, &Limiter{Own: lenient})
	assert.Equal(t, store.Final, r.Ops[0].RefusedBy)
}
