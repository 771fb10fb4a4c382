package remote

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file sees to it that the store counts this process's open charges as open, for as long as they are.
//
// The store makes a charge final if it hears nothing of it, so those of long requests are renewed. And a write-back
// only adds units, so the store is also told which of an outage's charges are still open.

// renewOpenEvery spaces the renewals. A charge gets its first in the second round after it was made.
const renewOpenEvery = OpenFor / 4

// openCharges is guarded by the store's lock.
type openCharges struct {
	byKey   map[chargeKey]*openCharge
	isTimed bool // A round of renewals is due.
}

type openCharge struct {
	lane    *lane
	op      Op
	receipt algo.Receipt
	// isInStore is set once the store has made the charge, or the call that tells of it has been queued.
	isInStore bool
	isOld     bool // It was open in the last round.
}

// chargeKey names one charge.
type chargeKey struct {
	countKey
	order int64
}

// noteOpen keeps the open charge of op until it is closed. The caller holds the lock.
func (s *Store) noteOpen(l *lane, op *Op, receipt algo.Receipt, isInStore bool) {
	if s.open.byKey == nil {
		s.open.byKey = make(map[chargeKey]*openCharge)
	}
	s.open.byKey[chargeKey{op.countKey(), receipt.Order}] = &openCharge{lane: l, op: *op, receipt: receipt, isInStore: isInStore}
	if !s.open.isTimed {
		s.open.isTimed = true
		time.AfterFunc(renewOpenEvery, s.renewOpen)
	}
}

// renewOpen renews the charges that have been open for a whole round.
func (s *Store) renewOpen() {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := make(map[chargeKey]*openCharge) // A map never shrinks.
	for key, c := range s.open.byKey {
		if !c.stillCounts() {
			continue
		}
		if c.isOld && c.isInStore {
			call := c.op.adjustment(c.receipt, 0, algo.OpenUnits{})
			call.Verb = Renew
			s.post(call, false)
		}
		c.isOld, left[key] = true, c
	}
	s.open = openCharges{left, len(left) > 0}
	if s.open.isTimed {
		time.AfterFunc(renewOpenEvery, s.renewOpen)
	}
}

// withReopenings returns the write-backs of a lane, after the calls that mark their open charges as open.
func (s *Store) withReopenings(l *lane, writeBacks []*Call) (calls []*Call) {
	for _, c := range s.open.byKey {
		if c.lane != l || c.isInStore || !c.stillCounts() {
			continue
		}
		call := c.op.adjustment(c.receipt, 0, c.op.Open.Units(c.op.Cost))
		call.Ops[0].IsLate, call.Ops[0].Open = true, c.op.Open
		c.isInStore, calls = true, append(calls, call)
	}
	return append(calls, writeBacks...)
}

// closeOpen forgets an open charge, and reports whether the store has been told of it. The caller holds the lock.
func (s *Store) closeOpen(op *Op, receipt algo.Receipt) (isInStore bool) {
	key := chargeKey{op.countKey(), receipt.Order}
	c := s.open.byKey[key]
	delete(s.open.byKey, key)
	return c != nil && c.isInStore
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
