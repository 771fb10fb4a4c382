package remote

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file writes the charges of an outage back, and lets their later refunds find them in the store.
//
// The receipts of those charges come from the last known state. But a log adds a write-back to its newest
// entry, and a bucket puts it behind all that other processes have charged. So a refund needs a new stamp,
// which follows from the store's reply to the write-back. A token bucket's also needs a new order, because
// the store tells by that which other refunds have moved the charge forward.

// writeBack is what one outage has written back for one key. It is guarded by the store's lock.
type writeBack struct {
	*usage       // Its charges are those that were sent.
	at     int64 // when they were sent
	// units is how many were sent, less those refunded since. No refund gets more.
	units int64
	// knownEnd is when a bucket was to be empty, by the last known state.
	knownEnd int64
	// stamps has, for each charge, its entry in a log, or the time at which it leaves a bucket.
	stamps []int64
	// order is its place among the store's charges, or 0 if its charges keep their own orders.
	order int64
	// moves has the refunds that were sent with that order. The store cannot tell that they move the other charges.
	moves *algo.Ledger
	// unplaced counts the stamps that the store has yet to tell. Until it has, refunds wait here.
	unplaced int
	waiting  []*Call
	expires  int64 // when no refund can have an effect any more
}

func (w *writeBack) hasExpired() bool { return w.unplaced == 0 && w.counter.storeNow() >= w.expires }

// writeBack returns the calls that add the charges of u to the key of op. The caller holds the lock.
func (s *Store) writeBack(op *Op, u *usage, knownEnd int64) (calls []*Call) {
	if len(u.charges) == 0 {
		return nil
	}
	w := &writeBack{usage: u, at: op.counter.storeNow(), knownEnd: knownEnd}
	if u.size.Kind == algo.SlidingLog || u.size.Kind.IsBucket() {
		w.stamps, w.unplaced = make([]int64, len(u.charges)), len(u.charges)
	} else { // A window's receipts stay valid. A sliding counter refunds for one more window.
		_, end := u.size.WindowOf(w.at)
		w.expires = end + u.size.Window
	}
	for i, late := range u.charges {
		call := op.adjustment(algo.Receipt{At: late.At}, late.Units, algo.OpenUnits{})
		call.Ops[0].IsLate = true
		if w.stamps != nil {
			call.Ops[0].writeBack, call.Ops[0].lateIndex = w, i
		}
		calls = append(calls, call)
		w.units += late.Units
	}
	s.writeBacks.add(op.countKey(), w)
	return calls
}

// forgetWriteBacks drops the write-backs of a key that has been reset. Their charges can no longer be refunded.
func (s *Store) forgetWriteBacks(op *Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeBacks.set(op.countKey(), nil)
}

// knownEnd returns when the key of op has nothing in use any more, by the last known state.
// It is 0 unless the limit is a bucket.
func (op *Op) knownEnd() int64 {
	if !op.Limit.Kind.IsBucket() {
		return 0
	}
	var d algo.Decision
	known := op.counter.known.At(op.Limit)
	now, _, _ := known.TakeOne(&d, op.knownKey(), 0, 4*algo.MaxDebt) // With room to spare, the reset is that of all usage.
	return algo.CeilMicro(now + int64(d.ResetAfter))
}

// place records where the store has put op, which is a write-back, and sends the refunds that have waited
// for it. Its rank is the number of write-backs before it in the batch. The caller holds the lock.
func (s *Store) place(op *Op, result *Result, rank int64) {
	w := op.writeBack
	if op.Limit.Kind == algo.TokenBucket && op.Spec.Clock == nil { // A limit's own time tells nothing of orders.
		w.order = result.At/int64(s.driver.Tick()) + rank
	}
	switch state := result.State; {
	case result.Err != nil || state.Rate == 0: // The store has not counted it.
		w.units = max(w.units-op.Cost, 0)
	case op.Limit.Kind == algo.SlidingLog:
		w.stamps[op.lateIndex] = result.LogStamp
		w.expires = max(w.expires, result.LogStamp-state.Part+op.Limit.Window)
	default:
		w.expires = algo.CeilMicro(op.Limit.RestoredAt(state, state.At))
		w.stamps[op.lateIndex] = w.expires
	}
	w.unplaced--
	if w.unplaced > 0 {
		return
	}
	for _, refund := range w.waiting {
		w.redirect(&refund.Ops[0])
		s.reorder(w, &refund.Ops[0])
		s.post(refund, true)
	}
	s.waitingRefunds -= len(w.waiting)
	w.waiting = nil
}

