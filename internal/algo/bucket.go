package algo

import "github.com/ratelimit/ratelimit/internal/wide"

// This file holds the steps of the token bucket and the leaky bucket.
// Both keep the level Used + Part/Window, which falls by Rate/Window each nanosecond.

// bucketLower takes units + part/Window off the level, down to empty.
func (l *Limit) bucketLower(s *State, units, part int64) {
	units, part = s.Used-units, s.Part-part
	if part < 0 {
		units, part = units-1, part+l.Window
	}
	if units < 0 {
		units, part = 0, 0
	}
	s.Used, s.Part = units, part
}

func (l *Limit) bucketUntil(s *State, level int64) int64 {
	wait, _ := wide.MulAddDiv(s.Used-level, l.Window, s.Part+s.Rate-1, s.Rate)
	return wait
}

// bucketEnd returns when all the usage in s has drained, rounded up to a microsecond so that stores agree.
func (l *Limit) bucketEnd(s *State) int64 { return CeilMicro(s.At + l.bucketUntil(s, 0)) }

// bucketRefund takes up to units of a charge off s, which is up to date. What the refill has returned is not
// returned again. It returns when the charge was to be restored.
func (l *Limit) bucketRefund(s *State, h *History, charge Receipt, units int64) (restored int64) {
	if s.Rate == 0 || h.IsBucketReset(charge) {
		return s.At
	}
	restored = charge.Stamp
	if h.Remembers() {
		restored = h.Restored(charge, s.At, s.Rate, wide.MulDivUp(units, l.Window, s.Rate))
	}
	ahead := CeilMicro(restored) - s.At // in the coarser tick, so that stores agree
	// A plan with a larger burst can have filled the bucket beyond this one's time to recover.
	if ahead <= 0 || ahead > l.Recovery+2000 && ahead > l.bucketUntil(s, 0)+2000 {
		return restored // It has long drained, or is from before a step of the clock.
	}
	if l.Kind == LeakyBucket && l.bucketUntil(s, 0) > ahead {
		return restored // Others have their slots behind this one, and the next caller would share one.
	}
	most, part := wide.MulAddDiv(ahead, s.Rate, 0, l.Window)
	if most >= units {
		most, part = units, 0
	}
	l.bucketLower(s, most, part)
	return restored
}
