package algo

import "github.com/ratelimit/ratelimit/internal/wide"

// This file holds the steps of the sliding counter.
// It has Used units in the current window and Part in the previous one.

// counterAdvance brings the counts to now, in the window that lasts until end, and returns the
// units in use. It rounds them up, which makes comparing them with a whole number exact.
func (l *Limit) counterAdvance(s *State, now, end int64) int64 {
	if s.At < end-l.Window {
		s.Used, s.Part = counterRoll(s, floorDiv(now, l.Window)-floorDiv(s.At, l.Window))
	}
	if s.Part == 0 {
		return s.Used
	}
	return s.Used + wide.MulDivUp(s.Part, end-now, l.Window)
}

// counterRoll returns the counts n windows later. Each window takes Rate units of any debt with it.
func counterRoll(s *State, n int64) (current, previous int64) {
	left := afterWindows(s, n-1)
	previous = min(left, s.Rate)
	return left - previous, previous
}

// counterThen returns when usage is down to level, from the window that lasts until end.
func (l *Limit) counterThen(s *State, level, end int64) int64 {
	current, previous := s.Used, s.Part
	if current > level {
		n := windowsUntil(s, level)
		end += n * l.Window
		current, previous = counterRoll(s, n)
	}
	return end - wide.MulDiv(level-current, l.Window, previous)
}

func (l *Limit) counterRefund(s *State, chargedAt, units int64) {
	switch floorDiv(s.At, l.Window) - floorDiv(chargedAt, l.Window) {
	case 0:
		s.Used -= min(units, s.Used)
	case 1:
		s.Part -= min(units, s.Part)
	}
}
