package memory

import (
	"math/bits"

	"github.com/ratelimit/ratelimit/internal/algo"
)

const (
	planBits = 8
	planMask = 1<<planBits - 1
	// spilled stands in a tag where the plan's id would, when the state is in a record.
	spilled = planMask
	// banBit tells a key's ban from its count. It is low, so that both are in one segment.
	banBit = 1 << planBits
)

// slot holds a key's state in 24 bytes with no pointer, or else says which record does.
type slot struct {
	tag    uint64 // the key's hash, and in the low bits the id of the plan that wrote it; 0 if empty
	at     int64
	packed uint64 // State.Used above State.Part, or an index into the segment's records
}

func (s *slot) isSpilled() bool { return s.tag&planMask == spilled }

// record holds a state that is too large for a slot.
type record struct {
	hash             uint64
	plan             *plan
	used, part, rate int64
	log              algo.Log
	logBytes         int64
}

// plan is a limit as its table knows it.
type plan struct {
	algo.Limit
	id uint64 // spilled when the table has run out of ids
	// quickID is the id if unpack alone reads the plan's slots. Otherwise no tag has it.
	quickID  uint64
	partBits uint8
}

func newPlan(l algo.Limit, id int) *plan {
	p := &plan{Limit: l, id: spilled, quickID: spilled - 1}
	if id < spilled-1 {
		if p.id = uint64(id); l.Kind != algo.SlidingLog {
			p.quickID = p.id
		}
	}
	switch {
	case l.Kind.IsBucket():
		p.partBits = uint8(bits.Len64(uint64(l.Window)))
	case l.Kind == algo.SlidingCounter:
		p.partBits = 32
	}
	return p
}

func (p *plan) unpack(from *slot, s *algo.State) {
	shift := p.partBits & 63
	s.At, s.Used, s.Part, s.Rate = from.at, int64(from.packed>>shift), int64(from.packed&(1<<shift-1)), p.Quota
}

func (p *plan) pack(s *algo.State) (packed uint64, fits bool) {
	shift := p.partBits & 63
	packed = uint64(s.Used) << shift
	return packed | uint64(s.Part), packed>>shift == uint64(s.Used) && s.Part>>shift == 0 && s.Rate == p.Quota
}

// read sets s to the state in a full slot, and returns the plan that wrote it.
func (g *segment) read(from *slot, s *algo.State) *plan {
	if !from.isSpilled() {
		p := (*g.table.plans.Load())[from.tag&planMask]
		if p.unpack(from, s); p.Kind == algo.SlidingLog {
			s.Log = g.shortLog.Holding(s.At, s.Used)
		}
		return p
	}
	r := &g.records[from.packed]
	s.At, s.Used, s.Part, s.Rate = from.at, r.used, r.part, r.rate
	if r.plan.Kind == algo.SlidingLog {
		s.Log = &r.log
	}
	return r.plan
}

// load sets the zero State s to that of hash, and returns the index for save. Both are good until
// the segment is next read or changed.
func (g *segment) load(p *plan, hash uint64, s *algo.State) int {
	i := g.find(hash)
	switch from := &g.slots[i]; {
	case from.tag == hash|p.quickID:
		p.unpack(from, s)
	case from.tag != 0:
		if writer := g.read(from, s); writer.Kind != p.Kind { // two keys with one hash
			g.remove(i)
			*s = algo.State{}
			return g.load(p, hash, s)
		}
	case p.Kind == algo.SlidingLog:
		s.Log = g.shortLog.Holding(0, 0)
	}
	return i
}

// save stores s for hash, which load found at index i.
func (g *segment) save(i int, p *plan, hash uint64, s *algo.State) {
	to := &g.slots[i]
	packed, fits := p.pack(s)
	fits = fits && p.id != spilled && !to.isSpilled() && (s.Log == nil || s.Log.Holds(s.At, s.Used))
	var log algo.Log
	if !fits && !to.isSpilled() && s.Log != nil {
		log = s.Log.Clone() // before making room, which reads other keys
	}
	if to.tag == 0 {
		if g.count >= g.crowded {
			g.makeRoom()
			to = &g.slots[g.find(hash)]
		}
		g.count++
	}
	if fits {
		*to = slot{tag: hash | p.id, at: s.At, packed: packed}
		return
	}
	if !to.isSpilled() {
		*to = slot{tag: hash | spilled, packed: uint64(len(g.records))}
		before := cap(g.records)
		g.records = append(g.records, record{hash: hash, log: log})
		g.account(int64(cap(g.records)-before) * recordBytes)
	}
	r := &g.records[to.packed]
	to.at, r.plan, r.used, r.part, r.rate = s.At, p, s.Used, s.Part, s.Rate
	if bytes := r.log.Bytes(); bytes != r.logBytes {
		g.account(bytes - r.logBytes)
		r.logBytes = bytes
	}
}

// dropRecord frees the record of a slot that is being emptied, if it has one.
func (g *segment) dropRecord(of *slot) {
	if !of.isSpilled() {
		return
	}
	last := len(g.records) - 1
	g.account(-g.records[of.packed].logBytes)
	g.slots[g.find(g.records[last].hash)].packed = of.packed
	g.records[of.packed] = g.records[last]
	g.records[last] = record{}
	g.records = g.records[:last]
}
