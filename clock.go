package ratelimit

import (
	"context"
	"time"
)

// Clock tells the time and waits. Package ratelimittest has a fake one.
type Clock interface {
	Now() time.Time
	// SleepUntil returns nil once the time is t, or ctx's error if ctx ends first.
	// The time is absolute, so a test that advances the clock cannot race the sleeper.
	SleepUntil(ctx context.Context, t time.Time) error
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func (systemClock) SleepUntil(ctx context.Context, t time.Time) error {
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
