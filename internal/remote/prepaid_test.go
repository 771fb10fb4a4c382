package remote

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file tests what a hot key tells the engine and the store, for ops that the engine seldom makes.

// steadyRemaining is what a steady store always has left.
const steadyRemaining = 3200

// steady is a driver whose store charges every op that needs at most steadyRemaining. It keeps the ops.
type steady struct {
	scripted
	mu  sync.Mutex
	ops map[Verb][]Op
}

func (d *steady) Send(_ context.Context, b *Batch) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := sysclock.Now()
	for i, call := range b.Calls {
		b.Replies[i].Status = Done
		for _, op := range call.Ops {
			d.ops[call.Verb] = append(d.ops[call.Verb], op)
			decision := algo.Decision{Allowed: op.Need <= steadyRemaining, Limit: op.Limit.Burst, Remaining: steadyRemaining, Receipt: now}
			if !decision.Allowed {
				decision.RetryAfter = time.Minute
			}
			answer := store.Answer{Decision: decision, Charged: decision.Allowed, Order: int64(len(d.ops[Take])), At: now}
			b.Replies[i].Results = append(b.Replies[i].Results, Result{Answer: answer})
		}
	}
	return nil
}

// busyKey is the key "k" of a limit in a steady store.
type busyKey struct {
	*Counter
	t      *testing.T
	driver *steady
}

// newBusyKey returns a key that has just got its first grant. Its limit is a million units in 59 minutes.
func newBusyKey(t *testing.T, kind algo.Kind) busyKey {
	driver := &steady{ops: map[Verb][]Op{}}
	s := New(driver, Config{HotKeys: true, Timeout: time.Second, Unavailable: errDown})
	c, err := s.Bind(&store.Spec{Limit: algo.Limit{Kind: kind, Quota: 1e6, Burst: 1e6, Window: int64(59 * time.Minute)}.Derive()})
	require.NoError(t, err)
	k := busyKey{c.(*Counter), t, driver}
	for range hotCalls {
		k.take(store.Op{Cost: 1})
	}
	require.Len(t, k.grants(), 1)
	return k
}

// take decides op for the key, together with the others.
func (k busyKey) take(op store.Op, others ...*store.Op) *store.Op {
	op.Key = "k"
	ops := append([]*store.Op{&op}, others...)
	for _, op := range ops {
		op.Counter, op.Limit, op.Need = k.Counter, &k.spec.Limit, op.Cost
	}
	require.NoError(k.t, k.Take(k.t.Context(), ops, true))
	return &op
}

// end changes the charge of op by delta, and closes it if it is open.
func (k busyKey) end(op *store.Op, delta int64) {
	change := store.Change{Limit: op.Limit, Key: op.Key, Receipt: op.FullReceipt(), Delta: delta, Open: op.Open.Units(op.Cost)}
	require.NoError(k.t, k.Adjust(k.t.Context(), change))
}

func (k busyKey) grants() []*grant {
	synctest.Wait()
	hot := k.hot.find(k.Counter, "k")
	hot.mu.Lock()
	defer hot.mu.Unlock()
	return hot.grants
}

func (k busyKey) sent(verb Verb) []Op {
	synctest.Wait()
	k.driver.mu.Lock()
	defer k.driver.mu.Unlock()
	return k.driver.ops[verb]
}

func TestAChangeToAPrepaidUnitCountsOnceAndClosesNothingButItsGrant(t *testing.T) {
	for _, wait := range []time.Duration{0, 2 * pendingFor} {
		for _, delta := range []int64{-1, 0, 4} {
			synctest.Test(t, func(t *testing.T) {
				k := newBusyKey(t, algo.FixedWindow)
				op := k.take(store.Op{Cost: 1, Open: store.Provisional})
				require.True(t, op.IsPrepaid)
				time.Sleep(wait)
				k.end(op, delta)
				require.NoError(t, k.store.Flush(t.Context()))

				var used, open int64
				for _, op := range append(k.sent(Take), k.sent(Adjust)...) {
					used, open = used+op.Cost, open+op.Open.Units(op.Cost).All-op.Closes.All
				}
				assert.Equal(t, []int64{hotCalls + 1 + delta, 0}, []int64{used, open}, "%+d after %v", delta, wait)
			})
		}
	}
}

func TestAGrantWaitsForItsOpenUnitWhateverElseHappens(t *testing.T) {
	for name, happen := range map[string]func(busyKey){
		"a final unit is refunded": func(k busyKey) { k.end(k.take(store.Op{Cost: 1}), -1) },
		"its timer fires just as its close is put off": func(k busyKey) {
			k.store.hot.closeAll()
			k.grants()[0].timer.Reset(0)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			k := newBusyKey(t, algo.FixedWindow)
			op := k.take(store.Op{Cost: 1, Open: store.Provisional})
			happen(k)
			time.Sleep(time.Second)
			assert.Empty(t, k.sent(Adjust), name)
			k.end(op, 0)
			assert.Len(t, k.sent(Adjust), 1, name)
		})
	}
}

func TestAPrepaidOpOfARefusedRequestIsAnsweredAsUncharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newBusyKey(t, algo.FixedWindow)
		before := k.take(store.Op{Cost: 1}).Remaining
		op := k.take(store.Op{Cost: 2}, &store.Op{Key: "other", Cost: steadyRemaining + 1})
		require.True(t, op.IsPrepaid)
		assert.False(t, op.Charged)
		assert.Equal(t, before, op.Remaining)
	})
}

func TestABucketsGrantPaysForAllOfItsRefillOutOfItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newBusyKey(t, algo.TokenBucket)
		for range 300 {
			k.take(store.Op{Cost: 1})
			for _, g := range k.grants() {
				refill := float64(g.until-g.from) * float64(k.spec.Quota) / float64(k.spec.Window)
				require.GreaterOrEqual(t, float64(g.op.Cost-g.units), refill)
			}
		}
		var largest int64
		for _, op := range k.sent(Take) {
			largest = max(largest, op.Cost)
		}
		assert.InDelta(t, steadyRemaining/shareOfRemaining, largest, 5, "the units that are left in grants count as remaining")
	})
}

func TestARepeatedRefusalEndsWhenTheFirstDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, end := newBusyKey(t, algo.FixedWindow), sysclock.Now()+int64(time.Minute)
		for range hotRefusals {
			k.take(store.Op{Cost: steadyRemaining + 1})
		}
		time.Sleep(stale / 2)
		op := k.take(store.Op{Cost: steadyRemaining + 1})
		assert.Equal(t, end, op.At+int64(op.RetryAfter))
	})
}

// A lenient op starts no ban, so its refusal must not keep one that would from the store.
func TestALenientRefusalIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newBusyKey(t, algo.FixedWindow)
		for range hotRefusals {
			k.take(store.Op{Cost: steadyRemaining + 1, IsLenient: true})
		}
		before := len(k.sent(Take))
		k.take(store.Op{Cost: steadyRemaining + 1})
		assert.Len(t, k.sent(Take), before+1)
	})
}
