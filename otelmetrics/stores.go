package otelmetrics

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

// forgetAfter is how long a store is kept without an event, so that a discarded one can be freed.
const forgetAfter = time.Hour

// stores holds the stores that events have come from.
type stores struct {
	watched sync.Map // from ratelimit.Store to *watch

	mu        sync.Mutex // for sum
	evictions int64      // also of stores that have been forgotten
}

type watch struct {
	seen      atomic.Bool // since the last sum
	lastSeen  time.Time
	evictions int64 // the store's count when it was last read
}

func (s *stores) see(store ratelimit.Store) {
	if store == nil {
		return
	}
	known, ok := s.watched.Load(store)
	if !ok {
		fresh := &watch{lastSeen: time.Now(), evictions: store.Stats().Evictions}
		known, _ = s.watched.LoadOrStore(store, fresh)
	}
	if w := known.(*watch); !w.seen.Load() { // a write on every request would make cores contend
		w.seen.Store(true)
	}
}

type totals struct{ keys, bytes, evictions, outages int64 }

func (s *stores) sum() (sum totals) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for store, known := range s.watched.Range {
		w, stats := known.(*watch), store.(ratelimit.Store).Stats()
		s.evictions += stats.Evictions - w.evictions
		w.evictions = stats.Evictions
		if w.seen.Swap(false) {
			w.lastSeen = time.Now()
		} else if time.Since(w.lastSeen) > forgetAfter {
			s.watched.Delete(store)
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
