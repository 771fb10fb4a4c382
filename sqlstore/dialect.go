package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// This file says what the store needs of a database, and runs a transaction on any.

// id is the primary key of a row.
type id [16]byte

// stored is a row as the table has it.
type stored struct {
	id      id
	state   []byte
	expires int64 // in Unix microseconds, by the database's clock
}

// dialect is the SQL of one database, for one table.
type dialect interface {
	// begin starts a transaction, and returns once no other can change the rows with these ids or add them.
	begin(ctx context.Context, conn *sql.Conn, ids []id) error
	// load returns the rows that exist, and the time in Unix microseconds.
	load(ctx context.Context, conn *sql.Conn, ids []id) (rows []stored, now int64, err error)
	save(ctx context.Context, conn *sql.Conn, rows []stored) error
	remove(ctx context.Context, conn *sql.Conn, ids []id) error
	// scan returns the first n rows after an id, without their states.
	scan(ctx context.Context, conn *sql.Conn, after id, n int) ([]stored, error)

	// hasTable is a query for whether the table with the name in its parameter exists.
	hasTable() string
	createTable() string

	// isLocked reports whether err only says that another connection has a lock.
	isLocked(err error) bool
	// isTimeout reports whether err is the database's answer to a transaction that took too long.
	isTimeout(err error) bool
	// isTransient reports whether a retry may soon succeed.
	isTransient(err error) bool
	// fixFor returns how to fix the mistake in the set-up that err shows, or "".
	fixFor(err error) string
}

// transact runs work in a transaction that has the rows with these ids to itself.
func (d *driver) transact(ctx context.Context, conn *sql.Conn, ids []id, work func() error) error {
	mayBeOpen := true
	defer func() {
		if mayBeOpen {
			rollBack(ctx, conn)
		}
	}()
	if err := d.begin(ctx, conn, ids); err != nil {
		mayBeOpen = !d.isLocked(err)
		return err
	}
	if err := work(); err != nil {
		return err
	}
	// Only the commit is retried. While it waits for SQLite's readers it keeps new ones out, so it gets its turn.
	err := retry(ctx, d.isLocked, func() error { return exec(ctx, conn, "COMMIT") })
	mayBeOpen = err != nil
	return err
}

// rollBack ends any transaction on conn, even if ctx has ended. If it cannot, it closes the connection:
// back in the pool, the transaction would take in the application's own statements.
func rollBack(ctx context.Context, conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if exec(ctx, conn, "ROLLBACK") != nil {
		_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn })
	}
}

// retry calls try until that succeeds, or fails with an error for which isWorthIt is false, or ctx ends.
func retry(ctx context.Context, isWorthIt func(error) bool, try func() error) error {
	// The pauses stay short, because SQLite's lock goes to whoever asks at the right moment.
	const firstPause, longestPause = 200 * time.Microsecond, 50 * time.Millisecond
	start := time.Now()
	for {
		err := try()
		if err == nil || ctx.Err() != nil || !isWorthIt(err) {
			return err
		}
		time.Sleep(rand.N(min(firstPause+time.Since(start)/20, longestPause)))
		if ctx.Err() != nil {
			return errors.Join(ctx.Err(), err)
		}
	}
}

func exec(ctx context.Context, conn *sql.Conn, statement string, args ...any) error {
	_, err := conn.ExecContext(ctx, statement, args...)
	return err
}

// query appends the rows of a query for an id, a state and an expiry.
func query(ctx context.Context, conn *sql.Conn, to []stored, statement string, args ...any) ([]stored, error) {
	rows, err := conn.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var row stored
	var key sql.RawBytes
	for rows.Next() {
		if err := rows.Scan(&key, &row.state, &row.expires); err != nil {
			return nil, err
		}
		if len(key) != len(row.id) {
			return nil, fmt.Errorf("the table has a row that is not this store's, with an id of %d bytes", len(key))
		}
		row.id = id(key)
		to = append(to, row)
	}
	return to, rows.Err()
}
