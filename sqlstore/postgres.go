package sqlstore

import (
	"context"
	"database/sql"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file is the dialect of PostgreSQL.
//
// A row that does not exist yet cannot be locked, so a transaction takes an advisory lock for each id.
// All take them in one order, which rules out deadlocks. Lists travel as the text of an array, because
// the drivers have no other form in common.

type postgres struct {
	table string
	// opening starts a transaction.
	opening string
}

func newPostgres(table string, timeout time.Duration) postgres {
	patience := strconv.FormatInt(min(max(timeout/2, 250*time.Millisecond), time.Hour).Milliseconds(), 10)
	return postgres{table, "BEGIN ISOLATION LEVEL READ COMMITTED; " +
		// A process that stalls or is cut off loses its locks.
		"SET LOCAL idle_in_transaction_session_timeout = " + patience + "; " +
		// A plan that was made while the table was small would read all of it for each batch.
		"SET LOCAL enable_seqscan = off; SET LOCAL plan_cache_mode = force_generic_plan; " +
		// A long wait for locks ends with an error, which shows that the server is there. It also takes
		// the transactions of cut-off processes out of the queue, where each would stall the others in turn.
		"SET LOCAL statement_timeout = " + patience + "; "}
}

func (p postgres) begin(ctx context.Context, conn *sql.Conn, ids []id) error {
	locks := make([]int64, len(ids))
	for i := range ids {
		locks[i] = int64(binary.BigEndian.Uint64(ids[i][:]))
	}
	slices.Sort(locks)
	// Without parameters, the statements can share a round trip.
	return exec(ctx, conn, p.opening+"SELECT count(pg_advisory_xact_lock(n)) FROM unnest('"+array(locks, appendInt)+"'::bigint[]) n; "+
		"SET LOCAL statement_timeout = DEFAULT")
}

func (p postgres) load(ctx context.Context, conn *sql.Conn, ids []id) (rows []stored, now int64, err error) {
	// The time comes as the expiry of a row with the zero id.
	rows, err = query(ctx, conn, make([]stored, 0, len(ids)+1), `SELECT uuid_send(id), state, expires FROM "`+p.table+`" WHERE id = ANY($1::text::uuid[])
		UNION ALL SELECT decode(repeat('0', 32), 'hex'), NULL, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint`, array(ids, appendID))
	if err != nil {
		return nil, 0, err
	}
	i := slices.IndexFunc(rows, func(row stored) bool { return row.id == id{} })
	now = rows[i].expires
	return slices.Delete(rows, i, i+1), now, nil
}

func (p postgres) save(ctx context.Context, conn *sql.Conn, rows []stored) error {
	return exec(ctx, conn, `INSERT INTO "`+p.table+`" (id, state, expires)
		SELECT id, decode(state, 'hex'), expires FROM unnest($1::text::uuid[], $2::text::text[], $3::text::bigint[]) AS new (id, state, expires)
		ON CONFLICT (id) DO UPDATE SET state = excluded.state, expires = excluded.expires`,
		array(rows, func(text []byte, row stored) []byte { return appendID(text, row.id) }),
		array(rows, func(text []byte, row stored) []byte { return hex.AppendEncode(text, row.state) }),
		array(rows, func(text []byte, row stored) []byte { return appendInt(text, row.expires) }))
}

func (p postgres) remove(ctx context.Context, conn *sql.Conn, ids []id) error {
	return exec(ctx, conn, `DELETE FROM "`+p.table+`" WHERE id = ANY($1::text::uuid[])`, array(ids, appendID))
}

func (p postgres) scan(ctx context.Context, conn *sql.Conn, after id, n int) ([]stored, error) {
	return query(ctx, conn, nil, `SELECT uuid_send(id), NULL::bytea, expires FROM "`+p.table+`" WHERE id > $1::text::uuid ORDER BY id LIMIT `+strconv.Itoa(n),
		hex.EncodeToString(after[:]))
}

// array returns the text of an array whose items need no quotes.
func array[T any](items []T, appendItem func([]byte, T) []byte) string {
	text := append(make([]byte, 0, 64*len(items)+2), '{')
	for i, item := range items {
		if i > 0 {
			text = append(text, ',')
		}
		text = appendItem(text, item)
	}
	return string(append(text, '}'))
}

func appendID(text []byte, key id) []byte   { return hex.AppendEncode(text, key[:]) }
func appendInt(text []byte, n int64) []byte { return strconv.AppendInt(text, n, 10) }

func (postgres) hasTable() string { return "SELECT to_regclass(quote_ident($1)) IS NOT NULL" }

// createTable leaves room in each page, so that an update need not touch the index.
func (p postgres) createTable() string {
	return `CREATE TABLE "` + p.table + `" (id uuid PRIMARY KEY, state bytea NOT NULL, expires bigint NOT NULL) WITH (fillfactor = 70)`
}

// hasCode reports whether err comes from the server, with a code that starts with one of these.
func hasCode(err error, prefixes ...string) bool {
	var answer interface{ SQLState() string }
	return errors.As(err, &answer) && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(answer.SQLState(), prefix) })
}

func (postgres) isLocked(error) bool { return false }

// isTimeout is true of the two timeouts in the opening.
func (postgres) isTimeout(err error) bool { return hasCode(err, "57014", "25P03") }

// isTransient is true of a lost connection, a restart, a transaction that was cancelled, and a server with no
// connection to spare. The codes are in appendix A of PostgreSQL's manual.
func (postgres) isTransient(err error) bool {
	isFromNetwork := !hasCode(err, "") && !isClosed(err)
	return isFromNetwork || hasCode(err, "08", "57", "40", "25P03", "55P03", "53300")
}

func (p postgres) fixFor(err error) string {
	switch {
	case hasCode(err, "28"):
		return "give the driver the name and the password of a PostgreSQL user"
	case hasCode(err, "3D"):
		return "give the driver a database that exists"
	case hasCode(err, "42501", "3F"):
		return fmt.Sprintf("the user needs SELECT, INSERT, UPDATE and DELETE on %[1]s and SELECT on %[1]s_schema, or CREATE on a schema to make them", p.table)
	case hasCode(err, "42P01"):
		return "the table has been dropped, so make a new store"
	case !hasCode(err, "") && says(err, "syntax error"):
		return "sqlstore.Postgres needs a PostgreSQL database"
	}
	return ""
}
