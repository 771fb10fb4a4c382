package sqlstore

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file runs each batch in one transaction.

const micro = int64(time.Microsecond)

// driver is a remote.Driver with one shard.
type driver struct {
	dialect
	db      *sql.DB
	table   string
	sweeper *sweeper
	// awaitingPool counts the batches that wait for a connection.
	awaitingPool atomic.Int32
}

func newDriver(db *sql.DB, dialect dialect, table string) *driver {
	return &driver{dialect: dialect, db: db, table: table, sweeper: newSweeper()}
}

func idOf(text string) id {
	sum := sha256.Sum256([]byte(text))
	return id(sum[:])
}

// idOfOp returns the id of the row for op's key and limit.
func idOfOp(op *remote.Op) id {
	key := op.Binding.(id)
	subtle.XORBytes(key[:], key[:], op.Digest[:])
	return key
}

func (*driver) Bind(spec *store.Spec) (any, error) {
	return idOf(spec.ID), nil
}

func (*driver) Tick() time.Duration      { return time.Microsecond }
func (*driver) IsSharded() bool          { return false }
func (*driver) Shard(*remote.Digest) int { return 0 }
func (*driver) Node(int) string          { return "" }
func (*driver) CanBeBrief() bool         { return false }

// Turnover keeps changing while a batch waits for a full pool. Package database/sql does not show whether
// the pool's other users get answers, so it assumes that they do.
func (d *driver) Turnover(int) int64 {
	if pool := d.db.Stats(); pool.MaxOpenConnections == 0 || pool.InUse < pool.MaxOpenConnections || d.awaitingPool.Load() == 0 {
		return 0
	}
	return time.Now().UnixNano()
}

func (d *driver) Send(ctx context.Context, b *remote.Batch) error {
	return d.explain(retry(ctx, d.isTransient, func() error {
		err := d.try(ctx, b)
		if err != nil {
			b.NoteTrouble(err)
		}
		if d.isTimeout(err) {
			b.NoteWaiting()
		}
		return err
	}))
}

// try makes one attempt at b. An earlier one may have been committed, although it seemed to fail.
func (d *driver) try(ctx context.Context, b *remote.Batch) error {
	d.awaitingPool.Add(1)
	conn, err := d.db.Conn(ctx)
	d.awaitingPool.Add(-1)
	if err != nil {
		return err
	}
	defer conn.Close()
	expired, err := d.sweeper.next(ctx, conn, d.dialect)
	if err != nil {
		return err
	}
	t := newTransaction(b, expired)
	var replies []remote.Reply
	err = d.transact(ctx, conn, t.ids, func() error {
		b.NoteProgress() // The wait for the locks was no silence.
		rows, now, err := d.load(ctx, conn, t.ids)
		if err != nil {
			return err
		}
		b.NoteProgress()
		t.read(rows, now)
		replies = t.run(b)
		return d.write(ctx, conn, t, b.IsTrial)
	})
	if err != nil {
		return err
	}
	copy(b.Replies, replies)
	b.StoreTime = t.now * micro
	d.sweeper.note(t.added, t.now)
	return nil
}

// write stores what t has changed.
func (d *driver) write(ctx context.Context, conn *sql.Conn, t *transaction, isTrial bool) error {
	saved, removed := t.changes()
	if len(removed) > 0 || isTrial { // A trial also tests the right to delete.
		if err := d.remove(ctx, conn, append(removed, id{})); err != nil {
			return err
		}
	}
	if len(saved) == 0 {
		return nil
	}
	return d.save(ctx, conn, saved)
}

// explain returns err, as a remote.Mistake if retrying cannot fix it.
func (d *driver) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case isClosed(err):
		return fmt.Errorf("%w: %w", remote.ErrClosed, err)
	case d.fixFor(err) != "":
		return &remote.Mistake{Cause: err, Fix: d.fixFor(err)}
	}
	return err
}

// isClosed reports whether err is that of a closed sql.DB, which database/sql does not export.
func isClosed(err error) bool { return says(err, "sql: database is closed") }
