package memory

import "github.com/ratelimit/ratelimit/internal/algo"

// This file puts a key's state into a slot, and gets it out again.

const (
	planBits = 8
	planMask = 1<<planBits - 1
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

// record holds a state that is too large for a slot. It fills two cache lines.
type record struct {
	hash             uint64
	count            *count
	used, part, rate int64
	burst            float32 // It only ranks keys for eviction.
	logBytes         int32
	log              algo.Log
}

func (r *record) unpack(to *algo.State, at int64) {
	to.At, to.Used, to.Part, to.Rate = at, r.used, r.part, r.rate
	if r.count.shape.Kind == algo.SlidingLog {
		to.Log = &r.log
	}
}

func (s *slot) unpack(to *algo.State, partBits uint8, rate int64) {
	shift := partBits & 63
	to.At, to.Used, to.Part, to.Rate = s.at, int64(s.packed>>shift), int64(s.packed&(1<<shift-1)), rate
}

func pack(s *algo.State, partBits uint8) (packed uint64, fits bool) {
	shift := partBits & 63
	packed = uint64(s.Used) << shift
	return packed | uint64(s.Part), packed>>shift == uint64(s.Used) && s.Part>>shift == 0
}

// read sets s to the state in the full slot i, and returns its count and the burst it was saved with.
func (g *segment) read(i int, s *algo.State) (c *count, burst int64) {
	from := &g.slots[i]
	switch id := from.tag & planMask; id {
	case spilled:
		r := &g.records[from.packed]
		r.unpack(s, from.at)
		return r.count, int64(r.burst)
	case sized:
		c, burst = (*g.table.counts.Load())[g.sizes[i].countID()], g.sizes[i].burst()
		from.unpack(s, c.partBits, g.sizes[i].rate())
	default:
		p := (*g.table.plans.Load())[id]
		c, burst = p.count, p.Burst
		from.unpack(s, p.partBits, p.Quota)
	}
	if c.shape.Kind == algo.SlidingLog {
		s.Log = g.shortLog.Holding(s.At, s.Used)
	}
	return c, burst
}

// load sets the zero State s to that of hash, and returns the index for save. Both are good until
// the segment is next read or changed.
func (g *segment) load(p *plan, hash uint64, s *algo.State) int {
	return g.loadAt(g.find(hash), p, hash, s)
}

// loadAt is load for a caller that has the index from find.
func (g *segment) loadAt(i int, p *plan, hash uint64, s *algo.State) int {
	switch from := &g.slots[i]; {
	case from.tag == hash|p.quickID:
		from.unpack(s, p.partBits, p.Quota)
	case from.tag != 0:
		if c, _ := g.read(i, s); c != p.count && c.shape.Kind != p.Kind { // two keys with one hash
			g.remove(i)
			*s = algo.State{}
			return g.load(p, hash, s)
		}
	case p.Kind == algo.SlidingLog:
		s.Log = g.shortLog.Holding(0, 0)
	case p.Kind == algo.InFlight:
		s.Part = g.nextOrder() % (1 << inFlightPartBits)
	}
	return i
}

// save stores s for hash, which load found at index i. The burst is the one in force.
func (g *segment) save(i int, p *plan, burst int64, hash uint64, s *algo.State) {
	to, id := &g.slots[i], p.id
	if s.Rate != p.Quota || burst != p.Burst {
		id = sized
	}
	packed, fits := pack(s, p.partBits)
	fits = fits && (id != sized || p.count.id != 0) && !to.isSpilled() && (s.Log == nil || s.Log.Holds(s.At, s.Used))
	var log algo.Log
	if !fits && !to.isSpilled() && s.Log != nil {
		log = s.Log.Clone() // before making room, which reads other keys
	}
	if to.tag == 0 {
		if g.count >= g.crowded {
			g.makeRoom()
			i = g.find(hash)
			to = &g.slots[i]
		}
		g.count++
	}
	if fits {
		*to = slot{tag: hash | id, at: s.At, packed: packed}
		if id == sized {
			g.setSize(i, newSize(p.count, s.Rate, burst))
		}
		return
	}
	if !to.isSpilled() {
		*to = slot{tag: hash | spilled, packed: uint64(len(g.records))}
		before := cap(g.records)
		g.records = append(g.records, record{hash: hash, count: p.count, log: log})
		g.account(int64(cap(g.records)-before) * recordBytes)
	}
	r := &g.records[to.packed]
	to.at, r.used, r.part, r.rate, r.burst = s.At, s.Used, s.Part, s.Rate, float32(burst)
	if bytes := r.log.Bytes(); bytes != int64(r.logBytes) {
		g.accountLog(r, bytes)
	}
}

func (g *segment) setSize(i int, z size) {
	if g.sizes == nil {
		g.sizes = make([]size, len(g.slots))
		g.account(int64(len(g.slots)) * sizeBytes)
	}
	g.sizes[i] = z
}

// dropRecord frees the record of a slot that is being emptied, if it has one.
func (g *segment) dropRecord(of *slot) {
	if !of.isSpilled() {
		return
	}
	last := len(g.records) - 1
	g.accountLog(&g.records[of.packed], 0)
	g.slots[g.find(g.records[last].hash)].packed = of.packed
	g.records[of.packed] = g.records[last]
	g.records[last] = record{}
	g.records = g.records[:last]
}
