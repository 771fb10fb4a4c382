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

// Take is that of store.Counter for ops on any tables. Being no method of an interface, it lets ops
// stay on the caller's stack.
func Take(ops []*store.Op, commit bool) {
	if len(ops) > 1 {
		takeAll(ops, commit)
		return
	}
	op := ops[0]
	c := op.Counter.(*Counter)
	if commit && op.Need == op.Cost && op.Open == store.Final && c.isPlain(op.Limit) {
		var decided bool
		op.At, op.Order, decided = c.TakeOne(&op.Decision, op.Key, op.Cost, algo.Capacity(c.plan.Burst, op.Headroom))
		if decided {
			op.Charged, op.RefusedBy = op.Allowed, store.Final
			return
		}
	}
	c.takeLone(op, commit)
}

// TakeAlone implements store.Counter.
func (c *Counter) TakeAlone(_ context.Context, limit *algo.Limit, key string, cost int64, _ bool) (a store.Answer) {
	if c.isPlain(limit) {
		var decided bool
		a.At, a.Order, decided = c.TakeOne(&a.Decision, key, cost, limit.Burst)
		if decided {
			a.Charged = a.Allowed
			return a
		}
	}
	op := store.Op{Limit: limit, Key: key, Cost: cost, Need: cost}
	c.takeLone(&op, true)
	return op.Answer
}

// isPlain reports whether TakeOne can decide at the size l.
func (c *Counter) isPlain(l *algo.Limit) bool {
	return c.ban == nil && l.Quota == c.plan.Quota && l.Burst == c.plan.Burst
}

func (c *Counter) takeLone(op *store.Op, commit bool) {
	t := target{counter: c, hash: c.hash(op.Key)}
	t.segment, op.At = c.enter(t.hash)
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
	i := g.load(c.plan, t.hash, &s)
	chargedAt := s.At
	changed := op.Decide(&s, op.At, atOnce)
	var back algo.OpenUnits
	if !op.Allowed && g.openCharges(t.hash) != nil {
		back = op.Limit.Returnable(&s, g.openCharges(t.hash), op.At)
		op.Excuse(&s, op.At, back)
	}
	offends := c.ban != nil && !op.Allowed && op.Offends(op.Limit.Used(&s, op.At)-back.All)
	if changed {
		g.save(i, c.plan, op.Limit.Burst, t.hash, &s)
	}
	if (offends || ban.Used > 0) && op.ApplyBan(&c.ban.Limit, &ban, op.At, offends && store.IsNewOverrun(&ban, chargedAt)) {
		g.save(g.find(t.hash^banBit), c.ban, c.ban.Burst, t.hash^banBit, &ban)
	}
	if op.Charged {
		t.noteCharge(op)
	} else if commit && op.Allowed {
		t.charge(op)
	}
}

// charge charges op, which has been found to fit.
func (t *target) charge(op *store.Op) {
	g, p := t.segment, t.counter.plan
	var s algo.State
	if i := g.load(p, t.hash, &s); op.Decide(&s, op.At, true) {
		g.save(i, p, op.Limit.Burst, t.hash, &s)
	}
	t.noteCharge(op)
}

// noteCharge gives the charge of op its order, and enters it in the ledger if it is open.
func (t *target) noteCharge(op *store.Op) {
	g := t.segment
	op.Order = g.nextOrder()
	if op.Charged && op.Open != store.Final && op.Cost > 0 {
		book, isMapped := g.openLedger(t.hash, t.counter.plan.owner)
		book.AddOpen(op.FullReceipt().Receipt, op.Open.Units(op.Cost))
		g.closeLedger(book, isMapped)
	}
}

// lockAll appends the targets of ops, and locks their segments.
func lockAll(targets []target, ops []*store.Op) []target {
	for i := range ops {
		c := ops[i].Counter.(*Counter)
		targets = append(targets, target{counter: c, hash: c.hash(ops[i].Key), op: int32(i)})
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
