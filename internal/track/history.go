package track

// This file counts each limit's outcomes by the minute.

import (
	"cmp"
	"slices"
	"time"
)

// Outcome is what one limit did with a request.
type Outcome uint8

// The outcomes. They mean the same as the root package's.
const (
	// None is the outcome of a limit that had room for a request which another refused.
	None Outcome = iota
	Admitted
	Delayed
	Refused
	WouldRefuse
	StoreFailed
	outcomes
)

const (
	// Minutes is the length of a history.
	Minutes = 60
	// MaxLimits is how many names have a history of their own. Any more share one.
	MaxLimits = 1024
	// OtherLimits is the name of the history that they share.
	OtherLimits = "(other limits)"
)

// Minute is one limit's outcomes in one minute.
type Minute struct {
	Start       time.Time
	Counts      [outcomes]int64
	IsEstimated bool
}

// History is a limit's last hour, of which the current minute comes last.
type History struct {
	Limit   // as it was last seen
	Minutes [Minutes]Minute
}

type history struct {
	limit  Limit
	latest int64 // the minute of the last outcome
	ring   [Minutes]Minute
}

func startOf(minute int64) time.Time { return time.Unix(minute*60, 0).UTC() }

// AddOutcome counts an outcome of limit, weight times.
func (t *Tracker) AddOutcome(limit Limit, outcome Outcome, weight int64) {
	t.lock()
	defer t.mu.Unlock()
	h := t.limits[limit.Name]
	if h == nil && len(t.limits) >= MaxLimits {
		limit = Limit{Name: OtherLimits}
		h = t.limits[OtherLimits]
	}
	if h == nil {
		h = new(history)
		t.limits[limit.Name] = h
	}
	h.limit, h.latest = limit, t.minute
	m := &h.ring[t.minute%Minutes]
	if start := startOf(t.minute); !m.Start.Equal(start) {
		*m = Minute{Start: start}
	}
	m.Counts[outcome] += weight
	m.IsEstimated = m.IsEstimated || weight > 1
}

// Histories returns those of the limits that have had an outcome in the last hour, by name.
func (t *Tracker) Histories() []*History {
	t.lock()
	defer t.mu.Unlock()
	all := make([]*History, 0, len(t.limits))
	for _, h := range t.limits {
		copied := &History{Limit: h.limit}
		for i := range copied.Minutes {
			minute := t.minute - Minutes + 1 + int64(i)
			copied.Minutes[i].Start = startOf(minute)
			if m := h.ring[minute%Minutes]; m.Start.Equal(startOf(minute)) {
				copied.Minutes[i] = m
			}
		}
		all = append(all, copied)
	}
	slices.SortFunc(all, func(a, b *History) int { return cmp.Compare(a.Name, b.Name) })
	return all
}
