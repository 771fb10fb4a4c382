package ratelimit

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/xrate"
)

// This file holds the constructors of the token bucket and the leaky bucket, and the adapter for x/time/rate.

// NewTokenBucket returns a limiter that gives each key a bucket of tokens. The bucket starts full, and
// refills continuously at quota tokens in each window. It holds quota tokens, unless [WithBurst] sets
// another size. A client that keeps to the rate is never refused, and can send a burst on top of the rate.
//
// In every algorithm, the quota is from 0 to 10^12, and the window is at most 366 days.
// Quota 0 refuses every call.
func NewTokenBucket(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.TokenBucket, Quota: quota, Window: int64(window)}, opts)
}

// NewLeakyBucket returns a limiter that spaces calls evenly, one unit every window/quota. It does so by
// giving each admitted call a [Decision.Delay]. The middleware and [NewQueue] wait for that delay.
// After a direct call of Take, you must wait yourself.
//
// [WithBurst] sets the length of the queue, including the unit that is being served. The default is
// what drains in 10 s, but at least 1 and at most the quota. A call is refused when the queue is full.
func NewLeakyBucket(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.LeakyBucket, Quota: quota, Window: int64(window)}, opts)
}

// FromRate returns a Limiter that takes its tokens from l, which other code can keep using.
// All keys share l's one bucket, and it counts in floats. The only option is [WithClock].
func FromRate(l *rate.Limiter, opts ...Option) (Limiter, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	clock, err := clockOption(opts)
	if err != nil {
		return nil, err
	}
	return bind(engine.Count{Name: engine.CustomName}, 0, engine.NewHandle(xrate.New(l)), clock)
}