// followWriteBack points a refund at the write-back that holds its charge, if there is one. It reports whether
// the refund has to wait for the store's reply to that. It is then sent later. The caller holds the lock.
func (s *Store) followWriteBack(refund *Call, isOfOutage bool) (mustWait bool) {
	op := &refund.Ops[0]
	if !isOfOutage {
		return false
	}
	all := s.writeBacks.byKey[op.countKey()]
	i := slices.IndexFunc(all, func(w *writeBack) bool { return w.holds(op.Receipt) })
	switch {
	case i < 0: // The store has never had these units, or no longer counts them.
		op.Cost = 0
	case all[i].unplaced == 0:
		all[i].redirect(op)
		s.reorder(all[i], op)
	case s.waitingRefunds >= maxPending:
		s.drop()
		op.Cost = 0
	default:
		all[i].waiting = append(all[i].waiting, refund)
		s.waitingRefunds++
		return true
	}
	return false
}

// holds reports whether the charge, which was made during some outage, is from that of w.
func (w *writeBack) holds(charge algo.Receipt) bool {
	if charge.IsBare() {
		return w.sinceStamp <= charge.Stamp && charge.Stamp <= w.lastStamp
	}
	return w.since <= charge.Order && charge.Order <= w.last
}

// redirect gives a refund the stamp that its charge has in the store, and lowers it to what was written back.
func (w *writeBack) redirect(refund *Op) {
	size, charge, units := w.size, &refund.Receipt, -refund.Cost
	start, _ := size.WindowOf(w.at)
	switch size.Kind {
	case algo.SlidingLog:
		at := charge.At
		if charge.IsBare() {
			at = charge.Stamp
		}
		i := slices.IndexFunc(w.charges, func(late algo.LateCharge) bool { return late.At >= at })
		if i < 0 || w.at-at >= size.Window {
			units = 0
		} else {
			charge.Stamp = w.stamps[i]
		}
	case algo.TokenBucket, algo.LeakyBucket:
		end := charge.Stamp
		if w.refunds != nil && size.Quota > 0 {
			end = w.refunds.Restored(*charge, w.at, wide.MulDivUp(units, size.Window, size.Quota))
		}
		units = min(units, wide.MulDivUp(max(end-w.at, 0), size.Quota, size.Window))
		charge.Stamp = w.stamps[0] - max(w.knownEnd-end, 0) // The outage's later charges are still behind it.
	case algo.SlidingCounter:
		start -= size.Window
		fallthrough
	default:
		if charge.Stamp < start {
			units = 0
		}
	}
	units = min(units, w.units)
	w.units -= units
	refund.Cost = -units
}

// reorder gives a redirected refund the order of w. An open charge is closed by its own order, so then the
// refund is sent ahead, and op is left to close it. The caller holds the lock.
func (s *Store) reorder(w *writeBack, op *Op) {
	if w.order == 0 || op.Receipt.IsBare() || op.Cost == 0 || w.size.Quota == 0 {
		return
	}
	if w.moves == nil {
		w.moves = new(algo.Ledger)
	}
	now, drainTime := op.counter.storeNow(), wide.MulDivUp(-op.Cost, w.size.Window, w.size.Quota)
	moved := op.Receipt
	moved.Stamp, moved.Order = w.moves.Restored(op.Receipt, now, drainTime), w.order
	w.moves.NoteRefund(op.Receipt, w.last+1, now, w.stamps[0], w.stamps[0]-min(drainTime, moved.Stamp-now))
	if op.Closes.All == 0 {
		op.Receipt = moved
		return
	}
	s.post(op.adjustment(moved, op.Cost, algo.OpenUnits{}), true)
	op.Cost = 0
}
