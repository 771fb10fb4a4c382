package remote

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file tests a hot key whose calls, answers and changes arrive out of order.

// A call can be a little older than the period, as it reads the clock before it has the key's lock.
// Only a larger step is that of the clock.
func TestAHotKeyStartsCountingAfreshWhenTheClockIsSetBack(t *testing.T) {
	const periodStart = int64(time.Hour)
	for back, isBusy := range map[time.Duration]bool{1: true, stale: true, stale + 1: false, time.Minute: false} {
		k := &hotKey{periodStart: periodStart, calls: hotCalls, callsBefore: hotCalls}
		k.count(1, periodStart-int64(back))
		assert.Equal(t, isBusy, k.isBusy(), back)
	}
}

// refusedOp returns an op of c that the store has refused for a minute.
func refusedOp(c *Counter) *store.Op {
	op := &store.Op{Counter: c, Limit: &c.spec.Limit, Cost: 1, Need: 1}
	op.At, op.RetryAfter = sysclock.Now(), time.Minute
	return op
}

func TestARefusalIsRepeatedOnlyIfItWasAskedForAfterTheLastChange(t *testing.T) {
	for askedAfter, isRepeated := range map[int64]bool{-1: false, 0: false, 1: true} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := switchable(t)
			k := &hotKey{refusals: hotRefusals}
			k.forgetRefusal()
			askedAt := sysclock.Now() + askedAfter
			time.Sleep(time.Millisecond)
			k.learn(refusedOp(bind(t, s, algo.FixedWindow, nil)), askedAt)
			assert.Equal(t, isRepeated, k.hasAnswer(sysclock.Now()), "asked %d ns after the change", askedAfter)
		})
	}
}

func TestARefusalThatOvertakesAPardonIsNotRepeatedAfterIt(t *testing.T) {
	for _, pardon := range []func(*Counter, context.Context, *algo.Limit, string) error{(*Counter).Reset, (*Counter).LiftBan} {
		synctest.Test(t, func(t *testing.T) {
			s, d := newPaced(t)
			s.hot = New(d, Config{HotKeys: true}).hot
			c := bind(t, s, algo.FixedWindow, algo.NewBan(time.Hour))
			var k *hotKey
			for range hotCalls {
				k = c.hot.see(c, "k", sysclock.Now())
			}
			go func() { assert.NoError(t, pardon(c, t.Context(), &c.spec.Limit, "k")) }()
			sent := d.next()

			time.Sleep(time.Millisecond)
			for range hotRefusals {
				k.learn(refusedOp(c), sysclock.Now())
			}
			require.True(t, c.IsNear("k"))
			sent.end(nil)
			assert.False(t, c.IsNear("k"))
		})
	}
}

// askingKey returns a key that has asked for a grant under the limit of c, and the batch with that call.
func askingKey(t *testing.T) (*hotKey, *Counter, sending) {
	s, d := newPaced(t)
	limit := algo.Limit{Kind: algo.FixedWindow, Quota: 1e6, Burst: 1e6, Window: int64(time.Hour)}
	bound, err := s.Bind(&store.Spec{Limit: limit.Derive()})
	require.NoError(t, err)
	k, c := &hotKey{callsBefore: hotCalls, periodStart: sysclock.Now()}, bound.(*Counter)
	k.learn(admittedOp(c, &c.spec.Limit), sysclock.Now())
	return k, c, d.next()
}

// admittedOp returns an op of c that the store has admitted under that limit, with all of it left.
func admittedOp(c *Counter, limit *algo.Limit) *store.Op {
	op := &store.Op{Counter: c, Limit: limit, Cost: 1, Need: 1}
	op.At, op.Decision = sysclock.Now(), algo.Decision{Allowed: true, Limit: limit.Burst, Remaining: limit.Burst}
	return op
}

func TestAGrantServesOnlyItsOwnPlanThoughAnotherIsAdmittedWhileItIsOnItsWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, c, grant := askingKey(t)
		small := algo.Limit{Kind: algo.FixedWindow, Quota: 2, Burst: 2, Window: c.spec.Window}.Derive()
		k.learn(admittedOp(c, &small), sysclock.Now())
		grant.end(nil)
		assert.False(t, k.answer(admittedOp(c, &small), sysclock.Now(), true, true))
		assert.True(t, k.answer(admittedOp(c, &c.spec.Limit), sysclock.Now(), true, true))
	})
}

func TestAResetInTheTickOfARequestForAGrantVoidsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, _, grant := askingKey(t)
		k.forget()
		grant.end(nil)
		assert.False(t, k.hasAnswer(sysclock.Now()))
		k.terms.counter.store.driver.(*paced).answerAll()
	})
}
