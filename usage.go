package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file reads what a key has used, and lifts its ban.

// Usage is a key's state on one limit, as [ReadUsage] returns it.
type Usage struct {
	// Limit is the quota, or the burst of a bucket.
	Limit int64
	// Used is the number of units that count against the key now, without Pending.
	// Over is the part of Used that is above the limit.
	Used, Over int64
	// Pending is the number of units that running requests hold. They count against the limit, but may be refunded.
	Pending int64
	// Start and End bound the current period of a calendar or fixed window. For other algorithms they are zero.
	Start, End time.Time
	// BannedUntil is zero unless the key is banned.
	BannedUntil time.Time
}

// ReadUsage returns what key has used of l. It charges nothing, and never waits in a queue.
// While a shared store is unreachable, it returns [ErrUnavailable] instead of an outdated number.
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
	size := op.Limit
	if op.HasAlgorithm() && size.Kind == algo.FixedWindow {
		zone := time.UTC
		if size.Calendar != nil {
			zone = size.Calendar.Zone
		}
		start, end := size.WindowOf(op.At + op.Lead)
		u.Start, u.End = time.Unix(0, start).In(zone), time.Unix(0, end).In(zone)
	}
	return u, nil
}

// LiftBan ends key's ban on l, if it has one. Unlike [Limiter.Reset] it keeps the usage, so the key is
// admitted only when the limit has room. It cannot be banned again before that.
//
// It does nothing for a Limiter of your own that wraps no built-in one.
func LiftBan(ctx context.Context, l Limiter, key string) error {
	if l == nil {
		return errNilLimiter
	}
	described := describe(l)
	return described.LiftBan(ctx, key)
}
