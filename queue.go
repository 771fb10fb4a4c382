package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// NewQueue returns a limiter whose Take waits for l instead of refusing, and also waits out a leaky
// bucket's delay. In a [Rule] it holds none of the request's other limits while it waits for its turn.
//
// Each key has a line. Requests with less [Rule.Headroom] go first. Among equals, callers take turns,
// and one caller's requests go in order of arrival. The caller is the middleware's key, and all
// direct calls of Take are one caller. The order holds within this process, among requests that go
// through a queue.
//
// A request is refused at once if its turn cannot come within maxWait or before its context's
// deadline. If maxWaiters wait already, it takes the place of the newest one of lower priority, or
// else of the caller with the most places, or else it is refused. One that is cancelled gets the
// context's error. The only option is [WithClock], for an l of your own.
func NewQueue(l Limiter, maxWait time.Duration, maxWaiters int, opts ...Option) (Limiter, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	if err := checkSpan("longest wait", maxWait); err != nil {
		return nil, err
	}
	if maxWaiters < 1 {
		return nil, errorf("a queue for %d waiters has no room", maxWaiters)
	}
	clock, err := clockOption(opts)
	if err != nil {
		return nil, err
	}
	inner := describe(l)
	queue := &engine.Queue{MaxWait: maxWait, MaxWaiters: maxWaiters, Clock: clock}
	if clock == nil && inner.Queue != nil {
		queue.Clock = inner.Queue.Clock
	}
	queued, err := withQueue(inner, queue)
	if err != nil {
		return nil, err
	}
	return &limiter{engine: queued}, nil
}

// withQueue returns l with queue in place of any that it has.
func withQueue(l engine.Limiter, queue *engine.Queue) (engine.Limiter, error) {
	if l.Count != nil && l.Count.Ban != nil {
		return l, errorf("limit %q bans a key that goes over it, so no caller could wait for it", l.Count.Name)
	}
	l.Queue = queue
	return l, nil
}
