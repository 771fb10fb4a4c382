package sqltest_test

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/tools/pgtest"
)

// This file tests a database that is busy, gone or wrongly set up.

// spent returns a limiter on store, whose key "k" another process has spent.
func (d *database) spent(store ratelimit.Store) ratelimit.Limiter {
	must(yearly(d.strict(), "api", 5).Take(d.Context(), "k", 5))
	return yearly(store, "api", 5)
}

func TestABusySQLiteFileIsWaitedFor(t *testing.T) {
	t.Parallel()
	for _, holding := range []string{"BEGIN EXCLUSIVE", "BEGIN IMMEDIATE", "BEGIN; SELECT count(*) FROM ratelimit"} {
		d := newSQLite(t).withDefaults()
		store := d.store()
		l, other := d.spent(store), must(d.open().Conn(t.Context()))
		must(other.ExecContext(t.Context(), holding))
		time.AfterFunc(300*time.Millisecond, func() { must(other.ExecContext(context.Background(), "COMMIT")) })
		assert.True(t, must(l.Take(t.Context(), "another", 1)).Allowed)
		assert.False(t, must(l.Take(t.Context(), "k", 1)).Allowed)
		assert.EqualValues(t, 4, left(yearly(d.strict(), "api", 5), "another"), holding)
	}
}

func TestACommitThatTimesOutLeavesNoTransactionInThePool(t *testing.T) {
	t.Parallel()
	d := newSQLite(t).withDefaults()
	d.exec("CREATE TABLE orders (id INTEGER)")
	db := d.open()
	db.SetMaxOpenConns(1)
	store := must(sqlstore.SQLite(t.Context(), db, sqlstore.WithTimeout(200*time.Millisecond)))
	reader := must(d.open().Conn(t.Context()))
	must(reader.ExecContext(t.Context(), "BEGIN; SELECT count(*) FROM ratelimit"))
	must(yearly(store, "api", 5).Take(t.Context(), "k", 1))
	require.True(t, store.Stats().Outage)
	application := must(db.Conn(t.Context()))
	must(reader.ExecContext(t.Context(), "COMMIT"))
	must(application.ExecContext(t.Context(), "INSERT INTO orders VALUES (1)"))
	require.NoError(t, application.Close())
	d.flush(store)
	var orders int
	require.NoError(t, reader.QueryRowContext(t.Context(), "SELECT count(*) FROM orders").Scan(&orders))
	assert.Equal(t, 1, orders)
	assert.EqualValues(t, 4, left(yearly(d.strict(), "api", 5), "k"))
}

func TestWaitingForTheApplicationsPoolIsNoOutage(t *testing.T) {
	onEach(t, func(d *database) {
		db := d.open()
		db.SetMaxOpenConns(1)
		l := d.spent(must(storeOn(d.Context(), d.driver, db, sqlstore.WithTimeout(200*time.Millisecond))))
		only := must(db.Conn(d.Context()))
		time.AfterFunc(600*time.Millisecond, func() { only.Close() })
		assert.False(d, must(l.Take(d.Context(), "k", 1)).Allowed)
	})
}

