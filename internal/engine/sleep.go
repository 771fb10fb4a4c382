package engine

import (
	"context"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file is the thin caller that sleeps between the engine's steps.

// Admit decides the request, and sleeps for as long as its queues and leaky buckets call for.
// After a refusal or an error nothing is charged. If ctx ends first, the error is that of ctx.
func (r *Request) Admit(ctx context.Context) error {
	if mayWait, err := r.Decide(ctx); !mayWait {
		return err
	}
	return r.sleepUntilDone(ctx)
}

func (r *Request) sleepUntilDone(ctx context.Context) error {
	s := new(struct {
		Waiter
		Sleeper
	})
	s.Start(r, &s.Sleeper)
	done := false
	defer func() {
		if !done { // The context has ended, or the user's code has panicked.
			s.Cancel(ctx)
		}
	}()
	for elapsed := false; ; {
		wait, isDone, err := s.Step(ctx, elapsed)
		if isDone {
			done = true
			return err
		}
		if r.Caller != nil {
			r.Caller.WillSleep(wait.Expected)
		}
		elapsed = s.Sleep(ctx, wait)
		if err := ctx.Err(); err != nil && !(elapsed && wait.IsDelay) {
			return err
		}
	}
}

// Sleeper is an Alarm that ends a sleep. The zero value is ready to use.
type Sleeper struct {
	mu      sync.Mutex
	hasRung bool
	wake    func() // set during a sleep
}

// Ring ends the current sleep, or else the next.
func (s *Sleeper) Ring() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasRung = true
	if s.wake != nil {
		s.wake()
		s.wake = nil
	}
}

// Sleep lasts for wait, unless the alarm rings or ctx ends. It reports whether the clock got to wait.Until.
func (s *Sleeper) Sleep(ctx context.Context, wait Wait) (elapsed bool) {
	if wait.Clock == nil {
		return s.sleepOnSystemClock(ctx, wait)
	}
	if wait.IsDelay {
		return wait.Clock.SleepUntil(ctx, time.Unix(0, wait.Until)) == nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if wait.AtMost != algo.Never {
		defer time.AfterFunc(wait.AtMost, cancel).Stop()
	}
	defer s.stopListening()
	return s.listen(cancel) && wait.Clock.SleepUntil(ctx, time.Unix(0, wait.Until)) == nil
}

// sleepOnSystemClock needs no context of its own, which would cost as much as the rest of a wait.
func (s *Sleeper) sleepOnSystemClock(ctx context.Context, wait Wait) (elapsed bool) {
	rung := make(chan struct{})
	defer s.stopListening()
	if !s.listen(func() { close(rung) }) {
		return false
	}
	length := time.Duration(wait.Until - store.Now(nil))
	timer := time.NewTimer(min(length, wait.AtMost))
	defer timer.Stop()
	select {
	case <-timer.C:
		return length <= wait.AtMost
	case <-rung:
	case <-ctx.Done():
	}
	return false
}

// listen makes the next ring call wake. It reports false if the alarm has rung already.
func (s *Sleeper) listen(wake func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake = wake
	return !s.hasRung
}

// stopListening forgets the rings so far. The step that follows sees whatever they were for.
func (s *Sleeper) stopListening() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake, s.hasRung = nil, false
}
