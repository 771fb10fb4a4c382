package memory

import (
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file chooses the keys that a segment drops: the expired ones, and in a full table others too.

// loss ranks keys by how much quota their eviction would give away. It is 0 for an expired key. Otherwise it
// grows with the share of the limit in use, times how long that lasts. Every throttled key ranks above every other.
type loss uint16

const (
	throttled loss = 1 << 10
	mostLoss       = 2*throttled - 1
	// spared is for the keys of a limit that takes less room than others. They are never dropped.
	spared = mostLoss + 1
)

// lossOf returns the loss of the key in slot i, and the count that it belongs to.
func (g *segment) lossOf(i int) (loss, *count) {
	var s algo.State
	c, burst := g.read(i, &s)
	stored := s
	var d algo.Decision
	limit := algo.Limit{Kind: c.shape.Kind, Quota: s.Rate, Window: c.shape.Window, Calendar: c.shape.Calendar}
	if c.isAnchored { // Its usage is taken to last for as long as any period can.
		limit.Calendar = nil
		limit.Decide(&d, &s, s.At, 0, 0, burst)
		d.ResetAfter = time.Duration(s.At+limit.Window-g.latest) + algo.MaxZoneOffset
		if d.ResetAfter <= 0 {
			return 0, c
		}
	} else {
		limit.Decide(&d, &s, max(g.latest, s.At), 0, 0, burst)
	}
	switch {
	case d.Remaining == d.Limit && c.shape.IsBan:
		return g.lossOfEndedBan(i, &stored), c
	case d.Remaining == d.Limit:
		return 0, c
	case d.Held:
		return mostLoss, c
	}
	share, class := float32(d.Limit-d.Remaining)/float32(d.Limit), loss(0)
	if d.Remaining == 0 || c.shape.IsBan {
		share, class = 1, throttled
	}
	// A float's leading bits are a logarithm: here with 8 steps for each doubling from 2^-41.
	level := int(math.Float32bits(share*float32(d.ResetAfter))>>20) - (127-41)*8
	return class + loss(min(max(level, 1), int(throttled)-2)), c
}

// lossOfEndedBan keeps the ban in slot i for as long as the overrun that earned it lasts, so that
// the overrun earns no second one.
func (g *segment) lossOfEndedBan(i int, ban *algo.State) loss {
	j := g.find(g.slots[i].tag&^planMask ^ banBit)
	if g.slots[j].tag == 0 || store.IsNewOverrun(ban, g.slots[j].at) {
		return 0
	}
	var s algo.State
	if c, _ := g.read(j, &s); c.shape.IsBan { // two keys with one hash
		return 0
	}
	overrun, _ := g.lossOf(j)
	return overrun
}

// dropExpired drops the keys that have expired, except those that may linger.
func (g *segment) dropExpired() {
	var linger time.Duration
	if t := g.table; t.bytes.Load() < min(t.maxBytes/2, lingerBelowBytes) {
		linger = lingerFor
	}
	for i := range g.fullSlots {
		if idle := time.Duration(g.latest - g.slots[i].at); idle.Abs() < linger {
			continue
		}
		if level, _ := g.lossOf(i); level == 0 {
			g.remove(i)
		}
	}
}

// prune drops the expired keys, and then those with the least to lose, up to a loss of most, until
// at most keep are left. It drops only from the limits that take the most room here.
func (g *segment) prune(keep int, most loss) {
	var lossBuffer [maxSlots + maxSlots/2]loss
	var ownerBuffer [len(lossBuffer)]uint16
	losses := slices.Grow(lossBuffer[:0], len(g.slots))[:len(g.slots)]
	owners := slices.Grow(ownerBuffer[:0], len(g.slots))[:len(g.slots)]
	var keysAt [spared + 1]int32
	for i := range g.slots {
		if g.slots[i].tag == 0 {
			continue
		}
		level, c := g.lossOf(i)
		losses[i], owners[i] = level, c.owner
		keysAt[level]++
	}
	excess := g.count - keep
	if expired := int(keysAt[0]); excess > expired && len(*g.table.counts.Load()) > 2 {
		exposed := g.spareSmallLimits(losses, owners, &keysAt)
		excess = min(excess, expired+(exposed+1)/2) // After that, another limit may be the largest.
	}

	// All keys with a loss below cut are dropped. Of the keys that are tied at cut, as many go as are needed.
	cut := loss(0)
	for cut < most && excess > int(keysAt[cut]) {
		excess -= int(keysAt[cut])
		cut++
	}
	tied, ties := int(keysAt[cut]), excess
	if cut == 0 {
		ties = tied
	}

	before, owed := g.count, 0
	for i := range g.fullSlots {
		if losses[i] > cut {
			continue
		}
		if losses[i] == cut {
			// Ties go at even steps: emptying one end of the table would clog the other.
			owed += ties
			if owed < tied {
				continue
			}
			owed -= tied
		}
		g.remove(i)
	}
	if evicted := before - g.count - int(keysAt[0]); evicted > 0 && g.table.evictions.Add(int64(evicted)) == int64(evicted) {
		g.grew = true // It is the first eviction, which tidy logs once the lock is free.
	}
}

// spareSmallLimits ranks as spared the live keys of every limit that takes clearly less room in g
// than the largest. It returns how many live keys are not spared.
func (g *segment) spareSmallLimits(losses []loss, owners []uint16, keysAt *[spared + 1]int32) (exposed int) {
	var room rooms
	room.addLedgers(g)
	for i, level := range losses {
		if level > 0 {
			room.addKey(g, i, owners[i])
		}
	}
	for i, level := range losses {
		switch {
		case level == 0:
		case room.isLarge(owners[i]):
			exposed++
		default:
			losses[i] = spared
			keysAt[level]--
		}
	}
	return exposed
}

// rooms sums up the memory that each limit takes in one segment.
type rooms struct {
	byOwner [maxCounts]int64
	largest int64
}

func (r *rooms) add(owner uint16, bytes int64) {
	r.byOwner[owner] += bytes
	r.largest = max(r.largest, r.byOwner[owner])
}

func (r *rooms) addKey(g *segment, i int, owner uint16) {
	r.add(owner, slotBytes)
	if s := &g.slots[i]; s.isSpilled() {
		r.add(owner, recordBytes+int64(g.records[s.packed].logBytes))
	}
}

func (r *rooms) addLedgers(g *segment) {
	for _, book := range g.ledgers {
		r.add(book.owner, int64(book.bytes))
	}
}

// isLarge reports whether no other limit takes clearly more room.
func (r *rooms) isLarge(owner uint16) bool { return r.byOwner[owner] >= r.largest-r.largest/4 }
