package memory

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

const (
	// maxSlots bounds the work of one step.
	maxSlots = 4096
	// A table splits early into 2^spreadDepth segments, so that cores seldom meet at one lock.
	spreadDepth, spreadKeys = 6, 32
	// sweepEvery spaces the sweeps of a table in which little expires.
	sweepEvery = 10 * time.Millisecond
	// A segment that had to grow does so for a while without looking for expired keys again.
	lookAgainAfter = 2 * time.Second
	// A table smaller than this is not worth sweeping.
	sweepAboveBytes = 16 << 10
)

// loss ranks what forgetting a key would give away: 0 if it has expired, then by the share of the
// limit in use times how long that lasts. Every throttled key ranks above every other.
type loss uint16

const (
	throttled  loss = 1 << 10
	lossLevels      = 2 * throttled
)

func (g *segment) lossOf(of *slot) loss {
	var s algo.State
	p := g.read(of, &s)
	var d algo.Decision
	p.Decide(&d, &s, max(g.latest, s.At), 0, 0, p.Burst)
	switch {
	case d.Remaining == d.Limit:
		return 0
	case p.Kind == algo.InFlight:
		return lossLevels - 1
	}
	share, class := float32(d.Limit-d.Remaining)/float32(d.Limit), loss(0)
	if d.Remaining == 0 || p.IsBan {
		share, class = 1, throttled
	}
	// A float's leading bits are a logarithm: here with 8 steps for each doubling from 2^-41.
	level := int(math.Float32bits(share*float32(d.ResetAfter))>>20) - (127-41)*8
	return class + loss(min(max(level, 1), int(throttled)-2))
}

// prune drops the expired keys, and then those with the least to lose, up to a loss of most, until
// at most keep are left.
func (g *segment) prune(keep int, most loss) {
	var buffer [maxSlots + maxSlots/2]loss
	losses := buffer[:]
	if len(g.slots) > len(buffer) {
		losses = make([]loss, len(g.slots))
	}
	var keysAt [lossLevels]int32
	empty := 0
	for i := range g.slots {
		if g.slots[i].tag == 0 {
			empty = i
			continue
		}
		losses[i] = g.lossOf(&g.slots[i])
		keysAt[losses[i]]++
	}

	// Everything below the level cut goes, and so do ties of the keys at it.
	cut, excess := loss(0), g.count-keep
	for cut < most && excess > int(keysAt[cut]) {
		excess -= int(keysAt[cut])
		cut++
	}
	tied, ties := int(keysAt[cut]), excess
	if cut == 0 {
		ties = tied
	}

	// Going backwards from an empty slot, a removal only moves keys that have been passed.
	before, owed := g.count, 0
	for i, n := empty, len(g.slots); n > 0; n-- {
		if i--; i < 0 {
			i = len(g.slots) - 1
		}
		if g.slots[i].tag == 0 || losses[i] > cut {
			continue
		}
		if losses[i] == cut {
			// Ties go at even steps: emptying one end of the table would clog the other.
			if owed += ties; owed < tied {
				continue
			}
			owed -= tied
		}
		g.remove(i)
	}
	g.table.evictions.Add(int64(before - g.count - int(keysAt[0])))
}

// makeRoom gets a crowded segment ready for another key.
func (g *segment) makeRoom() {
	t := g.table
	// Too few keys are no sample of the table: such a segment grows, and others give way.
	if g.count >= 256 && t.bytes.Load()+g.bytes/2 > t.maxBytes {
		g.crowded = len(g.slots) * 85 / 100
		g.prune(len(g.slots)*62/100, lossLevels-1)
		return
	}
	if since := time.Duration(g.latest - g.outgrown); t.bytes.Load() > sweepAboveBytes && since.Abs() >= lookAgainAfter {
		if g.prune(g.count, 0); g.count < g.crowded*7/8 {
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
		if t.bytes.Load() > sweepAboveBytes && t.sweepNext(now, 0) {
			t.lastSweep.Store(last) // much has expired, so the next call goes on
		}
	}
	// Throttled keys go only after several segments in a row had nothing else to give.
	for fruitless := 0; t.bytes.Load() > t.maxBytes; fruitless++ {
		most := throttled - 1
		if fruitless >= 1<<spreadDepth || fruitless >= 4 && t.directory.Load().depth > spreadDepth {
			most = lossLevels - 1
		}
		if t.sweepNext(now, most) {
			fruitless = -1
		}
	}
}

// sweepNext visits the next segment in turn. It drops the expired keys, and with most above 0 up
// to an eighth of all. It reports whether that was worth the visit.
func (t *Table) sweepNext(now int64, most loss) bool {
	g := t.lock(t.cursor.Load())
	defer g.mu.Unlock()
	t.cursor.Store(g.end())
	before := g.count
	g.latest = max(g.latest, now)
	g.prune(before*7/8, most)
	size, _ := g.slotsFor(g.count + 1)
	if size < len(g.slots)/2 || most > 0 && g.count < before {
		g.resize()
	}
	if most > 0 {
		return g.count < before
	}
	return g.count < before-before/8
}
