package algo

// This file places a charge among its key's resets, refunds and changes of plan.
//
// Each of those ends an era. A charge's stamp alone cannot tell its era, because a reset or a refund lets a later
// charge have the same stamp as an earlier one. So a full receipt has the era, and a bare one has a mark, from
// which the era follows. Both can come out too low, but never too high, and that only makes a refund smaller.

import "slices"

// History is the part of a Ledger that keeps a refund from giving back other units than its own.
type History struct {
	// Era numbers the charges that are made now. The first is an order of the store, so an era from a history
	// that has expired is lower than all of these. It is 0 while there is no history.
	Era int64
	// Bases give the marks their meaning. Their stamps rise. A window or a log has one, at its last reset.
	Bases []Base
	// Until is when the charges of all earlier eras have stopped counting.
	Until int64

	// The rest is for buckets only. ResetEra is the era that the last reset began. Earlier charges get no refund.
	ResetEra int64
	Runs     []Run
	Changes  []RateChange
	// Rate is the one at which the last era began, and TopRate the fastest of those that have ended.
	Rate, TopRate int64
}

// Base says that the marks of the stamps up to Stamp count from Era. A stamp above all bases needs no mark,
// because no charge of an earlier era has it.
type Base struct{ Stamp, Era int64 }

// Remembers reports whether h holds anything.
func (h *History) Remembers() bool { return h.Era != 0 }

// Mark returns the mark of a charge that has just been made. A window's or a log's stamp is the time of
// the charge, so it needs a mark only at the instant of a reset.
func (l *Limit) Mark(h *History, stamp int64) int64 {
	switch {
	case l.Kind.IsBucket():
		return h.BucketMark(stamp)
	case h.Remembers() && stamp == h.Bases[0].Stamp:
		return min(h.Era-h.Bases[0].Era, MaxMark)
	}
	return 0
}

// BucketMark is Mark for a bucket.
func (h *History) BucketMark(stamp int64) int64 { return h.Era - h.baseOf(stamp) }

// baseOf returns the earliest era that a bucket's charge with this stamp can be of.
func (h *History) baseOf(stamp int64) int64 {
	for _, base := range h.Bases {
		if stamp <= base.Stamp {
			return base.Era
		}
	}
	return h.Era
}

// eraOf returns the era of a bucket's charge.
func (h *History) eraOf(charge Receipt) int64 {
	era := min(h.baseOf(charge.Stamp)+charge.Mark, h.Era)
	if charge.Era > h.Era { // It is from an expired history, and the store's clock has gone back since.
		return era
	}
	return max(era, charge.Era)
}

// IsBucketReset reports whether a reset has wiped out a bucket's charge.
func (h *History) IsBucketReset(charge Receipt) bool {
	return h.eraOf(charge) < h.ResetEra
}

// isReset is IsBucketReset for a window or a log.
func (h *History) isReset(charge Receipt) bool {
	if !h.Remembers() {
		return charge.Mark > 0 // The history outlasts the charges that have a mark from it.
	}
	switch last := h.Bases[0]; {
	case charge.Era == h.Era:
		return false
	case charge.Mark > 0:
		return last.Era+charge.Mark != h.Era || charge.Stamp != CeilMicro(last.Stamp)
	default:
		return charge.Stamp <= last.Stamp
	}
}

// begin starts a new history if there is none that still matters. The order is a new one from the store.
func (h *History) begin(order, now int64) {
	if !h.Remembers() || h.Until <= now {
		*h = History{Era: max(order, h.Era), Until: now}
	}
}

// noteReset records that a window or a log was reset at the time at. That matters until the time until.
func (h *History) noteReset(order, at, until int64) {
	h.begin(order, at)
	if len(h.Bases) == 0 || CeilMicro(at) > CeilMicro(h.Bases[0].Stamp) {
		h.Bases = append(h.Bases[:0], Base{at, h.Era})
	}
	h.Era++
	h.Bases[0].Stamp, h.Until = max(h.Bases[0].Stamp, at), max(h.Until, until)
}

// NoteBucketReset records the reset of a bucket that would have been empty at the time end.
func (h *History) NoteBucketReset(order, now, end int64) {
	h.begin(order, now)
	h.endEra(now, end)
	h.wipe()
}

// wipe denies a refund to a bucket's charges of all earlier eras.
func (h *History) wipe() { h.ResetEra, h.Runs, h.Changes, h.Rate, h.TopRate = h.Era, nil, nil, 0, 0 }

// endEra ends the era of a bucket whose charges have stamps up to end.
func (h *History) endEra(now, end int64) {
	if n := len(h.Bases); n == 0 || end > h.Bases[n-1].Stamp {
		// A base reaches a quarter further than it must, so that a busy bucket needs few. It ends just before a
		// whole millisecond, so that a stamp keeps its base when Pack rounds it.
		h.Until = (floorDiv(end+max(end-now, 0)/4, milli)+1)*milli - 1000
		h.Bases = append(h.Bases, Base{h.Until, h.Era})
	}
	for len(h.Bases) > MaxLedgerEntries || len(h.Bases) > 1 && h.Bases[1].Stamp <= now {
		h.Bases[1].Era = h.Bases[0].Era
		h.Bases = slices.Delete(h.Bases, 0, 1)
	}
	h.Era++
}

// CanRead reports whether h, which comes from outside the process, is within the range of the arithmetic.
func (h *History) CanRead() bool {
	for i, change := range h.Changes {
		if change.Rate < min(int64(i), 1) {
			return false
		}
	}
	return h.Remembers() == (len(h.Bases) > 0) && max(len(h.Bases), len(h.Runs), len(h.Changes)) <= MaxLedgerEntries
}
