package memory

import (
	"context"
	"hash/maphash"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file holds the calls on one key of one limit.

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

// TakeOne is a shortcut for Take: a final charge to a lone limit without a ban, at its usual size and
// with so much capacity. It returns the time and the order of the decision. If open charges may
// explain a refusal, it reports false, and the caller must ask Take.
func (c *Counter) TakeOne(d *algo.Decision, key string, cost, capacity int64) (now, order int64, decided bool) {
	// The clock is read outside the lock, to keep that short. The common case of each step is spelled
	// out here, as calls to enter, load, save and unlock show in the time.
	t, p := c.table, c.plan
	if t.clock == nil {
		now = sysclock.Now()
	} else {
		now = store.Now(t.clock)
	}
	hash := c.hash(key)
	g := t.segmentOf(hash)
	g.mu.Lock()
	if !g.owns(hash) || now < g.latest { // It split, or a later reading of the clock came first.
		g.mu.Unlock()
		g, now = c.enter(hash)
	}
	g.latest = now

	var s algo.State
	i := g.find(hash)
	slot := &g.slots[i]
	known := slot.tag == hash|p.quickID
	if known {
		slot.unpack(&s, p.partBits, p.Quota)
	} else {
		i = g.load(p, hash, &s)
	}
	if p.Decide(d, &s, now, cost, cost, capacity) {
		if packed, fits := pack(&s, p.partBits); fits && known {
			slot.at, slot.packed = s.At, packed
		} else {
			g.save(i, p, p.Burst, hash, &s)
		}
	}
	order, decided = g.nextOrder(), d.Allowed || g.nearLedger == nil && g.ledgers == nil || g.openCharges(hash) == nil
	due := g.needsTidying()
	g.mu.Unlock()
	if due {
		t.tidy(g, now)
	}
	return now, order, decided
}

// Group implements store.Counter: all tables commit together.
func (*Counter) Group(string) any { return (*Table)(nil) }

// IsNear implements store.Counter.
func (*Counter) IsNear(string) bool { return true }

// Adjust implements store.Counter.
func (c *Counter) Adjust(_ context.Context, change store.Change) error {
	hash := c.hash(change.Key)
	g, now := c.enter(hash)
	defer g.unlock()
	book, isMapped := g.openLedger(hash, c.plan.owner)
	book.Close(change.Receipt.Order, change.Open)
	if change.Delta == 0 {
		g.closeLedger(book, isMapped)
		return nil
	}
	var s algo.State
	i := g.load(c.plan, hash, &s)
	inUse := change.Limit.Adjust(&s, &book.Ledger, now, g.nextOrder(), change.Receipt.Receipt, change.Delta)
	g.closeLedger(book, isMapped)
	if inUse {
		g.save(i, c.plan, change.Limit.Burst, hash, &s)
	} else {
		g.remove(i)
	}
	return nil
}

// Reset implements store.Counter.
func (c *Counter) Reset(_ context.Context, key string) error {
	hash := c.hash(key)
	g, now := c.enter(hash)
	defer g.unlock()
	var s algo.State
	i := g.load(c.plan, hash, &s)
	book, isMapped := g.openLedger(hash, c.plan.owner)
	c.plan.Reset(&s, &book.Ledger, now, g.nextOrder())
	g.closeLedger(book, isMapped)
	g.remove(i)
	g.remove(g.find(hash ^ banBit))
	return nil
}
