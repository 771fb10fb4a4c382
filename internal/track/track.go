// Package track keeps the recent history that the admin page shows: each limit's outcomes by the minute,
// the heaviest and the most refused clients, and the bans that requests have met. Its memory is bounded
// whatever the traffic, and it starts no goroutine.
//
// Counting an outcome takes no lock. Recording a client or a ban does, so the middleware first asks a
// [Sampler], and records only the events that it picks.
package track

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/keytext"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// MaxKeyBytes is the length of the longest key that is kept. A longer one is known only by its hash.
const MaxKeyBytes = 1024

// ClientID is a seeded hash of what names a client.
type ClientID uint64

// everyone is the client of the key that all requests share.
const everyone ClientID = 0

// Limit is a limiter, with what is known of it.
type Limit struct {
	Name string
	// Count is nil for a user's limiter that wraps no built-in one.
	Count *engine.Count
	// Limiter is a ratelimit.Limiter, which this package cannot import. It is nil for a denial.
	Limiter any
	DryRun  bool
}

// Sighting is a key that was seen under a limit.
type Sighting struct {
	Limit
	Client ClientID
	// Key is empty once it has been recorded, if it is longer than MaxKeyBytes.
	Key string
	// Address is the key of the client's real address, if Key holds that. The text of Key cannot tell:
	// a client may send an API key that looks like an address.
	Address string
	// IsForAll is set if Key is the one that all requests share, and not a client's key with the same text.
	IsForAll bool
	// IsCaller is set if Key is what the middleware's own key function returned.
	IsCaller bool
}

// kept returns s with strings that hold on to no larger one, such as a request's header.
func (s Sighting) kept() Sighting {
	if len(s.Key) > MaxKeyBytes {
		s.Key = ""
	}
	isAddress := s.Key == s.Address
	s.Key = strings.Clone(s.Key)
	if isAddress {
		s.Address = s.Key
	} else {
		s.Address = strings.Clone(s.Address)
	}
	return s
}

// Tracker is the history of one process. It is safe for concurrent use.
type Tracker struct {
	// Requests picks the requests that count toward the heaviest clients.
	Requests SteadySampler
	// Denials picks among the requests that were refused before they reached a limit.
	Denials Sampler

	samplers [256]Samplers
	seed     maphash.Seed
	started  time.Time
	limits   atomic.Pointer[histories] // stored only with the lock held

	mu           sync.Mutex
	minute       int64 // of the last clean-up
	lastReading  reading
	lists        [2]ranking
	bans         banList
	ipv6Prefixes map[int]bool
}

// New returns an empty Tracker.
func New() *Tracker {
	t := &Tracker{seed: maphash.MakeSeed(), started: time.Unix(0, sysclock.Now()), ipv6Prefixes: make(map[int]bool)}
	t.limits.Store(&histories{})
	return t
}

// Started returns when t was made.
func (t *Tracker) Started() time.Time { return t.started }

// SamplersOf returns the samplers of a count, which may be nil. Counts can share them, which only makes
// sampling start sooner.
func (t *Tracker) SamplersOf(count *engine.Count) *Samplers {
	if count == nil {
		return &t.samplers[0]
	}
	// Unnamed limits with one window have the same hash, but their default names often differ in length.
	return &t.samplers[uint8(count.Hash())+uint8(len(count.Name))]
}

// Hash returns a seeded hash of a key.
func (t *Tracker) Hash(key string) uint64 { return maphash.String(t.seed, key) }

// Identify sets s.Client from the other fields. All the keys that hold nothing but an address belong to one
// client. A key that only has the text of an address, or of the key for all, belongs to another.
func (t *Tracker) Identify(s *Sighting) {
	switch {
	case s.IsForAll:
		s.Client = everyone
	case s.Address != "" && keytext.IsOnlyAddress(s.Key, s.Address):
		s.Client = ClientID(^t.Hash(s.Address))
	default:
		s.Client = ClientID(t.Hash(s.Key))
	}
}

// NoteIPv6Prefix records a middleware's ClientIP.IPv6Prefix.
func (t *Tracker) NoteIPv6Prefix(bits int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ipv6Prefixes[bits] = true
}

// IPv6Prefixes returns the prefixes that were noted, in order.
func (t *Tracker) IPv6Prefixes() []int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.ipv6Prefixes))
}

// Sightings returns every sighting in the lists of clients and bans. A key may appear more than once.
func (t *Tracker) Sightings() (all []Sighting) {
	for _, list := range []List{Heaviest, MostRefused} {
		for _, client := range t.Clients(list) {
			all = append(all, client.Sightings...)
		}
	}
	bans, _ := t.Bans()
	for _, ban := range bans {
		all = append(all, ban.Sighting)
	}
	return all
}

// lock locks t and returns the time. Once a minute it also drops what has become too old.
func (t *Tracker) lock() (now int64) {
	t.mu.Lock()
	return t.readClock()
}

// reading is one moment by a limit's clock, which a test may have replaced, and by the system's.
type reading struct{ limits, system int64 }

// lockAt is like lock, for an event that a limit's clock has timed at. Reading the system's clock takes as
// long as recording the event. So for a second after each reading, the time is worked out from at.
func (t *Tracker) lockAt(at int64) (now int64) {
	t.mu.Lock()
	elapsed := at - t.lastReading.limits
	now = t.lastReading.system + elapsed
	if elapsed <= 0 || elapsed >= int64(time.Second) || now/int64(time.Minute) != t.minute {
		now = t.readClock()
		t.lastReading = reading{limits: at, system: now}
	}
	return now
}

// readClock needs the lock.
func (t *Tracker) readClock() (now int64) {
	now = sysclock.Now()
	minute := now / int64(time.Minute)
	if minute == t.minute {
		return now
	}
	t.minute = minute
	t.limits.Store(t.limits.Load().endMinute(minute))
	for i := range t.samplers {
		t.samplers[i].cursor.Store(nil)
	}
	for i := range t.lists {
		t.lists[i].expire(now)
	}
	t.bans.expire(now)
	return now
}
