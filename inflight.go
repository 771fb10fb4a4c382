package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// NewInFlight returns a limiter that lets each key hold at most limit units at a time. On a shared
// store that is across all servers. The middleware gives them back when the handler returns or panics. Elsewhere, take them
// with [Reserve] and give them back with [Reservation.Settle]. It cannot know when that will be,
// so a refusal says 1 s.
func NewInFlight(limit int64, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.InFlight, Quota: limit, Window: int64(time.Second)}, opts)
}
