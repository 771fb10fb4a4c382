package clientsim

// This file imitates other servers. Unlike the middleware's, the reset of their token buckets is the
// time until the bucket is full, even when nothing is left.

import (
	"net/http"
	"strconv"
	"sync"
	"time"
)

// Vendor is a kind of server.
type Vendor string

// The vendors.
const (
	// OpenAI has a token bucket, and sends the reset as a delay, to the millisecond.
	OpenAI Vendor = "OpenAI"
	// Anthropic has a token bucket, and sends the reset as a time, which is rounded up to the second here.
	Anthropic Vendor = "Anthropic"
	// Express has a window that starts with its first request, and sends the end as a Unix time, rounded up.
	Express Vendor = "Express"
)

// VendorGrid returns the token buckets of [Grid], as OpenAI or Anthropic would serve them.
func VendorGrid(vendor Vendor, quota int64, window time.Duration, path Path) []Scenario {
	bucket := algorithms()[0]
	bucket.Algorithm, bucket.Vendor = string(vendor)+"'s bucket", vendor
	return grid([]Scenario{bucket}, []float64{0, 0.1, 0.3, 0.6, 1, 1.5, 2, 4}, quota, window, path)
}

// vendorBucket is middleware that keeps one token bucket.
type vendorBucket struct {
	Scenario
	next http.Handler

	mu     sync.Mutex
	fullAt time.Time
}

func (b *vendorBucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	now, unit := time.Now(), b.Window/time.Duration(b.Quota)
	b.mu.Lock()
	untilFull := max(b.fullAt.Sub(now), 0)
	wait := untilFull + unit - b.Window
	if wait <= 0 {
		untilFull += unit
		b.fullAt = now.Add(untilFull)
	}
	b.mu.Unlock()

	h := w.Header()
	limit, remaining := strconv.FormatInt(b.Quota, 10), strconv.FormatInt(int64((b.Window-untilFull)/unit), 10)
	switch b.Vendor {
	case OpenAI:
		h.Set("X-Ratelimit-Limit-Requests", limit)
		h.Set("X-Ratelimit-Remaining-Requests", remaining)
		h.Set("X-Ratelimit-Reset-Requests", untilFull.Round(time.Millisecond).String())
	case Anthropic:
		h.Set("Anthropic-Ratelimit-Requests-Limit", limit)
		h.Set("Anthropic-Ratelimit-Requests-Remaining", remaining)
		h.Set("Anthropic-Ratelimit-Requests-Reset", now.Add(untilFull+time.Second-1).UTC().Format(time.RFC3339))
	}
	if wait > 0 {
		refuse(w, wait)
		return
	}
	b.next.ServeHTTP(w, r)
}

// ExpressGrid returns the fixed windows of [Grid], as express-rate-limit would serve them.
func ExpressGrid(quota int64, window time.Duration, path Path) []Scenario {
	return grid([]Scenario{{Algorithm: "window from the first request", Vendor: Express}}, latencies, quota, window, path)
}

// expressWindow is middleware that keeps one window, which starts with its first request.
type expressWindow struct {
	Scenario
	next http.Handler

	mu   sync.Mutex
	end  time.Time
	used int64
}

func (e *expressWindow) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	now := time.Now()
	e.mu.Lock()
	if !now.Before(e.end) {
		e.end, e.used = now.Add(e.Window), 0
	}
	e.used++
	end, left := e.end, e.Quota-e.used
	e.mu.Unlock()

	h := w.Header()
	h.Set("X-Ratelimit-Limit", strconv.FormatInt(e.Quota, 10))
	h.Set("X-Ratelimit-Remaining", strconv.FormatInt(max(left, 0), 10))
	h.Set("X-Ratelimit-Reset", strconv.FormatInt(end.Add(time.Second-1).Unix(), 10))
	if left < 0 {
		refuse(w, end.Sub(now))
		return
	}
	e.next.ServeHTTP(w, r)
}

func refuse(w http.ResponseWriter, wait time.Duration) {
	w.Header().Set("Retry-After", strconv.FormatInt(int64((wait+time.Second-1)/time.Second), 10))
	w.WriteHeader(http.StatusTooManyRequests)
}
