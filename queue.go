package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// This file makes a limiter wait instead of refusing. The engine does the waiting.

// NewQueue returns a limiter whose Take waits until l admits the call, instead of refusing it. It also waits
// for a leaky bucket's delay. In a [Rule], the request is not charged to its other limits while it waits.
//
// Each key has its own queue in this process. Requests with less [Rule.Headroom] go first. Among equals,
// callers take turns, and one caller's requests go in order of arrival. The caller is the middleware's key
// (see [WithKey]). All direct calls of Take are one caller.
//
// A request is refused if its turn cannot come within maxWait, or before its context's deadline. If its
// context is cancelled, Take returns the context's error. If maxWaiters requests already wait, a new one takes
// the place of a request of lower priority, or of the caller with the most places. If it cannot, it is refused.
//
// The limiter l must not have a ban. A ban inside your own wrapper is found only by Take, which returns the error.
// The only option is [WithClock], which is needed only if l is your own type.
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

// withQueue returns l with queue, which replaces any queue that l has.
func withQueue(l engine.Limiter, queue *engine.Queue) (engine.Limiter, error) {
	if l.Count != nil && l.Count.Ban != nil {
		return l, engine.BanInQueueError(l.Count)
	}
	l.Queue = queue
	return l, nil
}
