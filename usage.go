package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file reads what a key has used, and lifts its ban.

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
	op, err := described.Measure(ctx, key)
	if err != nil {
		return Usage{}, err
	}
	u := Usage{Limit: op.Decision.Limit, Used: op.Reading.After, Pending: op.Reading.Open}
	u.Over = max(u.Used-u.Limit, 0)
	if op.BanLeft > 0 {
		u.BannedUntil = time.Unix(0, op.At).Add(op.BanLeft)
	}
	if size := op.Limit; op.HasAlgorithm() && size.Kind == algo.FixedWindow {
		zone := time.UTC
		if size.Calendar != nil {
			zone = size.Calendar.Zone
		}
		start, end := size.WindowOf(op.At + op.Lead)
		u.Start, u.End = time.Unix(0, start).In(zone), time.Unix(0, end).In(zone)
	}
	return u, nil
}

// LiftBan ends any ban that key has on l. Unlike [Limiter.Reset] it keeps the usage, so the key is admitted
// as soon as the limit has room. Until then it earns no new ban.
func LiftBan(ctx context.Context, l Limiter, key string) error {
	if l == nil {
		return errNilLimiter
	}
	described := describe(l)
	return described.LiftBan(ctx, key)
}
