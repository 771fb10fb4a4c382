package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// NewSlidingLog returns a limiter that admits quota units in any span of one window: a unit taken
// at t leaves at exactly t + window. It keeps 16 bytes for each admission still in the window.
func NewSlidingLog(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.SlidingLog, Quota: quota, Window: int64(window)}, opts)
}

// NewSlidingCounter returns a limiter that counts the current fixed window, and the previous one
// in proportion to how much of the current is still to come. It comes close to the sliding log in
// constant memory, but sustains only quota − 1 in each window, which matters at small quotas.
func NewSlidingCounter(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.SlidingCounter, Quota: quota, Window: int64(window)}, opts)
}
