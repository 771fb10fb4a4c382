package memory

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Counter is one limit in a table. It implements store.Counter, and never fails.
type Counter struct {
	table     *Table
	salt      uint64
	plan, ban *plan
}

func (c *Counter) hash(key string) uint64 {
	return (maphash.String(c.table.seed, key) ^ c.salt) &^ planMask
}

// enter locks the segment of hash, and returns it with the time.
func (c *Counter) enter(hash uint64) (*segment, int64) {
	// The clock is read outside the lock, to keep that short. A reading that was overtaken meanwhile
	// would look like a step back, so it is taken again.
	now := store.Now(c.table.clock)
	g := c.table.lock(hash)
	if now < g.latest {
		now = store.Now(c.table.clock)
	}
	g.latest = now
	return g, now
}

// Bans reports whether the limit has a ban, and so cannot use TakeOne.
func (c *Counter) Bans() bool { return c.ban != nil }

// TakeOne is Take for a lone limit without a ban. It also returns the time of the decision.
func (c *Counter) TakeOne(d *algo.Decision, key string, cost, capacity int64) (now int64) {
	hash, p := c.hash(key), c.plan
	g, now := c.enter(hash)
	var s algo.State
	i := g.load(p, hash, now, &s)
	if p.Fits(&s, cost, capacity) {
		if cost > 0 {
			p.Charge(&s, cost)
			g.save(i, p, hash, &s)
		}
		p.Admission(d, &s, now, cost, capacity)
	} else {
		p.Refusal(d, &s, now, cost, capacity)
	}
	g.unlock()
	return now
}

// banLeft returns how long the key with hash is banned for. If it is not, and op goes over the
// limit from s, the ban starts.
func (c *Counter) banLeft(g *segment, hash uint64, now int64, op *store.Op, s *algo.State) time.Duration {
	offends := op.Need > 0 && op.Need <= c.plan.Burst && !c.plan.Fits(s, op.Need, c.plan.Burst)
	var ban algo.State
	i := g.load(c.ban, hash^banBit, now, &ban)
	if offends && c.ban.Used(&ban) == 0 {
		c.ban.Charge(&ban, c.ban.Burst)
		g.save(i, c.ban, hash^banBit, &ban)
	}
	return c.ban.Left(&ban, now)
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
	i := g.load(c.plan, hash, now, &s)
	if c.plan.Adjust(&s, receipt, delta); c.plan.Used(&s) == 0 {
		g.remove(i)
	} else {
		g.save(i, c.plan, hash, &s)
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
