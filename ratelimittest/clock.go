// Package ratelimittest has a fake clock, and a suite that checks a Limiter against the laws that
// the built-in ones keep.
package ratelimittest

import (
	"context"
	"sync"
	"time"
)

// Clock is a ratelimit.Clock that moves only when it is told to. It is safe for concurrent use.
type Clock struct {
	mu       sync.Mutex
	now      time.Time
	sleepers map[chan struct{}]time.Time
}

// NewClock returns a clock that stands at start.
func NewClock(start time.Time) *Clock {
	return &Clock{now: start, sleepers: make(map[chan struct{}]time.Time)}
}

// Now returns the clock's time.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// Advance moves the clock by d, backwards if d is negative, and wakes the sleepers that are due.
func (c *Clock) Advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	for wake, at := range c.sleepers {
		if !at.After(c.now) {
			close(wake)
			delete(c.sleepers, wake)
		}
	}
}

// onSleepKey is the context key of a func() that SleepUntil calls before it blocks. That is how the
// suite learns that a call has taken its place in a queue.
type onSleepKey struct{}

// SleepUntil returns nil once the clock has reached t, or ctx's error if ctx ends first.
func (c *Clock) SleepUntil(ctx context.Context, t time.Time) error {
	c.mu.Lock()
	if err := ctx.Err(); err != nil || !t.After(c.now) {
		c.mu.Unlock()
		return err
	}
	wake := make(chan struct{})
	c.sleepers[wake] = t
	c.mu.Unlock()
	if onSleep, ok := ctx.Value(onSleepKey{}).(func()); ok {
		onSleep()
	}

	select {
	case <-wake:
		return nil
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.sleepers, wake)
		return ctx.Err()
	}
}
