package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file has the helpers of all examples, and the examples of limiters, keys and responses.

// must stands for your own error handling.
func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// stoppedClock makes the examples repeatable. A server leaves WithClock out.
func stoppedClock() *ratelimittest.Clock {
	return ratelimittest.NewClock(time.Date(2027, time.February, 1, 0, 0, 0, 0, time.UTC))
}

var helloHandler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Hello") })

// respond sends a request from 192.0.2.1, with headers as pairs of name and value.
func respond(h http.Handler, method, target string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	h.ServeHTTP(w, r)
	return w
}

// show sends a GET, and prints its status and what is left of the limit.
func show(h http.Handler, target string, headers ...string) {
	w := respond(h, http.MethodGet, target, headers...)
	fmt.Print(w.Code)
	if limit := w.Header().Get("RateLimit-Limit"); limit != "" {
		fmt.Printf(", %s of %s left", w.Header().Get("RateLimit-Remaining"), limit)
	}
	fmt.Println()
}

// showHeaders prints the status and all headers.
func showHeaders(w *httptest.ResponseRecorder) {
	fmt.Println(w.Code)
	for _, name := range slices.Sorted(maps.Keys(w.Header())) {
		fmt.Printf("%s: %s\n", name, w.Header().Get(name))
	}
}

// showTakes takes one unit n times, and prints each decision.
func showTakes(lim ratelimit.Limiter, n int) {
	for range n {
		if d := must(lim.Take(context.Background(), "alice", 1)); d.Allowed {
			fmt.Println("allowed,", d.Remaining, "left")
		} else {
			fmt.Println("refused for", d.RetryAfter)
		}
	}
}

func ExamplePerIP() {
	handler := ratelimit.PerIP(2, time.Hour)(helloHandler)
	for range 3 {
		show(handler, "/")
	}
	// Output:
	// 200, 1 of 2 left
	// 200, 0 of 2 left
	// 429, 0 of 2 left
}

func ExampleMiddleware() {
	lim := must(ratelimit.NewFixedWindow(1, time.Minute, ratelimit.WithClock(stoppedClock())))
	handler := ratelimit.Middleware(lim)(helloHandler)
	respond(handler, "GET", "/")
	showHeaders(respond(handler, "GET", "/"))
	// Output:
	// 429
	// Cache-Control: no-store
	// Content-Type: text/plain; charset=utf-8
	// Ratelimit-Limit: 1
	// Ratelimit-Remaining: 0
	// Ratelimit-Reset: 60
	// Retry-After: 60
}

func ExampleLimiter() {
	ctx := context.Background()
	lim := must(ratelimit.NewTokenBucket(1, time.Minute, ratelimit.WithClock(stoppedClock())))
	for range 2 {
		d, err := lim.Take(ctx, "alice", 1)
		if err != nil {
			log.Fatal(err) // The store has failed. A refusal is not an error.
		}
		if !d.Allowed {
			fmt.Println("try again in", d.RetryAfter)
		}
	}
	// Output: try again in 1m0s
}

func ExampleNewTokenBucket() {
	clock := stoppedClock()
	lim := must(ratelimit.NewTokenBucket(60, time.Minute, ratelimit.WithBurst(2), ratelimit.WithClock(clock)))
	showTakes(lim, 3)
	clock.Advance(time.Second)
	showTakes(lim, 1)
	// Output:
	// allowed, 1 left
	// allowed, 0 left
	// refused for 1s
	// allowed, 0 left
}

func ExampleNewLeakyBucket() {
	lim := must(ratelimit.NewLeakyBucket(2, time.Second, ratelimit.WithBurst(3),
		ratelimit.WithClock(stoppedClock())))
	for range 4 {
		d := must(lim.Take(context.Background(), "alice", 1))
		fmt.Println(d.Allowed, d.Delay)
	}
	// Output:
	// true 0s
	// true 500ms
	// true 1s
	// false 0s
}

