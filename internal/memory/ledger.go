package memory

import "github.com/ratelimit/ratelimit/internal/algo"

// This file keeps the ledgers of the few keys that have one.

// ledger is a key's algo.Ledger in its segment.
type ledger struct {
	algo.Ledger
	// bytes is what the table's account has for it. Open charges are left out, as they cannot be
	// dropped, and they end with the requests that hold them.
	bytes int32
	owner uint16 // as in count; set by the calls that can give it any bytes
}

func (g *segment) nextOrder() int64 {
	g.order++
	return g.order
}

// openLedger returns the ledger of hash, or an empty one. The caller must pass it to closeLedger
// before anything else changes the segment.
func (g *segment) openLedger(hash uint64) (book *ledger, known bool) {
	if book = g.ledgers[hash]; book != nil {
		return book, true
	}
	if g.spareLedger == nil {
		g.spareLedger = new(ledger)
	}
	return g.spareLedger, false
}

// closeLedger keeps book if it has anything in it, and otherwise drops it.
func (g *segment) closeLedger(hash uint64, book *ledger, known bool) {
	bytes := int32(0)
	if book.Remembers() {
		bytes = ledgerBytes + int32(cap(book.Refunds))*refundBytes
	}
	if bytes != book.bytes {
		g.accountLedgers(int64(bytes - book.bytes))
		book.bytes = bytes
	}
	switch needed := bytes > 0 || len(book.Open) > 0; {
	case needed && !known:
		g.keepLedger(hash, book)
		g.spareLedger = nil
	case !needed && known:
		delete(g.ledgers, hash)
		g.spareLedger = book
	}
}

func (g *segment) keepLedger(hash uint64, book *ledger) {
	if g.ledgers == nil {
		g.ledgers = make(map[uint64]*ledger)
	}
	g.ledgers[hash] = book
}

func (g *segment) accountLedgers(bytes int64) {
	g.table.bytes.Add(bytes)
	g.grew = g.grew || bytes > 0
}

// hasOpenCharges reports whether the key with hash does.
func (g *segment) hasOpenCharges(hash uint64) bool {
	return len(g.ledgers) > 0 && g.ledgers[hash] != nil && len(g.ledgers[hash].Open) > 0
}

// forgetLedgers drops what is remembered in the ledgers that pick chooses, and returns the bytes freed.
func (g *segment) forgetLedgers(pick func(hash uint64, book *ledger) bool) (freed int64) {
	for hash, book := range g.ledgers {
		if book.Remembers() && pick(hash, book) {
			freed += int64(book.bytes)
			book.Forget()
			g.closeLedger(hash, book, true)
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

// evictLedgers drops what is remembered of keys that have no state, from the limits that take the
// most room here. It returns the bytes freed.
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
		return room.isLarge(book.owner) && g.slots[g.find(hash)].tag == 0
	})
}

// moveLedgers gives upper the ledgers that it owns.
func (g *segment) moveLedgers(upper *segment) {
	for hash, book := range g.ledgers {
		if upper.owns(hash) {
			upper.keepLedger(hash, book)
			delete(g.ledgers, hash)
		}
	}
}