func TestPostgresComesAndGoes(t *testing.T) {
	t.Parallel()
	direct := newPostgres(t)
	witness := yearly(direct.strict(), "api", 100)

	t.Run("an outage goes on from the last state and is written back", func(t *testing.T) {
		d, link := direct.through(t, commits)
		store := d.store(sqlstore.WithTimeout(200 * time.Millisecond))
		l := yearly(store, "api", 100)
		must(l.Take(t.Context(), "k", 97))
		reservation := must(ratelimit.Reserve(t.Context(), l, "reserved", 10))
		link.LoseReplies(func() bool { link.Cut(); return true }) // The first call is committed, and never hears of it.
		passed := 0
		for range 20 {
			if must(l.Take(t.Context(), "k", 1)).Allowed {
				passed++
			}
		}
		assert.Equal(t, 3, passed)
		require.NoError(t, reservation.Settle(t.Context(), 60))
		_, err := ratelimit.ReadUsage(t.Context(), l, "k")
		require.ErrorIs(t, err, ratelimit.ErrUnavailable)
		d.recover(link, store)
		assert.EqualValues(t, 100, must(ratelimit.ReadUsage(t.Context(), witness, "k")).Used)
		assert.EqualValues(t, 40, left(witness, "reserved"))
	})
	t.Run("a process that is cut off in a transaction keeps no one waiting", func(t *testing.T) {
		d, link := direct.through(t, "pg_advisory_xact_lock")
		store, hasLocked := d.store(sqlstore.WithTimeout(4*time.Second)), make(chan struct{})
		link.LoseReplies(sync.OnceValue(func() bool {
			link.BlackHole()
			close(hasLocked)
			return false
		}))
		var cutOff sync.WaitGroup
		cutOff.Go(func() { must(yearly(store, "api", 100).Take(t.Context(), "locked", 1)) })
		<-hasLocked
		must(witness.Take(t.Context(), "locked", 1))
		assert.False(t, store.Stats().Outage, "the lock is free before its holder gives up")
		cutOff.Wait()
		d.recover(link, store)
		assert.EqualValues(t, 98, left(witness, "locked"))
	})
	t.Run("charges that outlive an outage stay open", func(t *testing.T) {
		d, link := direct.through(t, commits)
		store := d.store(sqlstore.WithTimeout(200 * time.Millisecond))
		logins := func(store ratelimit.Store) ratelimit.Limiter {
			return must(ratelimit.NewSlidingLog(4, longWindow, ratelimit.WithStore(store), ratelimit.WithName("login"), ratelimit.WithBan(time.Hour), unlogged))
		}
		link.Cut()
		limittest.OutliveAnOutage(t, logins(store), logins(direct.strict()), func() { d.recover(link, store) })
	})
	t.Run("a reservation of an outage is refunded after it", func(t *testing.T) {
		d, link := direct.through(t, commits)
		store := d.store(sqlstore.WithTimeout(200 * time.Millisecond))
		jobs := func(store ratelimit.Store) ratelimit.Limiter {
			return must(ratelimit.NewSlidingLog(100, longWindow, ratelimit.WithStore(store), ratelimit.WithName("jobs"), unlogged))
		}
		link.Cut()
		limittest.SettleAfterAnOutage(t, jobs(store), jobs(direct.strict()), func() { d.recover(link, store) })
	})
	t.Run("waiting for a key that other processes have locked is no outage", func(t *testing.T) {
		const timeout = time.Second
		var cutOff sync.WaitGroup
		defer cutOff.Wait()
		var stores []*sqlstore.Store
		var links []*testutil.Link
		for range 4 {
			d, link := direct.through(t, "pg_advisory_xact_lock")
			stores, links = append(stores, d.store(sqlstore.WithTimeout(timeout))), append(links, link)
			defer link.Restore()
		}
		waiter := direct.store(sqlstore.WithTimeout(timeout))
		// They are all cut off, and each that gets the lock holds it for half the timeout.
		hasLocked := make(chan struct{}, len(links))
		for i, link := range links {
			link.LoseReplies(sync.OnceValue(func() bool {
				link.BlackHole()
				hasLocked <- struct{}{}
				return false
			}))
			cutOff.Go(func() { must(yearly(stores[i], "api", 100).Take(t.Context(), "crowded", 1)) })
		}
		<-hasLocked
		time.Sleep(timeout / 10) // The others join the queue for the lock.
		for _, link := range links {
			link.BlackHole()
		}
		must(yearly(waiter, "api", 100).Take(t.Context(), "crowded", 1))
		assert.False(t, waiter.Stats().Outage)
	})
	t.Run("a restart within the timeout is no outage", func(t *testing.T) {
		direct.server.Restart()
		assert.False(t, must(witness.Take(t.Context(), "k", 1)).Allowed)
	})
}

func TestAMistakeIsNamedAtTheStart(t *testing.T) {
	t.Parallel()
	pg, lite := newPostgres(t), newSQLite(t)
	fails := func(cause string) func(*sqlstore.Store, error) {
		return func(_ *sqlstore.Store, err error) { assert.ErrorContains(t, err, cause) }
	}
	ctx := t.Context()
	fails("needs a SQLite database")(sqlstore.SQLite(ctx, pg.open()))
	fails("needs a PostgreSQL database")(sqlstore.Postgres(ctx, lite.open()))
	fails("is nil")(sqlstore.SQLite(ctx, nil))
	fails("table's name")(sqlstore.SQLite(ctx, lite.open(), sqlstore.WithTable(`a"; DROP TABLE users; --`)))
	fails("at least 16")(sqlstore.SQLite(ctx, lite.open(), sqlstore.WithSecret([]byte("short"))))
	fails("must be able to write")(sqlstore.SQLite(ctx, must(sql.Open("sqlite", t.TempDir()+"/missing/limits.db"))))
	lite.exec("CREATE TABLE users (name TEXT)")
	fails("no such column")(sqlstore.SQLite(ctx, lite.open(), sqlstore.WithTable("users")))

	as := func(user string) *sql.DB {
		return (&database{T: t, driver: "pgx", source: pgtest.URL(user, pg.server.Addr)}).open()
	}
	fails("the name and the password")(sqlstore.Postgres(ctx, as("stranger")))
	pg.exec("CREATE USER app; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	fails("CREATE on a schema")(sqlstore.Postgres(ctx, as("app")))
	pg.store()
	pg.exec("GRANT SELECT ON ratelimit_schema TO app")
	for right := range strings.SplitSeq("SELECT INSERT UPDATE DELETE", " ") {
		fails("the user needs")(sqlstore.Postgres(ctx, as("app")))
		pg.exec("GRANT " + right + " ON ratelimit TO app")
	}
	_, err := sqlstore.Postgres(ctx, as("app"))
	assert.NoError(t, err)
}
