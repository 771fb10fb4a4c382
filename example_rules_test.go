package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// These examples combine limits, and choose them for each request.

// A request is charged to a rate, a daily quota and a site-wide limit, or to none of them.
func ExampleEnforce() {
	perMinute := must(ratelimit.NewTokenBucket(10, time.Minute))
	perDay := must(ratelimit.NewSlidingLog(250, 24*time.Hour))
	site := must(ratelimit.NewSlidingCounter(5000, time.Minute))
	rules := []ratelimit.Rule{
		{Limiter: perMinute},
		{Limiter: perDay, Key: ratelimit.KeyByHeader("X-API-Key")},
		{Limiter: site, Key: ratelimit.KeyForAll},
	}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })

	for range 50 { // The rate refuses 40 of these, and they cost nothing.
		respond(limit(helloHandler), "GET", "/", "X-API-Key", "alice")
	}
	fmt.Println(must(perDay.Take(context.Background(), "alice", 0)).Remaining, "left today")
	// Output: 240 left today
}

// Limiters with the same name and store share their counters, so usage follows a customer to another plan.
func ExampleEnforce_plans() {
	planOf := func(r *http.Request) string { return r.Header.Get("Plan") } // A real server asks its database.

	store := must(ratelimit.NewMemoryStore(0))
	hourly := func(quota int64) ratelimit.Rule {
		lim := must(ratelimit.NewSlidingLog(quota, time.Hour,
			ratelimit.WithName("api"), ratelimit.WithStore(store)))
		return ratelimit.Rule{Limiter: lim, Key: ratelimit.KeyByHeader("X-API-Key")}
	}
	plans := map[string][]ratelimit.Rule{"free": {hourly(100)}, "paid": {hourly(5000)}, "partner": nil}
	anonymous := []ratelimit.Rule{{Limiter: must(ratelimit.NewTokenBucket(10, time.Hour))}}
	export := ratelimit.Rule{Limiter: must(ratelimit.NewTokenBucket(2, time.Hour))}

	limit := ratelimit.Enforce(func(r *http.Request) []ratelimit.Rule {
		rules, ok := plans[planOf(r)]
		if !ok {
			rules = anonymous
		}
		if len(rules) > 0 && r.URL.Path == "/export" {
			return append([]ratelimit.Rule{export}, rules...)
		}
		return rules
	})

	for _, plan := range []string{"", "free", "paid", "partner"} {
		show(limit(helloHandler), "/", "Plan", plan, "X-API-Key", "alice")
	}
	show(limit(helloHandler), "/export", "Plan", "paid", "X-API-Key", "alice")
	// Output:
	// 200, 9 of 10 left
	// 200, 99 of 100 left
	// 200, 4998 of 5000 left
	// 200
	// 200, 1 of 2 left
}

func ExampleWithExempt() {
	isHealthCheck := func(r *http.Request) bool { return r.URL.Path == "/healthz" }
	limit := ratelimit.PerIP(100, time.Hour, ratelimit.WithExempt(isHealthCheck))

	show(limit(helloHandler), "/healthz")
	show(limit(helloHandler), "/")
	// Output:
	// 200
	// 200, 99 of 100 left
}

func ExampleRule_dryRun() {
	current := must(ratelimit.NewTokenBucket(100, time.Hour))
	proposed := must(ratelimit.NewTokenBucket(1, time.Hour, ratelimit.WithName("proposed")))
	rules := []ratelimit.Rule{{Limiter: current}, {Limiter: proposed, DryRun: true}}
	observe := func(_ *http.Request, e ratelimit.Event) {
		if e.Outcome == ratelimit.WouldRefuse {
			fmt.Println(e.Name, "would refuse")
		}
	}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules }, ratelimit.WithObserver(observe))

	show(limit(helloHandler), "/")
	show(limit(helloHandler), "/")
	// Output:
	// 200, 99 of 100 left
	// proposed would refuse
	// 200, 98 of 100 left
}

// Analytics are refused while 20% of the common limit is still left for payments.
func ExampleRule_headroom() {
	common := must(ratelimit.NewSlidingLog(100, time.Minute))
	payments := ratelimit.Rule{Limiter: common, Key: ratelimit.KeyForAll}
	analytics := ratelimit.Rule{Limiter: common, Key: ratelimit.KeyForAll, Headroom: 20}
	limit := ratelimit.Enforce(func(r *http.Request) []ratelimit.Rule {
		if r.URL.Path == "/pay" {
			return []ratelimit.Rule{payments}
		}
		return []ratelimit.Rule{analytics}
	})

	for range 100 {
		respond(limit(helloHandler), "GET", "/events")
	}
	show(limit(helloHandler), "/events")
	show(limit(helloHandler), "/pay")
	// Output:
	// 429, 0 of 80 left
	// 200, 19 of 100 left
}

func ExampleNewQueue() {
	lim := must(ratelimit.NewTokenBucket(50, time.Second, ratelimit.WithBurst(2)))
	queued := must(ratelimit.NewQueue(lim, 2*time.Second, 100)) // wait up to 2 s; up to 100 wait for each key
	limit := ratelimit.Middleware(queued)

	for range 3 {
		fmt.Println(respond(limit(helloHandler), "GET", "/").Code)
	}
	// Output:
	// 200
	// 200
	// 200
}

func ExampleNewInFlight() {
	rules := []ratelimit.Rule{
		{Limiter: must(ratelimit.NewInFlight(1))},
		{Limiter: must(ratelimit.NewTokenBucket(100, time.Hour))},
	}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })

	slow := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		show(limit(helloHandler), "/while-the-first-runs")
	})
	show(limit(slow), "/first")
	show(limit(helloHandler), "/afterwards")
	// Output:
	// 429, 0 of 1 left
	// 200, 99 of 100 left
	// 200, 98 of 100 left
}

// Outside HTTP, a reservation holds the unit until it is settled.
func ExampleNewInFlight_reserve() {
	ctx, jobs := context.Background(), must(ratelimit.NewInFlight(1))

	job := must(ratelimit.Reserve(ctx, jobs, "alice", 1))
	fmt.Println("held:", job.Held)
	showTakes(jobs, 1)
	if err := job.Settle(ctx, 0); err != nil {
		log.Print(err)
	}
	showTakes(jobs, 1)
	// Output:
	// held: true
	// refused for 1s
	// allowed, 0 left
}
