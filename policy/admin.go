package policy

// This file shows the limits to package admin, which has to list them even while their store is down.

import (
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/internal/inspect"
)

func init() {
	inspect.PolicyInForce = func(policy any) inspect.Policy {
		p := policy.(*Policy)
		t := p.inForce.Load()
		shown := inspect.Policy{
			KeyNames:   slices.Sorted(maps.Keys(p.config.Keys)),
			HasCallers: p.hasCallers(), HasPlans: p.config.Plan != nil,
			SizesByAddress: slices.ContainsFunc(t.byAddress.sorted, addressRange.setsSizes),
		}
		for _, l := range t.defined {
			shown.Limits = append(shown.Limits, clientLimit{defined: l, sized: l}.shown())
		}
		return shown
	}
	inspect.ViewLimits = func(view any) (shown []inspect.PolicyLimit) {
		for _, l := range view.(*View).limits {
			shown = append(shown, l.shown())
		}
		return shown
	}
}

func (r addressRange) setsSizes() bool { return r.exception.plan != nil || r.exception.limits != nil }

func (l clientLimit) shown() inspect.PolicyLimit {
	shown := inspect.PolicyLimit{Name: l.defined.name, Description: noLimit, DryRun: l.defined.dryRun, IsForAll: l.defined.shared, Key: l.key, Missing: l.missing}
	if l.sized != nil {
		shown.Limiter, shown.Description = l.sized.limiter, describe(l.sized, charge{})
	}
	return shown
}
