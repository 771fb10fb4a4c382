// Package sysclock reads the wall clock at the price of the monotonic one, which is about half.
package sysclock

import (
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
