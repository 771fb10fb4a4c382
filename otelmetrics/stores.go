package otelmetrics

// This file remembers the stores that events come from, and sums their statistics.

import (
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// forgetAfter is how long a store is kept without an event, so that a discarded one can be freed.
const forgetAfter = time.Hour

// stores holds the stores that events have come from.
type stores struct {
	watched sync.Map // from a store's identity to *watch

	mu        sync.Mutex // guards evictions, and the lastSeen and evictions of each watch
	evictions int64      // also of stores that have been forgotten
}

// watch is one store that events have come from.
type watch struct {
	store     ratelimit.Store
	seen      atomic.Bool // since the last sum
	lastSeen  time.Time
	evictions int64 // the store's count when it was last read
}

// see notes that an event has come from store, which may be nil.
func (s *stores) see(store ratelimit.Store) {
	if store == nil {
		return
	}
	var id any = store
	if !reflect.TypeOf(store).Comparable() { // A user's wrapper may not be usable as a map key.
		id = engine.StoreOf(store)
	}
	known, ok := s.watched.Load(id)
	if !ok {
		fresh := &watch{store: store, lastSeen: time.Now(), evictions: store.Stats().Evictions}
		known, _ = s.watched.LoadOrStore(id, fresh)
	}
	if w := known.(*watch); !w.seen.Load() { // A write on every request would make cores contend.
		w.seen.Store(true)
	}
}

type totals struct{ keys, bytes, evictions, outages int64 }

// sum adds up the stores, and forgets those that have had no event for forgetAfter.
func (s *stores) sum() (sum totals) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, known := range s.watched.Range {
		w := known.(*watch)
		stats := w.store.Stats()
		s.evictions += stats.Evictions - w.evictions
		w.evictions = stats.Evictions
		if w.seen.Swap(false) {
			w.lastSeen = time.Now()
		} else if time.Since(w.lastSeen) > forgetAfter {
			s.watched.Delete(id)
			continue
		}
		sum.keys += stats.Keys
		sum.bytes += stats.Bytes
		if stats.Outage {
			sum.outages++
		}
	}
	sum.evictions = s.evictions
	return sum
}
