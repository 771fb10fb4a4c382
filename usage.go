package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file reads what a key has used.

// Usage is what a key has used of one limit.
type Usage struct {
	// Limit is the quota, or the burst of a bucket.
	Limit int64
	// Used counts the units of final charges, and Over is the part of them beyond the limit.
	Used, Over int64
	// Pending is what running requests hold beside that. It counts against the limit, but may come back.
	Pending int64
	// Start and End are those of the current period, for a calendar or a fixed window. For the other
	// algorithms they are zero.
	Start, End time.Time
	// BannedUntil is zero unless the key is banned.
	BannedUntil time.Time
}

// ReadUsage returns what key has used of l. It charges nothing and never waits in a queue.
// While a shared store cannot be reached it returns [ErrUnavailable], rather than a guess.
func ReadUsage(ctx context.Context, l Limiter, key string) (Usage, error) {
	if l == nil {
		return Usage{}, errNilLimiter
	}
	described := describe(l)
	answer, size, err := described.Measure(ctx, key)
	if err != nil {
		return Usage{}, err
	}
	u := Usage{Limit: answer.Limit, Used: answer.Reading.After, Pending: answer.Reading.Open}
	u.Over = max(u.Used-u.Limit, 0)
	if answer.BanLeft > 0 {
		u.BannedUntil = time.Unix(0, answer.At).Add(answer.BanLeft)
	}
	if size != nil && size.Kind == algo.FixedWindow {
		zone := time.UTC
		if size.Calendar != nil {
			zone = size.Calendar.Zone
		}
		start, end := size.WindowOf(answer.At + answer.Lead)
		u.Start, u.End = time.Unix(0, start).In(zone), time.Unix(0, end).In(zone)
	}
	return u, nil
}
