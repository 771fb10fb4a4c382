package remote

import (
	"log/slog"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file remembers what the store last said of each key, in a bounded table in memory. An outage
// goes on from there. The table runs on the store's clock, so that receipts mean the same in both.

// storeClock is the time that the store would use for a limit.
type storeClock struct {
	store *Store
	own   store.Clock // nil unless the limit has one
}

func (c storeClock) Now() time.Time { return time.Unix(0, c.unix()) }

func (c storeClock) unix() int64 {
	now := store.Now(c.own)
	if c.own == nil {
		now += c.store.lead.Load()
	}
	return -roundUp(-now, int64(c.store.driver.Tick()))
}

// storeNow returns the time that the store would use for c.
func (c *Counter) storeNow() int64 { return storeClock{c.store, c.spec.Clock}.unix() }

// roundUp returns the first multiple of step that is not below n.
func roundUp[T ~int64](n, step T) T { return n + (step-n%step)%step }

// order returns the order that the store would give a charge now, which is its time in ticks.
func (s *Store) order() int64 { return storeClock{store: s}.unix() / int64(s.driver.Tick()) }

// followClock updates the lead from a reading of the store's clock. A reply that is read late makes
// that clock seem behind, so steps back of under a second are ignored.
func (s *Store) followClock(storeTime, now int64) {
	lead := storeTime - now
	if change := time.Duration(lead - s.lead.Load()); change > time.Millisecond || change < -time.Second {
		s.lead.Store(lead)
	}
}

// bindKnown returns the counter of spec in the table for its clock.
func (s *Store) bindKnown(spec store.Spec) *memory.Counter {
	// A full table loses nothing while the store is up, so its warning would mislead.
	spec.Clock, spec.Logger = storeClock{s, spec.Clock}, slog.New(slog.DiscardHandler)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; ; i++ {
		if i == len(s.tables) {
			s.tables = append(s.tables, memory.New(memory.DefaultBytes))
		}
		if known, err := s.tables[i].Bind(&spec); err == nil { // A table refuses a limit with another clock than its own.
			return known.(*memory.Counter)
		}
	}
}

// remember copies the results of a batch to the last known state, and converts their times to this
// machine's clock. The caller holds the lock, so no outage can start between a batch's end and this.
func (l *lane) remember(b *Batch) {
	s, isOvertaken := l.store, b.StoreTime < l.storeTime
	now := sysclock.Now() // It is after the reply, so that no wait ends early.
	if b.StoreTime != 0 && !b.OnlyIfRun {
		l.storeTime = b.StoreTime
		s.followClock(b.StoreTime, now)
	}
	for i, call := range b.Calls {
		for j := range b.Replies[i].Results {
			op, result := &call.Ops[j], &b.Replies[i].Results[j]
			if op.Spec.Clock == nil {
				result.At, result.Lead = now, result.At-now
			} else {
				result.At, result.Lead = op.Now, result.At-op.Now
			}
			if op.Open != store.Final {
				op.counter.noteGiveBack()
			}
			tellsState := call.Verb == Look && !op.IsLate || call.Verb == Take || call.Verb == Adjust && op.Cost != 0 && !op.isIncomplete
			if isOvertaken && op.mayKnowBetter(result) {
				continue
			}
			if s.Mode == FallBack && tellsState && !b.OnlyIfRun && result.Err == nil && op.Limit.Kind != algo.InFlight {
				op.counter.known.Learn(op.knownKey(), op.Limit, memory.Lesson{
					State: result.State, LogStamp: result.LogStamp, Ban: result.Ban, TellsBan: call.Verb != Adjust,
				})
			}
		}
	}
}

// mayKnowBetter reports whether the result of an overtaken batch would lower a log's last known usage, and has no
// ban to tell of. The table finds other outdated states by their time, but of a log it has only the newest entry's.
func (op *Op) mayKnowBetter(result *Result) bool {
	return op.Limit.Kind == algo.SlidingLog && result.Ban.Used == 0 &&
		result.State.Used < op.counter.known.Counts(op.knownKey(), op.Limit).Current
}

// markIncomplete marks the write-backs whose replies must not replace the last known state. Another outage
// can start between two of their batches, and must go on from all that the first one admitted.
func markIncomplete(writeBacks []*Call) {
	isChargedLater := make(map[countKey]bool)
	for _, call := range slices.Backward(writeBacks) {
		op := &call.Ops[0]
		op.isIncomplete = isChargedLater[op.countKey()]
		if call.Verb == Adjust && op.Cost > 0 {
			isChargedLater[op.countKey()] = true
		}
	}
}

// knownKey is the op's key in the table.
func (op *Op) knownKey() string { return string(op.Digest[:16]) }

// RoundToTick makes a decision as coarse as a store's clock. No wait gets shorter.
func RoundToTick(d *algo.Decision, tick time.Duration) {
	if d.RetryAfter != algo.Never {
		d.RetryAfter, d.ResetAfter, d.Delay = roundUp(d.RetryAfter, tick), roundUp(d.ResetAfter, tick), roundUp(d.Delay, tick)
	}
	d.Receipt = roundUp(d.Receipt, int64(tick))
}
