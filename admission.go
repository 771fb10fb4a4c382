package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file takes an admitted request through its handler, and ends its charges afterwards.

// estimates holds a tab for each of a request's estimated rules. Settle and Spend can reach it after the
// handler has returned, so it is never reused.
type estimates struct {
	tabs []engine.Tab
	lone [1]engine.Tab // spares most requests an allocation
}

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

// needsTab reports whether the handler can change the charge of op.
func needsTab(op *engine.Op) bool { return op.IsEstimate && !op.Held && mayChange(op) }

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
	tabCount, hasRefund := 0, false
	for i := range ops {
		hasRefund = hasRefund || rules[i].Refund != nil && mayChange(&ops[i])
		if needsTab(&ops[i]) {
			tabCount++
		}
	}
	r := x.r
	var tabs []engine.Tab
	if tabCount > 0 {
		var held *estimates
		r, held = withNote[estimates](r)
		held.tabs = slices.Grow(held.lone[:0], tabCount)[:tabCount]
		tabs = held.tabs
		x.hold(tabs, ops)
	}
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
		x.finish(r, rules, ops, tabs, ending)
	}()
	if hasRefund {
		ending.watch(w, r, next)
	} else {
		next.ServeHTTP(w, r)
	}
}

// hold fills in tabs, which has a place for each op that needs one.
func (x *exchange) hold(tabs []engine.Tab, ops engine.Ops) {
	for i := range ops {
		if op := &ops[i]; needsTab(op) {
			tabs[0].Hold(op, x.reporterOf(op))
			tabs = tabs[1:]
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
func (x *exchange) finish(r *http.Request, rules []Rule, ops engine.Ops, tabs []engine.Tab, ending *outcome) {
	last := len(ops) - 1
	for last >= 0 && !mayChange(&ops[last]) {
		last--
	}
	if last < 0 {
		return
	}
	op, refund := &ops[last], rules[last].Refund
	var tab *engine.Tab
	if needsTab(op) {
		tab, tabs = &tabs[len(tabs)-1], tabs[:len(tabs)-1]
	}
	if last > 0 {
		defer x.finish(r, rules, ops[:last], tabs, ending)
	}
	isFree := false
	defer func() { x.end(r, op, tab, isFree) }()
	isFree = op.Held || refund != nil && ending.isFree(refund)
}

// end gives the charge of op back if isFree is set, and otherwise makes it final. The tab is op's, or nil.
func (x *exchange) end(r *http.Request, op *engine.Op, tab *engine.Tab, isFree bool) {
	if tab == nil {
		x.logUnsettled(r, op, op.End(r.Context(), isFree, x.reporterOf(op)))
		return
	}
	defer func() { x.logUnsettled(r, op, tab.End(r.Context())) }()
	if isFree {
		x.logUnsettled(r, op, tab.Settle(r.Context(), 0))
	}
}

// logUnsettled logs why the charge of op could not be settled, unless the store has logged that already.
func (m *middleware) logUnsettled(r *http.Request, op *engine.Op, err error) {
	switch {
	case err == nil || errors.Is(err, ErrSettled) || errors.Is(err, ErrUnavailable):
	case op.IsOwn():
		m.logError(r, foreignError{err})
	default:
		m.logError(r, err)
	}
}
