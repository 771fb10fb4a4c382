package ratelimittest

// This file holds the laws that are checked through the middleware or a queue.

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// hangAfter is how long, in real time, the suite waits for a call that should end at once.
const hangAfter = 10 * time.Second

func (t *trial) allOrNothing() {
	serves := func(first, second string) (served bool) {
		t.serve(func(http.ResponseWriter) { served = true }, t.rule(t.limiter, first), t.rule(t.limiter, second))
		return served
	}
	t.drain("spent")
	t.expect(!serves("k", "spent") && !serves("spent", "k"), "a request passed a spent limit")
	t.expect(serves("k", "other"), "refused requests used up a limit")
	for _, key := range []string{"k", "other"} {
		t.expect(t.drain(key) == t.limit-1, "one request was not charged once")
	}
}

// openCharges sends each request from the handler of the one before, so that all run at once. The
// newest ends first, which is the only order in which a leaky bucket takes back every slot.
func (t *trial) openCharges() {
	l := t.withoutDelays()
	for _, outcome := range []struct {
		status int
		left   int64
	}{{http.StatusUnauthorized, 0}, {http.StatusOK, t.limit}} {
		key := http.StatusText(outcome.status)
		rule := t.rule(l, key)
		rule.Refund = func(status int) bool { return status == http.StatusOK }
		var running int64
		var handler func(http.ResponseWriter)
		handler = func(w http.ResponseWriter) {
			running++
			if running <= t.limit {
				t.serve(handler, rule)
			}
			w.WriteHeader(outcome.status)
		}
		t.serve(handler, rule)
		t.expect(running == t.limit, "%d requests ran at once with a Limit of %d", running, t.limit)
		left := t.drain(key)
		t.expect(left == outcome.left, "%d of %d were left after responses with status %d", left, t.limit, outcome.status)
	}
}

// queueOrder lines up a small call between two large ones. Each leaves too little for the next, so
// one step of the clock serves one of them.
func (t *trial) queueOrder() {
	costs := []int64{t.limit, 1, t.limit}
	queue, err := ratelimit.NewQueue(t.withoutDelays(), 10*t.recovery(), len(costs), ratelimit.WithClock(t.clock))
	t.succeeds(err)
	t.drain("k")

	type answer struct {
		ratelimit.Decision
		err    error
		waiter int
	}
	answers := make(chan answer, len(costs))
	var waiters sync.WaitGroup
	defer waiters.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// A deadline would not do, as the queue refuses a call whose turn comes after it.
	defer time.AfterFunc(hangAfter, cancel).Stop()

	for i, cost := range costs {
		asleep := make(chan struct{})
		ctx := context.WithValue(ctx, onSleepKey{}, sync.OnceFunc(func() { close(asleep) }))
		waiters.Go(func() {
			d, err := queue.Take(ctx, t.keyPrefix+"k", cost)
			answers <- answer{d, err, i}
		})
		select {
		case <-asleep:
		case got := <-answers:
			t.expect(false, "waiter %d did not wait on the clock: %+v, error %v", got.waiter, got.Decision, got.err)
		}
	}
	// Each wait is read from a twin of the key, because a call on the key itself could take a waiter's units.
	t.drain("twin")
	for i, cost := range costs {
		t.clock.Advance(t.take("twin", cost).RetryAfter)
		t.take("twin", cost)
		got := <-answers
		t.expect(ctx.Err() == nil, "waiter %d was not served when its cost of %d fitted", i, cost)
		t.succeeds(got.err)
		t.expect(got.waiter == i && got.Allowed, "in the turn of waiter %d, waiter %d got %+v", i, got.waiter, got.Decision)
	}
	t.expect(t.drain("k") == 0, "the last waiter was not charged")
}

// withoutDelays returns the limiter, wrapped if it asks for delays as a leaky bucket does.
// The middleware and a queue would sleep through those.
func (t *trial) withoutDelays() ratelimit.Limiter {
	for range t.limit {
		if t.take("delays", 1).Delay > 0 {
			return undelayed{t.limiter}
		}
	}
	return t.limiter
}

// undelayed is a Limiter that never asks its caller to wait.
type undelayed struct{ ratelimit.Limiter }

func (l undelayed) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	d, err := l.Limiter.Take(ctx, key, cost)
	d.Delay = 0
	return d, err
}

func (t *trial) rule(l ratelimit.Limiter, key string) ratelimit.Rule {
	return ratelimit.Rule{Limiter: l, Key: func(*http.Request) (string, error) { return t.keyPrefix + key, nil }}
}

// serve sends one request through rules to handler. It never waits for a refund.
func (t *trial) serve(handler func(http.ResponseWriter), rules ...ratelimit.Rule) {
	enforce := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules },
		ratelimit.WithHeaders(ratelimit.NoHeaders),
		ratelimit.WithRefundWait(0, 0),
		ratelimit.WithRefusal(func(http.ResponseWriter, *http.Request, ratelimit.Decision) {}),
		ratelimit.WithErrorHandler(func(_ http.ResponseWriter, _ *http.Request, err error) { t.succeeds(err) }))
	enforce(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { handler(w) })).ServeHTTP(discard{}, new(http.Request))
}

// discard is a ResponseWriter that keeps nothing.
type discard struct{}

func (discard) Header() http.Header         { return http.Header{} }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}
