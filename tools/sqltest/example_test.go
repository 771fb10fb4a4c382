package sqltest_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// A monthly quota in a SQLite file survives a restart of the program.
func Example() {
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	ctx, clock := context.Background(), ratelimittest.NewClock(time.Date(2027, time.March, 15, 0, 0, 0, 0, time.UTC))

	runProgram := func() {
		db := must(sql.Open("sqlite", filepath.Join(dir, "limits.db")))
		defer db.Close()
		store := must(sqlstore.SQLite(ctx, db))
		lim := must(ratelimit.NewCalendarWindow(10_000, ratelimit.Month, time.UTC,
			ratelimit.WithName("calls"), ratelimit.WithStore(store), ratelimit.WithClock(clock)))

		d := must(lim.Take(ctx, "customer-1", 4000))
		fmt.Println("allowed:", d.Allowed, "left:", d.Remaining)
		if err := store.Flush(ctx); err != nil {
			fmt.Println(err)
		}
	}
	for range 3 {
		runProgram()
	}
	// Output:
	// allowed: true left: 6000
	// allowed: true left: 2000
	// allowed: false left: 2000
}
