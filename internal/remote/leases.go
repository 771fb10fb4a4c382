package remote

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
)

// This file renews the leases on this process's units in flight, so that they expire only if it dies.

const (
	// Lease is how long a store keeps a process's units in flight without hearing of them.
	Lease      = 25 * time.Second
	renewEvery = 8 * time.Second
)

// leases is guarded by the store's lock.
type leases struct {
	held    map[countKey]*lease
	isTimed bool // A renewal is due.
}

// lease is this process's units on one key. One with no units is kept only until the store has been told so.
type lease struct {
	op    Op
	units int64
	// isInStore is set if the store may count units of this lease. isSyncing is set from the end of an
	// outage until the store has confirmed the total.
	isInStore, isSyncing bool
}

// hold changes the units that this process has in flight on the key of op. The caller holds the lock.
func (s *Store) hold(op *Op, delta int64) {
	l := s.leases.held[op.countKey()]
	if l == nil {
		if s.leases.held == nil {
			s.leases.held = make(map[countKey]*lease)
		}
		l = &lease{op: op.counter.op(op.Digest, op.Limit)}
		s.leases.held[op.countKey()] = l
	}
	l.units = max(l.units+min(delta, algo.MaxQuota), 0)
	isUp := s.laneOfKey(&op.Digest).outage == nil
	l.isInStore = l.isInStore || isUp
	if l.units == 0 && (isUp && !l.isSyncing || !l.isInStore) {
		delete(s.leases.held, op.countKey())
	}
	// An outage goes on from this process's own units. Nothing tells when those of others end.
	own := algo.State{Used: l.units, Rate: max(op.Limit.Quota, 1)}
	op.counter.known.Learn(op.knownKey(), op.Limit, memory.Lesson{State: own})
	if !s.leases.isTimed {
		s.leases.isTimed = true
		time.AfterFunc(renewEvery, s.renew)
	}
}

func (s *Store) renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases.isTimed = false
	for key, l := range s.leases.held {
		if l.units > 0 {
			s.post(l.op.counter.op(key.digest, l.op.Limit).call(Renew), false)
			s.leases.isTimed = true
		}
	}
	if s.leases.isTimed {
		time.AfterFunc(renewEvery, s.renew)
	} else if len(s.leases.held) == 0 {
		s.leases.held = nil // A map never shrinks.
	}
}

// syncLeases returns the calls that tell the server of a lane what this process has in flight.
// After an outage its leases may have run out, and it has missed takes and releases.
func (s *Store) syncLeases(of *lane) (calls []*Call) {
	for key, l := range s.leases.held {
		if s.laneOfKey(&key.digest) == of {
			calls = append(calls, s.syncLease(l))
		}
	}
	return calls
}

// syncLease returns the call that tells the store the total of l.
func (s *Store) syncLease(l *lease) *Call {
	op := l.op.counter.op(l.op.Digest, l.op.Limit)
	op.Cost, op.IsLate = l.units, true
	l.isInStore, l.isSyncing = true, true
	call := op.call(Renew)
	call.then = func(reply *Reply) { s.confirm(l, reply) }
	return call
}

// confirm handles the reply to a call from syncLease. One that the store has turned away is queued again by its lane.
func (s *Store) confirm(l *lease, reply *Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reply == nil || reply.Status != Done || s.laneOfKey(&l.op.Digest).outage != nil {
		return
	}
	l.isSyncing = false
	if l.units == 0 && s.leases.held[l.op.countKey()] == l {
		delete(s.leases.held, l.op.countKey())
	}
}

// hasReleases reports whether the server of a lane still counts units on a key where none is in flight.
func (s *Store) hasReleases(of *lane) bool {
	for key, l := range s.leases.held {
		if l.units == 0 && s.laneOfKey(&key.digest) == of {
			return true
		}
	}
	return false
}
