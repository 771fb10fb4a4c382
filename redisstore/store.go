// Package redisstore shares limits between servers through Redis or Valkey: standalone, with
// Sentinel, or as a cluster.
//
//	lim, err := ratelimit.NewTokenBucket(100, time.Minute,
//		ratelimit.WithName("api"), ratelimit.WithStore(redisstore.New(rdb)))
//
// A request's limits are decided by one atomic script, on the server's clock, to the microsecond.
// While Redis cannot be reached, each process keeps the same limits in its own memory.
package redisstore

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Store is a [ratelimit.Store] in Redis. It has nothing to close, and no goroutine while idle.
type Store struct {
	handle
	client  redis.UniversalClient
	prefix  string
	timeout time.Duration
	outage  OutageMode
	router  router
	logger  atomic.Pointer[slog.Logger] // the last that a limiter was given

	mu        sync.Mutex
	fallbacks []*memory.Table // one for each clock
}

// handle makes a Store a ratelimit.Store, without showing how.
type handle = engine.Handle

// Option configures a Store. A bad value is an error of the limiters that are given the store.
type Option func(*Store)

// WithPrefix sets what every key starts with. The default is "ratelimit:".
func WithPrefix(prefix string) Option { return func(s *Store) { s.prefix = prefix } }

// WithTimeout sets how long a decision may take before it counts as an outage, whatever the
// client's own timeouts. The default is 250 ms.
func WithTimeout(timeout time.Duration) Option { return func(s *Store) { s.timeout = timeout } }

// OutageMode says who decides while Redis cannot.
type OutageMode int

// The outage modes.
const (
	// FallBack, the default, keeps the same limits in each process's own memory.
	FallBack OutageMode = iota
	// FailOpen admits every request that could ever fit.
	FailOpen
	// FailClosed returns [ratelimit.ErrUnavailable], which the middleware answers with a 503.
	FailClosed
)

// WithOutage sets the outage mode.
func WithOutage(mode OutageMode) Option { return func(s *Store) { s.outage = mode } }

// New returns a store on client, which stays yours to close. It sends nothing yet.
func New(client redis.UniversalClient, opts ...Option) *Store {
	s := &Store{client: client, prefix: "ratelimit:", timeout: 250 * time.Millisecond}
	for _, opt := range opts {
		opt(s)
	}
	s.handle = engine.NewHandle(backend{s})
	s.router.init(s)
	return s
}

// Stats tells whether there is an outage, and describes the local fallback.
func (s *Store) Stats() ratelimit.Stats {
	stats := ratelimit.Stats{Outage: s.router.anyDown()}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, table := range s.fallbacks {
		keys, bytes, evictions := table.Stats()
		stats.Keys, stats.Bytes, stats.Evictions = stats.Keys+keys, stats.Bytes+bytes, stats.Evictions+evictions
	}
	return stats
}

// backend is a Store as a store.Backend.
type backend struct{ *Store }

func (backend) Remote() bool { return true }

func (s backend) Bind(spec *store.Spec) (store.Counter, error) {
	switch {
	case s.client == nil:
		return nil, errors.New("the Redis client is nil")
	case strings.ContainsAny(s.prefix, "{}"):
		return nil, fmt.Errorf("the Redis prefix %q holds a brace, which would choose the cluster's slot", s.prefix)
	case s.timeout <= 0:
		return nil, fmt.Errorf("the Redis timeout %v is not positive", s.timeout)
	case s.outage < FallBack || s.outage > FailClosed:
		return nil, fmt.Errorf("the Redis outage mode %d is unknown", s.outage)
	case spec.Kind == algo.InFlight:
		return nil, errors.New("requests in flight are counted within one process, so they need a memory store")
	}
	if spec.Logger != nil {
		s.logger.Store(spec.Logger)
	}
	spec.Window = algo.CeilMicro(spec.Window)
	spec.Limit = spec.Derive()
	return &counter{store: s.Store, spec: spec, suffix: limitSuffix(spec.ID), local: s.bindFallback(*spec)}, nil
}
