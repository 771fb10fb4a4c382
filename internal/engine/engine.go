// Package engine decides requests. A request is a list of ops, one for each limit, and the engine
// charges all of them or none. It keeps track of charges that may come back, and decides who waits
// and in which order. It knows nothing of HTTP or of any particular store.
//
// Deciding is separate from sleeping. [Request.Decide] and [Waiter.Step] never sleep, and
// [Request.Admit] is a thin caller of them that does.
package engine

import (
	"context"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file holds the types that the root package builds its limiters from.

// Clock is ratelimit.Clock. Throughout the engine, a nil Clock means the system clock.
type Clock interface {
	Now() time.Time
	SleepUntil(ctx context.Context, t time.Time) error
}

// Store is a backend together with the lines of requests that wait for its counts.
type Store struct {
	lines   lines
	backend store.Backend
}

// Handle links a ratelimit.Store, which embeds it, to the engine. Its method is unexported, so it is
// not part of the public API. A user's type that embeds a ratelimit.Store still inherits the method.
type Handle struct{ store *Store }

// NewHandle returns the handle of a new Store on backend.
func NewHandle(backend store.Backend) Handle { return Handle{&Store{backend: backend}} }

func (h Handle) engineStore() *Store { return h.store }

// Provider is any type that embeds a Handle.
type Provider interface{ engineStore() *Store }

// StoreOf returns the Store behind p, which is nil for a zero Handle.
func StoreOf(p Provider) *Store { return p.engineStore() }

// Count is a limit that is bound to a store. Counts with one store and one ID share each key's usage
// and its line of waiters.
type Count struct {
	store.Spec
	Counter store.Counter
	Name    string
	// Source is the store as the user gave it, or nil. The engine only carries it.
	Source any

	store  *Store
	clock  Clock
	remote bool
	idBit  uint16 // a hash of the ID, below idBits
}

const idBits = 2048

var hashSeed = maphash.MakeSeed()

// Bind binds c to s and clock, and sets c.Counter. The caller has set the other exported fields.
func (c *Count) Bind(s *Store, clock Clock) (err error) {
	c.store, c.remote, c.idBit = s, s.backend.Remote(), uint16(maphash.String(hashSeed, c.ID)%idBits)
	knownNames.Add(c.Name)
	if clock != nil {
		c.clock, c.Clock = clock, clock
	}
	c.Counter, err = s.backend.Bind(&c.Spec)
	return err
}

// isSame reports whether both counts are set and share their keys' usage.
func (c *Count) isSame(other *Count) bool {
	return c != nil && other != nil && c.store == other.store && c.ID == other.ID
}

// Queue holds the settings with which requests wait for a limit instead of being refused.
type Queue struct {
	MaxWait    time.Duration
	MaxWaiters int
	// Clock times the waits for a user's own limiter. A count has a clock of its own.
	Clock Clock
	// IsDefault lets a queue inside a user's limiter replace this one.
	IsDefault bool

	lines lines // used when a user's limiter wraps no built-in one, and so has no store
}

// BanInQueueError is the error for a queue on c, which has a ban.
func BanInQueueError(c *Count) error {
	return fmt.Errorf("ratelimit: limit %q bans a key that goes over it, so no caller could wait for it", c.Name)
}

// Own is a Limiter that a user wrote.
type Own interface {
	Take(ctx context.Context, key string, cost int64) (algo.Decision, error)
	Adjust(ctx context.Context, key string, receipt, delta int64) error
	Reset(ctx context.Context, key string) error
}
