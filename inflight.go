package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file holds the constructor of the concurrency limit.

// NewInFlight returns a concurrency limiter: each key can hold at most limit units at a time. With a
// shared store, the limit covers all servers.
//
// The middleware gives the units back when the handler returns or panics. Elsewhere, take them with
// [Reserve], and give them back with [Reservation.Settle]. The limiter cannot know when that will happen,
// so a refusal's RetryAfter is 1 s.
func NewInFlight(limit int64, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.InFlight, Quota: limit, Window: int64(time.Second)}, opts)
}
