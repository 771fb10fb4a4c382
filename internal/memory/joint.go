package memory

import (
	"cmp"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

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

// Take is store.Counter's Take for ops on any tables. Being no method of an interface, it lets ops
// stay on the caller's stack.
func Take(ops []store.Op, commit bool) {
	if op := &ops[0]; len(ops) == 1 && commit && op.Need == op.Cost {
		if c := op.Counter.(*Counter); !c.Bans() {
			op.At = c.TakeOne(&op.Decision, op.Key, op.Cost, algo.Capacity(c.plan.Burst, op.Headroom))
			op.Charged = op.Allowed
			return
		}
	}
	takeAll(ops, commit)
}

func takeAll(ops []store.Op, commit bool) {
	var buffer [10]target
	targets := lockAll(slices.Grow(buffer[:0], len(ops)), ops)

	var systemNow int64
	for i := range targets {
		t := &targets[i]
		c, op := t.counter, &ops[t.op]
		if clock := c.table.clock; clock != nil {
			op.At = store.Now(clock)
		} else {
			if systemNow == 0 {
				systemNow = store.Now(nil)
			}
			op.At = systemNow
		}
		t.segment.latest = op.At
		if t.segment.decide(c.plan, t.hash, op.At, op, false); c.Bans() {
			c.applyBan(t.segment, t.hash, op)
		}
		commit = commit && !op.Blocks()
	}
	for i := 0; commit && i < len(targets); i++ {
		t := &targets[i]
		if op := &ops[t.op]; op.Allowed {
			t.segment.decide(t.counter.plan, t.hash, op.At, op, true)
		}
	}
	unlockAll(targets, ops)
}

// lockAll appends the targets of ops, and locks their segments.
func lockAll(targets []target, ops []store.Op) []target {
	for i := range ops {
		c := ops[i].Counter.(*Counter)
		targets = append(targets, target{counter: c, hash: c.hash(ops[i].Key), op: int32(i)})
	}
	slices.SortFunc(targets, inLockOrder)
	var g *segment
	for i := range targets {
		t := &targets[i]
		if t.locks = g == nil || g.table != t.counter.table || !g.owns(t.hash); t.locks {
			g = t.counter.table.lock(t.hash)
		}
		t.segment = g
	}
	return targets
}

// unlockAll releases every lock before any upkeep, which takes locks out of order.
func unlockAll(targets []target, ops []store.Op) {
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
