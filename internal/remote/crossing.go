package remote

import "github.com/ratelimit/ratelimit/internal/store"

// This file lets an observer hear of a threshold that was crossed by a call with no caller, such as a write-back.
//
// The store's readings of a calendar quota cover each level of usage once. If no request gets a reading, its
// levels are noted, and the key's next reading in this process is widened to start below them. That also covers
// what other processes have charged in between, so a threshold can be reported twice.

// levels is the usage above from, up to and including to. It is empty unless to is above from.
type levels struct{ from, to int64 }

// unreported is what the observer may have missed of one key, in one period. It is guarded by the store's lock.
type unreported struct {
	counter   *Counter
	periodEnd int64
	missed    levels // by the store's readings
	told      levels // by the last known state, during the outage
}

func (u *unreported) hasExpired() bool { return u.counter.storeNow() >= u.periodEnd }

// isWatched reports whether an observer looks for thresholds in the readings of op.
func (op *Op) isWatched() bool { return op.Limit.Calendar != nil && op.counter.isObserved.Load() }

// measureWatched asks for a reading of each change that can cross a watched threshold, and returns calls.
func measureWatched(calls []*Call) []*Call {
	for _, call := range calls {
		if op := &call.Ops[0]; call.Verb == Adjust && op.isWatched() {
			op.Measures = true
		}
	}
	return calls
}

// unreportedOf returns the note for the key of op in the period that holds at, and adds one if there is none.
func (s *Store) unreportedOf(op *Op, at int64) *unreported {
	_, end := op.Limit.WindowOf(at)
	if all := s.unreported.byKey[op.countKey()]; len(all) > 0 && all[len(all)-1].periodEnd == end {
		return all[len(all)-1]
	}
	u := &unreported{counter: op.counter, periodEnd: end}
	s.unreported.add(op.countKey(), u)
	return u
}

// noteTold records a reading that a request has got from the last known state. The caller holds the lock.
func (s *Store) noteTold(op *Op, reading store.Reading, at int64) {
	if reading.After <= reading.Before || !op.isWatched() {
		return
	}
	u := s.unreportedOf(op, at)
	if reading.Before > u.told.to {
		u.told.from = reading.Before
	}
	u.told.to = max(u.told.to, reading.After)
}

// noteMissed records a reading of the store that no request gets. The caller holds the lock.
func (s *Store) noteMissed(op *Op, result *Result) {
	reading := result.Reading
	if reading.After == reading.Before || !op.isWatched() {
		return
	}
	u := s.unreportedOf(op, result.At)
	if u.missed.to <= u.missed.from { // Earlier steps have passed the levels below, even if usage has fallen since.
		u.missed.from = max(u.missed.from, reading.Before)
	}
	u.missed.to = max(u.missed.to, reading.After)
}

// addMissed widens a reading of the store to the levels that the observer has missed. It does so only if the usage
// has risen, because other readings may never reach the observer. The caller holds the lock.
func (s *Store) addMissed(op *Op, result *Result) {
	reading := &result.Reading
	if s.unreported.count == 0 || reading.After <= reading.Before || !op.isWatched() {
		return
	}
	_, end := op.Limit.WindowOf(result.At)
	for _, u := range s.unreported.byKey[op.countKey()] {
		from := u.missed.from
		if u.told.from <= from {
			from = max(from, u.told.to)
		}
		if u.periodEnd == end && from < u.missed.to {
			reading.Before = min(reading.Before, from)
		}
	}
	s.unreported.set(op.countKey(), nil)
}