func ExampleNewFixedWindow() {
	clock := stoppedClock()
	lim := must(ratelimit.NewFixedWindow(1, time.Minute, ratelimit.WithClock(clock)))
	clock.Advance(50 * time.Second)
	showTakes(lim, 2)
	// Output:
	// allowed, 0 left
	// refused for 10s
}

func ExampleNewSlidingLog() {
	clock := stoppedClock()
	lim := must(ratelimit.NewSlidingLog(2, time.Minute, ratelimit.WithClock(clock)))
	showTakes(lim, 1)
	clock.Advance(45 * time.Second)
	showTakes(lim, 2)
	// Output:
	// allowed, 1 left
	// allowed, 0 left
	// refused for 15s
}

func ExampleNewSlidingCounter() {
	clock := stoppedClock()
	lim := must(ratelimit.NewSlidingCounter(4, time.Minute, ratelimit.WithClock(clock)))
	must(lim.Take(context.Background(), "alice", 4))
	clock.Advance(90 * time.Second) // half of the previous window still counts
	showTakes(lim, 3)
	// Output:
	// allowed, 1 left
	// allowed, 0 left
	// refused for 15s
}

func ExampleFromRate() {
	existing := rate.NewLimiter(rate.Every(time.Hour), 5)
	handler := ratelimit.Middleware(must(ratelimit.FromRate(existing)))(helloHandler)
	existing.Allow()
	show(handler, "/")
	// Output: 200, 3 of 5 left
}

func ExampleNewMemoryStore() {
	store := must(ratelimit.NewMemoryStore(16 << 20))
	lim := must(ratelimit.NewTokenBucket(5, time.Hour, ratelimit.WithName("api"), ratelimit.WithStore(store)))
	showTakes(lim, 1)
	fmt.Println(store.Stats().Keys, "key")
	// Output:
	// allowed, 4 left
	// 1 key
}

func ExampleKeyByHeader() {
	authenticate := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-API-Key") == "valid" {
				next.ServeHTTP(w, r)
			} else {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
	}
	lim := must(ratelimit.NewTokenBucket(100, time.Hour))
	byAddress := ratelimit.PerIP(1000, time.Hour)
	byKey := ratelimit.Middleware(lim, ratelimit.WithKey(ratelimit.KeyByHeader("X-API-Key")))
	handler := byAddress(authenticate(byKey(helloHandler)))

	show(handler, "/", "X-API-Key", "invented")
	show(handler, "/", "X-API-Key", "valid")
	// Output:
	// 401, 999 of 1000 left
	// 200, 99 of 100 left
}

func ExampleKeyByIP() {
	key := ratelimit.KeyByIP(netip.MustParsePrefix("10.0.0.0/8"))
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("X-Forwarded-For", "198.51.100.9, 203.0.113.7")
	for _, r.RemoteAddr = range []string{"10.0.0.1:4711", "192.0.2.1:4711", "[2001:db8::17]:4711"} {
		fmt.Println(must(key(r)))
	}
	// Output:
	// 203.0.113.7
	// 192.0.2.1
	// 2001:db8::/56
}

func ExampleKeyByRoute() {
	endpoint := ratelimit.KeyByRoute("GET /users/{id}", "GET /search")
	limit := ratelimit.PerIP(10, time.Hour, ratelimit.WithKey(ratelimit.JoinKeys(endpoint, ratelimit.KeyByIP())))

	for _, path := range []string{"/users/1", "/users/2", "/search"} {
		show(limit(helloHandler), path)
	}
	// Output:
	// 200, 9 of 10 left
	// 200, 8 of 10 left
	// 200, 9 of 10 left
}

func ExampleJoinKeys() {
	key := ratelimit.JoinKeys(ratelimit.KeyByHeader("X-Tenant"), ratelimit.KeyByHeader("X-User"))
	handler := ratelimit.PerIP(10, time.Hour, ratelimit.WithKey(key))(helloHandler)
	show(handler, "/", "X-Tenant", "ab", "X-User", "c")
	show(handler, "/", "X-Tenant", "a", "X-User", "bc")
	// Output:
	// 200, 9 of 10 left
	// 200, 9 of 10 left
}

