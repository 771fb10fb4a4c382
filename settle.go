package ratelimit

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// This file lets a handler say what its request costs.

// Settle tells the real cost of the request with this context to its rules with [Rule.Estimate], as
// [Reservation.Settle] does. That replaces what it has spent with [Spend]. If it fails it can be called
// again, and then settles the rules that are left.
//
// If limits are named, in any letter case, it settles only the rules of those. It does nothing for a limit that the request
// has no such rule for, as with an exempt request. A name that no limiter in the program has is an error.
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

// Spend charges cost while the handler runs, to the request's estimated limits or the named ones, as
// for [Settle]. It charges all of them or none, and returns the tightest decision. Stop the work when
// that is a refusal. A refusal starts no ban, and Spend never waits.
//
// It draws on the estimate first, and then takes units from the store in growing batches, so it can be
// called for each token. If the handler never calls Settle, what it has spent is the cost.
// After Settle, or after the handler has returned, Spend returns [ErrSettled].
func Spend(ctx context.Context, cost int64, limits ...string) (Decision, error) {
	tabs, err := estimatesOf(ctx, cost, limits, make([]*engine.Tab, 0, stackOps))
	if err != nil {
		return Decision{}, err
	}
	d, err := engine.Spend(ctx, tabs, cost)
	return Decision(d), err
}

// estimatesOf checks the arguments of Settle or Spend, and appends the tabs that they mean. The last
// charged goes first, because a leaky bucket takes back only its last slot.
func estimatesOf(ctx context.Context, cost int64, limits []string, tabs []*engine.Tab) ([]*engine.Tab, error) {
	for _, name := range limits {
		if !engine.IsKnownName(name) {
			return nil, errorf("no limit is named %.130q", name)
		}
	}
	for n := noteIn[[]charge](ctx); n != nil; n = n.outer() {
		for i := len(n.value) - 1; i >= 0; i-- {
			if c := &n.value[i]; c.estimate && (len(limits) == 0 || isAmong(c.Name(), limits)) {
				tabs = append(tabs, &c.Tab)
			}
		}
	}
	return tabs, checkCost(cost)
}

// isAmong ignores case, as a policy file does.
func isAmong(name string, names []string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
}
