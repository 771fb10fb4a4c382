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
	anchored  *plan // for a calendar's keys that have an anchor
}

// Sized is a Counter with one quota and burst.
type Sized struct {
	table *Table
	salt  uint64
	plan  *plan
	size  *algo.Limit
	// measures makes TakeOne leave the keys with open charges undecided.
	measures bool
	// open is the kind of the charges that TakeOne makes.
	open store.Openness
}

// Opening returns z for charges of that kind.
func (z Sized) Opening(open store.Openness) Sized {
	z.open = open
	return z
}

// At returns c at a size.
func (c *Counter) At(size *algo.Limit) Sized {
	z := Sized{table: c.table, salt: c.salt, plan: c.plan, size: size}
	if anchor := size.Anchor(); anchor != 0 {
		const oddMultiplier = 0x9e3779b97f4a7c15
		z.salt, z.plan = z.salt^uint64(anchor)*oddMultiplier, c.anchored
	}
	return z
}

// Usual is At for the size that c was bound with. It uses the table's copy of that where it can,
// which saves a decision a load from memory.
func (c *Counter) Usual(size *algo.Limit) Sized {
	if size.Anchor() == 0 {
		size = &c.plan.Limit
	}
	return c.At(size)
}

func (z *Sized) hash(key string) uint64 {
	return (maphash.Comparable(z.table.seed, key) ^ z.salt) &^ planMask
}

// locate returns the hash of a key's state at a size, and the plan that reads and writes it.
func (c *Counter) locate(key string, size *algo.Limit) (uint64, *plan) {
	z := c.At(size)
	return z.hash(key), z.plan
}

// enter locks the segment of hash, and returns it with the time.
func (t *Table) enter(hash uint64) (*segment, int64) {
	g := t.lock(hash)
	g.latest = store.Now(t.clock)
	return g, g.latest
}

// TakeOne is a shortcut for Take. It makes one charge to a limit that has no ban, and returns the
// time, the order and the era of the decision. A repeated refusal has order 0. If it refuses a key that has open
// charges, it reports false. The caller must then ask Take, which works out whether those are the cause.
func (z *Sized) TakeOne(d *algo.Decision, key string, cost, capacity int64) (now, order, era int64, decided bool) {
	// The common case of each step is spelled out here, as calls to enter, load, save and unlock show in the
	// time. The clock is read outside the lock, to keep that short, and after the hash, which the processor
	// can then work out meanwhile.
	t, p := z.table, z.plan
	hash := z.hash(key)
	g := t.segmentOf(hash)
	if t.clock == nil {
		now = sysclock.Now()
	} else {
		now = store.Now(t.clock)
	}
	if g.refusal.isOf(hash) && g.refusal.repeat(d, hash, z.size.Quota, now, cost, capacity) {
		return now, 0, 0, true
	}
	g.mu.Lock()
	if !g.owns(hash) { // It has split meanwhile.
		g.mu.Unlock()
		g, now = t.enter(hash)
	} else if now < g.latest { // A later reading of the clock came first.
		now = store.Now(t.clock)
	}
	g.latest = now

	if z.measures && g.openCharges(hash) != nil {
		g.mu.Unlock()
		return now, 0, 0, false
	}

	var s algo.State
	i := g.find(hash)
	slot, rate := &g.slots[i], int64(-1) // The rate is set if the state can be written straight back to the slot.
	var r *record                        // This is set if it can be written straight back to its record.
	switch id := slot.tag ^ hash; {
	case id == p.quickID:
		rate = p.Quota
		slot.unpack(&s, p.partBits, rate)
	case id == p.quickSized:
		rate = g.sizes[i].rate()
		slot.unpack(&s, p.partBits, rate)
	case id == spilled && g.records[slot.packed].count == p.count:
		r = &g.records[slot.packed]
		r.unpack(&s, slot.at)
	default:
		i = g.loadAt(i, p, hash, &s)
	}
	if z.size.Decide(d, &s, now, cost, cost, capacity) {
		// Only a change withdraws the refusal. Otherwise the calls that were waiting for the lock would do so at once.
		if g.refusal.isOf(hash) {
			g.refusal.withdraw()
		}
		if packed, fits := pack(&s, p.partBits); fits && s.Rate == rate {
			slot.at, slot.packed = s.At, packed
		} else if r != nil && r.rate == s.Rate && r.log.Bytes() == int64(r.logBytes) {
			slot.at, r.used, r.part = s.At, s.Used, s.Part
		} else {
			g.saveDecided(i, p, z.size, hash, &s)
		}
	}
	order = g.nextOrder()
	if z.open != store.Final || g.remembered.mayHold(hash) {
		era = g.noteCharge(d, z, hash, algo.Receipt{Stamp: d.Receipt, Order: order, At: now}, cost)
	}
	decided = d.Allowed || g.nearLedger == nil && g.ledgers == nil || g.openCharges(hash) == nil
	if !d.Allowed && decided && order%publishEvery == 0 {
		g.refusal.publish(d, hash, z.size.Quota, now, order, cost)
	}
	due := g.needsTidying()
	g.mu.Unlock()
	if due {
		t.tidy(g, now)
	}
	return now, order, era, decided
}

// Group implements store.Counter: all tables commit together.
func (*Counter) Group(string) any { return (*Table)(nil) }

// IsNear implements store.Counter.
func (*Counter) IsNear(string) bool { return true }

// Adjust implements store.Counter.
func (c *Counter) Adjust(_ context.Context, change store.Change) error {
	hash, p := c.locate(change.Key, change.Limit)
	g, now := c.table.enter(hash)
	defer g.unlock()
	if change.Reading != nil {
		before := g.measure(p, change.Limit, hash, now)
		defer func() {
			*change.Reading = g.measure(p, change.Limit, hash, now)
			change.Reading.Before = before.After
		}()
	}
	book, isMapped := g.openLedger(hash, p.owner)
	book.Close(change.Receipt.Order, change.Open)
	if change.Delta == 0 {
		g.closeLedger(book, isMapped)
		return nil
	}
	var s algo.State
	i := g.load(p, hash, &s)
	inUse := change.Limit.Adjust(&s, &book.Ledger, now, g.nextOrder(), change.Receipt.Receipt, change.Delta)
	book.isNeeded = book.isNeeded || change.Delta < 0
	g.closeLedger(book, isMapped)
	if inUse {
		g.save(i, p, change.Limit.Burst, hash, &s)
	} else {
		g.remove(i)
	}
	return nil
}

func (g *segment) measure(p *plan, size *algo.Limit, hash uint64, now int64) store.Reading {
	var s algo.State
	g.load(p, hash, &s)
	return store.Measure(size, s, g.openCharges(hash), now)
}

// Reset implements store.Counter.
func (c *Counter) Reset(_ context.Context, size *algo.Limit, key string) error {
	hash, p := c.locate(key, size)
	g, now := c.table.enter(hash)
	defer g.unlock()
	var s algo.State
	i := g.load(p, hash, &s)
	book, isMapped := g.openLedger(hash, p.owner)
	size.Reset(&s, &book.Ledger, now, g.nextOrder())
	book.isNeeded = true
	g.closeLedger(book, isMapped)
	g.remove(i)
	g.remove(g.find(hash ^ banBit))
	return nil
}

// LiftBan implements store.Counter.
func (c *Counter) LiftBan(_ context.Context, size *algo.Limit, key string) error {
	hash, _ := c.locate(key, size)
	g, now := c.table.enter(hash)
	defer g.unlock()
	g.save(g.find(hash^banBit), c.ban, c.ban.Burst, hash^banBit, new(store.LiftedBan(now)))
	return nil
}
