package memory

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// This file holds the upkeep that calls do on the side: growing, splitting, sweeping, and keeping
// the table within its bound.

const (
	// maxSlots bounds the work of one step.
	maxSlots = 4096
	// A table splits early into 2^spreadDepth segments, so that cores seldom meet at one lock.
	spreadDepth, spreadKeys = 6, 32
	// sweepEvery spaces the sweeps of a table in which little expires. Keys are spread evenly, so one segment
	// shows whether there is much to free. If so, each of the next calls sweeps one more.
	sweepEvery = time.Second
	// A segment that found too few expired keys grows without looking for them again, for this long.
	lookAgainAfter = 2 * time.Second
	// While there is room, a key stays this long after its last charge, even if it has expired. Most keys
	// recover between their requests, and a table that dropped them at once would shrink and grow all the time.
	lingerFor = 2 * time.Second
	// In a larger table than this, keys that linger cost more in cache misses than they save.
	lingerBelowBytes = 12 << 20
	// A table smaller than this is not worth sweeping.
	sweepAboveBytes = 16 << 10
	// earlyBytes is more than a segment of plain keys grows in one step.
	earlyBytes = 256 << 10
)

// makeRoom gets a crowded segment ready for another key.
func (g *segment) makeRoom() {
	t := g.table
	g.crowdedAt = g.latest
	// In a full table a segment evicts its own keys, if they are a fair sample of the table's. They are not if
	// they are few, or if ledgers take much of the room. Such a segment grows, and shrink evicts from others.
	isSample := g.count >= 256 && int64(len(g.ledgers))*ledgerBytes < g.bytes/4
	if isSample && t.bytes.Load()+g.bytes/2 > t.maxBytes && t.longestClass() == 0 {
		g.crowded = len(g.slots) * crowdedPercent / 100
		g.prune(len(g.slots)*roomyPercent/100, mostLoss)
		if g.count >= g.crowded-g.crowded/32 { // The largest limit has few keys here, so the table must shrink another way.
			g.resize()
		}
		return
	}
	if since := time.Duration(g.latest - g.outgrown); t.bytes.Load() > sweepAboveBytes && since.Abs() >= lookAgainAfter {
		g.dropExpired()
		if g.count < g.crowded*7/8 {
			return
		}
		g.outgrown = g.latest
	}
	g.resize()
}

// unlock ends a call on the locked segment g, and tidies the table if that is due.
func (g *segment) unlock() {
	now, due := g.latest, g.needsTidying()
	g.mu.Unlock()
	if due {
		g.table.tidy(g, now)
	}
}

func (g *segment) needsTidying() bool { return g.grew || g.table.sweepDue(g.latest) }

func (t *Table) sweepDue(now int64) bool {
	// Unsigned, so that a step back of the clock counts too.
	return uint64(now-t.lastSweep.Load()+int64(sweepEvery)) >= uint64(2*sweepEvery)
}

// tidy does the upkeep that is due after a call on g. The caller holds no lock.
func (t *Table) tidy(g *segment, now int64) {
	g.mu.Lock()
	if len(g.slots) > maxSlots || g.depth < spreadDepth && g.count > spreadKeys && t.maxBytes > 16<<20 {
		t.split(g)
	}
	g.grew = false
	g.mu.Unlock()

	if t.sweepDue(now) {
		last := t.lastSweep.Swap(now)
		if t.bytes.Load() > sweepAboveBytes && t.sweepNext(now) {
			t.lastSweep.Store(last) // much has expired, so the next call goes on
		}
	}
	t.shrink(now)
	if !t.warned.Load() && t.evictions.Load() > 0 && !t.warned.Swap(true) {
		store.Logger(t.logger.Load()).Warn("ratelimit: a memory store is full, and has begun to forget keys' usage. "+
			"It is too small, or it is being flooded with keys. NewMemoryStore sets its size.", "keys_dropped", t.evictions.Load())
	}
}

// shrink brings the table back within its bound. It drops keys only when no long log is left.
func (t *Table) shrink(now int64) {
	// Logs are made coarser a little early. Then crowded segments drop keys one by one, in place of
	// growing past the bound and having one call shrink them all.
	for class := 0; t.bytes.Load() > t.maxBytes-min(t.maxBytes/128, earlyBytes); t.coarsenNext(class) {
		class = t.longestClass()
		if class == 0 {
			break
		}
	}
	// After a fruitless visit it goes on to a little below the bound. Otherwise the next call would start again.
	for fruitless := 0; t.bytes.Load() > t.maxBytes || fruitless > 0 && t.bytes.Load() > t.maxBytes-t.maxBytes/64; {
		if class := t.longestClass(); class > 0 {
			t.coarsenNext(class)
			continue
		}
		// Throttled keys go only after no segment had anything else to give. In a large table, a few
		// segments are a fair sample.
		most, depth := throttled-1, t.directory.Load().depth
		if fruitless >= 1<<depth || fruitless >= 4 && depth > spreadDepth {
			most = mostLoss
		}
		fruitless++
		if t.evictNext(now, most) {
			fruitless = 0
		}
	}
}

// lockNext returns the segment at cursor, locked, and moves the cursor to the one after it.
func (t *Table) lockNext(cursor *atomic.Uint64) *segment {
	g := t.lock(cursor.Load())
	cursor.Store(g.end())
	return g
}

// sweepNext visits the next segment in turn, and frees what has expired. It reports whether that was much.
func (t *Table) sweepNext(now int64) bool {
	g := t.lockNext(&t.cursor)
	defer g.mu.Unlock()
	keys, ledgers := g.count, len(g.ledgers)
	g.latest = max(g.latest, now)
	g.pruneLedgers()
	g.dropExpired()
	if time.Duration(g.latest-g.crowdedAt).Abs() >= lingerFor && g.isOversized() { // A busy one would only grow again.
		g.resize()
		return true
	}
	return g.count < keys-keys/8 || len(g.ledgers) < ledgers-ledgers/8
}

func (g *segment) isOversized() bool {
	size, _ := g.slotsFor(g.count + 1)
	return size < len(g.slots)/2
}

// evictNext visits the next segment in turn. It drops the expired keys, and then those with a loss of up to most,
// until an eighth of the keys are gone. It reports whether it has freed a fair amount.
func (t *Table) evictNext(now int64, most loss) bool {
	cursor := &t.cursor
	if most == mostLoss {
		cursor = &t.throttledCursor
	}
	g := t.lockNext(cursor)
	defer g.mu.Unlock()
	before := g.count
	g.latest = max(g.latest, now)
	freed := g.pruneLedgers()
	if len(g.ledgers) > 0 {
		freed += g.evictLedgers()
	}
	// If ledgers give only a little, keys go too. Otherwise every new ledger would cost a visit.
	if freed > g.bytes/16 {
		return true
	}
	g.prune(before*7/8, most)
	if g.count < before || g.isOversized() {
		g.resize()
	}
	return g.count < before
}
