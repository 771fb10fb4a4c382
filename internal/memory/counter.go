package memory

import (
	"context"
	"hash/maphash"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// Counter is one limit in a table. It implements store.Counter, and never fails.
type Counter struct {
	table     *Table
	salt      uint64
	plan, ban *plan
}

func (c *Counter) hash(key string) uint64 {
	return (maphash.Comparable(c.table.seed, key) ^ c.salt) &^ planMask
}

// enter locks the segment of hash, and returns it with the time.
func (c *Counter) enter(hash uint64) (*segment, int64) {
	g := c.table.lock(hash)
	g.latest = store.Now(c.table.clock)
	return g, g.latest
}

// Bans reports whether the limit has a ban, and so cannot use TakeOne.
func (c *Counter) Bans() bool { return c.ban != nil }

// TakeOne is Take for a lone limit without a ban. It returns the time of the decision.
func (c *Counter) TakeOne(d *algo.Decision, key string, cost, capacity int64) int64 {
	// The clock is read outside the lock, to keep that short. The common case of each step is spelled
	// out here, as calls to enter, load, save and unlock show in the time.
	t, p := c.table, c.plan
	var now int64
	if t.clock == nil {
		now = sysclock.Now()
	} else {
		now = store.Now(t.clock)
	}
	hash := c.hash(key)
	g := t.segmentOf(hash)
	g.mu.Lock()
	if !g.owns(hash) || now < g.latest { // it split, or a later reading of the clock came first
		g.mu.Unlock()
		g, now = c.enter(hash)
	}
	g.latest = now

	var s algo.State
	i := g.find(hash)
	slot := &g.slots[i]
	known := slot.tag == hash|p.quickID
	if known {
		p.unpack(slot, &s)
	} else {
		i = g.load(p, hash, &s)
	}
	if p.Decide(d, &s, now, cost, cost, capacity) {
		if packed, fits := p.pack(&s); fits && known {
			slot.at, slot.packed = s.At, packed
		} else {
			g.save(i, p, hash, &s)
		}
	}
	due := g.needsTidying()
	g.mu.Unlock()
	if due {
		t.tidy(g, now)
	}
	return now
}

// decide answers op from the state of hash in the locked segment g.
func (g *segment) decide(p *plan, hash uint64, now int64, op *store.Op, charge bool) {
	var s algo.State
	if i := g.load(p, hash, &s); op.Decide(&p.Limit, &s, now, charge) {
		g.save(i, p, hash, &s)
	}
}

// applyBan refuses op, which has been decided, if its key is banned or now earns a ban.
func (c *Counter) applyBan(g *segment, hash uint64, op *store.Op) {
	full := store.Op{Need: op.Need, Decision: op.Decision}
	if op.Headroom > 0 { // only going over the whole limit is an offence
		g.decide(c.plan, hash, op.At, &full, false)
	}
	offends := !full.Allowed && op.Need > 0 && full.RetryAfter != algo.Never
	ban := store.BanOp(&c.ban.Limit)
	g.decide(c.ban, hash^banBit, op.At, &ban, offends)
	op.ApplyBan(&ban)
}

// Group implements store.Counter: all tables commit together.
func (*Counter) Group(string) any { return (*Table)(nil) }

// Take implements store.Counter.
func (*Counter) Take(_ context.Context, ops []store.Op, commit bool) error {
	Take(ops, commit)
	return nil
}

// Adjust implements store.Counter.
func (c *Counter) Adjust(_ context.Context, key string, receipt, delta int64) error {
	hash := c.hash(key)
	g, now := c.enter(hash)
	defer g.unlock()
	var s algo.State
	if i := g.load(c.plan, hash, &s); c.plan.Adjust(&s, now, receipt, delta) {
		g.save(i, c.plan, hash, &s)
	} else {
		g.remove(i)
	}
	return nil
}

// Reset implements store.Counter.
func (c *Counter) Reset(_ context.Context, key string) error {
	hash := c.hash(key)
	g, _ := c.enter(hash)
	defer g.unlock()
	g.remove(g.find(hash))
	g.remove(g.find(hash ^ banBit))
	return nil
}
