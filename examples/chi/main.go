// Chi limits an API on the chi router: by address first, and by API key after authentication.
package main

import (
	"crypto/subtle"
	"fmt"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/serve"
)

const demoKey = "demo"

func main() { serve.Main(newApp) }

func newApp() (serve.App, error) {
	lim, err := ratelimit.NewTokenBucket(5, time.Minute)
	if err != nil {
		return serve.App{}, err
	}
	r := chi.NewRouter()
	r.Use(ratelimit.PerIP(1000, time.Minute), authenticate)
	r.Use(ratelimit.Middleware(lim, ratelimit.WithKey(ratelimit.KeyByHeader("X-API-Key"))))
	r.Get("/orders", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "No orders") })
	return serve.App{Handler: r, CurlFlags: "-H X-API-Key:" + demoKey, Path: "/orders", Repeats: 6}, nil
}

// authenticate rejects invented keys. Otherwise each one would get a whole quota.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("X-API-Key")), []byte(demoKey)) != 1 {
			http.Error(w, "Unknown API key", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
