package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file takes an admitted request through its handler, and ends its charges afterwards.

// admission is the context of a request whose handler, or an inner middleware, may ask about it.
type admission struct {
	context.Context
	outer       *admission // of the middleware around this one
	decision    Decision
	hasDecision bool
	answerBy    time.Time // set if the request has used up some of the server's WriteTimeout
	charges     []charge
	outcome     outcome
}

// charge is a rule's charge that can change once the handler has started.
type charge struct {
	engine.Tab
	refund   func(status int) bool
	estimate bool
}

type admissionKey struct{}

func (a *admission) Value(key any) any {
	if key == (admissionKey{}) {
		return a
	}
	return a.Context.Value(key)
}

func admissionOf(ctx context.Context) *admission {
	a, _ := ctx.Value(admissionKey{}).(*admission)
	return a
}

// DecisionFrom returns the tightest decision that admitted the request with this context.
// It reports false without [WithDecision], and for an exempt request.
func DecisionFrom(ctx context.Context) (d Decision, ok bool) {
	for a := admissionOf(ctx); a != nil; a = a.outer {
		if a.hasDecision && (!ok || (*algo.Decision)(&a.decision).Tighter((*algo.Decision)(&d))) {
			d, ok = a.decision, true
		}
	}
	return d, ok
}

func mayChange(op *engine.Op) bool {
	return (op.MayReturn != store.Final || op.Held) && op.Charged && !op.OnlyLooks
}

// needsAdmission reports whether the admitted request needs more than a call of its handler.
func (x *exchange) needsAdmission(ops engine.Ops) bool {
	for i := range ops {
		if mayChange(&ops[i]) {
			return true
		}
	}
	return x.showDecision || x.body != nil || x.waited > 0 && !x.answerBy.IsZero()
}

// chargesOf returns the charges that can change once the handler has started.
func (x *exchange) chargesOf(rules []Rule, ops engine.Ops) (charges []charge, hasEstimate, hasRefund bool) {
	n := 0
	for i := range ops {
		if mayChange(&ops[i]) {
			n++
		}
	}
	charges = make([]charge, n)
	for i, next := 0, 0; next < n; i++ {
		if rule, op := &rules[i], &ops[i]; mayChange(op) {
			c := &charges[next]
			c.Hold(op)
			c.refund, c.estimate = rule.Refund, rule.Estimate && !op.Held
			if x.observe != nil && !op.Held {
				c.Report = x.reporterOf(op)
			}
			hasEstimate, hasRefund, next = hasEstimate || c.estimate, hasRefund || c.refund != nil, next+1
		}
	}
	return charges, hasEstimate, hasRefund
}

// serveAndSettle calls the handler, and afterwards gives back what is due and closes the other charges.
// The original request is the one that the middleware was given.
func (x *exchange) serveAndSettle(w http.ResponseWriter, original *http.Request, next http.Handler, rules []Rule, ops engine.Ops, shown *engine.Op) {
	charges, hasEstimate, hasRefund := x.chargesOf(rules, ops)
	r, hasDecision, hasUsedTime := x.r, x.showDecision && shown != nil, x.waited > 0 && !x.answerBy.IsZero()
	var ending *outcome
	if hasEstimate || hasRefund || hasDecision || hasUsedTime {
		// One allocation holds the context, the writer and the copy of the request.
		both := new(struct {
			admission admission
			request   http.Request
		})
		a := &both.admission
		a.Context, a.outer, a.charges, a.hasDecision = r.Context(), admissionOf(r.Context()), charges, hasDecision
		if hasDecision {
			a.decision = Decision(shown.Decision)
		}
		if hasUsedTime {
			a.answerBy = x.answerBy
		}
		both.request = *r.WithContext(a)
		r, ending = &both.request, &a.outcome
	}
	defer func() { // It also runs if the handler panics.
		if r != original {
			copyBack(original, r)
		}
		x.finish(r, charges, ending)
	}()
	if hasRefund {
		ending.watch(w, r, next)
	} else {
		next.ServeHTTP(w, r)
	}
}

// copyBack gives the original request what the handler has left in its copy. The server deletes only
// its own request's uploaded files, and outer middleware reads the route's pattern and the form.
func copyBack(original, copied *http.Request) {
	if copied.MultipartForm != original.MultipartForm {
		original.MultipartForm = copied.MultipartForm
	}
	if original.Form == nil && copied.Form != nil {
		original.Form = copied.Form
	}
	if original.PostForm == nil && copied.PostForm != nil {
		original.PostForm = copied.PostForm
	}
	if copied.Pattern != original.Pattern {
		original.Pattern = copied.Pattern
	}
}

// finish ends the charges, even if a Refund function or a user's limiter panics. The last goes first,
// because a leaky bucket takes back only its last slot.
func (m *middleware) finish(r *http.Request, charges []charge, ending *outcome) {
	if len(charges) == 0 {
		return
	}
	c := &charges[len(charges)-1]
	defer m.finish(r, charges[:len(charges)-1], ending)
	defer func() { m.logUnsettled(r, c, c.End(r.Context())) }()
	if c.IsHeld() || c.refund != nil && ending.isFree(c.refund) {
		m.logUnsettled(r, c, c.Settle(r.Context(), 0))
	}
}

// logUnsettled logs why c could not be settled, unless the store has logged that already.
func (m *middleware) logUnsettled(r *http.Request, c *charge, err error) {
	switch {
	case err == nil || errors.Is(err, ErrSettled) || errors.Is(err, ErrUnavailable):
	case c.IsOwn():
		m.logError(r, foreignError{err})
	default:
		m.logError(r, err)
	}
}
