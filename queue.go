package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// NewQueue returns a limiter whose Take waits for l instead of refusing, first come first served
// for each key, and also waits out a leaky bucket's delay. In a [Rule] it holds none of the
// request's other limits while it waits for its turn.
//
// A caller is refused at once if maxWaiters wait for the key already, or if its turn cannot come
// within maxWait or before its context's deadline. One that is cancelled gets the context's error
// and gives its place back. The order holds within this process, among callers that go through a
// queue. The only option is [WithClock], for an l of your own.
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
	clock, err := clockOption(opts, clockOf(l))
	if err != nil {
		return nil, err
	}
	if inner, ok := l.(*queue); ok {
		l = inner.Limiter
	}
	q := &queue{Limiter: l, maxWait: maxWait, maxWaiters: maxWaiters, clock: clock}
	switch b := builtin(l); {
	case b == nil:
		q.lines = new(lines)
	case b.spec.Ban != nil:
		return nil, errorf("limit %q bans a key that goes over it, so no caller could wait for it", b.label.name)
	default:
		q.lines, q.clock = &b.lines, b.clock
	}
	return q, nil
}

// clockOption returns the clock that opts set, or else fallback. They must set nothing else.
func clockOption(opts []Option, fallback Clock) (Clock, error) {
	s, err := applyOptions(opts)
	switch {
	case err != nil:
		return nil, err
	case s.name != "" || s.burst != 0 || s.ban != 0 || s.store != nil:
		return nil, errorf("WithClock is the only option for a limiter that wraps another")
	case s.clock == nil:
		return fallback, nil
	}
	return s.clock, nil
}

type queue struct {
	Limiter
	maxWait    time.Duration
	maxWaiters int
	clock      Clock
	lines      *lines
}

func (q *queue) Take(ctx context.Context, key string, cost int64) (Decision, error) {
	return q.wait(ctx, key, cost, nil)
}

// wait is Take. If announce is not nil, it is told how long each sleep is expected to last.
func (q *queue) wait(ctx context.Context, key string, cost int64, announce func(time.Duration)) (Decision, error) {
	if cost <= 0 {
		return q.Limiter.Take(ctx, key, cost)
	}
	req := request{
		rules: []Rule{{Limiter: q}},
		ops:   []store.Op{{Counter: counterOf(q), Key: key, Cost: cost, Need: cost}},
	}
	if err := req.admit(ctx, announce); err != nil {
		return Decision{}, err
	}
	d := Decision(req.ops[0].Decision)
	d.Delay = 0
	return d, nil
}

func (q *queue) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	defer q.lines.wake(key)
	return q.Limiter.Adjust(ctx, key, receipt, delta)
}

func (q *queue) Reset(ctx context.Context, key string) error {
	defer q.lines.wake(key)
	return q.Limiter.Reset(ctx, key)
}
