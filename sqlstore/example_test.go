package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// The program imports a driver, such as modernc.org/sqlite.
func ExampleSQLite() {
	db, err := sql.Open("sqlite", "limits.db")
	if err != nil {
		log.Fatal(err)
	}
	if err := charge(context.Background(), db); err != nil {
		log.Fatal(err)
	}
}

func charge(ctx context.Context, db *sql.DB) error {
	store, err := sqlstore.SQLite(ctx, db) // or sqlstore.Postgres
	if err != nil {
		return err // It could not create its tables, or write to them.
	}
	lim, err := ratelimit.NewCalendarWindow(10_000, ratelimit.Month, time.UTC,
		ratelimit.WithName("calls"), ratelimit.WithStore(store))
	if err != nil {
		return err
	}
	d, err := lim.Take(ctx, "customer-1", 1)
	if err != nil {
		return err
	}
	fmt.Println(d.Remaining, "calls left this month")
	return store.Flush(ctx)
}
