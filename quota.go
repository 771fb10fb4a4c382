package ratelimit

// This file reads a response for clients that do not use a Transport.

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/header"
)

// Quota is what a server's response says about the caller's limit.
type Quota struct {
	// Known reports whether the response tells what is left. If not, the next two fields are 0.
	Known bool
	// Remaining is how many more requests the tightest limit allows, and ResetAfter is when that
	// limit resets, or 0 if the server does not say.
	Remaining  int64
	ResetAfter time.Duration
	// RetryAfter is how long to wait before the next request: Retry-After, or else the reset of a
	// spent quota. It is 0 if the server names no wait, or serves the request with quota to spare.
	RetryAfter time.Duration
	// Refused is set for a 429, a 403 or 503 with Retry-After, a 403 with nothing remaining, and
	// the rarer statuses that some APIs use in their place.
	Refused bool
}

// ReadQuota reads the rate-limit headers of resp: those of the IETF drafts, X-RateLimit-*, and the
// variants of well-known APIs. It ignores malformed values, and the counts on a cached response.
// Absolute times are measured against the Date header, or if there is none against now.
func ReadQuota(resp *http.Response, now time.Time) Quota {
	return Quota(header.Read(resp, now))
}
