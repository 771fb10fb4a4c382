package main

import (
	"database/sql"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/tools/pgtest"
)

// This file races package sqlstore with one statement for each decision, on the same database.

func init() { register(45, "SQL", sqlTables) }

// upsert is a monthly quota as people write it by hand.
const upsert = `INSERT INTO usage (key, period, used) VALUES ($1, $2, 1) ON CONFLICT (key) DO UPDATE
	SET used = CASE WHEN usage.period = excluded.period THEN usage.used + 1 ELSE 1 END, period = excluded.period RETURNING used`

func sqlTables() {
	for _, name := range []string{"SQLite", "SQLite with WAL", "PostgreSQL"} {
		for _, n := range []int{10_000, 1_000_000} {
			rows := []row{{fmt.Sprintf("%s, %s rows, 64 callers", name, count(n)), 64, 2}, {fmt.Sprintf("%s, %s rows, 1 caller", name, count(n)), 1, 2}}
			if rows[0].wanted() || rows[1].wanted() {
				inScope(func(s *scope) {
					contenders := sqlContenders(s, name, n)
					rows[0].race(contenders...)
					rows[1].race(contenders...)
				})
			}
		}
	}
}

// sqlContenders fills a new database with n keys for each. Every commit waits for the disk.
func sqlContenders(s *scope, name string, n int) []contender {
	// These pools are the statement's best case: SQLite has one writer, and PostgreSQL commits in groups.
	driver, source, pool, newStore := "sqlite", filepath.Join(s.TempDir(), "limits.db"), 1, sqlstore.SQLite
	switch name {
	case "SQLite with WAL":
		source += "?_pragma=journal_mode(wal)&_pragma=synchronous(full)"
	case "PostgreSQL":
		driver, source, pool, newStore = "pgx", pgtest.URL("postgres", pgtest.Start(s).Addr), 64, sqlstore.Postgres
	}
	db := must(sql.Open(driver, source))
	s.Cleanup(func() { check(db.Close()) })
	db.SetMaxOpenConns(pool)
	db.SetMaxIdleConns(pool)

	keys := texts(n, func(i int) string { return fmt.Sprint("customer-", i*7919%n) })
	store := must(newStore(ctx, db, sqlstore.WithoutHotKeys(), sqlstore.WithTimeout(time.Minute)))
	admit := verdict(must(ratelimit.NewCalendarWindow(1e9, ratelimit.Month, time.UTC, ratelimit.WithName("calls"), ratelimit.WithStore(store),
		ratelimit.WithLogger(slog.New(slog.NewTextHandler(fatalWriter{}, nil))))))
	const fillers = 500
	calls := make([]func(), fillers)
	for i := range calls {
		calls[i] = cycle(keys[i*n/fillers:(i+1)*n/fillers], 0, func(key string) { admit(key) })
	}
	round(calls, n/fillers)

	must(db.Exec("CREATE TABLE usage (key text PRIMARY KEY, period integer NOT NULL, used bigint NOT NULL)"))
	must(db.Exec(fmt.Sprintf(`INSERT INTO usage WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < %d)
		SELECT 'customer-' || i, 1, 1 FROM n`, n)))
	if driver == "pgx" {
		must(db.Exec("VACUUM ANALYZE"))
	}
	statement := must(db.Prepare(upsert))
	racing := func(call func(string)) func() func(int) func() {
		return func() func(int) func() {
			return func(worker int) func() { return cycle(keys[worker*n/64:(worker+1)*n/64], 0, call) }
		}
	}
	return []contender{
		{"sqlstore", false, racing(func(key string) { admit(key) })},
		{"a statement for each", true, racing(func(key string) { check(statement.QueryRow(key, 1).Scan(new(int64))) })},
	}
}
