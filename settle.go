package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// This file lets a handler report what its request costs.

// Settle reports the real cost of the request that ctx belongs to. The cost replaces the estimate of each rule
// with [Rule.Estimate], and anything charged by [Spend]. See [Reservation.Settle] for refunds and debt.
// After an error you can call it again, and it settles the remaining rules. After a success it returns [ErrSettled].
//
// To settle only some limits, pass the names that they got from [WithName], in any letter case.
// A name that no limiter in the program has is an error.
//
// If the request has no Estimate rule for a limit, as when it is exempt, nothing is charged to that limit.
// That can hide a forgotten Estimate, so the first time that it happens for a name, a warning goes to [slog.Default].
func Settle(ctx context.Context, cost int64, limits ...string) error {
	tabs, err := estimatesOf(ctx, cost, limits, make([]*engine.Tab, 0, stackOps))
	if err != nil {
		return err
	}
	var failures, repeated error
	settledAny := false
	for _, tab := range tabs {
		switch err := tab.Settle(ctx, cost); {
		case tab.IsDryRun():
		case err == nil:
			settledAny = true
		case errors.Is(err, ErrSettled):
			repeated = err
		default:
			failures = errors.Join(failures, err)
		}
	}
	if failures != nil || settledAny {
		return failures
	}
	return repeated
}

// Spend charges cost while the handler runs, as when it streams a response. Stop the work when the decision is
// a refusal. Spend never waits, and its refusals start no ban.
//
// Like [Settle], it charges only the rules with [Rule.Estimate], and the names in limits choose among them.
// It charges all of them or none, and returns the tightest decision. If there is no such rule, it charges
// nothing, and the decision is allowed with a Limit of 0.
//
// It uses up the estimate first, and then takes units from the store in growing batches, so it is cheap enough to
// call for each token. Unless the handler calls Settle, the request costs what it has spent.
// After Settle, or after the handler has returned, Spend returns [ErrSettled].
func Spend(ctx context.Context, cost int64, limits ...string) (Decision, error) {
	tabs, err := estimatesOf(ctx, cost, limits, make([]*engine.Tab, 0, stackOps))
	if err != nil {
		return Decision{}, err
	}
	d, err := engine.Spend(ctx, tabs, cost)
	return Decision(d), err
}

// estimatesOf checks the arguments of Settle or Spend, and appends the tabs of the rules that they select.
// The rule that was charged last comes first, because a leaky bucket can refund only its last slot.
func estimatesOf(ctx context.Context, cost int64, limits []string, tabs []*engine.Tab) ([]*engine.Tab, error) {
	for n := noteIn[estimates](ctx); n != nil; n = n.outer() {
		for i := len(n.value.tabs) - 1; i >= 0; i-- {
			if tab := &n.value.tabs[i]; len(limits) == 0 || isAmong(tab.Name(), limits) {
				tabs = append(tabs, tab)
			}
		}
	}
	if len(limits) == 0 && len(tabs) == 0 {
		warnOfNoEstimate(ctx, "")
	}
	for _, name := range limits {
		if slices.ContainsFunc(tabs, func(tab *engine.Tab) bool { return strings.EqualFold(tab.Name(), name) }) {
			continue
		}
		if !engine.IsKnownName(name) {
			return nil, errorf("no limit is named %.130q", name)
		}
		warnOfNoEstimate(ctx, name)
	}
	return tabs, checkCost(cost)
}

// warnedNames has the names that warnOfNoEstimate has warned of.
var warnedNames engine.NameSet

// warnOfNoEstimate logs once for each name. A rule without Estimate leaves nothing in the request's context, because
// that would cost every request a copy. So a forgotten Estimate looks like an exempt request, and cannot be an error.
func warnOfNoEstimate(ctx context.Context, name string) {
	if !warnedNames.MayHave(name) {
		warnedNames.Add(name)
		slog.WarnContext(ctx, "ratelimit: Settle or Spend found no rule with Estimate, and charged nothing. Unless this "+
			"request is exempt from the limit, set Rule.Estimate, or estimate: true in the policy file.", "limit", cmp.Or(name, "any"))
	}
}

// isAmong reports whether names has name. It ignores case, as a policy file does.
func isAmong(name string, names []string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
}
