package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file holds the constructors of the sliding log and the sliding counter.

// NewSlidingLog returns a limiter that admits at most quota units in any span of one window. Each unit
// counts for exactly one window from when it was taken. It keeps 16 bytes for each admitted call in the window.
func NewSlidingLog(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.SlidingLog, Quota: quota, Window: int64(window)}, opts)
}

// NewSlidingCounter returns a limiter that approximates [NewSlidingLog] in constant memory. It adds the
// current fixed window's count to a part of the previous window's. That part shrinks to nothing as the
// current window passes.
//
// A client that never pauses gets only quota − 1 units in each window, so prefer the log for small quotas.
func NewSlidingCounter(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.SlidingCounter, Quota: quota, Window: int64(window)}, opts)
}
