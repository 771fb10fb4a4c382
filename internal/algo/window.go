package algo

import "github.com/ratelimit/ratelimit/internal/wide"

// This file holds the steps of the fixed window, with or without a calendar.
// A fixed window forgives Rate units at each boundary. That is all of them, unless there is debt.
// A calendar's period carries no debt: each starts with its whole quota.

// windowAdvance brings the count to now, and returns the end of its window.
func (l *Limit) windowAdvance(s *State, now int64) (end int64) {
	start, end := l.WindowOf(now)
	switch {
	case s.At >= start:
	case l.Calendar != nil:
		s.Used = 0
	default:
		s.Used = afterWindows(s, ceilDiv(start-s.At, l.Window))
	}
	return end
}

// afterWindows returns what is left of s.Used after n boundaries.
func afterWindows(s *State, n int64) int64 {
	return max(s.Used-wide.MulDiv(n, s.Rate, 1), 0)
}

// windowsUntil returns how many boundaries bring s.Used down to level, which is below it.
func windowsUntil(s *State, level int64) int64 {
	return ceilDiv(s.Used-level, s.Rate)
}

// WindowOf returns the start and the end of the window or period that holds t.
func (l *Limit) WindowOf(t int64) (start, end int64) {
	if l.Calendar != nil {
		p := l.Calendar.periodOf(t)
		return p.start, p.end
	}
	end = l.epochWindowEnd(t)
	return end - l.Window, end
}

// epochWindowEnd returns the end of the window that holds t, leaving any calendar aside.
func (l *Limit) epochWindowEnd(t int64) int64 { return (floorDiv(t, l.Window) + 1) * l.Window }

// WindowAt returns the length of the window that holds t.
func (l *Limit) WindowAt(t int64) int64 {
	start, end := l.WindowOf(t)
	return end - start
}
