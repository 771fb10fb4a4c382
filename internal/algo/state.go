package algo

// This file holds a key's state, and the decision on it that all the algorithms share.

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// State is one key's usage. The zero State is a key that has used nothing.
type State struct {
	At int64 // the time at which the rest holds
	// Used counts whole units: all of them, or for a sliding counter those of the current window.
	Used int64
	// Part is, for a bucket, a further Part/Window of a unit; for a sliding counter, the units of
	// the previous window; for a sliding log, how far its stamps are ahead of the clock; for units
	// in flight, a number that the store gives each new state, so that a release cannot reach a
	// later state of the same key.
	Part int64
	// Rate is the quota at which usage drains: the larger of the reader's and that of the last
	// admission. So a downgrade never locks out for longer than the old plan would have.
	Rate int64
	Log  *Log // never nil for a sliding log
}

// Decide brings s to now, and answers in d whether need more units fit within capacity. If they do
// it charges cost, which is at most need and may be 0. It reports whether s must be saved.
//
// It is one function that fills d in place because calls and copies would cost more than the
// arithmetic: the steps of the buckets and the fixed window are inlined here.
func (l *Limit) Decide(d *Decision, s *State, now, need, cost, capacity int64) (changed bool) {
	at := now
	if now < s.At || s.Rate < l.Quota {
		changed = l.adopt(s, now)
		at = max(now, s.At)
	}
	var used, window int64
	d.Receipt = at
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		units := int64(0)
		part, belowOne := wide.MulBelow(at-s.At, s.Rate, l.Window)
		if !belowOne {
			units, part = wide.MulAddDiv(at-s.At, s.Rate, 0, l.Window)
		}
		l.bucketLower(s, units, part)
		used = s.Used + min(s.Part, 1)
	case FixedWindow:
		window = l.epochWindowEnd(at)
		if s.At < window-l.Window || l.Calendar != nil {
			window = l.windowAdvance(s, at)
		}
		used = s.Used
	case SlidingLog:
		s.Used = s.Log.unitsAfter(at + s.Part - l.Window)
		used = s.Used
	case SlidingCounter:
		window = l.epochWindowEnd(at)
		used = l.counterAdvance(s, at, window)
	case InFlight:
		used, d.Receipt = s.Used, s.Part
	}
	s.At = at

	// level is the usage that the caller is told to wait for.
	level, fits := capacity-need, capacity > 0 && need <= capacity-used
	if fits {
		if cost > 0 {
			s.Used, s.Rate, used, changed = s.Used+cost, l.Quota, used+cost, true
			if l.Kind == SlidingLog {
				l.logAdd(s, at+s.Part, cost)
			}
		}
		level = 0
		if used == capacity {
			level = capacity - 1
		}
	}
	d.Allowed, d.Limit, d.Remaining = fits, capacity, max(capacity-used, 0)
	d.ResetAfter, d.RetryAfter, d.Delay, d.Held = 0, 0, 0, l.Kind == InFlight
	if !fits && (capacity == 0 || level < 0) {
		d.ResetAfter, d.RetryAfter = Never, Never
		return changed
	}
	if used == 0 {
		return changed
	}

	var then int64 // when usage is down to level
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		then = at + l.bucketUntil(s, level)
		d.Receipt = then
		if fits && level > 0 {
			d.Receipt = at + l.bucketUntil(s, 0)
		}
		if l.Kind == LeakyBucket && fits && cost > 0 && used > cost {
			d.Delay = time.Duration(at - now + l.bucketUntil(s, cost))
		}
	case FixedWindow:
		then = window
		if used-level > s.Rate && l.Calendar == nil {
			then += (windowsUntil(s, level) - 1) * l.Window
		}
	case SlidingLog:
		then, d.Receipt = s.Log.lastToLeave(level)-s.Part+l.Window, s.Log.newest.stamp
	case SlidingCounter:
		then = l.counterThen(s, level, window)
	case InFlight:
		then = now + int64(UnknownWait)
	}
	d.ResetAfter = time.Duration(then - now)
	if !fits {
		d.RetryAfter = d.ResetAfter
	}
	return changed
}

// adopt readies a state that is new, was written under a smaller quota, or is ahead of the clock.
// A short step back of the clock is waited out, with s left at its later time. After a longer one
// s moves to now with its usage, and must be saved even if nothing is charged.
func (l *Limit) adopt(s *State, now int64) (moved bool) {
	if s.Rate == 0 {
		s.At = now
	}
	s.Rate = max(s.Rate, l.Quota)
	if s.At-now <= l.Recovery {
		return false
	}
	switch l.Kind {
	case SlidingCounter:
		s.Used, s.Part = l.counterAdvance(s, s.At, l.epochWindowEnd(s.At)), 0
	case SlidingLog:
		s.Part += s.At - now
	}
	s.At = now
	return true
}

// Used brings s to now and returns the units in use, rounded up.
func (l *Limit) Used(s *State, now int64) int64 {
	var d Decision
	l.Decide(&d, s, now, 0, 0, 0) // With no capacity, it works out no wait.
	return l.unitsIn(s)
}

// IsEmpty reports whether s has nothing in use at its own time.
func (l *Limit) IsEmpty(s *State) bool { return l.unitsIn(s) == 0 }

// unitsIn returns the units that s has in use at its own time, rounded up.
func (l *Limit) unitsIn(s *State) int64 {
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		return s.Used + min(s.Part, 1)
	case SlidingCounter:
		return l.counterAdvance(s, s.At, l.epochWindowEnd(s.At))
	}
	return s.Used
}

// RestoredAt returns when the usage in s ends, by the plan that charged it. A faster plan would see
// that too early.
func (l *Limit) RestoredAt(s State, now int64) int64 {
	var d Decision
	stored := *l
	stored.Quota = s.Rate
	stored.Decide(&d, &s, now, 0, 0, 4*MaxDebt) // With more capacity than can be used, the reset is that of all the usage.
	return now + int64(d.ResetAfter)
}

// CanRead reports whether s, which comes from outside the process, is within the range of the arithmetic.
func (l *Limit) CanRead(s *State) bool {
	if s.Rate == 0 {
		return s.Used == 0 && s.Part == 0 || l.Kind == InFlight
	}
	mostPart := int64(MaxDebt)
	if l.Kind.IsBucket() {
		mostPart = l.Window - 1
	} else if l.Kind == SlidingLog {
		mostPart = 2 * int64(MaxRecovery)
	}
	return s.Rate > 0 && s.Rate <= MaxQuota && s.Used >= 0 && s.Used <= 2*MaxDebt && s.Part >= 0 && s.Part <= mostPart &&
		(l.Calendar != nil || l.Kind == InFlight || wide.MulDiv(s.Used, l.Window, s.Rate) <= 2*int64(MaxRecovery))
}
