package remote

import (
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file decides while the store cannot.

// decideInOutage answers a call by the outage mode. It returns nil if the store must be asked again.
func (s *Store) decideInOutage(call *Call, cause error) []Result {
	ops := make([]*store.Op, len(call.Ops))
	for i := range call.Ops {
		op := &call.Ops[i]
		ops[i] = new(op.Asked())
		ops[i].Counter, ops[i].Key = op.counter.known, op.knownKey()
	}
	if s.Mode == FailOpen {
		decideUnused(call, ops)
	} else {
		isDecided := s.decideFromKnown(call, ops)
		if !isDecided {
			return nil
		}
	}
	results := make([]Result, len(ops))
	for i, op := range ops {
		op.Outage = cause
		receipt := op.FullReceipt().Unpacked()
		op.Receipt = receipt.Stamp
		RoundToTick(&op.Decision, s.driver.Tick())
		if op.Charged && !op.Held {
			op.Receipt = algo.Pack(op.Receipt, outageMark(receipt.Mark))
		}
		if call.Ops[i].Spec.Clock == nil {
			op.Lead = s.lead.Load()
			op.At -= op.Lead
		}
		results[i].Answer = op.Answer
	}
	return results
}

// decideUnused decides ops as for keys that have used nothing. It counts nothing, so it gives no receipts.
func decideUnused(call *Call, ops []*store.Op) {
	commit := call.Verb == Take
	for i, op := range ops {
		op.At = call.Ops[i].counter.storeNow()
		op.Decide(&algo.State{Log: new(algo.Log)}, op.At, false)
		op.Receipt = 0
		commit = commit && !op.Blocks()
	}
	for _, op := range ops {
		op.Charged = commit && op.Allowed
	}
}

// decideFromKnown decides ops from the last known state, and notes the charges for the write-back.
// It declines if the outage has ended meanwhile, because the store may be giving the same units away.
func (s *Store) decideFromKnown(call *Call, ops []*store.Op) (isDecided bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.laneOf(call.Shard)
	if l.outage == nil {
		return false
	}
	wasFree := make([]bool, len(ops))
	for i, op := range ops {
		call.Ops[i].counter.known.RaiseOrder(op.Key, op.Limit, s.order())
		// What the store last said may be more than the key's final usage, and so must not earn a ban.
		if asked := &call.Ops[i]; asked.Spec.Ban != nil && (op.Limit.Kind == algo.SlidingLog || asked.counter.mayGiveBack.Load()) {
			op.IsLenient = op.IsLenient || !l.journal.hasAll(asked)
		}
		wasFree[i] = call.Ops[i].counter.known.BanLeft(op.Key, op.Limit) == 0
	}
	memory.Take(ops, call.Verb == Take)
	for i, op := range ops {
		if wasFree[i] && !op.Allowed && call.Ops[i].counter.known.BanLeft(op.Key, op.Limit) > 0 {
			l.journal.addBan(s, &call.Ops[i])
		}
		if op.Held {
			op.Receipt = op.At // The store tells units in flight apart by their time.
		}
		if op.Charged && op.Cost > 0 {
			l.noteCharge(&call.Ops[i], unpack(op.FullReceipt()).Receipt, op.Cost)
		}
		if op.Charged && op.Measures && op.Open == store.Final {
			reading := op.Reading
			if !reading.IsTaken { // The key has no open charges.
				reading.After = op.Decision.Limit - op.Remaining
				reading.Before = reading.After - op.Cost
			}
			s.noteTold(&call.Ops[i], reading, op.At)
		}
	}
	return true
}

// noteCharge schedules the write-back of a charge that was made without the store. The caller holds the lock.
func (l *lane) noteCharge(op *Op, receipt algo.Receipt, units int64) {
	s := l.store
	if op.Limit.Kind == algo.InFlight {
		s.hold(op, units)
		return
	}
	if op.Open != store.Final {
		s.noteOpen(l, op, receipt, false)
	}
	l.journal.addCharge(s, op, receipt, units)
}
