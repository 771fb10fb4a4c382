package algo

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file changes a charge after it was made.

// Adjust changes by delta the charge with the given receipt. An increase always goes on, as debt if need be.
// A refund comes off only as far as that charge still counts. The order is a new one from the store.
// It reports whether anything is left in use.
func (l *Limit) Adjust(s *State, book *Ledger, now, order int64, charge Receipt, delta int64) (inUse bool) {
	if delta < 0 && s.Rate > 0 && s.Rate < l.Quota && (l.Kind.IsBucket() || l.Kind == SlidingLog) {
		return l.refundUnderStoredPlan(s, book, now, order, charge, delta)
	}
	if l.ChangesRate(s, max(s.Rate, l.Quota)) { // Like any charge, an increase puts the key on a faster plan.
		l.NoteRate(&book.History, *s, l.Quota, now, order)
	}
	return l.adjust(s, book, now, order, charge, delta)
}

// refundUnderStoredPlan is Adjust for a refund from a state of a slower plan. The charge may be from before a
// downgrade, so the key must stay on that plan. It may also be from before an upgrade, which applies from the
// last charge on, so a bucket must keep the time of that.
func (l *Limit) refundUnderStoredPlan(s *State, book *Ledger, now, order int64, charge Receipt, delta int64) (inUse bool) {
	stored, at := *l, s.At
	stored.Quota = s.Rate
	inUse = stored.adjust(s, book, now, order, charge, delta)
	if inUse && l.Kind.IsBucket() && at < s.At {
		drained, part := wide.MulAddDiv(s.At-at, s.Rate, s.Part, l.Window)
		s.At, s.Used, s.Part = at, s.Used+drained, part
	}
	return inUse
}

// adjust is Adjust under the faster of l and the stored plan. It brings s to now.
func (l *Limit) adjust(s *State, book *Ledger, now, order int64, charge Receipt, delta int64) (inUse bool) {
	if l.Used(s, now) == 0 {
		s.Rate = l.Quota // as for a forgotten key
	}
	charge, overrun := charge.Unpacked(), min(delta, l.MaxUsed-s.Used)
	switch {
	case delta < 0 && l.Kind.IsBucket() && s.Rate > 0:
		before, units := l.bucketEnd(s), -max(delta, -MaxDebt)
		// A faster plan has followed without a note, as when a full store has dropped that. Only this much is sure.
		if l.Quota < s.Rate && !charge.IsBare() && len(book.Changes) == 0 {
			charge.Stamp = min(charge.Stamp, charge.At+rescaled(units, l.Window, s.Rate))
		}
		restored := l.bucketRefund(s, &book.History, charge, units)
		book.NoteRefund(charge, restored, order, Level{s.At, before, s.Rate}, l.bucketEnd(s))
	case delta < 0:
		l.refund(s, &book.History, charge, -max(delta, -MaxDebt))
	case overrun > 0 && l.Kind == SlidingLog:
		l.logOverrun(s, overrun, s.At)
	case overrun > 0:
		s.Used, s.Rate = s.Used+overrun, max(s.Rate, 1) // A calendar counts what is used under a quota of 0.
	}
	return !l.IsEmpty(s)
}

// Reset notes in book that the usage in s is being forgotten, so that no charge in it is refunded
// from later usage. The order is a new one from the store.
func (l *Limit) Reset(s *State, book *Ledger, now, order int64) {
	book.Open = nil
	// A key without a state has nothing to refund, and units in flight are told apart by State.Part.
	if s.Rate == 0 || l.Kind == InFlight {
		return
	}
	at := max(now, s.At) // A clock that has gone back has given out stamps up to s.At.
	if l.Kind.IsBucket() {
		book.NoteBucketReset(order, at, l.bucketEnd(s))
		return
	}
	// The ledger must outlast the usage, and also the charges that get a mark from it.
	marksEnd := at + l.Recovery
	if l.Kind == FixedWindow {
		_, marksEnd = l.WindowOf(at)
	}
	book.noteReset(order, at, max(l.RestoredAt(*s, now), marksEnd))
}

// AddOpen notes in book a charge that has just been made, and may come back. A window first drops those of
// earlier ones, which would count again if they were joined with it.
func (l *Limit) AddOpen(book *Ledger, charge Receipt, units OpenUnits) {
	if l.Kind == FixedWindow && len(book.Open) > 0 {
		start, _ := l.WindowOf(charge.Stamp)
		book.Open = slices.DeleteFunc(book.Open, func(open OpenCharges) bool { return open.Newest.Stamp < start })
	}
	book.AddOpen(charge, units)
}

// refund takes up to units off s, which is up to date.
func (l *Limit) refund(s *State, h *History, charge Receipt, units int64) {
	switch {
	case l.Kind.IsBucket():
		l.bucketRefund(s, h, charge, units)
		return
	case h.isReset(charge):
		return
	case charge.Mark > 0:
		charge.Stamp = h.Bases[0].Stamp // It was made at the instant of the reset, and packing has rounded that.
	}
	switch l.Kind {
	case FixedWindow:
		if start, end := l.WindowOf(s.At); start <= charge.Stamp && charge.Stamp < end {
			s.Used -= min(units, s.Used)
		}
	case SlidingLog:
		if l.logCounts(s, charge.Stamp) {
			s.Used -= s.Log.refund(charge.Stamp, units)
		}
	case SlidingCounter:
		l.counterRefund(s, charge.Stamp, units)
	case InFlight:
		if charge.Stamp == s.Part {
			s.Used -= min(units, s.Used)
		}
	}
}

func (l *Limit) logCounts(s *State, stamp int64) bool { return stamp > s.At+s.Part-l.Window }

// Returnable returns by how much the usage in s would fall if the open charges came back now.
func (l *Limit) Returnable(s *State, book *Ledger, now int64) (back OpenUnits) {
	used := l.Used(s, now)
	all, refundable := *s, *s
	// The newest go first, because a leaky bucket takes back only its last slot.
	for i := len(book.Open) - 1; i >= 0; i-- {
		open := &book.Open[i]
		if l.Kind != SlidingLog {
			l.refund(&all, &book.History, open.Newest, open.All)
			l.refund(&refundable, &book.History, open.Newest, open.Refundable)
		} else if l.logCounts(s, open.Newest.Stamp) { // A copy of s would share its log.
			back.add(open.OpenUnits)
		}
	}
	if l.Kind == SlidingLog {
		return OpenUnits{min(back.All, used), min(back.Refundable, used)}
	}
	return OpenUnits{used - l.unitsIn(&all), used - l.unitsIn(&refundable)}
}
