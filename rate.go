package ratelimit

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// FromRate makes a Limiter of a rate.Limiter that you already have. That has one bucket, so all
// keys share it, and it counts in floats, so it is as exact as they are. The only option is
// [WithClock].
func FromRate(l *rate.Limiter, opts ...Option) (Limiter, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	clock, err := clockOption(opts, systemClock{})
	if err != nil {
		return nil, err
	}
	return &rateLimiter{bucket: l, clock: clock}, nil
}

type rateLimiter struct {
	bucket *rate.Limiter
	clock  Clock

	mu     sync.Mutex
	latest time.Time
}

// now never goes back, since a rate.Limiter would refill that time twice.
func (l *rateLimiter) now() (now time.Time, lag time.Duration) {
	if now = l.clock.Now(); now.After(l.latest) {
		l.latest = now
	}
	return l.latest, l.latest.Sub(now)
}

func (l *rateLimiter) Take(_ context.Context, _ string, cost int64) (Decision, error) {
	if err := checkCost(cost); err != nil {
		return Decision{}, err
	}
	if l.bucket.Limit() == rate.Inf {
		return Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now, lag := l.now()
	burst := int64(l.bucket.Burst())
	d := Decision{Limit: burst, Allowed: cost <= burst && l.bucket.AllowN(now, int(cost))}
	tokens := l.bucket.TokensAt(now)
	d.Remaining = int64(max(tokens, 0))
	until := func(want int64) time.Duration {
		wait := float64(lag) + math.Ceil((float64(want)-tokens)/float64(l.bucket.Limit())*1e9)
		switch {
		case want > burst || wait >= float64(Never):
			return Never
		case wait > 0:
			return time.Duration(wait)
		}
		return 0
	}
	switch {
	case !d.Allowed:
		d.RetryAfter = max(until(cost), 1)
		d.ResetAfter = d.RetryAfter
	case d.Remaining == 0:
		d.ResetAfter = until(1)
	default:
		d.ResetAfter = until(burst)
	}
	d.Receipt = now.Add(min(until(burst)-lag, Never/4)).UnixNano() // when the bucket is full again
	return d, nil
}

func (l *rateLimiter) Adjust(_ context.Context, _ string, receipt, delta int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, _ := l.now()
	if perSecond := float64(l.bucket.Limit()); delta < 0 && perSecond > 0 {
		counting := time.Unix(0, receipt).Sub(now).Seconds() * perSecond
		delta = -int64(min(-float64(delta), max(math.Round(counting), 0)))
	}
	// A reservation takes at most the burst, and takes it as debt. A negative one gives back.
	burst := int64(l.bucket.Burst())
	const maxBursts = 1 << 16
	for range maxBursts {
		step := max(min(delta, burst), -burst)
		l.bucket.ReserveN(now, int(step))
		if delta -= step; delta <= 0 {
			break
		}
	}
	return nil
}

func (l *rateLimiter) Reset(context.Context, string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, _ := l.now()
	missing := math.Ceil(float64(l.bucket.Burst()) - l.bucket.TokensAt(now))
	l.bucket.ReserveN(now, -int(min(missing, math.MaxInt/2))) // the bucket spills what is too much
	return nil
}
