package memory

import (
	"cmp"
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file decides several ops in one atomic step.

// target is where one op's state is.
type target struct {
	counter *Counter
	plan    *plan
	segment *segment
	hash    uint64
	op      int32
	locks   bool // it is the first op in its segment
}

// inLockOrder is an order that all callers share. Ops on one state keep theirs.
func inLockOrder(a, b target) int {
	switch {
	case a.counter.table != b.counter.table:
		return cmp.Compare(a.counter.table.order, b.counter.table.order)
	case a.hash != b.hash:
		return cmp.Compare(a.hash, b.hash)
	}
	return int(a.op - b.op)
}

// Take implements store.Counter.
func (*Counter) Take(_ context.Context, ops []*store.Op, commit bool) error {
	Take(ops, commit)
	return nil
}

// Take is [Counter.Take] for ops on any tables. It is a plain function, so the ops can stay on the caller's stack.
func Take(ops []*store.Op, commit bool) {
	if len(ops) > 1 {
		takeAll(ops, commit)
		return
	}
	op := ops[0]
	c := op.Counter.(*Counter)
	if commit && op.Need == op.Cost && c.ban == nil && (!op.Measures || op.Cost > 0 && op.Open == store.Final) {
		z, decided := c.At(op.Limit), false
		z.measures, z.open = op.Measures, op.Open
		op.At, op.Order, op.Era, decided = z.TakeOne(&op.Decision, op.Key, op.Cost, algo.Capacity(op.Limit.Burst, op.Headroom))
		if decided {
			op.Charged, op.RefusedBy, op.Reading.IsTaken = op.Allowed, store.Final, false
			return
		}
	}
	c.takeLone(op, commit)
}

// TakeAlone implements store.Counter.
func (c *Counter) TakeAlone(_ context.Context, limit *algo.Limit, key string, cost int64, _ bool) (a store.Answer) {
	if c.ban == nil {
		z, decided := c.At(limit), false
		a.At, a.Order, a.Era, decided = z.TakeOne(&a.Decision, key, cost, limit.Burst)
		if decided {
			a.Charged = a.Allowed
			return a
		}
	}
	op := store.Op{Limit: limit, Key: key, Cost: cost, Need: cost}
	c.takeLone(&op, true)
	return op.Answer
}

func (c *Counter) takeLone(op *store.Op, commit bool) {
	t := target{counter: c}
	t.hash, t.plan = c.locate(op.Key, op.Limit)
	t.segment, op.At = c.table.enter(t.hash)
	t.decide(op, commit)
	t.segment.unlock()
}

func takeAll(ops []*store.Op, commit bool) {
	var buffer [10]target
	targets := lockAll(slices.Grow(buffer[:0], len(ops)), ops)

	var systemNow int64
	for i := range targets {
		t := &targets[i]
		op := ops[t.op]
		if clock := t.counter.table.clock; clock != nil {
			op.At = store.Now(clock)
		} else {
			if systemNow == 0 {
				systemNow = store.Now(nil)
			}
			op.At = systemNow
		}
		t.segment.latest = op.At
		t.decide(op, commit && i == len(targets)-1 && !sharesState(targets, i))
		commit = commit && !op.Blocks()
	}
	for i := 0; commit && i < len(targets); i++ {
		if op := ops[targets[i].op]; op.Allowed && !op.Charged {
			targets[i].charge(op)
		}
	}
	unlockAll(targets, ops)
}

// sharesState reports whether the target before i is on the same state, and so must be charged first.
func sharesState(targets []target, i int) bool { return i > 0 && targets[i-1].hash == targets[i].hash }

// decide answers op, and starts the ban that it may have earned. If commit is set and op fits, it
// also charges it.
func (t *target) decide(op *store.Op, commit bool) {
	g, c := t.segment, t.counter
	var s, ban algo.State
	if c.ban != nil {
		g.load(c.ban, t.hash^banBit, &ban)
	}
	// Most ops can be charged in the step that looks at them.
	atOnce := commit && op.Need == op.Cost && ban.Used == 0
	i := g.load(t.plan, t.hash, &s)
	chargedAt := s.At
	changed, offends := op.Judge(&s, g.openCharges(t.hash), op.At, atOnce, c.ban != nil)
	if changed {
		g.saveDecided(i, t.plan, op.Limit, t.hash, &s)
	}
	if (offends || ban.Used > 0) && op.ApplyBan(&c.ban.Limit, &ban, op.At, offends && store.IsNewOverrun(&ban, chargedAt)) {
		g.save(g.find(t.hash^banBit), c.ban, c.ban.Burst, t.hash^banBit, &ban)
	}
	switch {
	case op.Charged:
		t.noteCharge(op)
	case commit && op.Allowed:
		t.charge(op)
	case op.Measures && op.Cost == 0:
		op.NoteReading(g.measure(t.plan, op.Limit, t.hash, op.At))
	}
}

// charge charges op, which has been found to fit.
func (t *target) charge(op *store.Op) {
	g, p := t.segment, t.plan
	var s algo.State
	if i := g.load(p, t.hash, &s); op.Decide(&s, op.At, true) {
		g.saveDecided(i, p, op.Limit, t.hash, &s)
	}
	t.noteCharge(op)
}

// noteCharge gives the charge of op its order, enters it in the ledger if it is open, and measures it.
func (t *target) noteCharge(op *store.Op) {
	g := t.segment
	op.Order = g.nextOrder()
	z := Sized{plan: t.plan, size: op.Limit, open: op.Open}
	op.Era = g.noteCharge(&op.Decision, &z, t.hash, algo.Receipt{Stamp: op.Receipt, Order: op.Order, At: op.At}, op.Cost)
	if op.Measures {
		op.NoteReading(g.measure(t.plan, op.Limit, t.hash, op.At))
	}
}

// lockAll appends the targets of ops, and locks their segments.
func lockAll(targets []target, ops []*store.Op) []target {
	for i := range ops {
		c := ops[i].Counter.(*Counter)
		hash, p := c.locate(ops[i].Key, ops[i].Limit)
		targets = append(targets, target{counter: c, plan: p, hash: hash, op: int32(i)})
	}
	slices.SortFunc(targets, inLockOrder)
	var g *segment
	for i := range targets {
		t := &targets[i]
		t.locks = g == nil || g.table != t.counter.table || !g.owns(t.hash)
		if t.locks {
			g = t.counter.table.lock(t.hash)
		}
		t.segment = g
	}
	return targets
}

// unlockAll releases every lock before any upkeep, which takes locks out of order.
func unlockAll(targets []target, ops []*store.Op) {
	for i := range targets {
		if t := &targets[i]; t.locks {
			t.locks = t.segment.needsTidying()
			t.segment.mu.Unlock()
		}
	}
	for i := range targets {
		if t := &targets[i]; t.locks {
			t.counter.table.tidy(t.segment, ops[t.op].At)
		}
	}
}
