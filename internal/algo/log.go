package algo

// This file holds the sliding log: the list of a key's admissions, and the steps on it.

import (
	"math/bits"
	"sort"
)

const (
	// maxLogEntries bounds one key's log at 16 MiB.
	maxLogEntries = 1 << 20
	// LogEntryBytes is the size of one entry.
	LogEntryBytes = 16
)

// Log is a ring of admissions in the order of their stamps. Each entry has a running total, which
// makes every question about the log a search, however long it is.
type Log struct {
	ring       []logEntry // its length is 0 or a power of two
	head, size int32
	dropped    int64 // the running total before the first entry
	// Copies of the ends, so that most calls need not wait for the ring's memory.
	oldest, newest logEntry
	coarse         bool // Coarsen has moved units to later entries.
}

// Totals may wrap around: only their differences count.
type logEntry struct{ stamp, total int64 }

// Excerpt stands in for a log that is kept elsewhere, and answers one decision's questions as that
// would: the units that the caller waits for were stamped awaited, and the newest entry newest.
func Excerpt(units, awaited, newest int64) *Log {
	g := &Log{ring: []logEntry{{awaited, units}, {newest, units}, {}, {}}, size: 2 * int32(min(units, 1))}
	g.copyEnds()
	return g
}

// ShortLog spares a store the memory of a Log for each key that has at most one entry.
type ShortLog struct {
	log  Log
	ring [2]logEntry
}

// Holding returns a log of units at stamp, which is good until the next call.
func (b *ShortLog) Holding(stamp, units int64) *Log {
	b.ring[0] = logEntry{stamp, units}
	b.log.ring, b.log.head, b.log.size, b.log.dropped = b.ring[:], 0, int32(min(units, 1)), 0
	b.log.oldest, b.log.newest = b.ring[0], b.ring[0]
	return &b.log
}

// Holds reports whether g is what [ShortLog.Holding] would return.
func (g *Log) Holds(stamp, units int64) bool {
	return g.size == 1 && g.newest == logEntry{stamp, g.dropped + units}
}

// Entries yields the stamp and the units of each entry, oldest first.
func (g *Log) Entries(yield func(stamp, units int64) bool) {
	for i := range int(g.size) {
		if !yield(g.entry(i).stamp, g.entry(i).total-g.totalBefore(i)) {
			return
		}
	}
}

// Append adds an entry, which must be newer than all others.
func (g *Log) Append(stamp, units int64) {
	if int(g.size) == len(g.ring) {
		g.resize(max(2*len(g.ring), 2))
	}
	added := logEntry{stamp, g.newest.total + units}
	*g.entry(int(g.size)), g.newest = added, added
	if g.size == 0 {
		g.oldest = added
	}
	g.size++
}

// Newest returns the stamp of the last entry, or 0.
func (g *Log) Newest() int64 { return g.newest.stamp }

// Clone returns a copy of g with entries of its own. It has room for at least four, which spares a young log
// one round of growing, and a seventh of its time in a large table.
func (g *Log) Clone() Log {
	clone := *g
	clone.resize(max(len(g.ring), 4))
	return clone
}

// Bytes returns the memory that the entries take.
func (g *Log) Bytes() int64 { return int64(len(g.ring)) * LogEntryBytes }

func (g *Log) entry(i int) *logEntry { return &g.ring[(int(g.head)+i)&(len(g.ring)-1)] }

// copyEnds leaves an empty log's newest with the total that has been dropped.
func (g *Log) copyEnds() {
	g.newest = logEntry{total: g.dropped}
	if g.size > 0 {
		g.oldest, g.newest = *g.entry(0), *g.entry(int(g.size) - 1)
	}
}

func (g *Log) totalBefore(i int) int64 {
	if i == 0 {
		return g.dropped
	}
	return g.entry(i - 1).total
}

// search returns the first entry that satisfies found, or the size. The answer is usually near the
// oldest entry, so it gallops from there.
func (g *Log) search(found func(*logEntry) bool) int {
	low, high := 0, 0
	for high < int(g.size) && !found(g.entry(high)) {
		low, high = high+1, 2*high+1
	}
	high = min(high, int(g.size))
	if low == high {
		return low
	}
	return low + sort.Search(high-low, func(i int) bool { return found(g.entry(low + i)) })
}

func (g *Log) firstAfter(stamp int64) int {
	if g.size == 0 || g.oldest.stamp > stamp {
		return 0
	}
	return g.search(func(e *logEntry) bool { return e.stamp > stamp })
}

