package track

// This file counts each limit's outcomes by the minute.

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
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
	// MaxLimits is how many names have a history of their own. Further names share one.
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

// History is a limit's last hour. The current minute comes last.
type History struct {
	Limit   // as it was at the start of its latest minute
	Minutes [Minutes]Minute
}

// history is a limit's counters. They are atomic, so only the first outcome of a minute takes the tracker's lock.
type history struct {
	// current is the counters of the outcomes whose time, by the limit's own clock, is in clockMinute.
	current     atomic.Pointer[counters]
	clockMinute atomic.Int64

	// The tracker's lock guards these.
	limit  Limit
	latest int64 // the minute of the last outcome
	ring   [Minutes]counters
}

// noMinute is a clockMinute that no time is in. It sends a history's next outcome to startMinute.
const noMinute = math.MinInt64

// counters are the outcomes of one minute.
type counters struct {
	minute int64 // guarded by the tracker's lock
	counts [outcomes]Counter
}

// Counter counts one by one up to exactOutcomes. Beyond that it adds 2 at odds of one in two, from twice as
// far it adds 4 at odds of one in four, and so on. So busy cores seldom write to it, and its standard error
// stays under 0.5%.
type Counter struct{ n atomic.Int64 }

const exactOutcomes = 1 << 16

// Add counts one event. The dice must be random.
func (c *Counter) Add(dice uint64) {
	weight := uint64(1) << bits.Len64(uint64(c.n.Load())/exactOutcomes)
	if dice&(weight-1) == 0 {
		c.n.Add(int64(weight))
	}
}

// histories are by the limit's name. They are read without a lock, so a change replaces the whole map.
type histories map[string]*history

// find returns the history that counts the named limit, or nil if there is none yet.
func (all *histories) find(name string) *history {
	h := (*all)[name]
	if h == nil && len(*all) >= MaxLimits {
		return (*all)[OtherLimits]
	}
	return h
}

// endMinute makes each limit's next outcome find its counters again. It returns the histories that are
// still of use in the new minute.
func (all *histories) endMinute(newMinute int64) *histories {
	kept := make(histories, len(*all))
	for name, h := range *all {
		h.clockMinute.Store(noMinute)
		if newMinute-h.latest < Minutes {
			kept[name] = h
		}
	}
	return &kept
}

// cursor leads from a count straight to its counters, during one minute of its clock. It never changes.
type cursor struct {
	count    *engine.Count
	from     int64
	counters *counters
}

// Counter returns the counter of an outcome if that is quick to find, or else nil. The caller then uses
// AddOutcome. The time at is by the count's own clock. This is small so that it is inlined.
func (s *Samplers) Counter(count *engine.Count, at int64, outcome Outcome) *Counter {
	c := s.cursor.Load()
	if c == nil || c.count != count || uint64(at-c.from) >= uint64(time.Minute) {
		return nil
	}
	return &c.counters.counts[outcome]
}

// AddOutcome counts an outcome of limit. The time at is by the limit's own clock, and the dice must be random.
// Only a limit's first outcome in a minute takes the lock.
func (t *Tracker) AddOutcome(limit Limit, at int64, outcome Outcome, dice uint64) {
	h := t.limits.Load().find(limit.Name)
	if h == nil || h.clockMinute.Load() != at/int64(time.Minute) {
		h = t.startMinute(limit, at)
	}
	h.current.Load().counts[outcome].Add(dice)
}

// startMinute returns the history of limit, with its counters set to the current minute.
func (t *Tracker) startMinute(limit Limit, at int64) *history {
	t.lockAt(at)
	defer t.mu.Unlock()
	known := *t.limits.Load()
	if known[limit.Name] == nil && len(known) >= MaxLimits {
		limit = Limit{Name: OtherLimits}
	}
	h := known[limit.Name]
	if h == nil {
		h = new(history)
		h.clockMinute.Store(noMinute) // Others can find h before it has counters.
		more := maps.Clone(known)
		more[limit.Name] = h
		t.limits.Store(&more)
	}
	h.limit, h.latest = limit, t.minute
	current := &h.ring[t.minute%Minutes]
	if current.minute != t.minute {
		current.minute = t.minute
		for i := range current.counts {
			current.counts[i].n.Store(0)
		}
	}
	h.current.Store(current)
	h.clockMinute.Store(at / int64(time.Minute))
	if limit.Count != nil { // Limits without a count are told apart only by their names.
		t.SamplersOf(limit.Count).cursor.Store(&cursor{limit.Count, at - at%int64(time.Minute), current})
	}
	return h
}

func (h *history) read(minute int64) Minute {
	m := Minute{Start: time.Unix(minute*60, 0).UTC()}
	if c := &h.ring[minute%Minutes]; c.minute == minute {
		for i := range c.counts {
			m.Counts[i] = c.counts[i].n.Load()
			m.IsEstimated = m.IsEstimated || m.Counts[i] >= exactOutcomes
		}
	}
	return m
}

// Histories returns a history for each limit that has had an outcome in the last hour, sorted by name.
func (t *Tracker) Histories() []*History {
	t.lock()
	defer t.mu.Unlock()
	var all []*History
	for _, h := range *t.limits.Load() {
		copied := &History{Limit: h.limit}
		for i := range copied.Minutes {
			copied.Minutes[i] = h.read(t.minute - Minutes + 1 + int64(i))
		}
		all = append(all, copied)
	}
	slices.SortFunc(all, func(a, b *History) int { return cmp.Compare(a.Name, b.Name) })
	return all
}
