package clientsim

import (
	"net/http"
	"strconv"
	"sync"
	"time"
)

// This file imitates the token buckets of other servers. Unlike the middleware's, their reset is the
// time until the bucket is full even when nothing is left.

// Vendor is whose headers a token bucket sends.
type Vendor string

// The vendors.
const (
	// OpenAI sends the reset as a delay, to the millisecond.
	OpenAI Vendor = "OpenAI"
	// Anthropic sends it as a time, which is rounded up to the second here.
	Anthropic Vendor = "Anthropic"
)

// VendorGrid returns the token buckets of [Grid], as a vendor would serve them.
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
		h.Set("Retry-After", strconv.FormatInt(int64((wait+time.Second-1)/time.Second), 10))
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	b.next.ServeHTTP(w, r)
}
