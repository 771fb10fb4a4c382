package main

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// This file opens the database of customers, and the store of counters.

func openDatabase(path string) (*sql.DB, error) {
	// With WAL, reading a customer does not wait for a charge's commit.
	return sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)")
}

type flushingStore interface {
	ratelimit.Store
	Flush(context.Context) error
}

// openStore returns a store in Redis if there is an address for that, and otherwise one in db.
func openStore(ctx context.Context, db *sql.DB, redisAddr string) (flushingStore, error) {
	if redisAddr == "" {
		return sqlstore.SQLite(ctx, db)
	}
	store := redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr}))
	return store, store.Check(ctx)
}

// flush writes the changes that this server has not sent to the store yet.
func flush(store flushingStore) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := store.Flush(ctx); err != nil {
		slog.Error("some usage has not been stored", "error", err)
	}
}
