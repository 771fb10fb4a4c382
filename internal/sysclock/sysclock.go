// Package sysclock reads the wall clock at the price of the monotonic one, which is about half.
package sysclock

import (
	"context"
	"sync/atomic"
	"time"
)

var (
	base     = time.Now()
	baseUnix = base.UnixNano()
	// stepped is how far the wall clock has been set, or has run during a suspend, since base.
	stepped   atomic.Int64
	nextCheck atomic.Int64
)

// Now returns Unix nanoseconds. It follows a step of the wall clock within a second.
func Now() int64 {
	elapsed := int64(time.Since(base))
	if elapsed >= nextCheck.Load() {
		followWall(elapsed)
	}
	return baseUnix + elapsed + stepped.Load()
}

func followWall(elapsed int64) {
	nextCheck.Store(elapsed + int64(time.Second))
	// The two clocks are read one after the other, so a small or unrepeatable gap is only jitter.
	const jitter = 10 * time.Millisecond
	first, second := wallLead(), wallLead()
	if (first-second).Abs() < jitter && (second-time.Duration(stepped.Load())).Abs() > 2*jitter {
		stepped.Store(int64(second))
	}
}

func wallLead() time.Duration {
	now := time.Now()
	return time.Duration(now.UnixNano()-baseUnix) - now.Sub(base)
}

// Clock is the system's clock as a ratelimit.Clock.
type Clock struct{}

// Now returns the current time.
func (Clock) Now() time.Time { return time.Now() }

// SleepUntil returns nil once the time is t, or ctx's error if ctx ends first.
func (Clock) SleepUntil(ctx context.Context, t time.Time) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	timer := time.NewTimer(time.Until(t))
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
