package algo

// This file follows a bucket's charges through changes of its plan. A stamp is a time at the rate of its charge,
// so at another rate it has to be stretched or shrunk.

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// RateChange says that up to the time At, the charges from before Era drained at Rate.
type RateChange struct{ Era, At, Rate int64 }

// ChangesRate reports whether storing a state with this rate in place of s changes how fast a bucket drains.
func (l *Limit) ChangesRate(s *State, rate int64) bool {
	return s.Rate != rate && s.Rate > 0 && l.Kind.IsBucket()
}

// NoteRate notes in h that the stored state s is being replaced by one with another rate. The order is a new one
// from the store.
func (l *Limit) NoteRate(h *History, s State, rate, now, order int64) {
	if s.At-now > l.Recovery { // The new state has moved with the clock.
		s.At = now
	}
	h.NoteRate(order, s.At, Level{max(now, s.At), l.bucketEnd(&s), s.Rate}, rate)
}

// NoteRate records that a bucket with that level goes on at another rate. A faster one applies from the time since.
func (h *History) NoteRate(order, since int64, level Level, rate int64) {
	now, before := level.Now, level.End
	if before <= now {
		return
	}
	change := RateChange{At: FloorMicro(now), Rate: level.Rate}
	if rate > level.Rate {
		change.At = FloorMicro(since)
	}
	after := change.applyTo(before, rate)
	h.follow(order, level)
	h.endEra(now, max(before, after))
	for i := range h.Runs {
		r := &h.Runs[i]
		r.Start, r.Sooner = change.applyTo(r.Start, rate), rescaled(r.Sooner, level.Rate, rate)
	}
	h.addEra(now, after)

	change.Era, h.Rate, h.TopRate = h.Era, rate, max(h.TopRate, level.Rate)
	h.Changes = append(h.Changes, change)
	if len(h.Changes) > MaxLedgerEntries { // A rate of 0 makes the oldest charges seem to have drained.
		h.Changes = slices.Delete(h.Changes, 0, 1)
		h.Changes[0].Rate = 0
	}
}

// hasEmptied reports whether a bucket that now has this rate has been empty since its last era began. That is the
// only time at which its rate can fall without a note.
func (h *History) hasEmptied(rate int64) bool { return rate < h.Rate }

// follow gets h ready for a note on a bucket with that level.
func (h *History) follow(order int64, level Level) {
	h.begin(order, level.Now)
	if h.hasEmptied(level.Rate) {
		h.wipe()
	}
	h.Rate = level.Rate
}

// atRate returns the stamp of a charge of that era as a time at the bucket's rate, and the fastest that the charge
// may have drained before.
func (h *History) atRate(stamp, era, rate int64) (_, fastest int64) {
	for i, change := range h.Changes {
		if era >= change.Era {
			continue
		}
		next := rate
		if i+1 < len(h.Changes) {
			next = h.Changes[i+1].Rate
		}
		stamp, fastest = change.applyTo(stamp, next), h.TopRate
	}
	return stamp, fastest
}

// applyTo returns what becomes of the time t if the bucket goes on at that rate.
func (c RateChange) applyTo(t, rate int64) int64 {
	if t <= c.At {
		return t
	}
	return c.At + rescaled(t-c.At, c.Rate, rate)
}

// rescaled returns how long the units that take span at the rate from take at the rate to.
func rescaled(span, from, to int64) int64 {
	return CeilMicro(min(wide.MulDivUp(span, from, to), int64(MaxRecovery)))
}
