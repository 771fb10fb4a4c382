package engine

import (
	"cmp"
	"context"
	"sync"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file holds the calls on a single limiter.

// Limiter is what an op is decided by: a count at some size or else a user's own limiter, and
// perhaps a queue.
type Limiter struct {
	Count *Count
	Size  *algo.Limit // of the count's algorithm and window
	Own   Own
	Queue *Queue
	// ChosenBurst is the burst that the user has set, or 0. The engine only carries it.
	ChosenBurst int64
}

var singles = sync.Pool{New: func() any { return new(Request) }}

// Take decides cost for key, and waits if l has a queue. If the engine itself has called a user's
// limiter with ctx, and that has passed the call on to l, then the engine's op is what is decided.
func (l *Limiter) Take(ctx context.Context, key string, cost int64) (algo.Decision, error) {
	if c := callIn(ctx); c != nil {
		return c.take(ctx, l, key, cost)
	}
	return l.takeAlone(ctx, key, cost)
}

// takeAlone is Take for a call that is no part of another request.
func (l *Limiter) takeAlone(ctx context.Context, key string, cost int64) (algo.Decision, error) {
	if l.Count == nil || l.Queue != nil {
		return l.reserveAsRequest(ctx, key, cost, nil)
	}
	return l.reserveAlone(ctx, key, cost, nil)
}

// reserveAlone is for a lone op without a queue, which has no one to agree with and nothing to wait for.
// Its large frame is kept off the stack of a waiter, which would otherwise have to grow.
func (l *Limiter) reserveAlone(ctx context.Context, key string, cost int64, charge *Charge) (algo.Decision, error) {
	answer := l.Count.Counter.TakeAlone(ctx, l.Size, key, cost, charge != nil)
	if charge != nil && answer.Charged {
		receipt := answer.FullReceipt()
		charge.HoldFinal(l, key, cost, receipt.Receipt, answer.Held)
		charge.receipt.InOutage = receipt.InOutage
	}
	return answer.Decision, answer.Err
}

// Reserve is Take for a cost that will be settled, and fills in charge. It caps a cost that could never fit.
func (l *Limiter) Reserve(ctx context.Context, key string, estimate int64, charge *Charge) (algo.Decision, error) {
	if l.Count != nil && l.Queue == nil && estimate <= l.Size.Burst {
		return l.reserveAlone(ctx, key, estimate, charge)
	}
	return l.reserveAsRequest(ctx, key, estimate, charge)
}

// reserveAsRequest is for an op that may have to wait. The charge is nil unless the cost is an estimate.
func (l *Limiter) reserveAsRequest(ctx context.Context, key string, cost int64, charge *Charge) (algo.Decision, error) {
	r := singles.Get().(*Request)
	op := &r.Start(1)[0]
	op.Set(l, key, cost)
	op.MayChange, op.IsEstimate, r.KeepsDelay = charge != nil, charge != nil, true
	r.Ops.CapEstimates(ctx)
	err := r.Admit(ctx)
	var d algo.Decision
	if err == nil {
		d = op.Decision
		if op.Queue != nil {
			d.Delay = 0 // It has been waited out.
		}
		if charge != nil {
			charge.Hold(op)
		}
	}
	r.End()
	singles.Put(r)
	return d, err
}

// Measure looks at key, and returns the op with its reading. For a user's limiter the op has the count and
// the key that were found inside it. A shared store's outage is an error.
func (l *Limiter) Measure(ctx context.Context, key string) (Op, error) {
	r := singles.Get().(*Request)
	defer singles.Put(r)
	defer r.End()
	op := &r.Start(1)[0]
	op.Set(&Limiter{Count: l.Count, Size: l.Size, Own: l.Own}, key, 0)
	op.Measures = true
	if _, err := r.Decide(ctx); err != nil || op.Outage != nil {
		return Op{}, cmp.Or(err, op.Outage)
	}
	op.Reading = op.Measured()
	return *op, nil
}

// LiftBan ends any ban that key has, and keeps its usage.
func (l *Limiter) LiftBan(ctx context.Context, key string) error {
	op, err := l.Measure(ctx, key)
	if err != nil || op.BanLeft == 0 {
		return err
	}
	return op.Counter.LiftBan(ctx, op.Limit, op.Key)
}

// Adjust changes the charge with receipt by delta, and wakes whoever may now fit.
func (l *Limiter) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	if l.Count == nil {
		defer l.wake(key)
		return l.Own.Adjust(ctx, key, receipt, delta)
	}
	if c := callIn(ctx); c != nil {
		if claimed, err := c.adjust(ctx, l.Count, key, receipt, delta); claimed {
			return err
		}
	}
	if delta == 0 {
		return nil
	}
	defer l.wake(key)
	stamp := store.Receipt{Receipt: algo.Receipt{Stamp: receipt}}
	return l.Count.Counter.Adjust(ctx, store.Change{Limit: l.Size, Key: key, Receipt: stamp, Delta: delta})
}

// Reset forgets key, and wakes whoever waits for it.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	defer l.wake(key)
	if l.Count == nil {
		return l.Own.Reset(ctx, key)
	}
	return l.Count.Counter.Reset(ctx, l.Size, key)
}

func (l *Limiter) wake(key string) { lineOf(l.Count, l.Queue, key).wake() }
