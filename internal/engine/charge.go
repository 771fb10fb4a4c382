package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file corrects a charge once its real cost is known.

// ErrSettled is the error of a second settlement, which changes nothing.
var ErrSettled = errors.New("ratelimit: the reservation is settled already")

// Charge is what an op was charged. It is safe for concurrent use, and must not be copied.
type Charge struct {
	mu sync.Mutex
	charge
}

// Settle replaces the charge with cost, which is not negative, even if ctx has ended. Units in flight
// are all given back. After an error it can be called again, and after a success it returns ErrSettled.
func (c *Charge) Settle(ctx context.Context, cost int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.settle(ctx, cost)
}

// Close makes the charge final as it stands. It can still be settled afterwards.
func (c *Charge) Close(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.close(ctx, false)
}

// charge is a Charge for one goroutine. It has no lock, so it can stay on the stack.
type charge struct {
	// These describe the charge in the store.
	count     *Count
	size      *algo.Limit
	key       string
	receipt   store.Receipt
	units     int64
	open      store.Openness
	isInStore bool // It was made, and has not been changed since.
	// reading is that of its last change, or nil if it is not measured.
	reading *store.Reading

	isAdmitted, isHeld, isSettled bool
	cost                          int64 // as the caller knows it
	failed                        error // of the last change, if that failed
	via                           *ownCharge
}

// ownCharge is a charge as a user's limiter knows it.
type ownCharge struct {
	own     Own
	key     string
	receipt int64
	queue   *Queue
}

// Hold makes the zero charge c that of op, which has been decided.
func (c *charge) Hold(op *Op) {
	c.isAdmitted, c.isHeld = op.Charged, op.Held
	if op.via == nil {
		c.cost = op.Cost
		c.holdOp(op, &op.Answer)
		return
	}
	c.cost, c.via = op.via.cost, &ownCharge{op.via.own, op.via.key, op.Receipt, op.Queue}
	c.holdInner(op)
}

// HoldFinal makes the zero charge c a final charge that has been made to the count of l.
func (c *charge) HoldFinal(l *Limiter, key string, cost int64, receipt algo.Receipt, isHeld bool) {
	c.count, c.size, c.key, c.units, c.cost = l.Count, l.Size, key, cost, cost
	c.receipt.Receipt, c.isInStore, c.isAdmitted, c.isHeld = receipt, true, true, isHeld
}

func (c *charge) holdInner(op *Op) {
	if op.via.found {
		c.holdOp(op, &op.via.inner)
	}
}

func (c *charge) holdOp(op *Op, answer *store.Answer) {
	c.count, c.size, c.key, c.units = op.Count, op.Limit, op.Key, op.Cost
	c.receipt, c.isInStore = answer.FullReceipt(), answer.Charged
	if answer.Charged && op.Cost > 0 {
		c.open = op.Open
	}
	if op.Measures && !answer.Held {
		c.reading = new(store.Reading)
	}
}

// askAgain makes the zero Op op ask for more units of the limit and key that c is on. Going over the
// limit in the middle of a request starts no ban.
func (c *charge) askAgain(op *Op, cost int64) {
	if c.via == nil {
		op.Set(&Limiter{Count: c.count, Size: c.size}, c.key, cost)
	} else {
		op.Set(&Limiter{Own: c.via.own}, c.via.key, cost)
	}
	op.MayReturn, op.IsLenient, op.Measures = max(c.open, store.Provisional), true, c.reading != nil
}

// reopen lets c, which has been settled at cost, be settled again. It stays final in its store.
func (c *charge) reopen(cost int64) { c.cost, c.isSettled, c.isInStore = cost, false, true }

// takeReading returns the reading of the last change, once.
func (c *charge) takeReading() (reading store.Reading) {
	if c.reading != nil {
		reading, *c.reading = *c.reading, reading
	}
	return reading
}

// IsHeld reports whether the units stay in use until they are given back.
func (c *charge) IsHeld() bool { return c.isHeld }

func (c *charge) settle(ctx context.Context, cost int64) error {
	if c.isSettled {
		return ErrSettled
	}
	if c.isHeld {
		cost = 0
	}
	var err error
	switch {
	case !c.isAdmitted:
	case c.via != nil && cost != c.cost:
		err = c.changeOwn(ctx, cost-c.cost)
	case cost != c.cost:
		err = c.change(ctx, cost-c.cost)
	}
	if err == nil {
		c.isSettled = true
		c.close(ctx, false)
	}
	return err
}

func (c *charge) close(ctx context.Context, soon bool) {
	if c.open == store.Final {
		return
	}
	change := c.changeBy(0)
	change.Soon, c.open = soon, store.Final
	_ = c.count.Counter.Adjust(ctx, change) // A shared store closes it by itself in the end.
	c.count.wake(c.key)
}

func (c *charge) changeBy(delta int64) store.Change {
	return store.Change{
		Limit: c.size, Key: c.key, Receipt: c.receipt, Delta: delta, Open: c.open.Units(c.units), Failed: c.failed,
		Reading: c.reading,
	}
}

// change changes the charge in its store, and closes it in the same step.
func (c *charge) change(ctx context.Context, delta int64) error {
	c.failed = c.count.Counter.Adjust(ctx, c.changeBy(delta))
	if c.failed == nil {
		c.open, c.isInStore = store.Final, false
		c.count.wake(c.key)
	}
	return c.failed
}

// changeOwn asks the user's limiter for the change. If that passes it on, it comes to call.adjust.
func (c *charge) changeOwn(ctx context.Context, delta int64) error {
	// The call gets a copy, so that c itself can stay on its owner's stack.
	inner := &charge{
		count: c.count, size: c.size, key: c.key, receipt: c.receipt, units: c.units,
		open: c.open, isInStore: c.isInStore, failed: c.failed, reading: c.reading,
	}
	through := newCall(context.WithoutCancel(ctx))
	through.charge = inner
	defer func() {
		through.end()
		c.open, c.isInStore, c.failed = inner.open, inner.isInStore, inner.failed
		lineOf(nil, c.via.queue, c.via.key).wake()
	}()
	return c.via.own.Adjust(through, c.via.key, c.via.receipt, delta)
}
