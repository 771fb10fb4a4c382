package remote

import (
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file handles the charges that were made during an outage and are still open when it ends.
//
// A write-back only adds units. So the store is also told which of them are open, or they could earn a ban.

// openCharge is an open charge that was made without the store. It is guarded by the store's lock.
type openCharge struct {
	lane    *lane
	op      Op
	receipt algo.Receipt
	// isReopened is set once the call that tells the store of it has been queued.
	isReopened bool
}

// chargeKey names one charge. The order is the one that the last known state gave it.
type chargeKey struct {
	countKey
	order int64
}

// noteOpen keeps the charge of op until it is closed, if it is open. The caller holds the lock.
func (s *Store) noteOpen(l *lane, op *Op, receipt algo.Receipt) {
	if op.Open == store.Final {
		return
	}
	if s.open == nil {
		s.open = make(map[chargeKey]*openCharge)
	}
	s.open[chargeKey{op.countKey(), receipt.Order}] = &openCharge{lane: l, op: *op, receipt: receipt}
}

// withReopenings returns the write-backs of a lane, after the calls that mark their open charges as open.
func (s *Store) withReopenings(l *lane, writeBacks []*Call) (calls []*Call) {
	for _, c := range s.open {
		if c.lane != l || c.isReopened || !c.stillCounts() {
			continue
		}
		call := c.op.adjustment(c.receipt, 0, c.op.Open.Units(c.op.Cost))
		call.Ops[0].IsLate, call.Ops[0].Open = true, c.op.Open
		c.isReopened, calls = true, append(calls, call)
	}
	return append(calls, writeBacks...)
}

// closeOpen forgets an open charge of an outage, and reports whether the store has been told of it.
// The caller holds the lock.
func (s *Store) closeOpen(op *Op, receipt algo.Receipt) (isReopened bool) {
	key := chargeKey{op.countKey(), receipt.Order}
	c := s.open[key]
	delete(s.open, key)
	if len(s.open) == 0 {
		s.open = nil // A map never shrinks.
	}
	return c != nil && c.isReopened
}

// stillCounts reports whether c is part of its key's usage. If it is not, it must not be reopened: the ledger
// could join it with a newer charge, and final units would then pass for open ones.
func (c *openCharge) stillCounts() bool {
	size, now := c.op.Limit, c.op.counter.storeNow()
	switch size.Kind {
	case algo.FixedWindow:
		_, end := size.WindowOf(c.receipt.At)
		return now < end
	case algo.SlidingLog, algo.SlidingCounter:
		return now-c.receipt.At < size.Recovery
	}
	return now < c.receipt.Stamp
}
