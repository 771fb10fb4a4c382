// Package ratelimittest helps to test code that uses rate limits. [Clock] lets a test move time forward
// without sleeping. [TestLimiter] checks a Limiter that you wrote yourself.
package ratelimittest

// This file holds the fake clock.

import (
	"context"
	"sync"
	"time"
)

// Clock is a ratelimit.Clock that moves only when [Clock.Advance] is called. Make one with [NewClock], and
// give it to a limiter with ratelimit.WithClock. It is safe for concurrent use.
type Clock struct {
	mu       sync.Mutex
	now      time.Time
	sleepers map[chan struct{}]time.Time // Each channel is closed, and removed, when now reaches its time.
}

// NewClock returns a clock that is set to start.
func NewClock(start time.Time) *Clock {
	return &Clock{now: start, sleepers: make(map[chan struct{}]time.Time)}
}

// Now returns the clock's time.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// Advance moves the clock by d, backwards if d is negative, and wakes each call of
// [Clock.SleepUntil] whose time has come.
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
