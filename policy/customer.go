package policy

// This file asks the application about a customer, and checks its answer.

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Customer is what the application knows of a caller. The zero value gets the default limits.
type Customer struct {
	// Plan names one of the file's plans, as Config.Plan does. If it is empty, Config.Plan decides.
	Plan string
	// Quotas are the customer's own, by the limit's name, from 0 to 10^12. Each replaces the count
	// in the plan's rate, and keeps the window and any burst. Only an exception's limits override it.
	// The map is only read, so the lookup may return the same one each time.
	Quotas map[string]int64
	// Anchor is the billing date, as for [ratelimit.WithAnchor]. It applies to the calendar limits
	// whose key includes the caller.
	Anchor time.Time
}

// lookupError is a failure of Config.Customer. Its text leaves out the cause's, which may hold a key.
type lookupError struct{ cause error }

func (e lookupError) Error() string {
	return fmt.Sprintf("policy: the lookup of a customer failed with a %T", e.cause)
}

func (e lookupError) Unwrap() []error { return []error{ratelimit.ErrUnavailable, e.cause} }

// quotaError is a customer's quota that the file has no place for.
type quotaError struct{ limit, problem string }

func (e quotaError) Error() string {
	return fmt.Sprintf("policy: a customer has a quota for %.64q, but %s", e.limit, e.problem)
}

// addCustomer adds to terms what the application knows of the caller.
func (t *table) addCustomer(ctx context.Context, caller string, terms *terms) error {
	customer, err := t.config.Customer(ctx, caller)
	if err != nil {
		return lookupError{err}
	}
	if customer.Plan != "" {
		terms.plan = t.applicationsPlan(ctx, customer.Plan)
	}
	terms.anchor = customer.Anchor
	terms.quotas = make([]ownQuota, 0, len(customer.Quotas))
	for name, quota := range customer.Quotas {
		l := t.limits[canonicalName(name)]
		_, isRepeated := terms.quotaOf(l)
		switch {
		case l == nil:
			return quotaError{name, "the file has no such limit"}
		case l.shared:
			return quotaError{name, "that limit has one count for all"}
		case isRepeated:
			return quotaError{name, "also one for another spelling of that name"}
		case quota < 0 || quota > maxCount:
			return quotaError{name, fmt.Sprintf("%d is not between 0 and 10^12", quota)}
		}
		terms.quotas = append(terms.quotas, ownQuota{l, quota})
	}
	return nil
}

// chooseForCustomer looks up r's customer, adds the answer to terms, and returns r's rules.
func (t *table) chooseForCustomer(r *http.Request, terms *terms) []ratelimit.Rule {
	usual := t.choiceFor(r, terms.exception, terms.plan)
	caller, err := t.config.Caller(r)
	switch {
	case !slices.ContainsFunc(usual.charges, terms.mayApply):
		return nil
	case err != nil: // Without the caller, the quotas are unknown.
		return failWith(err, usual.charges, terms)
	case caller == "":
		return usual.rules
	}
	rules, err := t.customerRules(r, caller, usual.charges, terms)
	if err == nil {
		return rules
	}
	if ctx := r.Context(); ctx.Err() != context.Canceled { // A client that hangs up is no fault.
		t.failureLog.Do(func() {
			store.Logger(t.config.Logger).ErrorContext(ctx, "ratelimit: could not find a customer's limits", "error", err.Error())
		})
	}
	return failWith(err, usual.charges, terms)
}

func (t *table) customerRules(r *http.Request, caller string, charges []charge, terms *terms) ([]ratelimit.Rule, error) {
	if err := t.addCustomer(r.Context(), caller, terms); err != nil {
		return nil, err
	}
	if len(terms.quotas) == 0 && terms.anchor.IsZero() {
		return t.choiceFor(r, terms.exception, terms.plan).rules, nil
	}
	return rulesOf(charges, terms)
}

// failWith returns rules that make the middleware charge nothing and answer as it does to any error.
// If all that could be charged is dry runs, the request goes on, since those change no response.
func failWith(err error, charges []charge, terms *terms) []ratelimit.Rule {
	if !slices.ContainsFunc(charges, func(c charge) bool { return !c.limit.dryRun && terms.mayApply(c) }) {
		return nil
	}
	return []ratelimit.Rule{{Key: func(*http.Request) (string, error) { return "", err }}}
}
