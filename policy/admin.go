package policy

// This file shows the limits to package admin, which has to list them even while their store is down.

import (
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/internal/inspect"
)

type internals struct{}

func init() { inspect.Policies = internals{} }

func (internals) InForce(p *Policy) inspect.Policy {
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

func (internals) LimitsOf(view *View) (shown []inspect.PolicyLimit) {
	for _, l := range view.limits {
		shown = append(shown, l.shown())
	}
	return shown
}

func (r addressRange) setsSizes() bool { return r.exception.plan != nil || r.exception.limits != nil }

func (l clientLimit) shown() inspect.PolicyLimit {
	shown := inspect.PolicyLimit{Name: l.defined.name, Description: noLimit, DryRun: l.defined.dryRun, IsForAll: l.defined.shared, Key: l.key, Missing: l.missing}
	if l.sized != nil {
		shown.Limiter, shown.Description = l.sized.limiter, describe(l.sized, charge{})
	}
	return shown
}
