package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file runs a Waiter to its end, and sleeps between its steps.

// Admit decides the request, and sleeps for as long as its queues and leaky buckets call for.
// After a refusal or an error nothing is charged. If ctx ends first, the error is that of ctx.
func (r *Request) Admit(ctx context.Context) error {
	if mayWait, err := r.Decide(ctx); !mayWait {
		return err
	}
	return r.Await(ctx)
}

// Await is the rest of Admit, for a request whose first attempt has shown that it may have to wait.
func (r *Request) Await(ctx context.Context) error {
	s := new(struct { // One allocation holds both.
		Waiter
		sleeper
	})
	if r.Ops.IsRefused() { // An admitted request has only its delay to wait for.
		s.rung = make(chan struct{}, 1)
	}
	s.Start(r, &s.sleeper)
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
		elapsed = s.sleep(ctx, wait)
		if err := ctx.Err(); err != nil && (!elapsed || !wait.IsDelay) {
			return err
		}
	}
}

// sleeper is an Alarm that ends a sleep.
type sleeper struct {
	rung      chan struct{}                      // holds a ring until a sleep takes it
	interrupt atomic.Pointer[context.CancelFunc] // set during a sleep on an injected clock
}

// Ring ends the current sleep, or else the next.
func (s *sleeper) Ring() {
	select {
	case s.rung <- struct{}{}:
	default:
	}
	if interrupt := s.interrupt.Load(); interrupt != nil {
		(*interrupt)()
	}
}

// sleep lasts for wait, unless the alarm rings or ctx ends. It reports whether the clock got to wait.Until.
func (s *sleeper) sleep(ctx context.Context, wait Wait) (elapsed bool) {
	switch {
	case wait.IsDelay && wait.Clock == nil:
		left := time.Duration(wait.Until - sysclock.Now()) // It is read first, so a pause between the readings cannot shorten the delay.
		return sysclock.Clock{}.SleepUntil(ctx, time.Now().Add(left)) == nil
	case wait.IsDelay:
		return wait.Clock.SleepUntil(ctx, time.Unix(0, wait.Until)) == nil
	case wait.Clock == nil:
		return s.sleepOnSystemClock(ctx, wait)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if wait.AtMost != algo.Never {
		defer time.AfterFunc(wait.AtMost, cancel).Stop()
	}
	s.interrupt.Store(&cancel)
	elapsed = len(s.rung) == 0 && wait.Clock.SleepUntil(ctx, time.Unix(0, wait.Until)) == nil
	select {
	case <-s.rung: // The step that follows sees whatever the ring was for.
	default:
	}
	return elapsed
}

// sleepOnSystemClock is sleep without a derived context, which would double the cost of a wait.
func (s *sleeper) sleepOnSystemClock(ctx context.Context, wait Wait) (elapsed bool) {
	length := time.Duration(wait.Until - sysclock.Now())
	timer := time.AfterFunc(min(length, wait.AtMost), s.Ring)
	if done := ctx.Done(); done == nil {
		<-s.rung
	} else {
		select {
		case <-s.rung:
		case <-done:
		}
	}
	hasFired := !timer.Stop()
	return hasFired && length <= wait.AtMost
}
