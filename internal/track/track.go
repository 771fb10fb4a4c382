// Package track keeps the recent history that the admin page shows: each limit's outcomes by the minute,
// the heaviest and the most refused clients, and the bans that requests have met. Its memory is bounded
// whatever the traffic, and it starts no goroutine.
//
// The middleware first asks a [Sampler], which takes no lock, and records only what that picks.
package track

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// MaxKeyBytes is the length of the longest key that is kept. A longer one is known only by its hash.
const MaxKeyBytes = 1024

// ClientID is a seeded hash of what names a client.
type ClientID uint64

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
	// IsCaller is set if Key is what the middleware's own key function returned.
	IsCaller bool
}

// kept returns s with a key that holds on to no larger string, such as a request's header.
func (s Sighting) kept() Sighting {
	if len(s.Key) > MaxKeyBytes {
		s.Key = ""
	}
	s.Key = strings.Clone(s.Key)
	return s
}

// Tracker is the history of one process. It is safe for concurrent use.
type Tracker struct {
	// Requests picks the requests that count toward the heaviest clients.
	Requests Sampler
	// Denials picks among the requests that were refused before they reached a limit.
	Denials Sampler

	samplers [256]Samplers
	seed     maphash.Seed
	started  time.Time

	mu           sync.Mutex
	minute       int64 // of the last clean-up
	limits       map[string]*history
	lists        [2]ranking
	bans         banList
	ipv6Prefixes map[int]bool
}

// New returns an empty Tracker.
func New() *Tracker {
	return &Tracker{
		seed: maphash.MakeSeed(), started: time.Unix(0, sysclock.Now()),
		limits: make(map[string]*history), ipv6Prefixes: make(map[int]bool),
	}
}

// Started returns when t was made.
func (t *Tracker) Started() time.Time { return t.started }

// SamplersOf returns the samplers of a count, which may be nil. Counts can share them, which only makes
// sampling start sooner.
func (t *Tracker) SamplersOf(count *engine.Count) *Samplers { return &t.samplers[uint8(count.Hash())] }

// ClientNamed returns the ID of the client with a key or an address.
func (t *Tracker) ClientNamed(name string) ClientID { return ClientID(maphash.String(t.seed, name)) }

// NoteIPv6Prefix records a middleware's ClientIP.IPv6Prefix.
func (t *Tracker) NoteIPv6Prefix(bits int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ipv6Prefixes[bits] = true
}

// IPv6Prefixes returns those that were noted, in order.
func (t *Tracker) IPv6Prefixes() []int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.ipv6Prefixes))
}

// Sightings returns all that is remembered of keys. It has repeats, of which the most recent tend to come first.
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
	now = sysclock.Now()
	if minute := now / int64(time.Minute); minute != t.minute {
		t.minute = minute
		maps.DeleteFunc(t.limits, func(_ string, h *history) bool { return minute-h.latest >= Minutes })
		for i := range t.lists {
			t.lists[i].expire(now)
		}
		t.bans.expire(now)
	}
	return now
}
