package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file changes charges after they were made: those of reservations, and those of admitted requests.

// ErrSettled is the error of a second settlement, which changes nothing.
var ErrSettled = engine.ErrSettled

// Reservation is a charge that can be corrected once. If it never is, the estimate stands.
type Reservation struct {
	Decision
	charge engine.Charge
}

// Reserve takes estimate from l, for work whose cost is known only at its end.
func Reserve(ctx context.Context, l Limiter, key string, estimate int64) (*Reservation, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	if err := checkCost(estimate); err != nil {
		return nil, err
	}
	r, described := new(Reservation), describe(l)
	d, err := described.Reserve(ctx, key, estimate, nil, &r.charge)
	if err != nil {
		return nil, err
	}
	r.Decision = Decision(d)
	return r, nil
}

// Settle replaces the estimate with cost, even if ctx has ended. An overrun becomes debt, which
// later windows pay off. A refund is made only as far as the estimate still counts, so it never
// adds to a later window's quota, or to what was spent after a reset. Units in flight are all given
// back, whatever the cost, and a reservation that was refused has nothing to settle.
// If Settle fails it can be called again.
func (r *Reservation) Settle(ctx context.Context, cost int64) error {
	if err := checkCost(cost); err != nil {
		return err
	}
	return r.charge.Settle(ctx, cost)
}

// admission is what is kept of an admitted request. If the handler or an inner middleware may ask for
// it, it is also the request's context.
type admission struct {
	context.Context
	outer       *admission // of the middleware around this one
	middleware  *middleware
	request     *http.Request // for the handler
	decision    Decision
	hasDecision bool
	answerBy    time.Time // set if the request has used up some of the server's WriteTimeout
	charges     []charge
}

// charge is a rule's charge that can change once the handler has started.
type charge struct {
	engine.Charge
	refund           func(status int) bool
	estimate, dryRun bool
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

// Settle tells the real cost of the request with this context to each of its rules with
// [Rule.Estimate], as [Reservation.Settle] does. Without such a rule it does nothing.
// If it fails it can be called again, and then settles the rules that are left.
func Settle(ctx context.Context, cost int64) error {
	if err := checkCost(cost); err != nil {
		return err
	}
	var failures, repeated error
	settledAny := false
	for a := admissionOf(ctx); a != nil; a = a.outer {
		for i := len(a.charges) - 1; i >= 0; i-- {
			c := &a.charges[i]
			if !c.estimate {
				continue
			}
			switch err := c.Settle(ctx, cost); {
			case c.dryRun:
			case err == nil:
				settledAny = true
			case errors.Is(err, ErrSettled):
				repeated = err
			default:
				failures = errors.Join(failures, err)
			}
		}
	}
	if failures != nil || settledAny {
		return failures
	}
	return repeated
}

func mayChange(op *engine.Op) bool {
	return (op.MayReturn != store.Final || op.Held) && op.Charged && !op.OnlyLooks
}

// admission returns what has to be kept of the admitted request, or nil if that is nothing.
func (x *exchange) admission(rules []Rule, shown *engine.Op) *admission {
	changing := 0
	for i := range x.Ops {
		if mayChange(&x.Ops[i]) {
			changing++
		}
	}
	if x.Waited == 0 {
		x.answerBy = time.Time{} // No inner middleware needs to know of it.
	}
	if changing == 0 && !x.showDecision && x.body == nil && x.answerBy.IsZero() {
		return nil
	}
	a := &admission{Context: x.r.Context(), middleware: x.middleware, request: x.r, answerBy: x.answerBy}
	if x.showDecision && shown != nil {
		a.decision, a.hasDecision = Decision(shown.Decision), true
	}
	needsContext := a.hasDecision || !a.answerBy.IsZero()
	a.charges = make([]charge, changing)
	for i, next := 0, 0; next < changing; i++ {
		if rule, op := &rules[i], &x.Ops[i]; mayChange(op) {
			c := &a.charges[next]
			c.Hold(op)
			c.refund, c.estimate, c.dryRun = rule.Refund, rule.Estimate && !op.Held, rule.DryRun
			needsContext, next = needsContext || c.estimate, next+1
		}
	}
	if needsContext {
		a.outer = admissionOf(a.Context)
		a.request = x.r.WithContext(a)
	}
	return a
}

// serve calls the handler, and afterwards gives back what is due and closes the other charges.
// The request is the one that the middleware was given.
func (a *admission) serve(w http.ResponseWriter, original *http.Request, next http.Handler) {
	status, isKnown := 0, false
	defer func() { // It also runs if the handler panics.
		if a.request != original {
			copyBack(original, a.request)
		}
		a.finish(len(a.charges)-1, status, isKnown)
	}()
	for i := range a.charges {
		if a.charges[i].refund != nil {
			status, isKnown = httpwrap.ServeForStatus(w, a.request, next)
			return
		}
	}
	next.ServeHTTP(w, a.request)
}

// copyBack gives the original request what the handler has left in its copy. The server deletes only
// its own request's uploaded files, and outer middleware reads the route's pattern.
func copyBack(original, copied *http.Request) {
	if copied.MultipartForm != original.MultipartForm {
		original.MultipartForm = copied.MultipartForm
	}
	if copied.Pattern != original.Pattern {
		original.Pattern = copied.Pattern
	}
}

// finish ends the charges up to index i, even if a Refund function or a user's limiter panics.
// The last goes first, because a leaky bucket takes back only its last slot.
func (a *admission) finish(i, status int, isKnown bool) {
	if i < 0 {
		return
	}
	c := &a.charges[i]
	defer a.finish(i-1, status, isKnown)
	defer c.Close(a)
	if !c.IsHeld() && (c.refund == nil || !isKnown || !c.refund(status)) {
		return
	}
	switch err := c.Settle(a, 0); {
	case err == nil || errors.Is(err, ErrSettled) || errors.Is(err, ErrUnavailable):
	case c.IsOwn():
		a.middleware.logError(a.request, foreignError{err})
	default:
		a.middleware.logError(a.request, err)
	}
}
