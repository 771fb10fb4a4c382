package memory

// This file finds, adds and removes the slots of one segment of a table.

import (
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// Sizes for the table's account of its memory.
const (
	segmentBytes = 384 // a whole number of cache lines, so that the allocator starts each segment on one
	slotBytes    = 24
	sizeBytes    = 8
	recordBytes  = 128
	ledgerBytes  = 208 // with its share of a map that has had more entries
	baseBytes    = 16
	changeBytes  = 24
	runBytes     = 36 // with the allocator's rounding
)

// segment is an open-addressed table, with linear probing, of the hashes that start with prefix.
// It always has an empty slot, at which every search ends. Its lock guards all of it but the refusal.
type segment struct {
	// Most calls write only these. They have a cache line to themselves, so while that comes over from another
	// core, the processor can already read the fields below and fetch the key's slot.
	mu         sync.Mutex
	latest     int64     // the time of the last call
	order      int64     // the latest that was handed out for a receipt or a change
	remembered keyFilter // holds each key whose ledger has a history
	_          [8]byte

	mask, prefix uint64
	slots        []slot
	table        *Table
	depth        uint8 // the number of bits in mask
	grew         bool  // It has taken more memory since the table last tidied it.
	refusal      refusal

	ledgers        map[uint64]*ledger
	nearLedger     *ledger // the open charges of one key, which spares most requests the map
	sizes          []size  // beside the slots; nil until one of them is sized
	records        []record
	count, crowded int // the number of keys, and the number at which it needs more room
	bytes          int64
	outgrown       int64         // when it last had too few expired keys to make room
	crowdedAt      int64         // when it last needed more room
	shortLog       algo.ShortLog // lent to a key whose log fits in its slot
}

func (g *segment) owns(hash uint64) bool { return hash&g.mask == g.prefix }

// end returns the first hash of the next segment, which is 0 after the last.
func (g *segment) end() uint64 { return (g.prefix | ^g.mask) + 1 }

// home returns the index at which the search for hash starts.
func (g *segment) home(hash uint64) int {
	return int(uint64(uint32(hash>>planBits)) * uint64(len(g.slots)) >> 32)
}

// find returns the index of hash's slot, or of the empty one where it belongs.
func (g *segment) find(hash uint64) int {
	for i := g.home(hash); ; {
		if tag := g.slots[i].tag; tag&^planMask == hash || tag == 0 {
			return i
		}
		i++
		if i == len(g.slots) {
			i = 0
		}
	}
}

// remove empties slot i, and moves later slots back so that every key can still be found.
func (g *segment) remove(i int) {
	if g.slots[i].tag == 0 {
		return
	}
	g.dropRecord(&g.slots[i])
	g.count--
	for j := i; ; {
		j++
		if j == len(g.slots) {
			j = 0
		}
		if g.slots[j].tag == 0 {
			g.slots[i] = slot{}
			return
		}
		// Unsigned distances wrap past the table's end as the probe does.
		if uint(j-g.home(g.slots[j].tag)) >= uint(j-i) {
			g.slots[i] = g.slots[j]
			if g.sizes != nil {
				g.sizes[i] = g.sizes[j]
			}
			i = j
		}
	}
}

// fullSlots yields the index of each key. The caller may remove the key that it was given: the walk goes
// backwards from an empty slot, so a removal only moves keys that have been passed.
func (g *segment) fullSlots(yield func(i int) bool) {
	i := slices.IndexFunc(g.slots, func(s slot) bool { return s.tag == 0 })
	for range g.slots {
		if i == 0 {
			i = len(g.slots)
		}
		i--
		if g.slots[i].tag != 0 && !yield(i) {
			return
		}
	}
}

// In a large table, a segment starts out with roomyPercent of its slots in use, and needs more room at
// crowdedPercent. Beyond that, the search for a new key's slot gets long quickly.
const roomyPercent, crowdedPercent = 60, 80

// slotsFor returns the size at which a segment starts out with count keys, and the percentage at which it is crowded.
func (g *segment) slotsFor(count int) (size, fullPercent int) {
	if g.table.bytes.Load() < g.table.maxBytes/64 {
		return max(count*3, 4), 50 // Memory is plenty, and a half-empty table is faster.
	}
	return max(count*100/roomyPercent, 4), crowdedPercent
}

// contents is the keys of a segment.
type contents struct {
	slots   []slot
	sizes   []size
	records []record
}

func (g *segment) contents() contents { return contents{g.slots, g.sizes, g.records} }

// refill replaces g's contents with the count keys in from that it owns.
func (g *segment) refill(from contents, count int) {
	length, fullPercent := g.slotsFor(count + 1)
	g.slots = slices.Grow([]slot(nil), length)
	g.slots = g.slots[:cap(g.slots)] // what the allocator rounded up to
	g.count, g.crowded = count, len(g.slots)*fullPercent/100
	g.sizes, g.records = nil, nil
	if len(from.records) > 0 {
		g.records = make([]record, 0, min(len(from.records), count))
	}
	bytes := segmentBytes + int64(len(g.slots))*slotBytes + int64(cap(g.records))*recordBytes
	for old, s := range from.slots {
		if s.tag == 0 || !g.owns(s.tag) {
			continue
		}
		i := g.find(s.tag &^ planMask)
		switch s.tag & planMask {
		case spilled:
			g.records = append(g.records, from.records[s.packed])
			bytes += int64(from.records[s.packed].logBytes)
			s.packed = uint64(len(g.records) - 1)
		case sized:
			g.setSize(i, from.sizes[old])
		}
		g.slots[i] = s
	}
	g.account(bytes + int64(len(g.sizes))*sizeBytes - g.bytes)
}

// resize gives g the size that suits its number of keys.
func (g *segment) resize() { g.refill(g.contents(), g.count) }

func (g *segment) countOwned(slots []slot) (count int) {
	for i := range slots {
		if tag := slots[i].tag; tag != 0 && g.owns(tag) {
			count++
		}
	}
	return count
}

// account records that g has taken so many more bytes, or fewer.
func (g *segment) account(bytes int64) {
	g.bytes += bytes
	g.table.bytes.Add(bytes)
	g.grew = g.grew || bytes > 0
}
