package algo

import "github.com/ratelimit/ratelimit/internal/wide"

// A sliding counter has Used units in the current window and Part in the previous one.

func (l *Limit) counterAdvance(s *State, now int64) {
	if index := floorDiv(now, l.Window); s.At < index*l.Window {
		s.Used, s.Part = counterRoll(s, index-floorDiv(s.At, l.Window))
	}
}

// counterRoll returns the counts n windows later. Each window takes Rate units of any debt with it.
func counterRoll(s *State, n int64) (current, previous int64) {
	left := afterWindows(s, n-1)
	previous = min(left, s.Rate)
	return left - previous, previous
}

// counterUsed rounds up, which makes its comparison with a whole number of units exact.
func (l *Limit) counterUsed(s *State) int64 {
	if s.Part == 0 {
		return s.Used
	}
	return s.Used + wide.MulDivUp(s.Part, l.windowLeft(s.At), l.Window)
}

func (l *Limit) counterUntil(s *State, level int64) int64 {
	wait, current, previous := l.windowLeft(s.At), s.Used, s.Part
	if current > level {
		n := windowsUntil(s, level)
		wait += n * l.Window
		current, previous = counterRoll(s, n)
	}
	if level == current {
		return wait
	}
	return wait - wide.MulDiv(level-current, l.Window, previous)
}

func (l *Limit) counterRefund(s *State, chargedAt, units int64) {
	switch floorDiv(s.At, l.Window) - floorDiv(chargedAt, l.Window) {
	case 0:
		s.Used -= min(units, s.Used)
	case 1:
		s.Part -= min(units, s.Part)
	}
}

func (l *Limit) windowLeft(t int64) int64 { return (floorDiv(t, l.Window)+1)*l.Window - t }
