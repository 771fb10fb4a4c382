package accesslog

// This file sorts the entries of one log, which are a little out of order.

import (
	"slices"
	"sort"
	"time"
)

// maxHeldBytes bounds a sorter's memory, for a log that has very many lines close together in time.
const maxHeldBytes = 128 << 20

// sorter holds each entry back until no later line can come before it.
type sorter struct {
	bound time.Duration
	held  []*Entry // in order of arrival, and among equals in that of the lines
	bytes int

	// reached is the latest time that two lines in a row have reached. If one line were enough, a single
	// wrong date would make all the rest late.
	reached, previous int64
	released          int64 // the time of the last entry that was taken
}

// add takes in e. If e is too late to be sorted, add reports that, and moves it to the time that the log has reached.
func (s *sorter) add(e *Entry) (isLate bool) {
	s.reached = max(s.reached, min(s.previous, e.At))
	s.previous = e.At
	isLate = e.At < s.reached-int64(s.bound) || e.At < s.released
	if isLate {
		now := max(s.reached, s.released)
		e.Duration = max(e.Duration-time.Duration(now-e.At), 0) // It still ends when it did.
		e.At = now
	}
	i := len(s.held)
	if i > 0 && s.held[i-1].At > e.At {
		i = sort.Search(i, func(i int) bool { return s.held[i].At > e.At })
	}
	s.held = slices.Insert(s.held, i, e)
	s.bytes += e.size
	return isLate
}

// hasDue reports whether the first entry need not, or cannot, be held any longer.
func (s *sorter) hasDue() bool {
	return len(s.held) > 0 && (s.held[0].At <= s.reached-int64(s.bound) || s.bytes > maxHeldBytes)
}

// earliest returns a time that no entry will come before, once two have been added.
func (s *sorter) earliest() int64 { return min(s.held[0].At, s.reached-int64(s.bound)) }

// take removes the first entry.
func (s *sorter) take() *Entry {
	e := s.held[0]
	s.held[0], s.held = nil, s.held[1:]
	s.bytes -= e.size
	s.released = e.At
	return e
}
