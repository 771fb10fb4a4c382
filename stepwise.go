package ratelimit

import (
	"net/http"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/hook"
)

// This file lets a log replay run a request through the middleware one step at a time, on a simulated clock.

func (internals) Exchanges(choose func(*http.Request) []Rule, options []MiddlewareOption) func() hook.Exchange {
	m := newMiddleware(options)
	m.choose = choose
	return func() hook.Exchange {
		s := &stepwise{caller: caller{exchange: exchange{middleware: m}}}
		s.caller.RefundWait, s.caller.IsSimulated = m.refundWait, true
		return s
	}
}

// stepwise implements hook.Exchange. It decides like the middleware, but never sleeps, and writes no headers or 429.
type stepwise struct {
	caller caller
	rules  []Rule
	waiter *engine.Waiter
}

func (s *stepwise) Start(r *http.Request, alarm engine.Alarm) (wait engine.Wait, done bool, err error) {
	c := &s.caller
	c.r, c.Caller, s.rules = r, c, c.choose(r)
	ops := c.Start(len(s.rules))
	if err := c.prepare(s.rules, ops); err != nil || len(ops) == 0 {
		return wait, true, err
	}
	mayWait, err := c.Decide(r.Context())
	if !mayWait {
		return wait, true, err
	}
	s.waiter = new(engine.Waiter)
	s.waiter.Start(&c.Request, alarm)
	return s.Step(false)
}

func (s *stepwise) Step(elapsed bool) (wait engine.Wait, done bool, err error) {
	wait, done, err = s.waiter.Step(s.caller.r.Context(), elapsed)
	s.caller.waited = s.caller.Waited
	return wait, done, err
}

func (s *stepwise) Request() *engine.Request { return &s.caller.Request }

func (s *stepwise) Outcome(op *engine.Op) string { return string(s.caller.outcomeOf(op)) }

func (s *stepwise) NeedsServing() bool { return s.caller.needsAdmission(s.caller.Ops) }

func (s *stepwise) Serve(w http.ResponseWriter, handler http.Handler) {
	s.caller.serveAndSettle(w, s.caller.r, handler, s.rules, s.caller.Ops, nil)
}

func (s *stepwise) Reset() {
	s.caller.End()
	s.caller.exchange, s.rules, s.waiter = exchange{middleware: s.caller.middleware}, nil, nil
}
