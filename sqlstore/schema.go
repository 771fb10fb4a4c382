package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"time"
)

// This file creates the tables, and checks their version.

// schemaVersion covers the table's columns, its ids and the encoding of its states.
const schemaVersion = 1

// setUp creates any missing tables. The wait bounds how long it waits for other processes that do the same.
func (d *driver) setUp(ctx context.Context, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	isWorthRetrying := func(err error) bool { return d.isLocked(err) || d.isTimeout(err) }
	return d.explain(retry(ctx, isWorthRetrying, func() error {
		conn, err := d.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return d.transact(ctx, conn, []id{idOf("schema")}, func() error { return d.createTables(ctx, conn) })
	}))
}

// createTables checks for each table before it creates it, so that a user without the right to create
// tables can use existing ones.
func (d *driver) createTables(ctx context.Context, conn *sql.Conn) error {
	unlessThere := func(table string, statements ...string) error {
		var exists bool
		err := conn.QueryRowContext(ctx, d.hasTable(), table).Scan(&exists)
		for i := 0; i < len(statements) && err == nil && !exists; i++ {
			err = exec(ctx, conn, statements[i])
		}
		return err
	}
	versions := `"` + d.table + `_schema"`
	err := unlessThere(d.table+"_schema", "CREATE TABLE "+versions+" (version integer NOT NULL)",
		"INSERT INTO "+versions+" VALUES ("+strconv.Itoa(schemaVersion)+")")
	if err != nil {
		return err
	}
	var version int64
	if err := conn.QueryRowContext(ctx, "SELECT coalesce(max(version), 0) FROM "+versions).Scan(&version); err != nil {
		return err
	}
	switch {
	case version > schemaVersion:
		return fmt.Errorf("it has schema version %d, which is newer than this release's %d: upgrade the program", version, schemaVersion)
	case version < schemaVersion:
		return fmt.Errorf("the table %s has no version in it, and should have %d", versions, schemaVersion)
	}
	return unlessThere(d.table, d.createTable())
}