func (g *Log) unitsAfter(stamp int64) int64 {
	return g.newest.total - g.totalBefore(g.firstAfter(stamp))
}

// lastToLeave returns the stamp of the entry whose leaving brings the log down to level.
func (g *Log) lastToLeave(level int64) int64 {
	switch {
	case level == 0:
		return g.newest.stamp
	case g.newest.total-g.oldest.total <= level:
		return g.oldest.stamp
	}
	return g.entry(g.search(func(e *logEntry) bool { return g.newest.total-e.total <= level })).stamp
}

// logAdd drops the entries that have left, and logs units at stamp or at the newest entry's stamp
// if that is later. A full log moves its newest entry to stamp, which only ever refuses more.
func (l *Limit) logAdd(s *State, stamp, units int64) {
	g := s.Log
	if gone := g.firstAfter(s.At + s.Part - l.Window); gone > 0 {
		g.dropped = g.totalBefore(gone)
		g.head, g.size = (g.head+int32(gone))&int32(len(g.ring)-1), g.size-int32(gone)
		g.copyEnds()
	}
	switch size := int(g.size); {
	case size > 0 && (stamp <= g.newest.stamp || size >= maxLogEntries):
		stamp, g.size = max(stamp, g.newest.stamp), g.size-1
	case size < len(g.ring)/8 && len(g.ring) > 64:
		g.resize(len(g.ring) / 4)
	}
	g.Append(stamp, units)
}

func (g *Log) resize(capacity int) {
	ring := make([]logEntry, capacity)
	n := copy(ring[:g.size], g.ring[g.head:])
	copy(ring[n:g.size], g.ring)
	g.ring, g.head = ring, 0
}

// logOverrun logs units that need not fit. Whole quotas of them block the key for a window each.
// If they were used before the state's time, the rest of them is logged at that earlier time.
func (l *Limit) logOverrun(s *State, units, usedAt int64) {
	stamp := s.At + s.Part
	if windows := (units - 1) / s.Rate; windows > 0 {
		latest := stamp + int64(MaxRecovery)
		if s.Used > 0 {
			stamp = max(stamp, s.Log.newest.stamp)
		}
		stamp = min(stamp+windows*l.Window, latest)
		l.logAdd(s, stamp-l.Window, s.Rate)
		s.Used += s.Rate
		units -= windows * s.Rate
	}
	if usedAt < s.At {
		stamp = usedAt + s.Part
	}
	l.logAdd(s, stamp, units)
	s.Used += units
}

// Coarsen halves the memory of g. It cuts time into cells, and joins the entries of each cell with
// the latest of them. So units leave up to a cell later than they would have, and never earlier.
// The cells are aligned powers of two, which keeps the delay from adding up over several calls.
func (g *Log) Coarsen() {
	room, size := len(g.ring)/2, int(g.size)
	if most := room * 3 / 4; size > most {
		cell := bits.Len64(uint64(g.newest.stamp-g.oldest.stamp) / uint64(most-2))
		kept := 0
		for i := range size {
			if i == size-1 || g.entry(i).stamp>>cell != g.entry(i+1).stamp>>cell {
				*g.entry(kept) = *g.entry(i)
				kept++
			}
		}
		g.size, g.coarse = int32(kept), true
		g.copyEnds()
	}
	g.resize(room)
}

// refund takes up to units off the entry that holds those of stamp, and returns how many.
func (g *Log) refund(stamp, units int64) int64 {
	i, size := g.firstAfter(stamp-1), int(g.size)
	if i == size || g.entry(i).stamp != stamp && !g.coarse {
		return 0
	}
	held := g.entry(i).total - g.totalBefore(i)
	units = min(units, held)
	// Only the differences of totals count, so it is enough to change the shorter side of the log.
	if i < size/2 {
		g.dropped += units
		g.addToTotals(0, i, units)
		if units == held {
			for ; i > 0; i-- {
				*g.entry(i) = *g.entry(i - 1)
			}
			g.head, g.size = (g.head+1)&int32(len(g.ring)-1), g.size-1
		}
	} else {
		g.addToTotals(i, size, -units)
		if units == held {
			for ; i < size-1; i++ {
				*g.entry(i) = *g.entry(i + 1)
			}
			g.size--
		}
	}
	g.copyEnds()
	return units
}

// addToTotals adds units to the totals of the entries from first up to end.
func (g *Log) addToTotals(first, end int, units int64) {
	for first < end {
		start := (int(g.head) + first) & (len(g.ring) - 1)
		run := g.ring[start:min(start+end-first, len(g.ring))]
		for i := range run {
			run[i].total += units
		}
		first += len(run)
	}
}
