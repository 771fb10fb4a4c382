package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file takes an admitted request through its handler, and ends its charges afterwards.

// charge is a rule's charge that can change once the handler has started.
type charge struct {
	engine.Tab
	refund   func(status int) bool
	estimate bool
}

// spareCharges lends zeroed charges to the requests that have no estimate.
var spareCharges = sync.Pool{New: func() any { return new([]charge) }}

// writeDeadline is when the server's WriteTimeout ends, for a request that has used up some of it by waiting.
type writeDeadline time.Time

// DecisionFrom returns the decision that admitted the request that ctx belongs to. With several limits it
// returns the tightest. It reports false if the middleware does not have [WithDecision], or if the request is exempt.
func DecisionFrom(ctx context.Context) (d Decision, ok bool) {
	for n := noteIn[Decision](ctx); n != nil; n = n.outer() {
		if !ok || (*algo.Decision)(&n.value).Tighter((*algo.Decision)(&d)) {
			d, ok = n.value, true
		}
	}
	return d, ok
}

// mayChange reports whether op has a charge that can change once the handler has started.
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
	return x.showDecision || x.body != nil || x.hasUsedWriteTime()
}

func (x *exchange) hasUsedWriteTime() bool { return x.waited > 0 && !x.answerBy.IsZero() }

// serveAndSettle calls the handler, and afterwards gives back what is due and closes the other charges.
// The original request is the one that the middleware was given.
func (x *exchange) serveAndSettle(w http.ResponseWriter, original *http.Request, next http.Handler, rules []Rule, ops engine.Ops, shown *engine.Op) {
	n, hasEstimate, hasRefund := 0, false, false
	for i := range ops {
		if rule, op := &rules[i], &ops[i]; mayChange(op) {
			n++
			hasEstimate, hasRefund = hasEstimate || rule.Estimate && !op.Held, hasRefund || rule.Refund != nil
		}
	}
	r := x.r
	var charges []charge
	if hasEstimate { // Settle and Spend can reach these after the handler has returned, so they are not reused.
		var estimates *[]charge
		r, estimates = withNote[[]charge](r)
		charges = make([]charge, n)
		*estimates = charges
	} else if n > 0 {
		spare := spareCharges.Get().(*[]charge)
		*spare = slices.Grow((*spare)[:0], n)[:n]
		charges = *spare
		defer func() {
			clear(charges)
			spareCharges.Put(spare)
		}()
	}
	x.hold(charges, rules, ops)
	var ending *outcome
	if hasRefund {
		r, ending = withNote[outcome](r)
	}
	if x.showDecision && shown != nil {
		var d *Decision
		r, d = withNote[Decision](r)
		*d = Decision(shown.Decision)
	}
	if x.hasUsedWriteTime() {
		var deadline *writeDeadline
		r, deadline = withNote[writeDeadline](r)
		*deadline = writeDeadline(x.answerBy)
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

// hold fills in charges, which has a place for each op whose charge can change once the handler has started.
func (x *exchange) hold(charges []charge, rules []Rule, ops engine.Ops) {
	for i := 0; len(charges) > 0; i++ {
		if rule, op, c := &rules[i], &ops[i], &charges[0]; mayChange(op) {
			c.Hold(op)
			c.refund, c.estimate = rule.Refund, rule.Estimate && !op.Held
			if x.observe != nil && !op.Held {
				c.Report = x.reporterOf(op)
			}
			charges = charges[1:]
		}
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
