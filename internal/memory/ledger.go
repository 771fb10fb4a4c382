package memory

import (
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file keeps the ledgers of the few keys that have one.

// ledger is a key's algo.Ledger in its segment.
type ledger struct {
	algo.Ledger
	hash uint64
	// bytes is what the table's account has for it. Open charges are left out, as they cannot be
	// dropped, and they end with the requests that hold them.
	bytes int32
	owner uint16 // as in count
	// isNeeded is set once the key has had a refund or a reset. Until then its history holds only changes of its
	// rate, which a new policy can give to every key at once.
	isNeeded bool
}

// keyFilter is a set of hashes that may seem to hold others too. It spares most charges a search for a ledger.
type keyFilter [4]uint64

func (f *keyFilter) add(hash uint64) { f[hash>>16%4] |= 1 << (hash >> 10 % 64) }

func (f *keyFilter) mayHold(hash uint64) bool { return f[hash>>16%4]&(1<<(hash>>10%64)) != 0 }

func (g *segment) nextOrder() int64 {
	g.order++
	return g.order
}

// ledgerOf returns the ledger of hash, or nil.
func (g *segment) ledgerOf(hash uint64) *ledger {
	switch {
	case g.nearLedger != nil && g.nearLedger.hash == hash && len(g.nearLedger.Open) > 0:
		return g.nearLedger
	case len(g.ledgers) == 0:
		return nil
	}
	return g.ledgers[hash]
}

// openLedger returns the ledger of hash, or an empty one, and whether it is in the map. The caller
// must pass both to closeLedger before anything else changes the segment.
func (g *segment) openLedger(hash uint64, owner uint16) (book *ledger, isMapped bool) {
	book = g.ledgerOf(hash)
	if book != nil {
		return book, book != g.nearLedger
	}
	if g.nearLedger == nil || len(g.nearLedger.Open) > 0 {
		g.mapNearLedger()
		g.nearLedger = new(ledger)
	}
	g.nearLedger.hash, g.nearLedger.owner, g.nearLedger.isNeeded = hash, owner, false
	return g.nearLedger, false
}

// mapNearLedger moves the near ledger into the map, if it is in use.
func (g *segment) mapNearLedger() {
	if book := g.nearLedger; book != nil && (len(book.Open) > 0 || book.Remembers()) {
		g.keepLedger(book.hash, book)
		g.nearLedger = nil
	}
}

// closeLedger keeps book if it has anything in it, and otherwise drops it.
func (g *segment) closeLedger(book *ledger, isMapped bool) {
	bytes := int32(0)
	if book.Remembers() {
		g.remembered.add(book.hash)
		bytes = ledgerBytes + int32(cap(book.Runs))*runBytes + int32(cap(book.Bases))*baseBytes + int32(cap(book.Changes))*changeBytes
	}
	if bytes != book.bytes {
		g.accountLedgers(int64(bytes - book.bytes))
		book.bytes = bytes
	}
	switch {
	case !isMapped && bytes > 0:
		g.mapNearLedger()
	case isMapped && bytes == 0 && len(book.Open) == 0:
		delete(g.ledgers, book.hash)
	}
}

func (g *segment) keepLedger(hash uint64, book *ledger) {
	if g.ledgers == nil {
		g.ledgers = make(map[uint64]*ledger)
	}
	g.ledgers[hash] = book
	if book.Remembers() {
		g.remembered.add(hash)
	}
}

// noteCharge enters the charge that d has just admitted in the key's ledger if it is open. It packs its mark
// into the receipt of d, and returns its era.
func (g *segment) noteCharge(d *algo.Decision, z *Sized, hash uint64, charge algo.Receipt, cost int64) (era int64) {
	if !d.Allowed {
		return 0
	}
	if g.remembered.mayHold(hash) {
		if book := g.ledgers[hash]; book != nil {
			charge.Era, d.Receipt = book.Era, algo.Pack(d.Receipt, z.size.Mark(&book.History, d.Receipt))
		}
	}
	if z.open != store.Final && cost > 0 {
		book, isMapped := g.openLedger(hash, z.plan.owner)
		z.size.AddOpen(&book.Ledger, charge, z.open.Units(cost))
		g.closeLedger(book, isMapped)
	}
	return charge.Era
}

// saveDecided is save for a state that a decision at a size has changed. If that is another plan than the
// last, the key's earlier charges now drain at another rate, which their refunds must know.
func (g *segment) saveDecided(i int, p *plan, size *algo.Limit, hash uint64, s *algo.State) {
	if tag := g.slots[i].tag; tag != 0 && size.Kind.IsBucket() && (tag != hash|p.id || p.id == sized || s.Rate != p.Quota) {
		var stored algo.State
		g.read(i, &stored)
		if size.ChangesRate(&stored, s.Rate) {
			book, isMapped := g.openLedger(hash, p.owner)
			size.NoteRate(&book.History, stored, s.Rate, g.latest, g.nextOrder())
			g.closeLedger(book, isMapped)
		}
	}
	g.save(i, p, size.Burst, hash, s)
}

func (g *segment) accountLedgers(bytes int64) {
	g.table.bytes.Add(bytes)
	g.grew = g.grew || bytes > 0
}

// openCharges returns the ledger of hash if it has open charges, and otherwise nil.
func (g *segment) openCharges(hash uint64) *algo.Ledger {
	if book := g.ledgerOf(hash); book != nil && len(book.Open) > 0 {
		return &book.Ledger
	}
	return nil
}

// forgetLedgers drops what is remembered in the ledgers that pick chooses, and returns the bytes freed.
func (g *segment) forgetLedgers(pick func(hash uint64, book *ledger) bool) (freed int64) {
	g.remembered = keyFilter{}
	for hash, book := range g.ledgers {
		if book.Remembers() && pick(hash, book) {
			freed += int64(book.bytes)
			book.History, book.isNeeded = algo.History{}, false
			g.closeLedger(book, true)
		}
		if book.Remembers() {
			g.remembered.add(hash)
		}
	}
	if len(g.ledgers) == 0 {
		g.ledgers = nil // A map never shrinks.
	}
	return freed
}

// pruneLedgers drops what no longer matters, and returns the bytes freed.
func (g *segment) pruneLedgers() int64 {
	return g.forgetLedgers(func(_ uint64, book *ledger) bool { return book.Until <= g.latest })
}

// evictLedgers drops the histories that no refund has needed yet, and those of keys that have no state in
// the limits that take the most room here. It returns the bytes freed.
func (g *segment) evictLedgers() int64 {
	var room rooms
	room.addLedgers(g)
	for i := range g.slots {
		if g.slots[i].tag != 0 {
			var s algo.State
			c, _ := g.read(i, &s)
			room.addKey(g, i, c.owner)
		}
	}
	return g.forgetLedgers(func(hash uint64, book *ledger) bool {
		return !book.isNeeded || room.isLarge(book.owner) && g.slots[g.find(hash)].tag == 0
	})
}

// moveLedgers gives upper the ledgers that it owns.
func (g *segment) moveLedgers(upper *segment) {
	g.mapNearLedger()
	for hash, book := range g.ledgers {
		if upper.owns(hash) {
			upper.keepLedger(hash, book)
			delete(g.ledgers, hash)
		}
	}
}
