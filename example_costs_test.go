package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// These examples charge more than one unit for a request.

// A request costs one unit for each item that it asks for.
func ExampleRule_cost() {
	rules := []ratelimit.Rule{{
		Limiter: must(ratelimit.NewTokenBucket(100, time.Hour)),
		Cost:    func(r *http.Request) int64 { return int64(max(len(r.URL.Query()["id"]), 1)) },
	}}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })

	show(limit(helloHandler), "/items?id=1&id=2&id=3")
	// Output: 200, 97 of 100 left
}

func ExampleSettle() {
	generate := func(http.ResponseWriter, *http.Request) int64 { return 120 }

	rules := []ratelimit.Rule{{
		Limiter:  must(ratelimit.NewSlidingLog(100_000, time.Hour)),
		Cost:     func(*http.Request) int64 { return 4000 },
		Estimate: true,
	}}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		used := generate(w, r)
		if err := ratelimit.Settle(r.Context(), used); err != nil {
			log.Print(err)
		}
	}))

	show(handler, "/")
	show(handler, "/")
	// Output:
	// 200, 96000 of 100000 left
	// 200, 95880 of 100000 left
}

// Input and output tokens have separate limits. The observer sees how each settlement changes the cost.
func ExampleSettle_named() {
	rules := []ratelimit.Rule{
		{Limiter: must(ratelimit.NewSlidingLog(10_000, time.Hour, ratelimit.WithName("input"))), Estimate: true},
		{Limiter: must(ratelimit.NewSlidingLog(1000, time.Hour, ratelimit.WithName("output"))), Estimate: true},
	}
	observe := func(_ *http.Request, e ratelimit.Event) { fmt.Println(e.Name, e.Outcome, e.Cost) }
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules }, ratelimit.WithObserver(observe))

	handler := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		err := errors.Join(
			ratelimit.Settle(r.Context(), 200, "input"),
			ratelimit.Settle(r.Context(), 50, "output"),
		)
		if err != nil {
			log.Print(err)
		}
	}))

	respond(handler, "POST", "/")
	// Output:
	// input admitted 1
	// output admitted 1
	// input settled 199
	// output settled 49
}

// The handler streams chunks of 30 tokens until the quota is used up.
func ExampleSpend() {
	rules := []ratelimit.Rule{{Limiter: must(ratelimit.NewSlidingLog(1000, time.Hour)), Estimate: true}}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })
	handler := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		chunks := 0
		for must(ratelimit.Spend(r.Context(), 30)).Allowed {
			chunks++
		}
		fmt.Println(chunks, "chunks were sent")
	}))

	respond(handler, "POST", "/")
	// Output: 33 chunks were sent
}

func ExampleReserve() {
	ctx, work := context.Background(), func() int64 { return 1300 }
	tokens := must(ratelimit.NewTokenBucket(1000, time.Minute, ratelimit.WithClock(stoppedClock())))

	if job := must(ratelimit.Reserve(ctx, tokens, "alice", 400)); job.Allowed {
		if err := job.Settle(ctx, work()); err != nil {
			log.Print(err)
		}
	}

	fmt.Println("the next 100 wait", must(tokens.Take(ctx, "alice", 100)).RetryAfter)
	// Output: the next 100 wait 24s
}
