package ratelimit_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"time"
	_ "time/tzdata"

	"github.com/ratelimit/ratelimit"
)

// always gives every request the same rules.
func always(rules ...ratelimit.Rule) func(*http.Request) []ratelimit.Rule {
	return func(*http.Request) []ratelimit.Rule { return rules }
}

// A rate, a daily quota and a site-wide cap are all charged, or none is.
func ExampleEnforce() {
	onClock := ratelimit.WithClock(stoppedClock())
	perSecond := must(ratelimit.NewTokenBucket(10, time.Second, onClock))
	perDay := must(ratelimit.NewFixedWindow(250, 24*time.Hour, onClock))
	site := must(ratelimit.NewSlidingCounter(5000, time.Minute, onClock))
	limit := ratelimit.Enforce(always(
		ratelimit.Rule{Limiter: perSecond},
		ratelimit.Rule{Limiter: perDay, Key: ratelimit.KeyByHeader("X-API-Key")},
		ratelimit.Rule{Limiter: site, Key: ratelimit.KeyForAll},
	))

	for range 50 {
		respond(limit(helloHandler), "GET", "/", "X-API-Key", "alice")
	}
	fmt.Println(must(perDay.Take(context.Background(), "alice", 0)).Remaining, "left today")
	// Output: 240 left today
}

// Limiters with one name in one store share usage, so it follows a customer to another plan.
func ExampleEnforce_plans() {
	planOf := func(r *http.Request) string { return r.Header.Get("Plan") } // really from your database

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

func ExampleNewCalendarWindow() {
	clock := stoppedClock()
	onClock := ratelimit.WithClock(clock)
	berlin := must(time.LoadLocation("Europe/Berlin"))
	monthly := must(ratelimit.NewCalendarWindow(10_000, ratelimit.Month, berlin, onClock))

	d := must(monthly.Take(context.Background(), "alice", 1))
	fmt.Println(d.Remaining, "left until", clock.Now().Add(d.ResetAfter).In(berlin))
	// Output: 9999 left until 2027-03-01 00:00:00 +0100 CET
}

func ExampleSettle() {
	generate := func(http.ResponseWriter, *http.Request) int64 { return 120 }

	tokens := must(ratelimit.NewSlidingLog(100_000, time.Hour))
	limit := ratelimit.Enforce(always(ratelimit.Rule{
		Limiter:  tokens,
		Cost:     func(*http.Request) int64 { return 4000 },
		Estimate: true,
	}))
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

// Only failed logins count, and they are charged first, so parallel guesses cannot slip through.
func ExampleRule_login() {
	logIn := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})

	byAccount := must(ratelimit.NewSlidingLog(5, 15*time.Minute))
	byAddress := must(ratelimit.NewSlidingLog(20, 15*time.Minute))
	account := func(r *http.Request) (string, error) {
		name, _, _ := r.BasicAuth()
		return strings.ToLower(name), nil
	}
	limit := ratelimit.Enforce(always(
		ratelimit.Rule{Limiter: byAccount, Key: account, Refund: ratelimit.UnlessFailed},
		ratelimit.Rule{Limiter: byAddress, Refund: ratelimit.UnlessFailed},
	), ratelimit.WithHeaders(ratelimit.NoHeaders))

	for _, password := range []string{"right", "wrong"} {
		credentials := "Basic " + base64.StdEncoding.EncodeToString([]byte("alice:"+password))
		var statuses []int
		for range 6 {
			statuses = append(statuses,
				respond(limit(logIn), "POST", "/login", "Authorization", credentials).Code)
		}
		fmt.Println(statuses)
	}
	// Output:
	// [200 200 200 200 200 200]
	// [401 401 401 401 401 429]
}

// A form that answers a wrong password with a 200 says that the attempt has failed.
func ExampleCountAs() {
	isRight := func(r *http.Request) bool { return r.Header.Get("Password") == "right" }

	logIn := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isRight(r) {
			ratelimit.CountAs(r.Context(), http.StatusUnauthorized)
			fmt.Fprintln(w, "Wrong password. Try again.")
			return
		}
		http.Redirect(w, r, "/home", http.StatusSeeOther)
	})

	failures := must(ratelimit.NewSlidingLog(2, 15*time.Minute))
	limit := ratelimit.Enforce(always(ratelimit.Rule{Limiter: failures, Refund: ratelimit.UnlessFailed}))
	for _, password := range []string{"right", "right", "right", "wrong", "wrong", "wrong"} {
		fmt.Println(password, respond(limit(logIn), "POST", "/login", "Password", password).Code)
	}
	// Output:
	// right 303
	// right 303
	// right 303
	// wrong 200
	// wrong 200
	// wrong 429
}

func ExampleWithBan() {
	clock := stoppedClock()
	onClock := ratelimit.WithClock(clock)
	lim := must(ratelimit.NewTokenBucket(10, time.Second, ratelimit.WithBan(time.Hour), onClock))

	must(lim.Take(context.Background(), "alice", 10))
	for range 3 {
		showTakes(lim, 1)
		clock.Advance(30 * time.Minute)
	}
	// Output:
	// refused for 1h0m0s
	// refused for 30m0s
	// allowed, 9 left
}

