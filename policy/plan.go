package policy

const (
	maxPlans = 100
	// defaultPlan is what the limits as defined are published under.
	defaultPlan = "default"
)

// tier is the limits that a plan or an exception gives another size. A nil tier changes none.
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

// resize returns the limit that the first tier to mention l has in its place, or else l.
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
		c.plans[name], c.planNames = c.decodeTier(e.value), append(c.planNames, name)
		c.plans[name].name = name
	}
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
