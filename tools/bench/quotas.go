package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
)

// This file times quotas that differ by customer, and spending while a handler streams.

func init() { register(24, "Quotas", quotaTables) }

func quotaTables() {
	signedUp := time.Date(2026, 1, 17, 9, 30, 0, 0, time.UTC)
	berlin := must(time.LoadLocation("Europe/Berlin"))
	for _, n := range []int{1, 10_000, 1_000_000} {
		keys := texts(n, ipv4)
		resizing(fmt.Sprintf("token bucket, %s keys", count(n)), keys, func(quota int64) (ratelimit.Limiter, error) {
			return ratelimit.NewTokenBucket(quota, 30*day)
		})
		resizing(fmt.Sprintf("month with an anchor, %s keys", count(n)), keys, func(quota int64) (ratelimit.Limiter, error) {
			return ratelimit.NewCalendarWindow(quota, ratelimit.Month, berlin)
		}, ratelimit.WithAnchor(signedUp))
	}
	if (row{name: "a million quotas"}).wanted() {
		const n = 1_000_000
		store := must(ratelimit.NewMemoryStore(0))
		base := must(ratelimit.NewCalendarWindow(1, ratelimit.Month, berlin, ratelimit.WithName("calls"), ratelimit.WithStore(store)))
		for i, key := range texts(n, ipv4) {
			must(must(ratelimit.Resize(base, int64(i+1), ratelimit.WithAnchor(signedUp.Add(time.Duration(i)*time.Second)))).Take(ctx, key, 1))
		}
		printRow([]string{"bytes a key", "ours"}, []string{"a million quotas and anchors", fmt.Sprintf("%.1f", float64(store.Stats().Bytes)/n)})
	}
	for _, tokens := range []int{100, 1000, 10_000} {
		row{fmt.Sprintf("a request that spends %s tokens one by one", count(tokens)), 1, 1}.race(streaming(tokens))
	}
}

// resizing races a limiter with one that has been resized to the same quota.
func resizing(name string, keys []string, construct func(quota int64) (ratelimit.Limiter, error), opts ...ratelimit.Option) {
	quota := int64(min(1e12, 2e9/len(keys)))
	taking := func(name string, limiter func() func() ratelimit.Limiter) contender {
		return contender{name, false, func() func(int) func() {
			get := limiter()
			take := func(key string) { must(get().Take(ctx, key, 1)) }
			for _, key := range keys {
				take(key)
			}
			return func(worker int) func() { return cycle(keys, worker, take) }
		}}
	}
	held := func(l ratelimit.Limiter) func() ratelimit.Limiter { return func() ratelimit.Limiter { return l } }
	row{name, 1, 1}.race(
		taking("Take", func() func() ratelimit.Limiter { return held(must(construct(quota))) }),
		taking("Take, resized", func() func() ratelimit.Limiter {
			return held(must(ratelimit.Resize(must(construct(1)), quota, opts...)))
		}),
		taking("Resize and Take", func() func() ratelimit.Limiter {
			base := must(construct(1))
			return func() ratelimit.Limiter { return must(ratelimit.Resize(base, quota, opts...)) }
		}))
}

func streaming(tokens int) contender {
	return contender{"ours", false, func() func(int) func() {
		rules := []ratelimit.Rule{{Limiter: must(ratelimit.NewCalendarWindow(1e12, ratelimit.Month, time.UTC)), Estimate: true}}
		h := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			for range tokens {
				must(ratelimit.Spend(r.Context(), 1))
			}
		}))
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
		return func(int) func() { return func() { h.ServeHTTP(w, r) } }
	}}
}