func ExampleWithClientIP() {
	clients := ratelimit.ClientIP{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")},
	}
	limit := ratelimit.PerIP(100, time.Hour, ratelimit.WithClientIP(clients))

	for _, client := range []string{"203.0.113.7", "203.0.113.7", "203.0.113.8"} {
		show(limit(helloHandler), "/", "X-Forwarded-For", client)
	}
	// Output:
	// 200, 99 of 100 left
	// 200, 98 of 100 left
	// 200, 99 of 100 left
}

// A CDN and a load balancer each add an entry. The first entry is made up by the client.
func ExampleClientIP_Addr() {
	clients := ratelimit.ClientIP{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
		TrustedHops:    2,
	}

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:4711"
	r.Header.Set("X-Forwarded-For", "198.51.100.9, 203.0.113.7, 192.0.2.50")
	fmt.Println(clients.Addr(r))
	// Output: 203.0.113.7
}

func ExampleWithHeaders() {
	lim := must(ratelimit.NewFixedWindow(100, time.Minute, ratelimit.WithName("api"),
		ratelimit.WithClock(stoppedClock())))
	limit := ratelimit.Middleware(lim,
		ratelimit.WithHeaders(ratelimit.ListHeaders|ratelimit.LegacyHeaders|ratelimit.IETFHeaders))

	showHeaders(respond(limit(helloHandler), "GET", "/"))
	// Output:
	// 200
	// Content-Type: text/plain; charset=utf-8
	// Ratelimit: "api";r=99;a=99;t=60;w=60
	// Ratelimit-Limit: 100;w=60
	// Ratelimit-Policy: "api";q=100;w=60
	// Ratelimit-Remaining: 99
	// Ratelimit-Reset: 60
	// X-Ratelimit-Limit: 100
	// X-Ratelimit-Remaining: 99
	// X-Ratelimit-Reset: 1801440060
}

func ExampleWithDecision() {
	limit := ratelimit.PerIP(100, time.Hour, ratelimit.WithDecision())
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d, ok := ratelimit.DecisionFrom(r.Context()); ok {
			fmt.Fprintln(w, d.Remaining, "requests left")
		}
	}))

	fmt.Print(respond(handler, "GET", "/").Body)
	// Output: 99 requests left
}

func ExampleWithRefusal() {
	refuse := func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
		http.Error(w, fmt.Sprintf("Your plan allows %d requests.", d.Limit), http.StatusTooManyRequests)
	}
	limit := ratelimit.PerIP(2, time.Hour, ratelimit.WithRefusal(refuse))

	for range 3 {
		fmt.Print(respond(limit(helloHandler), "GET", "/").Body)
	}
	// Output:
	// Hello
	// Hello
	// Your plan allows 2 requests.
}

func ExampleWithErrorHandler() {
	session := func(r *http.Request) (string, error) {
		cookie, err := r.Cookie("session") // verified by the middleware before this one
		if err != nil {
			return "", err
		}
		return cookie.Value, nil
	}
	fail := func(w http.ResponseWriter, _ *http.Request, err error) {
		if errors.Is(err, http.ErrNoCookie) {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}
	show(ratelimit.PerIP(100, time.Hour, ratelimit.WithKey(session),
		ratelimit.WithErrorHandler(fail))(helloHandler), "/")
	// Output: 401
}

func ExampleWithLogger() {
	omitTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: omitTime}))
	broken := []ratelimit.Rule{{Limiter: nil}}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return broken }, ratelimit.WithLogger(logger))

	show(limit(helloHandler), "/")
	// Output:
	// level=ERROR msg="ratelimit: could not apply a limit" error="ratelimit: the limiter is nil"
	// 500
}

func ExampleWithObserver() {
	observe := func(_ *http.Request, e ratelimit.Event) { fmt.Println(e.Name, e.Outcome) }
	handler := ratelimit.PerIP(1, time.Hour, ratelimit.WithObserver(observe))(helloHandler)
	respond(handler, "GET", "/")
	respond(handler, "GET", "/")
	// Output:
	// 1-per-3600s admitted
	// 1-per-3600s refused
}
