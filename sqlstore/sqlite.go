package sqlstore

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file is the dialect of SQLite. A transaction locks the whole file, and the clock is this machine's.

type sqlite struct{ table string }

// rowsInStatement keeps a statement within the 999 parameters that any build allows.
const rowsInStatement = 333

func (sqlite) begin(ctx context.Context, conn *sql.Conn, _ []id) error {
	return exec(ctx, conn, "BEGIN IMMEDIATE")
}

func (s sqlite) load(ctx context.Context, conn *sql.Conn, ids []id) (rows []stored, now int64, err error) {
	for some := range slices.Chunk(ids, rowsInStatement) {
		condition, args := isAmong(some)
		rows, err = query(ctx, conn, rows, `SELECT id, state, expires FROM "`+s.table+`" WHERE `+condition, args...)
		if err != nil {
			return nil, 0, err
		}
	}
	return rows, sysclock.Now() / int64(time.Microsecond), nil
}

func (s sqlite) save(ctx context.Context, conn *sql.Conn, rows []stored) error {
	for some := range slices.Chunk(rows, rowsInStatement) {
		args := make([]any, 0, 3*len(some))
		for i := range some {
			args = append(args, some[i].id[:], some[i].state, some[i].expires)
		}
		values := strings.Repeat(",(?,?,?)", len(some))[1:]
		if err := exec(ctx, conn, `REPLACE INTO "`+s.table+`" (id, state, expires) VALUES `+values, args...); err != nil {
			return err
		}
	}
	return nil
}

func (s sqlite) remove(ctx context.Context, conn *sql.Conn, ids []id) error {
	for some := range slices.Chunk(ids, rowsInStatement) {
		condition, args := isAmong(some)
		if err := exec(ctx, conn, `DELETE FROM "`+s.table+`" WHERE `+condition, args...); err != nil {
			return err
		}
	}
	return nil
}

func isAmong(ids []id) (condition string, args []any) {
	args = make([]any, len(ids))
	for i := range ids {
		args[i] = ids[i][:]
	}
	return "id IN (" + strings.Repeat(",?", len(ids))[1:] + ")", args
}

func (s sqlite) scan(ctx context.Context, conn *sql.Conn, after id, n int) ([]stored, error) {
	return query(ctx, conn, nil, `SELECT id, NULL, expires FROM "`+s.table+`" WHERE id > ? ORDER BY id LIMIT `+strconv.Itoa(n), after[:])
}

func (sqlite) hasTable() string { return "SELECT count(*) > 0 FROM sqlite_master WHERE name = ?" }

func (s sqlite) createTable() string {
	return `CREATE TABLE "` + s.table + `" (id BLOB PRIMARY KEY, state BLOB NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID`
}

// says reports whether the text of err has one of the phrases. The drivers have no error type in common,
// but all pass on SQLite's own words.
func says(err error, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

func (sqlite) isLocked(err error) bool {
	return says(err, "database is locked", "table is locked", "schema is locked")
}

func (sqlite) isTimeout(error) bool { return false }

func (s sqlite) isTransient(err error) bool { return s.isLocked(err) }

func (sqlite) fixFor(err error) string {
	switch {
	case says(err, "no such table"):
		return "the table has been dropped, or the database is :memory: and needs db.SetMaxOpenConns(1)"
	case says(err, "readonly database", "unable to open database"):
		return "the process must be able to write to the database's file and its directory"
	case says(err, "syntax error"):
		return "sqlstore.SQLite needs a SQLite database"
	}
	return ""
}
