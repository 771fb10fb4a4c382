package memory

import (
	"math"
	"math/bits"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file numbers a table's limits, so that a slot can say in a few bits whose state it holds.

// count is what all limits with one ID have in common, whatever their quotas. Their bans have a
// count of their own.
type count struct {
	shape algo.Limit // Its quota and burst are those of the first limit, and are not used.
	salt  uint64
	id    uint16 // 0 when the table has run out of ids
	// owner is the id of the count that its keys' memory is counted under. For bans that is their limit's.
	owner    uint16
	partBits uint8
	// isAnchored is set if each key has periods of its own, which the table does not know.
	isAnchored bool
}

// plan is a count with a quota and a burst.
type plan struct {
	algo.Limit
	*count
	id uint64 // sized when the table has run out of ids
	// quickID and quickSized are the tags of the slots that unpack can read with no further step: id and sized.
	// A sliding log needs a further step, so it has neverID in both, which no slot has.
	quickID, quickSized uint64
	partBits            uint8 // a copy, which saves a load on each decision
}

// A slot's tag holds the id of a plan, from 1, or one of these.
const (
	sized   = planMask - 2 // The count, quota and burst are in the segment's sizes.
	neverID = planMask - 1
	spilled = planMask // The state is in a record.
)

// inFlightPartBits is the width of the number that tells a key's in-flight states apart.
const inFlightPartBits = 24

// countFor returns the count with salt, for its bans if l is a ban. The caller holds t.mu.
func (t *Table) countFor(l *algo.Limit, salt uint64, isAnchored bool) *count {
	counts := *t.counts.Load()
	c := &count{shape: *l, salt: salt, isAnchored: isAnchored}
	for _, known := range counts[1:] {
		if known.salt == salt && known.shape.IsBan == l.IsBan {
			return known
		} else if known.salt == salt {
			c.owner = known.id
		}
	}
	switch {
	case l.Kind.IsBucket():
		c.partBits = uint8(bits.Len64(uint64(l.Window)))
	case l.Kind == algo.SlidingCounter:
		c.partBits = 32
	case l.Kind == algo.InFlight:
		c.partBits = inFlightPartBits
	}
	if len(counts) < maxCounts {
		c.id = uint16(len(counts))
		if !l.IsBan {
			c.owner = c.id
		}
		counts = append(counts, c) // Readers of the old slice never look past its end.
		t.counts.Store(&counts)
	}
	return c
}

// planFor returns the plan of l on the count with salt. The caller holds t.mu.
func (t *Table) planFor(l *algo.Limit, salt uint64, isAnchored bool) *plan {
	c, plans := t.countFor(l, salt, isAnchored), *t.plans.Load()
	i := slices.IndexFunc(plans[1:], func(p *plan) bool { return p.count == c && p.Quota == l.Quota && p.Burst == l.Burst })
	if i >= 0 {
		return plans[1+i]
	}
	p := &plan{Limit: *l, count: c, id: sized, quickID: neverID, quickSized: sized, partBits: c.partBits}
	if l.Kind == algo.SlidingLog {
		p.quickSized = neverID
	}
	if len(plans) < sized {
		p.id = uint64(len(plans))
		if l.Kind != algo.SlidingLog {
			p.quickID = p.id
		}
		plans = append(plans, p)
		t.plans.Store(&plans)
	}
	return p
}

// size says whose state a slot holds when no plan's id does: the rate above the count's id above
// the burst. The burst only ranks keys for eviction, so the leading bits of a float are enough.
type size uint64

const (
	countBits, burstBits = 12, 12
	maxCounts            = 1 << countBits
	burstShift           = 23 - 6 // keeps 6 bits of a float32's fraction
	floatOne             = 127 << 23
)

func newSize(c *count, rate, burst int64) size {
	rough := (math.Float32bits(float32(max(burst, 1))) - floatOne) >> burstShift
	return size(rate)<<(countBits+burstBits) | size(c.id)<<burstBits | size(rough)
}

func (z size) rate() int64  { return int64(z >> (countBits + burstBits)) }
func (z size) countID() int { return int(z >> burstBits % maxCounts) }

func (z size) burst() int64 {
	return int64(math.Float32frombits(uint32(z%(1<<burstBits))<<burstShift + floatOne))
}