// Support looks at a client's state, and lifts its ban.
func ExampleClientIP_Key() {
	ctx, clients := context.Background(), ratelimit.ClientIP{}
	lim := must(ratelimit.NewTokenBucket(1, time.Minute, ratelimit.WithBan(time.Hour),
		ratelimit.WithClock(stoppedClock())))
	handler := ratelimit.Middleware(lim, ratelimit.WithClientIP(clients))(helloHandler)
	show(handler, "/")
	show(handler, "/")

	key := clients.Key(netip.MustParseAddr("192.0.2.1"))
	state := must(lim.Take(ctx, key, 0))
	fmt.Println(state.Remaining, "left for", state.ResetAfter)
	if err := lim.Reset(ctx, key); err != nil {
		log.Print(err)
	}

	show(handler, "/")
	// Output:
	// 200, 0 of 1 left
	// 429, 0 of 1 left
	// 0 left for 1h0m0s
	// 200, 0 of 1 left
}

func ExampleNewQueue() {
	lim := must(ratelimit.NewTokenBucket(50, time.Second, ratelimit.WithBurst(1)))
	queued := must(ratelimit.NewQueue(lim, 2*time.Second, 100)) // up to 2 s, and 100 waiters a key
	limit := ratelimit.Middleware(queued)

	for range 3 {
		fmt.Println(respond(limit(helloHandler), "GET", "/").Code)
	}
	// Output:
	// 200
	// 200
	// 200
}

// Analytics are refused while 20% of the common limit is still left for payments.
func ExampleRule_headroom() {
	common := must(ratelimit.NewSlidingLog(100, time.Minute))
	everyone := ratelimit.WithKey(ratelimit.KeyForAll)
	payments := ratelimit.Middleware(common, everyone)
	analytics := ratelimit.Enforce(always(ratelimit.Rule{Limiter: common, Headroom: 20}), everyone)

	for range 100 {
		respond(analytics(helloHandler), "GET", "/events")
	}
	show(analytics(helloHandler), "/events")
	show(payments(helloHandler), "/pay")
	// Output:
	// 429, 0 of 80 left
	// 200, 19 of 100 left
}

func ExampleNewInFlight() {
	limit := ratelimit.Enforce(always(
		ratelimit.Rule{Limiter: must(ratelimit.NewInFlight(1))},
		ratelimit.Rule{Limiter: must(ratelimit.NewTokenBucket(100, time.Hour))},
	))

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

func ExampleRule_dryRun() {
	current := must(ratelimit.NewTokenBucket(100, time.Hour))
	proposed := must(ratelimit.NewTokenBucket(1, time.Hour, ratelimit.WithName("proposed")))
	limit := ratelimit.Enforce(always(
		ratelimit.Rule{Limiter: current},
		ratelimit.Rule{Limiter: proposed, DryRun: true},
	), ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) {
		if e.Outcome == ratelimit.WouldRefuse {
			fmt.Println(e.Name, "would refuse")
		}
	}))

	show(limit(helloHandler), "/")
	show(limit(helloHandler), "/")
	// Output:
	// 200, 99 of 100 left
	// proposed would refuse
	// 200, 98 of 100 left
}

// Preflights are free, and scripts can read the headers, also of a 429.
func ExampleIsPreflight() {
	api := http.NewServeMux()
	api.Handle("GET /", helloHandler)

	limited := ratelimit.PerIP(1, time.Hour, ratelimit.WithExempt(ratelimit.IsPreflight))(api)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "https://app.example")
		w.Header().Set("Access-Control-Expose-Headers",
			"RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset, Retry-After")
		limited.ServeHTTP(w, r)
	})
	api.HandleFunc("OPTIONS /", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Access-Control-Allow-Headers", "Authorization")
		w.WriteHeader(http.StatusNoContent)
	})

	for _, method := range []string{"OPTIONS", "GET", "OPTIONS", "GET"} {
		w := respond(handler, method, "/", "Origin", "https://app.example", "Access-Control-Request-Method",
			"GET")
		fmt.Println(method, w.Code, w.Header().Get("Access-Control-Allow-Origin"))
	}
	// Output:
	// OPTIONS 204 https://app.example
	// GET 200 https://app.example
	// OPTIONS 204 https://app.example
	// GET 429 https://app.example
}

// The client hears of whichever limit is tighter, the gateway's or the upstream's.
func ExampleGateway() {
	server := httptest.NewServer(ratelimit.PerIP(3, time.Hour)(helloHandler))
	defer server.Close()
	upstream := must(url.Parse(server.URL))

	proxy := httputil.NewSingleHostReverseProxy(upstream)
	handler := ratelimit.PerIP(100, time.Minute)(ratelimit.Gateway(proxy))

	fmt.Println(respond(handler, "GET", "/").Header().Values("RateLimit-Remaining"))
	// Output: [2]
}

// With the limit on the outside, a timeout's 503 has its headers.
func ExampleMiddleware_timeout() {
	limit := ratelimit.Middleware(must(ratelimit.NewTokenBucket(100, time.Hour)))
	stuck := make(chan struct{})
	defer close(stuck)
	api := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-stuck })
	timeout := time.Millisecond

	handler := limit(http.TimeoutHandler(api, timeout, ""))

	show(handler, "/")
	// Output: 503, 99 of 100 left
}
