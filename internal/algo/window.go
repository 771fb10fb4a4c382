package algo

import "github.com/ratelimit/ratelimit/internal/wide"

// A fixed window forgives Rate units at each boundary. That is all of them, unless there is debt.

// windowAdvance brings the count to now, and returns the end of its window.
func (l *Limit) windowAdvance(s *State, now int64) (end int64) {
	index := l.windowIndex(now)
	s.Used = afterWindows(s, index-l.windowIndex(s.At))
	return l.windowStart(index + 1)
}

// afterWindows returns what is left of s.Used after n boundaries.
func afterWindows(s *State, n int64) int64 {
	return max(s.Used-wide.MulDiv(n, s.Rate, 1), 0)
}

// windowsUntil returns how many boundaries bring s.Used down to level, which is below it.
func windowsUntil(s *State, level int64) int64 {
	return ceilDiv(s.Used-level, s.Rate)
}

func (l *Limit) windowIndex(t int64) int64 {
	if l.Calendar != nil {
		return l.Calendar.Index(t)
	}
	return floorDiv(t, l.Window)
}

func (l *Limit) windowStart(index int64) int64 {
	if l.Calendar != nil {
		return l.Calendar.Start(index)
	}
	return index * l.Window
}

// epochWindowEnd returns the end of the window that holds t, leaving any calendar aside.
func (l *Limit) epochWindowEnd(t int64) int64 { return (floorDiv(t, l.Window) + 1) * l.Window }

// WindowAt returns the length of the window that holds t.
func (l *Limit) WindowAt(t int64) int64 {
	index := l.windowIndex(t)
	return l.windowStart(index+1) - l.windowStart(index)
}
