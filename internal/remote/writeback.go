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
// which follows from the store's reply to the write-back. A bucket's also needs a new era, because
// the store tells by that which other refunds have moved the charge up.

// writeBack is what one outage has written back for one key. It is guarded by the store's lock.
type writeBack struct {
	*usage       // Its charges are those that were sent.
	at     int64 // when they were sent
	// units is how many were sent, less those refunded since. No refund gets more.
	units int64
	// knownEnd is when a bucket was to be empty, by the last known state.
	knownEnd int64
	// history is that of a bucket's last known state, or nil if none of its charges has moved up.
	history *algo.History
	// stamps has, for each charge, its entry in a log, or the time at which it leaves a bucket.
	stamps []int64
	// era is the one that the store has added the charges in.
	era int64
	// unplaced counts the stamps that the store has yet to tell. Until it has, refunds wait here.
	unplaced int
	waiting  []*Call
	expires  int64 // when no refund can have an effect any more
}

func (w *writeBack) hasExpired() bool { return w.unplaced == 0 && w.counter.storeNow() >= w.expires }

// writeBack returns the calls that add the charges of u to the key of op. The caller holds the lock.
func (s *Store) writeBack(op *Op, u *usage) (calls []*Call) {
	if len(u.charges) == 0 {
		return nil
	}
	w := &writeBack{usage: u, at: op.counter.storeNow()}
	if u.size.Kind.IsBucket() {
		w.knownEnd, w.history = op.knownEnd(), op.counter.known.History(op.knownKey(), op.Limit)
	}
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

// knownEnd returns when the bucket of op is empty, by the last known state.
func (op *Op) knownEnd() int64 {
	var d algo.Decision
	known := op.counter.known.At(op.Limit)
	now, _, _, _ := known.TakeOne(&d, op.knownKey(), 0, 4*algo.MaxDebt) // With room to spare, the reset is that of all usage.
	return algo.CeilMicro(now + int64(d.ResetAfter))
}

// place records where the store has put op, which is a write-back, and sends the refunds that have waited
// for it. The caller holds the lock.
func (s *Store) place(op *Op, result *Result) {
	w := op.writeBack
	switch state := result.State; {
	case result.Err != nil || state.Rate == 0: // The store has not counted it.
		w.units = max(w.units-op.Cost, 0)
	case op.Limit.Kind == algo.SlidingLog:
		w.stamps[op.lateIndex] = result.LogStamp
		w.expires = max(w.expires, result.LogStamp-state.Part+op.Limit.Window)
	default:
		w.expires = algo.CeilMicro(op.Limit.RestoredAt(state, state.At))
		w.stamps[op.lateIndex], w.era = w.expires, result.Era
	}
	w.unplaced--
	if w.unplaced > 0 {
		return
	}
	for _, refund := range w.waiting {
		w.redirect(&refund.Ops[0])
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

// redirect gives a refund the stamp and the era that its charge has in the store, and lowers it to what was written back.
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
		if w.history != nil && size.Quota > 0 {
			end = w.history.Restored(*charge, w.at, size.Quota, wide.MulDivUp(units, size.Window, size.Quota))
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
	refund.Cost, charge.Era, charge.Mark = -units, w.era, 0
}
