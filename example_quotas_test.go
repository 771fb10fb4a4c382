package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func ExampleResize() {
	ctx, onClock := context.Background(), ratelimit.WithClock(ratelimittest.NewClock(time.Date(2027, 2, 10, 0, 0, 0, 0, time.UTC)))
	signedUp := time.Date(2026, 1, 31, 10, 0, 0, 0, time.UTC)

	calls := must(ratelimit.NewCalendarWindow(1000, ratelimit.Month, time.UTC, onClock))
	own := must(ratelimit.Resize(calls, 5000, ratelimit.WithAnchor(signedUp)))

	must(own.Take(ctx, "customer-1", 1200))
	usage := must(ratelimit.ReadUsage(ctx, own, "customer-1"))
	fmt.Println(usage.Used, "of", usage.Limit, "until", usage.End)
	// Output: 1200 of 5000 until 2027-02-28 10:00:00 +0000 UTC
}

func ExampleSpend() {
	tokens := must(ratelimit.NewSlidingLog(1000, time.Hour))
	limit := ratelimit.Enforce(always(ratelimit.Rule{Limiter: tokens, Estimate: true}),
		ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) {
			if e.Crossed(0.8) {
				fmt.Println("80% is used")
			}
		}))
	handler := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		chunks := 0
		for must(ratelimit.Spend(r.Context(), 30)).Allowed {
			chunks++
		}
		fmt.Println(chunks, "chunks were sent")
	}))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
	// Output:
	// 33 chunks were sent
	// 80% is used
}

func ExampleLiftBan() {
	ctx, lim := context.Background(), must(ratelimit.NewSlidingLog(5, time.Minute, ratelimit.WithBan(time.Hour)))
	must(lim.Take(ctx, "client-1", 3))
	must(lim.Take(ctx, "client-1", 3)) // This goes over the limit, and starts the ban.
	if err := ratelimit.LiftBan(ctx, lim, "client-1"); err != nil {
		fmt.Println(err)
	}
	fmt.Println(must(lim.Take(ctx, "client-1", 0)).Remaining, "left")
	// Output: 2 left
}
