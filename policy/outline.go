package policy

// This file describes a loaded policy to the ratelimit command, which checks it and replays logs against it.

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/outline"
)

func init() {
	outline.Fold = fold
	outline.Load = func(path string, config any, keyNamed func(string) ratelimit.KeyFunc) (*outline.Policy, error) {
		keyless := config.(Config)
		keyless.Keys = map[string]ratelimit.KeyFunc{}
		p, err := load(path, keyless, keyNamed)
		if err != nil {
			return nil, err
		}
		return p.inForce.Load().outline(), nil
	}
}

// learnKeys adds the keys that v names to the application's, if the policy takes any key.
func (p *Policy) learnKeys(v value) {
	const maxKeys = 100 // Each limit's key is compared with all of them.
	if p.keyNamed == nil {
		return
	}
	for item := range v.eachItem {
		name := strings.TrimSpace(item.text("a key"))
		if _, isKnown := p.keys[fold(name)]; !isKnown && name != "" && len(p.config.Keys) < maxKeys {
			key := p.keyNamed(name)
			p.keys[fold(name)], p.config.Keys[name] = key, key
		}
	}
}

// outline describes t, which has not seen a request yet. It then takes the limits whose keys are
// missing out of t's routes.
func (t *table) outline() *outline.Policy {
	o := &outline.Policy{HasPlans: len(t.plans) > 0, Options: t.options}
	limits := make(map[*limit]*outline.Limit)
	for _, l := range t.defined {
		limits[l] = &outline.Limit{
			Name: l.name, Limiter: l.limiter, Description: describe(l, charge{}), Keys: l.keyNames, Sizes: []outline.Size{l.outlineSize()},
			Ban: l.ban, InFlight: l.algorithm == inFlight, FailuresOnly: l.failuresOnly, DryRun: l.dryRun,
		}
		o.Limits = append(o.Limits, limits[l])
	}
	for _, name := range t.planNames {
		t.plans[name].outlineSizes(limits)
	}
	for _, e := range t.exceptions() {
		e.limits.outlineSizes(limits)
		o.Exceptions = append(o.Exceptions, outline.Exception{Line: e.line, Until: e.until})
	}
	o.NamesCallers = len(t.byCaller) > 0
	o.KnowsPlan = func(name string) bool { return t.planNamed(name) != nil }

	finder := routeFinder{router: &t.router, indexes: map[*route]int{}, known: map[shape]int{}}
	for i, r := range slices.Concat(t.routes, []*route{t.router.fallback}) {
		finder.indexes[r] = i
		o.Routes = append(o.Routes, outline.Route{Pattern: r.pattern, Line: r.line})
		for _, c := range r.charges {
			o.Routes[i].Charges = append(o.Routes[i].Charges,
				outline.Charge{Limit: limits[c.limit], Cost: c.cost, Headroom: c.headroom, Estimate: c.estimate})
		}
		r.charges = slices.DeleteFunc(r.charges, func(c charge) bool { return slices.ContainsFunc(c.limit.keyNames, t.lacksKey) })
	}
	o.Choose = func(r *http.Request) outline.Choice {
		if isDenied, _ := t.denial(r); isDenied {
			return outline.Choice{Route: finder.find(r), IsDenied: true}
		}
		return outline.Choice{Route: finder.find(r), Rules: t.choose(r)}
	}
	return o
}

func (t *table) lacksKey(name string) bool {
	return !outline.IsBuiltIn(name) && t.config.Keys[name] == nil
}

// exceptions returns each exception once, in the file's order.
func (t *table) exceptions() []*exception {
	all := make(map[*exception]bool)
	for _, e := range t.byCaller {
		all[e] = true
	}
	for _, r := range t.byAddress.sorted {
		all[r.exception] = true
	}
	return slices.SortedFunc(maps.Keys(all), func(a, b *exception) int { return cmp.Compare(a.line, b.line) })
}

// outlineSizes adds the sizes of t, which may be nil, to their limits.
func (t *tier) outlineSizes(limits map[*limit]*outline.Limit) {
	if t == nil {
		return
	}
	for defined, sized := range t.sizes {
		if l := limits[defined]; sized == nil {
			l.IsLifted = true
		} else {
			l.Sizes = append(l.Sizes, sized.outlineSize())
		}
	}
}

func (l *limit) outlineSize() outline.Size {
	size := outline.Size{Line: l.sizeLine, Algorithm: l.algorithm, Quota: l.rate.quota, Burst: cmp.Or(l.burst, l.rate.quota), Window: l.rate.window}
	if size.Window == calendarMonth {
		size.Window = 28 * day
	}
	return size
}

// routeFinder finds the route that a request is reported under. It is for one goroutine.
type routeFinder struct {
	router  *router
	indexes map[*route]int // The default's is the highest.
	known   map[shape]int
}

// find returns the index of r's route. For an odd path with several, that is the first that is not the default.
func (f *routeFinder) find(r *http.Request) int {
	const maxKnown = 10_000
	s, shaped := f.router.shapeOf(r)
	if i, ok := f.known[s]; ok && shaped {
		return i
	}
	found := f.router.fallback
	for _, route := range f.router.matchAll(r) {
		if found == f.router.fallback {
			found = route
		}
	}
	if shaped && len(f.known) < maxKnown {
		f.known[s] = f.indexes[found]
	}
	return f.indexes[found]
}
