// Package redisstore shares limits between servers through Redis or Valkey: standalone, with
// Sentinel, as a cluster or as a ring.
//
//	lim, err := ratelimit.NewTokenBucket(100, time.Minute,
//		ratelimit.WithName("api"), ratelimit.WithStore(redisstore.New(rdb)))
//
// A request's limits are decided by one atomic script, on the server's clock, to the microsecond.
// While Redis cannot be reached, each process goes on from what it last heard, and writes back later.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// Store is a [ratelimit.Store] in Redis. It has nothing to close, and no goroutine while idle.
type Store struct {
	handle
	config remote.Config
	driver driver
	remote *remote.Store
}

// handle is embedded to make Store a ratelimit.Store. The alias keeps the field unexported.
type handle = engine.Handle

// Option configures a Store. A bad value is reported by [Store.Check], and by the constructor of each
// limiter that is given the store.
type Option func(*Store)

// WithPrefix sets what every key starts with. The default is "ratelimit:".
func WithPrefix(prefix string) Option { return func(s *Store) { s.driver.prefix = prefix } }

// WithSecret hashes callers' keys with a secret, so that someone who can read Redis cannot test
// guesses. It needs 16 bytes or more. Servers share counts only if they have the same one.
func WithSecret(secret []byte) Option {
	return func(s *Store) { s.config.Secret = append([]byte{}, secret...) }
}

// WithTimeout sets how long Redis may be silent before that counts as an outage, whatever the client's
// own timeouts. Time for which this process is too busy to listen does not count. The default is 250 ms.
func WithTimeout(timeout time.Duration) Option { return func(s *Store) { s.config.Timeout = timeout } }

// WithoutHotKeys has Redis make every decision. By default a key that is busy in this process is charged
// in small batches in advance, and its refusals are repeated, each for at most 100 ms.
func WithoutHotKeys() Option { return func(s *Store) { s.config.HotKeys = false } }

// OutageMode says who decides while Redis cannot.
type OutageMode int

// The outage modes.
const (
	// FallBack, the default, has each process go on from what it last heard, and write back later.
	FallBack OutageMode = iota
	// FailOpen admits every request that could ever fit.
	FailOpen
	// FailClosed returns [ratelimit.ErrUnavailable], which the middleware answers with a 503.
	FailClosed
)

// WithOutage sets the outage mode.
func WithOutage(mode OutageMode) Option { return func(s *Store) { s.config.Mode = remote.Mode(mode) } }

// New returns a store on client, which stays yours to close. It sends nothing yet.
func New(client redis.UniversalClient, opts ...Option) *Store {
	s := &Store{config: remote.Config{
		Name: "Redis", Timeout: 250 * time.Millisecond, HotKeys: true, Senders: 2, Unavailable: ratelimit.ErrUnavailable,
	}}
	s.driver.prefix = "ratelimit:"
	for _, opt := range opts {
		opt(s)
	}
	s.driver.client = client
	s.driver.invalid = s.validate()
	if s.driver.invalid == nil {
		s.driver.start()
	}
	s.remote = remote.New(&s.driver, s.config)
	s.handle = engine.NewHandle(s.remote)
	return s
}

func (s *Store) validate() error {
	switch d := &s.driver; {
	case d.client == nil:
		return errors.New("the Redis client is nil")
	case strings.ContainsAny(d.prefix, "{}"):
		return fmt.Errorf("the Redis prefix %q holds a brace, which would choose the cluster's slot", d.prefix)
	}
	return s.config.Validate()
}

// Check tests that the store can run its script and write on every server. Call it at start. Its error wraps
// [ratelimit.ErrUnavailable], and for a mistake in the set-up it names the cause and the fix.
func (s *Store) Check(ctx context.Context) error {
	if s.driver.invalid != nil {
		return fmt.Errorf("%w: %w", ratelimit.ErrUnavailable, s.driver.invalid)
	}
	return s.remote.Check(ctx, func() []int { return []int{0} }, s.driver.tagsToCheck)
}

// Flush gives back the units that were charged in advance, and returns once Redis has all that was
// admitted and settled during an outage. Call it before the process exits. The store stays usable.
func (s *Store) Flush(ctx context.Context) error { return s.remote.Flush(ctx) }

// Stats reports whether there is an outage. Its counts are those of the local copy that an outage starts from.
func (s *Store) Stats() (stats ratelimit.Stats) {
	stats.Keys, stats.Bytes, stats.Evictions, stats.Outage = s.remote.Stats()
	return stats
}
