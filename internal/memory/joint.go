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
func (c *Counter) Take(_ context.Context, ops []*store.Op, commit bool) error {
	if op := ops[0]; len(ops) == 1 && commit && c.isPlain(op) {
		var decided bool
		op.At, op.Order, decided = c.TakeOne(&op.Decision, op.Key, op.Cost, algo.Capacity(c.plan.Burst, op.Headroom))
		if decided {
			op.Charged, op.RefusedBy = op.Allowed, store.Final
			return nil
		}
	}
	takeAll(ops, commit)
	return nil
}

func (c *Counter) isPlain(op *store.Op) bool {
	return op.Need == op.Cost && op.Open == store.Final && op.Limit.Quota == c.plan.Quota && op.Limit.Burst == c.plan.Burst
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
		t.look(op)
		commit = commit && !op.Blocks()
	}
	for i := 0; commit && i < len(targets); i++ {
		if op := ops[targets[i].op]; op.Allowed {
			targets[i].charge(op)
		}
	}
	unlockAll(targets, ops)
}

// look answers op without charging it, and starts the ban that it may have earned.
func (t *target) look(op *store.Op) {
	g, c := t.segment, t.counter
	var s algo.State
	i := g.load(c.plan, t.hash, &s)
	chargedAt := s.At
	changed := op.Decide(&s, op.At, false)
	var back algo.OpenUnits
	if !op.Allowed && g.hasOpenCharges(t.hash) {
		back = op.Limit.Returnable(&s, &g.ledgers[t.hash].Ledger, op.At)
		op.Excuse(&s, op.At, back)
	}
	offends := c.ban != nil && !op.Allowed && op.Offends(op.Limit.Used(&s, op.At)-back.All)
	if changed {
		g.save(i, c.plan, op.Limit.Burst, t.hash, &s)
	}
	if c.ban == nil {
		return
	}
	var ban algo.State
	i = g.load(c.ban, t.hash^banBit, &ban)
	if op.ApplyBan(&c.ban.Limit, &ban, op.At, offends && store.IsNewOverrun(&ban, chargedAt)) {
		g.save(i, c.ban, c.ban.Burst, t.hash^banBit, &ban)
	}
}

// charge charges op, which look has found to fit.
func (t *target) charge(op *store.Op) {
	g, p := t.segment, t.counter.plan
	var s algo.State
	if i := g.load(p, t.hash, &s); op.Decide(&s, op.At, true) {
		g.save(i, p, op.Limit.Burst, t.hash, &s)
	}
	op.Order = g.order
	if op.Charged && op.Open != store.Final && op.Cost > 0 {
		op.Order = g.nextOrder()
		book, known := g.openLedger(t.hash)
		book.AddOpen(op.FullReceipt().Receipt, op.Open.Units(op.Cost))
		g.closeLedger(t.hash, book, known)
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
