package algo

import "time"

// State is one key's usage. The zero State is a key that has used nothing.
type State struct {
	At int64 // the time at which the rest holds
	// Used counts whole units: all of them, or for a sliding counter those of the current window.
	Used int64
	// Part is, for a bucket, a further Part/Window of a unit; for a sliding counter, the units of
	// the previous window; for a sliding log, how far its stamps are ahead of the clock.
	Part int64
	// Rate is the quota at which usage drains: the larger of the reader's and that of the last
	// admission. So a downgrade never locks out for longer than the old plan would have.
	Rate int64
	Log  *Log // never nil for a sliding log
}

// Advance brings s to now. When the clock has gone back a little, s stays at its later time, and
// the step is waited out. After a longer step s moves to now with its usage, and Advance reports
// true: the store must then save s, even if it charges nothing.
func (l *Limit) Advance(s *State, now int64) (moved bool) {
	if s.Rate == 0 {
		s.At, s.Rate = now, l.Quota
		return false
	}
	s.Rate = max(s.Rate, l.Quota)
	if now < s.At {
		if s.At-now <= l.Recovery {
			return false
		}
		switch l.Kind {
		case SlidingCounter:
			s.Used, s.Part = l.counterUsed(s), 0
		case SlidingLog:
			s.Part += s.At - now
		}
		s.At = now
		return true
	}
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		l.bucketAdvance(s, now)
	case FixedWindow:
		l.windowAdvance(s, now)
	case SlidingLog:
		s.Used = s.Log.unitsAfter(now + s.Part - l.Window)
	case SlidingCounter:
		l.counterAdvance(s, now)
	}
	s.At = now
	return false
}

// Used returns the units in use, rounded up.
func (l *Limit) Used(s *State) int64 {
	switch {
	case l.Kind.IsBucket():
		return s.Used + min(s.Part, 1)
	case l.Kind == SlidingCounter:
		return l.counterUsed(s)
	}
	return s.Used
}

// Fits reports whether cost more units keep s within capacity.
func (l *Limit) Fits(s *State, cost, capacity int64) bool {
	return capacity > 0 && cost <= capacity-l.Used(s)
}

// Charge records a positive cost that fits.
func (l *Limit) Charge(s *State, cost int64) {
	s.Rate = l.Quota
	s.Used += cost
	if l.Kind == SlidingLog {
		l.logAdd(s, s.At+s.Part, cost)
	}
}

// Adjust changes by delta the charge that was given receipt. More always goes on, as debt if need
// be. Less comes off only as far as that charge still counts.
func (l *Limit) Adjust(s *State, receipt, delta int64) {
	if l.Used(s) == 0 {
		s.Rate = l.Quota // as for a forgotten key
	}
	if delta > 0 {
		if delta = min(delta, l.MaxUsed-s.Used); delta <= 0 {
			return
		}
		if l.Kind == SlidingLog {
			l.logOverrun(s, delta)
		} else {
			s.Used += delta
		}
		return
	}
	units := -max(delta, -maxDebt)
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		l.bucketRefund(s, receipt, units)
	case FixedWindow:
		if l.windowIndex(receipt) == l.windowIndex(s.At) {
			s.Used -= min(units, s.Used)
		}
	case SlidingLog:
		if receipt > s.At+s.Part-l.Window {
			s.Used -= s.Log.refund(receipt, units)
		}
	case SlidingCounter:
		l.counterRefund(s, receipt, units)
	case InFlight:
		s.Used -= min(units, s.Used)
	}
}

// Until returns the time from s.At until at most level units are in use. More must be in use now.
func (l *Limit) Until(s *State, level int64) int64 {
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		return l.bucketUntil(s, level)
	case FixedWindow:
		return l.windowUntil(s, level)
	case SlidingLog:
		return s.Log.lastToLeave(level) - s.Part + l.Window - s.At
	case SlidingCounter:
		return l.counterUntil(s, level)
	}
	return int64(time.Second) // no one knows when a request in flight will end
}

// Refusal sets the zero d for a caller whose cost does not fit within capacity.
// Decisions are filled in place, since copying one costs as much as the arithmetic.
func (l *Limit) Refusal(d *Decision, s *State, now, cost, capacity int64) {
	wait := Never
	if capacity > 0 && cost <= capacity {
		wait = time.Duration(s.At - now + l.Until(s, capacity-cost))
	}
	d.Limit, d.Remaining, d.ResetAfter, d.RetryAfter = capacity, max(capacity-l.Used(s), 0), wait, wait
}

// Admission sets the zero d for a caller who fits within capacity, and has just been charged cost,
// which may be 0.
func (l *Limit) Admission(d *Decision, s *State, now, cost, capacity int64) {
	used := l.Used(s)
	d.Allowed, d.Limit, d.Remaining, d.Receipt = true, capacity, max(capacity-used, 0), s.At
	if used == 0 {
		return
	}
	lag, restored := s.At-now, l.Until(s, 0)
	d.ResetAfter = time.Duration(lag + restored)
	if used >= capacity {
		d.ResetAfter = time.Duration(lag + l.Until(s, capacity-1))
	}
	switch l.Kind {
	case LeakyBucket:
		if cost > 0 && used > cost {
			d.Delay = time.Duration(lag + l.bucketUntil(s, cost))
		}
		fallthrough
	case TokenBucket:
		d.Receipt += restored
	case SlidingLog:
		d.Receipt = s.Log.newest().stamp
	case InFlight:
		d.Receipt = Held
	}
}

// Left returns how long from now s has anything in use.
func (l *Limit) Left(s *State, now int64) time.Duration {
	if l.Used(s) == 0 {
		return 0
	}
	return time.Duration(s.At - now + l.Until(s, 0))
}
