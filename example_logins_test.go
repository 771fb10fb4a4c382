package ratelimit_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// These examples protect a login, and ban clients.

// Only failed logins count. Each attempt is charged first, so parallel guesses cannot get past the limit.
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
	rules := []ratelimit.Rule{
		{Limiter: byAccount, Key: account, Refund: ratelimit.UnlessFailed},
		{Limiter: byAddress, Refund: ratelimit.UnlessFailed},
	}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules },
		ratelimit.WithHeaders(ratelimit.NoHeaders))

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

// This form answers a wrong password with a 200, so it has to report the failure itself.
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
	rules := []ratelimit.Rule{{Limiter: failures, Refund: ratelimit.UnlessFailed}}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })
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

// While one login holds the only attempt, a second is refused at once. By default it would wait.
func ExampleWithRefundWait() {
	rules := []ratelimit.Rule{{Limiter: must(ratelimit.NewSlidingLog(1, time.Hour)), Refund: ratelimit.UnlessFailed}}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules }, ratelimit.WithRefundWait(0, 0))

	slowLogin := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		second := respond(limit(helloHandler), "POST", "/login")
		fmt.Println(second.Code, "Retry-After:", second.Header().Get("Retry-After"))
	})
	respond(limit(slowLogin), "POST", "/login")
	// Output: 429 Retry-After: 1
}

func ExampleWithBan() {
	lim := must(ratelimit.NewTokenBucket(10, time.Minute, ratelimit.WithBan(time.Hour)))

	must(lim.Take(context.Background(), "alice", 10))
	showTakes(lim, 1)
	// Output: refused for 1h0m0s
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

// An operator checks a client's usage, and resets it.
func ExampleClientIP_Key() {
	ctx, clients := context.Background(), ratelimit.ClientIP{}
	lim := must(ratelimit.NewTokenBucket(1, time.Minute, ratelimit.WithBan(time.Hour),
		ratelimit.WithClock(stoppedClock())))
	handler := ratelimit.Middleware(lim, ratelimit.WithClientIP(clients))(helloHandler)
	show(handler, "/")
	show(handler, "/")

	key := clients.Key(netip.MustParseAddr("192.0.2.1"))
	usage := must(ratelimit.ReadUsage(ctx, lim, key))
	fmt.Println(usage.Used, "used, banned:", !usage.BannedUntil.IsZero())
	if err := lim.Reset(ctx, key); err != nil {
		log.Print(err)
	}

	show(handler, "/")
	// Output:
	// 200, 0 of 1 left
	// 429, 0 of 1 left
	// 1 used, banned: true
	// 200, 0 of 1 left
}
