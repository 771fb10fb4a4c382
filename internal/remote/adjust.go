package remote

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file changes charges, whether or not the store can be reached.

// Adjust implements store.Counter.
func (c *Counter) Adjust(ctx context.Context, change store.Change) error {
	packed := change.Receipt.Stamp
	change.Receipt = unpack(change.Receipt)
	s, receipt := c.store, change.Receipt
	if store.IsPending(change.Failed) || receipt.InOutage && s.Mode == FailOpen {
		return nil
	}
	if change.Delta < 0 && receipt.Stamp == 0 && c.spec.Kind == algo.InFlight {
		return nil // The units were admitted without being counted.
	}
	if change.Delta < 0 {
		c.noteGiveBack()
	}
	hot := c.hot.find(c, change.Key)
	if receipt.IsPrepaid {
		isBack := hot.giveBack(receipt.Order, max(-change.Delta, 0), change.Open.All > 0)
		change.Open = algo.OpenUnits{}
		if change.Delta == 0 || change.Delta < 0 && isBack {
			return nil
		}
		change.Receipt = unpack(store.Receipt{Receipt: algo.Receipt{Stamp: packed}}) // The order is the whole grant's.
	} else if receipt.IsBare() && change.Delta < 0 {
		wasBare := c.isAdjustedBare.Swap(true)
		if !wasBare {
			defer hot.forget()
		}
	}
	defer hot.forgetRefusal()
	if r := &change.Receipt; change.Delta < 0 && c.hot != nil && c.spec.Kind == algo.SlidingLog && r.Mark == prepaidMark {
		r.Receipt = algo.Receipt{Stamp: hot.followRelog(r.Stamp, -max(change.Delta, -algo.MaxDebt))}
		if r.Stamp == 0 {
			return nil
		}
	}
	op := c.op(s.Digest(change.Key, change.Limit), change.Limit)
	call := s.adjustLocally(ctx, &op, change)
	if call == nil {
		return nil
	}
	reply, err := s.run(context.WithoutCancel(ctx), call)
	switch {
	case err == nil:
		if change.Reading != nil {
			*change.Reading = reply.Results[0].Reading
		}
		return reply.Results[0].Err
	case !errors.Is(err, s.Unavailable):
		return err
	case s.Mode == FailClosed:
		return store.PendingError{Cause: err}
	case change.Delta > 0:
		c.adjustKnown(ctx, &op, store.Change{Limit: change.Limit, Delta: change.Delta})
	}
	return nil
}

// outageMark turns a mark of the last known state into one that tells of an outage, and back. A mark counts
// the entries of one ledger, and must not be read against another.
func outageMark(mark int64) int64 { return -1 - mark }

// unpack returns r with its mark unpacked.
func unpack(r store.Receipt) store.Receipt {
	r.Receipt = r.Unpacked()
	if r.Mark < 0 {
		r.InOutage, r.Mark = true, outageMark(r.Mark)
	}
	return r
}

// adjustLocally applies a change to the leases, the journal and the last known state. It returns the call
// that tells the store, or nil if the caller need not wait for one.
//
// The last known state gets a refund only if its charge was made during this outage. What is left of
// an older one depends on resets and refunds that only the store knows of.
func (s *Store) adjustLocally(ctx context.Context, op *Op, change store.Change) *Call {
	receipt, isHeld := change.Receipt.Receipt, op.Limit.Kind == algo.InFlight
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.laneOfKey(&op.Digest)
	local, isDown := store.Change{Limit: change.Limit, Receipt: change.Receipt, Reading: change.Reading}, l.outage != nil
	if isDown && change.Reading != nil {
		defer func() { s.noteTold(op, *change.Reading, op.counter.storeNow()) }()
	}
	if change.Open.All > 0 {
		isInStore := s.closeOpen(op, receipt)
		if change.Receipt.InOutage {
			local.Open = change.Open
		}
		if change.Receipt.InOutage && !isInStore { // The store will know of it only as final usage.
			change.Open = algo.OpenUnits{}
		}
	}
	switch {
	case change.Delta == 0:
	case isHeld:
		s.hold(op, change.Delta)
		if isDown { // After the outage, syncLeases sends the total.
			change.Delta = 0
		}
	case isDown && change.Delta < 0 && change.Receipt.InOutage && l.journal.holding(op, receipt) != nil:
		local.Delta = change.Delta
		u, before := l.journal.holding(op, receipt), op.counter.known.Counts(op.knownKey(), op.Limit)
		op.counter.adjustKnown(ctx, op, local)
		after := op.counter.known.Counts(op.knownKey(), op.Limit)
		given := min(max(before.Current+before.Previous-after.Current-after.Previous, 0), -change.Delta)
		if receipt.IsBare() && op.Limit.Kind == algo.SlidingLog {
			receipt.At = receipt.Stamp
		}
		algo.RefundLate(u.charges, algo.LateCharge{At: receipt.At, Units: given})
		return nil
	case isDown && change.Delta > 0 && s.Mode == FallBack:
		l.journal.addOverrun(s, op, change.Delta)
		local.Delta, change.Delta = change.Delta, 0
	}
	if local.Delta != 0 || local.Open.All != 0 {
		op.counter.adjustKnown(ctx, op, local)
	}
	if change.Delta == 0 && change.Open.All == 0 {
		return nil
	}
	call := op.adjustment(receipt, change.Delta, change.Open)
	if change.Delta < 0 && !isHeld {
		mustWait := s.followWriteBack(call, change.Receipt.InOutage)
		if mustWait {
			return nil
		}
	}
	if change.Soon || isDown && s.Mode != FailClosed {
		s.post(call, false)
		return nil
	}
	call.Ops[0].Measures = change.Reading != nil
	return call
}

// adjustKnown makes a change to the last known state.
func (c *Counter) adjustKnown(ctx context.Context, op *Op, change store.Change) {
	if op.Limit.Kind == algo.InFlight {
		change.Delta = 0 // The lease keeps that up to date.
	}
	change.Key = op.knownKey()
	_ = c.known.Adjust(ctx, change) // A table never fails.
}
