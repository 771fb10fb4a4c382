package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"
	_ "time/tzdata"

	"github.com/ratelimit/ratelimit"
)

// These examples keep quotas that are billed.

func ExampleNewCalendarWindow() {
	berlin := must(time.LoadLocation("Europe/Berlin"))
	monthly := must(ratelimit.NewCalendarWindow(10_000, ratelimit.Month, berlin))

	usage := must(ratelimit.ReadUsage(context.Background(), monthly, "alice"))
	fmt.Println("resets on day", usage.End.Format("2 at 15:04"), "in", usage.End.Location())
	// Output: resets on day 1 at 00:00 in Europe/Berlin
}

// Each customer has its own quota and billing date.
func ExampleResize() {
	type customer struct {
		quota    int64
		signedUp time.Time
	}
	customers := map[string]customer{
		"alice": {5000, time.Date(2026, time.January, 31, 10, 0, 0, 0, time.UTC)},
		"bob":   {200, time.Date(2026, time.June, 15, 8, 30, 0, 0, time.UTC)},
	}
	// A real server authenticates the customer first.
	customerOf := func(r *http.Request) customer { return customers[r.Header.Get("X-Customer")] }

	monthly := must(ratelimit.NewCalendarWindow(1000, ratelimit.Month, time.UTC))
	limit := ratelimit.Enforce(func(r *http.Request) []ratelimit.Rule {
		c := customerOf(r)
		own := must(ratelimit.Resize(monthly, c.quota, ratelimit.WithAnchor(c.signedUp)))
		return []ratelimit.Rule{{Limiter: own}}
	}, ratelimit.WithKey(ratelimit.KeyByHeader("X-Customer")))

	show(limit(helloHandler), "/", "X-Customer", "alice")
	show(limit(helloHandler), "/", "X-Customer", "bob")
	// Output:
	// 200, 4999 of 5000 left
	// 200, 199 of 200 left
}

// A month that has no 31st uses its last day.
func ExampleWithAnchor() {
	clock := stoppedClock()
	signedUp := time.Date(2026, time.January, 31, 10, 0, 0, 0, time.UTC)
	monthly := must(ratelimit.NewCalendarWindow(1000, ratelimit.Month, time.UTC,
		ratelimit.WithAnchor(signedUp), ratelimit.WithClock(clock)))

	for range 3 {
		end := must(ratelimit.ReadUsage(context.Background(), monthly, "alice")).End
		fmt.Println("resets on", end.Format("2 January at 15:04"))
		clock.Advance(end.Sub(clock.Now()))
	}
	// Output:
	// resets on 28 February at 10:00
	// resets on 31 March at 10:00
	// resets on 30 April at 10:00
}

func ExampleReadUsage() {
	ctx := context.Background()
	monthly := must(ratelimit.NewCalendarWindow(1000, ratelimit.Month, time.UTC, ratelimit.WithClock(stoppedClock())))
	job := must(ratelimit.Reserve(ctx, monthly, "alice", 100))
	if err := job.Settle(ctx, 1200); err != nil {
		log.Print(err)
	}

	usage := must(ratelimit.ReadUsage(ctx, monthly, "alice"))
	fmt.Println(usage.Used, "of", usage.Limit, "used in", usage.Start.Month())
	fmt.Println(usage.Over, "over the quota")
	// Output:
	// 1200 of 1000 used in February
	// 200 over the quota
}

func ExampleEvent_Crossed() {
	monthly := must(ratelimit.NewCalendarWindow(10, ratelimit.Month, time.UTC, ratelimit.WithClock(stoppedClock())))
	limit := ratelimit.Middleware(monthly, ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) {
		if e.Crossed(0.8) {
			fmt.Println("80% is used, and", e.Decision.Remaining, "requests are left")
		}
	}))

	for range 10 {
		respond(limit(helloHandler), "GET", "/")
	}
	// Output: 80% is used, and 2 requests are left
}
