package ratelimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
)

// These examples are the package's introduction, and the README's snippets.

// Each client address may send two requests an hour. In a server, pass the handler to http.ListenAndServe.
func Example() {
	limit := ratelimit.PerIP(2, time.Hour)
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Hello") }))

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 200 Hello
	// 200 Hello
	// 429 Too Many Requests
}

func Example_addressThenKey() {
	mux := helloHandler
	authenticate := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-API-Key") != "issued" {
				http.Error(w, "unknown key", http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	}

	lim, err := ratelimit.NewTokenBucket(100, time.Minute, ratelimit.WithBurst(20))
	if err != nil {
		log.Fatal(err)
	}
	byAddress := ratelimit.PerIP(1000, time.Minute)
	byKey := ratelimit.Middleware(lim, ratelimit.WithKey(ratelimit.KeyByHeader("X-API-Key")))
	handler := byAddress(authenticate(byKey(mux)))

	show(handler, "/", "X-API-Key", "invented")
	show(handler, "/", "X-API-Key", "issued")
	// Output:
	// 401, 999 of 1000 left
	// 200, 19 of 20 left
}

func Example_rulesForEachRequest() {
	planOf := func(r *http.Request) string { return r.URL.Query().Get("plan") }
	anonymous := []ratelimit.Rule{{Limiter: must(ratelimit.NewTokenBucket(10, time.Hour))}}
	plans := map[string][]ratelimit.Rule{"paid": {
		{Limiter: must(ratelimit.NewTokenBucket(50, time.Second))},
		{Limiter: must(ratelimit.NewFixedWindow(5000, 24*time.Hour))},
	}}

	limit := ratelimit.Enforce(func(r *http.Request) []ratelimit.Rule {
		if rules, ok := plans[planOf(r)]; ok {
			return rules
		}
		return anonymous
	})

	show(limit(helloHandler), "/")
	show(limit(helloHandler), "/?plan=paid")
	// Output:
	// 200, 9 of 10 left
	// 200, 49 of 50 left
}
