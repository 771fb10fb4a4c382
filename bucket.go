package ratelimit

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/xrate"
)

// NewTokenBucket returns a limiter that refills quota tokens in each window, continuously, up to
// the burst, which is by default the quota. Buckets start full. It never refuses a client that
// keeps to the rate, and it admits the burst on top of the rate.
//
// For every algorithm the quota is from 0, which refuses all, to 10^12, and the window is at most
// 366 days.
func NewTokenBucket(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.TokenBucket, Quota: quota, Window: int64(window)}, opts)
}

// NewLeakyBucket returns a limiter that releases one unit every window/quota, by giving each
// admitted caller a [Decision.Delay]. The middleware and [NewQueue] wait it out. The burst is the
// size of the queue, counting the unit in service: by default what drains in 10 s, from 1 to the
// quota.
func NewLeakyBucket(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.LeakyBucket, Quota: quota, Window: int64(window)}, opts)
}

// FromRate makes a Limiter of a rate.Limiter that you already have. That has one bucket, so all
// keys share it, and it counts in floats, so it is as exact as they are. The only option is
// [WithClock].
func FromRate(l *rate.Limiter, opts ...Option) (Limiter, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	clock, err := clockOption(opts)
	if err != nil {
		return nil, err
	}
	return bind(engine.Count{Name: engine.CustomName}, engine.NewHandle(xrate.New(l)), clock)
}
