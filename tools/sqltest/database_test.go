// Package sqltest_test runs package sqlstore on real SQLite and PostgreSQL. It is here so that the library's
// own module needs no driver.
package sqltest_test

import (
	"context"
	"database/sql"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/tools/pgtest"
)

// longWindow restores nothing while a test runs.
const longWindow = 365 * 24 * time.Hour

var unlogged = ratelimit.WithLogger(slog.New(slog.DiscardHandler))

// database is an empty database of one test.
type database struct {
	*testing.T
	driver, source string
	server         *pgtest.Server // nil for SQLite
}

// Most tests are not about durability, and so do not wait for the disk.
func newSQLite(t *testing.T) *database {
	return &database{T: t, driver: "sqlite", source: filepath.Join(t.TempDir(), "limits.db") + "?_pragma=synchronous(off)&_pragma=journal_mode(wal)"}
}

func newPostgres(t *testing.T) *database {
	server := pgtest.Start(t, "fsync=off")
	return &database{t, "pgx", pgtest.URL("postgres", server.Addr), server}
}

func onEach(t *testing.T, test func(*database)) {
	t.Parallel()
	for name, newDatabase := range map[string]func(*testing.T) *database{"SQLite": newSQLite, "PostgreSQL": newPostgres} {
		t.Run(name, func(t *testing.T) { test(newDatabase(t)) })
	}
}

// open returns a new handle, which is closed with the test.
func (d *database) open() *sql.DB {
	db, err := sql.Open(d.driver, d.source)
	require.NoError(d, err)
	d.Cleanup(func() { db.Close() })
	return db
}

func storeOn(ctx context.Context, driver string, db *sql.DB, opts ...sqlstore.Option) (*sqlstore.Store, error) {
	if driver == "sqlite" {
		return sqlstore.SQLite(ctx, db, opts...)
	}
	return sqlstore.Postgres(ctx, db, opts...)
}

// store returns a store on a handle of its own, as another process would have.
func (d *database) store(opts ...sqlstore.Option) *sqlstore.Store {
	d.Helper()
	store, err := storeOn(d.Context(), d.driver, d.open(), opts...)
	require.NoError(d, err)
	d.Cleanup(func() { d.flush(store) })
	return store
}

// strict returns a store that can neither hide a failure behind the fallback, nor take a busy test machine
// for an outage.
func (d *database) strict(opts ...sqlstore.Option) *sqlstore.Store {
	return d.store(append(opts, sqlstore.WithOutage(sqlstore.FailClosed), sqlstore.WithTimeout(30*time.Second))...)
}

func (d *database) flush(store *sqlstore.Store) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	require.NoError(d, store.Flush(ctx))
}

func (d *database) exec(statement string) {
	d.Helper()
	_, err := d.open().Exec(statement)
	require.NoError(d, err)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func yearly(store ratelimit.Store, name string, quota int64) ratelimit.Limiter {
	return must(ratelimit.NewSlidingCounter(quota, longWindow, ratelimit.WithStore(store), ratelimit.WithName(name), unlogged))
}

func left(l ratelimit.Limiter, key string) int64 {
	return must(l.Take(context.Background(), key, 0)).Remaining
}
