package algo

// This file works out when a bucket drains a charge, after other charges have been refunded.
//
// A bucket drains its charges in order: by era, and within an era by stamp. A refund takes units out of the middle,
// so the charges behind them drain sooner than their stamps say.
// Every time here is the earliest that is possible, so an error makes a refund smaller and never larger.

import (
	"math"
	"slices"
)

// Run is a row of charges that have moved up equally. It reaches to the next run. The charges before the
// first run have not moved, or have drained.
type Run struct {
	// It begins with the charge that has this era and stamp, or with the era's first.
	Era, Stamp int64
	// Sooner is how far its charges have moved up. Once runs have been joined, it is the most that any has.
	Sooner int64
	// Start is when the bucket has drained all that is ahead of the run.
	Start int64
}

// earliest is before every stamp. A double holds its number of microseconds exactly.
const earliest = -1 << 53 * 1000

func (r *Run) beginsEra() bool { return r.Stamp == earliest }

// Level is a bucket at the time Now. It drains at Rate, and is empty at the time End.
type Level struct{ Now, End, Rate int64 }

// runsUpTo returns how many runs begin with or before a charge. The last of those holds it.
func (h *History) runsUpTo(era, stamp int64) int {
	n := len(h.Runs)
	for n > 0 && (h.Runs[n-1].Era > era || h.Runs[n-1].Era == era && h.Runs[n-1].Stamp > stamp) {
		n--
	}
	return n
}

// Restored returns when a bucket has drained a charge. It now drains at that rate, at which the units that are to
// be refunded need drainTime.
func (h *History) Restored(charge Receipt, now, rate, drainTime int64) int64 {
	stamp, era := CeilMicro(charge.Stamp), h.eraOf(charge)
	if era == h.Era {
		return stamp
	} else if h.hasEmptied(rate) {
		return now
	}
	restored, fastest := h.atRate(stamp, era, rate)
	latest, n := max(stamp, restored), h.runsUpTo(era, stamp)
	if n > 0 {
		restored -= h.Runs[n-1].Sooner
	}
	if n < len(h.Runs) { // If the era has come out too low, the charge is really in a later run.
		restored = min(restored, h.Runs[n].Start)
	}

	// However far it seems to have moved, it began to drain no sooner than it was made, and than its era did.
	start := int64(earliest)
	if !charge.IsBare() {
		start = charge.At
	}
	for n > 0 && !h.Runs[n-1].beginsEra() {
		n--
	}
	if n > 0 && h.Runs[n-1].Start < latest { // A later start is from before a step of the clock.
		start = max(start, h.Runs[n-1].Start)
	}
	if start < now && fastest > rate {
		start = now - rescaled(now-max(start, now-int64(MaxRecovery)), fastest, rate)
	}
	restored = max(restored, min(start+drainTime, latest))

	// Each refund was rounded to a microsecond. If only that keeps this one from being whole, it is made up for.
	if whole := min(now+drainTime, latest); restored < whole && restored+int64(len(h.Runs))*1000 >= whole {
		return whole
	}
	return restored
}

// NoteRefund records the refund of a charge that was to be restored at that time. The bucket had that level,
// and is now empty at the time after. The order is a new one from the store.
func (h *History) NoteRefund(charge Receipt, restored, order int64, level Level, after int64) {
	now, before := level.Now, level.End
	stamp, sooner := CeilMicro(charge.Stamp), before-after
	// The last charge has none behind it. But a bare receipt may be used again.
	if sooner <= 0 || !charge.IsBare() && stamp >= before && h.eraOf(charge) == h.Era {
		return
	}
	h.follow(order, level)
	era := h.eraOf(charge)
	if last := len(h.Runs) - 1; era < h.Era && last >= 0 && h.Runs[last].Start == before {
		h.Runs = h.Runs[:last] // The era has no charges yet, so it can go on.
	} else {
		h.endEra(now, before)
	}
	first := h.split(era, stamp, max(min(CeilMicro(restored), before), now+sooner))
	for i := first; i < len(h.Runs); i++ {
		r := &h.Runs[i]
		r.Sooner = min(r.Sooner+sooner, int64(MaxRecovery))
		if i > first || r.Era == era && r.Stamp == stamp {
			r.Start = max(r.Start-sooner, min(r.Start, now))
		}
	}
	h.addEra(now, after)
}

// split returns the index of the run that holds a charge, which is restored at that time. Where it can, it first
// makes the charge begin a run, so that the charges ahead of it need not move with it.
func (h *History) split(era, stamp, restored int64) int {
	n, run := h.runsUpTo(era, stamp), Run{Era: era, Stamp: stamp, Start: restored}
	if n > 0 {
		holder, lastEra := &h.Runs[n-1], h.Era-1
		if n < len(h.Runs) && h.Runs[n].beginsEra() {
			lastEra = h.Runs[n].Era - 1
		} else if n < len(h.Runs) {
			lastEra = h.Runs[n].Era
		}
		// In a run of several eras, stamps do not tell the order of the charges.
		if holder.Era != lastEra || holder.Era == era && holder.Stamp == stamp {
			return n - 1
		}
		run.Sooner = holder.Sooner
	}
	if n < len(h.Runs) {
		run.Start = min(run.Start, h.Runs[n].Start)
	}
	h.Runs = slices.Insert(h.Runs, n, run)
	return n
}

// addEra adds the run of the charges that are yet to be made to a bucket that is empty at the time end. It drops
// the runs that have drained.
func (h *History) addEra(now, end int64) {
	drained := len(h.Runs) - 1
	for drained > 0 && h.Runs[drained].Start >= now {
		drained--
	}
	h.Runs = append(slices.Delete(h.Runs, 0, max(drained, 0)), Run{Era: h.Era, Stamp: earliest, Start: end})
	for len(h.Runs) > MaxLedgerEntries {
		i := narrowest(len(h.Runs)-2, func(i int) float64 { return joinCost(h.Runs[i:], now) })
		h.Runs[i].Sooner = max(h.Runs[i].Sooner, h.Runs[i+1].Sooner)
		h.Runs = slices.Delete(h.Runs, i+1, i+2)
	}
}

// joinCost returns how much precision is lost if the first two of the runs become one. That grows with their length,
// and with how differently they have moved. It matters most for the charges that are about to drain.
// It counts in microseconds, so that stores agree.
func joinCost(runs []Run, now int64) float64 {
	length, apart := (runs[2].Start-runs[0].Start)/1000, (runs[1].Sooner-runs[0].Sooner)/1000
	return float64(length+max(apart, -apart)) / math.Sqrt(float64(max((runs[2].Start-now)/1000, 1)))
}
