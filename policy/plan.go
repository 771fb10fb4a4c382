package policy

// This file reads the plans, and finds the one that the application names.

import (
	"context"
	"strings"

	"github.com/ratelimit/ratelimit/internal/store"
)

const (
	maxPlans = 100
	// defaultPlan is what the limits as defined are published under.
	defaultPlan = "default"
)

// tier has the sizes that a plan or an exception overrides. A nil tier overrides none.
type tier struct {
	name  string            // of a plan
	sizes map[*limit]*limit // from the limit as defined; nil for unlimited
}

func (t *tier) mentions(l *limit) bool {
	if t == nil {
		return false
	}
	_, ok := t.sizes[l]
	return ok
}

// resize returns l as the first tier that mentions it has it, or else l itself. Nil means unlimited.
func resize(l *limit, tiers ...*tier) *limit {
	for _, t := range tiers {
		if t.mentions(l) {
			return t.sizes[l]
		}
	}
	return l
}

func (c *compiler) decodeTier(v value) *tier {
	t := &tier{sizes: make(map[*limit]*limit)}
	for _, e := range v.entries("a mapping of limits to rates", value.name) {
		e.key.countAs(entriesOfSize)
		if l := c.limitNamed(e.key); l != nil {
			t.sizes[l] = c.resizeLimit(l, e.value)
		}
	}
	return t
}

func (c *compiler) decodePlans(v value) {
	for name, e := range v.entries("a mapping of plans", value.name) {
		switch {
		case name == defaultPlan:
			e.key.fail("the limits section is the default plan: expected another name")
		case len(c.plans) == maxPlans:
			e.key.fail("expected at most %d plans", maxPlans)
		}
		plan := c.decodeTier(e.value)
		plan.name = name
		c.plans[name] = plan
		c.planNames = append(c.planNames, name)
	}
}

// applicationsPlan is planNamed for a name from Config.Plan or Config.Customer. An unknown name gets the
// limits as defined and not an error, or else renaming a plan would lock out all of its customers.
// The warning leaves the name out, since a mistake could have put a credential there.
func (t *table) applicationsPlan(ctx context.Context, name string) *tier {
	plan := t.planNamed(name)
	if plan == nil && name != "" && !strings.EqualFold(name, defaultPlan) {
		t.unknownPlanLog.Do(func() {
			store.Logger(t.config.Logger).WarnContext(ctx, "policy: a caller's plan is not in the file, so it gets the default limits",
				"plans", t.publishedPlans())
		})
	}
	return plan
}

// planNamed returns nil for a plan that the file does not have. It ignores case without allocating.
func (t *table) planNamed(name string) *tier {
	if name == "" || len(name) > maxNameBytes {
		return nil
	}
	lower := append(make([]byte, 0, maxNameBytes), name...)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return t.plans[string(lower)]
}
