package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/ratelimit/ratelimit"
)

// These examples put a limit beside other middleware, and inside a user's own limiter.

// Preflights are free, and scripts can read the rate-limit headers, even on a 429.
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

// The response shows the tighter limit, which here is the upstream's.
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

type loggingLimiter struct{ ratelimit.Limiter }

func (l loggingLimiter) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	d, err := l.Limiter.Take(ctx, key, cost)
	fmt.Println("cost", cost, "allowed", d.Allowed)
	return d, err
}

// A wrapper that passes the context on keeps the limit's name and window.
func ExampleLimiter_wrapper() {
	lim := loggingLimiter{must(ratelimit.NewTokenBucket(100, time.Hour, ratelimit.WithName("api")))}
	limit := ratelimit.Middleware(lim, ratelimit.WithHeaders(ratelimit.IETFHeaders))

	fmt.Println(respond(limit(helloHandler), "GET", "/").Header().Get("RateLimit-Policy"))
	// Output:
	// cost 1 allowed true
	// "api";q=100;w=3600
}
