// Package sqlstore keeps limits in SQLite or PostgreSQL, so that they survive a restart and can be shared
// between processes. You open the database, with a driver of your choice.
//
//	store, err := sqlstore.SQLite(ctx, db)
//	lim, err := ratelimit.NewCalendarWindow(10_000, ratelimit.Month, time.UTC,
//		ratelimit.WithName("calls"), ratelimit.WithStore(store))
//
// A call returns once its charge is committed. Calls that arrive together share a transaction.
// While the database cannot be used, each process goes on from what it last read, and writes back later.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// Store is a [ratelimit.Store] in a database. It has nothing to close, and no goroutine while idle.
type Store struct {
	handle
	remote *remote.Store
}

// handle is embedded to make Store a ratelimit.Store. The alias keeps the field unexported.
type handle = engine.Handle

// Option configures a Store.
type Option func(*settings)

type settings struct {
	remote.Config
	table string
}

// WithTable names the store's table, in lower case. The default is "ratelimit". A second table, whose
// name ends in "_schema", holds the version of the first.
func WithTable(name string) Option { return func(s *settings) { s.table = name } }

// WithSecret hashes callers' keys with a secret, so that someone who can read the table cannot test
// guesses. It needs 16 bytes or more. Processes share counts only if they have the same one.
func WithSecret(secret []byte) Option {
	return func(s *settings) { s.Secret = append([]byte{}, secret...) }
}

// WithTimeout sets how long the database may be silent or locked before that counts as an outage.
// The default is 30 s for SQLite and 5 s for PostgreSQL. On PostgreSQL, up to 30 s of waiting for keys
// that other processes have locked does not count.
func WithTimeout(timeout time.Duration) Option { return func(s *settings) { s.Timeout = timeout } }

// WithoutHotKeys has the database make every decision. By default a key that is busy in this process is
// charged in small batches in advance, and its refusals are repeated, each for at most 100 ms.
func WithoutHotKeys() Option { return func(s *settings) { s.HotKeys = false } }

// OutageMode says who decides while the database cannot.
type OutageMode int

// The outage modes.
const (
	// FallBack, the default, has each process go on from what it last read, and write back later.
	FallBack OutageMode = iota
	// FailOpen admits every request that could ever fit.
	FailOpen
	// FailClosed returns [ratelimit.ErrUnavailable], which the middleware answers with a 503.
	FailClosed
)

// WithOutage sets the outage mode.
func WithOutage(mode OutageMode) Option { return func(s *settings) { s.Mode = remote.Mode(mode) } }

// SQLite returns a store in a SQLite database, which stays yours to close. It creates its tables if they
// are missing, and checks that it can write to them. The context is only for that.
func SQLite(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	// SQLite has one writer at a time, so a second sender would only make the batches smaller.
	config := remote.Config{Name: "SQLite", Timeout: 30 * time.Second, Senders: 1}
	return open(ctx, db, config, opts, func(s *settings) dialect { return sqlite{s.table} })
}

// Postgres returns a store in a database of PostgreSQL 13 or later. Otherwise it works like [SQLite].
func Postgres(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	config := remote.Config{Name: "PostgreSQL", Timeout: 5 * time.Second, Senders: 2}
	return open(ctx, db, config, opts, func(s *settings) dialect { return newPostgres(s.table, s.Timeout) })
}

// tableName leaves room for a suffix within PostgreSQL's 63 bytes.
var tableName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,49}$`)

func open(ctx context.Context, db *sql.DB, config remote.Config, opts []Option, dialectOf func(*settings) dialect) (*Store, error) {
	s := settings{Config: config, table: "ratelimit"}
	s.HotKeys, s.Unavailable = true, ratelimit.ErrUnavailable
	for _, opt := range opts {
		opt(&s)
	}
	if db == nil {
		return nil, errors.New("sqlstore: the database is nil")
	}
	if !tableName.MatchString(s.table) {
		return nil, fmt.Errorf("sqlstore: the table's name %.60q is not 1 to 50 of a-z, 0-9 and _, with no digit first", s.table)
	}
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	d := newDriver(db, dialectOf(&s), s.table)
	if err := d.setUp(ctx, max(s.Timeout, 30*time.Second)); err != nil {
		return nil, fmt.Errorf("sqlstore: setting up the %s table %q: %w", s.Name, s.table, err)
	}
	store := remote.New(d, s.Config)
	if err := store.Check(ctx, func() []int { return []int{0} }); err != nil {
		return nil, fmt.Errorf("sqlstore: writing to the %s table %q: %w", s.Name, s.table, err)
	}
	return &Store{engine.NewHandle(store), store}, nil
}

// Flush gives back the units that were charged in advance, and returns once the database has all that was
// admitted and settled during an outage. Call it before the process exits. The store stays usable.
func (s *Store) Flush(ctx context.Context) error { return s.remote.Flush(ctx) }

// Stats reports whether there is an outage. Its counts are those of the local copy that an outage starts from.
func (s *Store) Stats() (stats ratelimit.Stats) {
	stats.Keys, stats.Bytes, stats.Evictions, stats.Outage = s.remote.Stats()
	return stats
}
