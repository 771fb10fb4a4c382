// Package memory keeps limiters' state in a hash table that is bounded in bytes and needs no
// goroutine. The table is split into segments, each with its own lock, that grow, split and are
// swept one at a time, so that no call touches all keys.
package memory

import (
	"errors"
	"hash/maphash"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// The default and the least bound of a table.
const (
	DefaultBytes = 128 << 20
	MinBytes     = 64 << 10
)

var tablesMade atomic.Uint64

// Table is the state of any number of limits.
type Table struct {
	directory atomic.Pointer[directory]
	plans     atomic.Pointer[[]*plan] // by id; only ever appended to
	lastSweep atomic.Int64
	seed      maphash.Seed
	clock     store.Clock
	order     uint64 // tables are locked in this order
	maxBytes  int64

	// What a small table needs lies together, for programs with more limiters than fit in a cache.
	firstDirectory directory
	firstEntry     [1]atomic.Pointer[segment]

	mu sync.Mutex // for changes to the directory, the plans and the clock

	cursor    atomic.Uint64 // a hash in the next segment to sweep
	bytes     atomic.Int64
	evictions atomic.Int64

	first segment

	counts   atomic.Pointer[[]*count] // by id; only ever appended to
	longLogs [18]atomic.Int32         // how many there are of each size class
	logger   atomic.Pointer[slog.Logger]
	warned   atomic.Bool // of the first eviction

	// throttledCursor makes segments take turns at losing throttled keys. With only one cursor, the turn could
	// fall on the same segment each time. That would lose its largest limit's keys, and then a small limit's.
	throttledCursor atomic.Uint64
}

// directory maps the first bits of a hash to its segment.
type directory struct {
	depth    uint8
	segments []atomic.Pointer[segment]
}

// New returns an empty table that holds at most maxBytes.
func New(maxBytes int64) *Table {
	t := &Table{
		seed:     maphash.MakeSeed(),
		order:    tablesMade.Add(1),
		maxBytes: maxBytes - maxBytes/32, // the rest is for the directory and the allocator's rounding
	}
	t.first.table, t.first.order, t.firstDirectory.segments = t, 1, t.firstEntry[:]
	t.first.refill(contents{}, 0)
	t.firstEntry[0].Store(&t.first)
	t.directory.Store(&t.firstDirectory)
	t.plans.Store(&[]*plan{nil})
	t.counts.Store(&[]*count{nil})
	return t
}

// Remote implements store.Backend.
func (*Table) Remote() bool { return false }

// Bind implements store.Backend. The counter is a *Counter.
func (t *Table) Bind(spec *store.Spec) (store.Counter, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// One limiter's calls sweep the keys of all, so all must agree on what has expired.
	if len(*t.plans.Load()) == 1 {
		t.clock = spec.Clock
	} else if !sameClock(t.clock, spec.Clock) {
		return nil, errors.New("limiters that share a memory store must share a clock")
	}
	if spec.Logger != nil {
		t.logger.Store(spec.Logger)
	}
	c := &Counter{table: t, salt: maphash.String(t.seed, spec.ID)}
	usual := spec.Limit
	if calendar := usual.Calendar; calendar != nil {
		usual.Calendar = &algo.Calendar{Monthly: calendar.Monthly, Zone: calendar.Zone}
		c.anchored = t.planFor(&usual, ^c.salt, true)
	}
	c.plan = t.planFor(&usual, c.salt, false)
	if spec.Ban != nil {
		c.ban = t.planFor(spec.Ban, c.salt, false)
	}
	return c, nil
}

func sameClock(a, b store.Clock) bool {
	if a != nil && !reflect.ValueOf(a).Comparable() {
		return reflect.TypeOf(a) == reflect.TypeOf(b)
	}
	return a == b
}

func (t *Table) segmentOf(hash uint64) *segment {
	dir := t.directory.Load()
	return dir.segments[hash>>(64-dir.depth)].Load()
}

// lock returns the segment of hash, locked. The caller may change any key, so no refusal stays published.
func (t *Table) lock(hash uint64) *segment {
	for {
		g := t.segmentOf(hash)
		g.mu.Lock()
		if !g.owns(hash) { // It has split meanwhile.
			g.mu.Unlock()
			continue
		}
		g.refusal.withdraw()
		return g
	}
}

// split moves the upper half of the locked segment g into a new one.
func (t *Table) split(g *segment) {
	upper := &segment{table: t, latest: g.latest, outgrown: g.outgrown, crowdedAt: g.crowdedAt, order: g.order}
	upper.mu.Lock()
	defer upper.mu.Unlock()
	g.depth++
	half := uint64(1) << (64 - g.depth)
	g.mask |= half
	upper.depth, upper.mask, upper.prefix = g.depth, g.mask, g.prefix|half
	whole := g.contents()
	upper.refill(whole, upper.countOwned(whole.slots))
	g.refill(whole, g.count-upper.count)
	g.moveLedgers(upper)

	t.mu.Lock()
	defer t.mu.Unlock()
	dir := t.directory.Load()
	if dir.depth < g.depth {
		doubled := &directory{depth: g.depth, segments: make([]atomic.Pointer[segment], 2*len(dir.segments))}
		for i := range doubled.segments {
			doubled.segments[i].Store(dir.segments[i/2].Load())
		}
		dir = doubled
	}
	first := upper.prefix >> (64 - dir.depth)
	for i := range uint64(1) << (dir.depth - upper.depth) {
		dir.segments[first+i].Store(upper)
	}
	t.directory.Store(dir)
}

// Stats returns the number of keys held, their bytes, and how many were dropped for want of room.
func (t *Table) Stats() (keys, bytes, evictions int64) {
	for hash := uint64(0); ; {
		g := t.lock(hash)
		keys += int64(g.count)
		hash = g.end()
		g.mu.Unlock()
		if hash == 0 {
			return keys, t.bytes.Load(), t.evictions.Load()
		}
	}
}
