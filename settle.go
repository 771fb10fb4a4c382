package ratelimit

import (
	"context"
	"errors"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// admission is the context of a request whose handler can read or correct its charges.
type admission struct {
	context.Context
	outer       *admission // of the middleware around this one
	decision    Decision
	hasDecision bool
	charges     []charge
}

type charge struct {
	Reservation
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
		if a.hasDecision && (!ok || tighter((*algo.Decision)(&a.decision), (*algo.Decision)(&d))) {
			d, ok = a.decision, true
		}
	}
	return d, ok
}

// Settle tells the real cost of the request with this context to each of its rules with
// [Rule.Estimate], as [Reservation.Settle] does. Without such a rule it does nothing.
func Settle(ctx context.Context, cost int64) error {
	if err := checkCost(cost); err != nil {
		return err
	}
	var errs []error
	for a := admissionOf(ctx); a != nil; a = a.outer {
		for i := range a.charges {
			if c := &a.charges[i]; c.estimate {
				if err := c.Settle(ctx, cost); err != nil && !c.dryRun {
					errs = append(errs, err)
				}
			}
		}
	}
	return errors.Join(errs...)
}

func (q *request) hasAftermath() bool {
	for i := range q.ops {
		if q.mayChange(i) {
			return true
		}
	}
	return false
}

// mayChange reports whether the charge of rule i can change once the handler has started.
func (q *request) mayChange(i int) bool {
	rule, op := &q.rules[i], &q.ops[i]
	return (rule.Estimate || rule.Refund != nil || op.Receipt == algo.Held) && op.Charged && !q.onlyLooks(i)
}

// onlyLooks reports whether rule i is a dry run on the state of a rule in force.
func (q *request) onlyLooks(i int) bool {
	if !q.ops[i].Optional {
		return false
	}
	for j := range q.ops {
		op := &q.ops[j]
		if !op.Optional && op.Key == q.ops[i].Key && sameState(q.rules[i].Limiter, q.rules[j].Limiter) {
			return true
		}
	}
	return false
}

// serveAndSettle calls the handler of an admitted request, and afterwards gives back what is due.
func (m *middleware) serveAndSettle(w http.ResponseWriter, r *http.Request, next http.Handler, req *request, shown int) {
	a := &admission{Context: r.Context()}
	if m.showDecision && shown >= 0 {
		a.decision, a.hasDecision = Decision(req.ops[shown].Decision), true
	}
	needsContext, needsStatus := a.hasDecision, false
	for i := range req.ops {
		if !req.mayChange(i) {
			continue
		}
		rule, op := &req.rules[i], &req.ops[i]
		a.charges = append(a.charges, charge{
			Reservation: Reservation{Decision: Decision(op.Decision), limiter: rule.Limiter, key: op.Key, estimate: op.Cost},
			refund:      rule.Refund, estimate: rule.Estimate && op.Receipt != algo.Held, dryRun: rule.DryRun,
		})
		needsContext, needsStatus = needsContext || rule.Estimate, needsStatus || rule.Refund != nil
	}
	if needsContext {
		a.outer = admissionOf(a.Context)
		r = r.WithContext(a)
	}

	defer m.refund(r, a, func(c *charge) bool { return c.Receipt == algo.Held })
	if !needsStatus {
		next.ServeHTTP(w, r)
		return
	}
	if status, known := serveForStatus(w, r, next); known {
		m.refund(r, a, func(c *charge) bool { return c.refund != nil && c.refund(status) })
	}
}

// refund gives back the charges that due picks, unless they are settled.
func (m *middleware) refund(r *http.Request, a *admission, due func(*charge) bool) {
	for i := range a.charges {
		if c := &a.charges[i]; due(c) {
			switch err := c.Settle(a, 0); {
			case err == nil || errors.Is(err, ErrSettled) || errors.Is(err, ErrUnavailable):
			case builtin(c.limiter) == nil:
				m.logError(r, foreignError{err})
			default:
				m.logError(r, err)
			}
		}
	}
}
