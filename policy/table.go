package policy

// This file chooses a request's rules.

import (
	"net/http"
	"sync"

	timerate "golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// table is one version of the file, ready for requests. Only the end of an exception changes what it decides.
type table struct {
	config    *Config
	limits    map[string]*limit
	defined   []*limit // in the file's order
	limiters  map[spec]ratelimit.Limiter
	plans     map[string]*tier
	planNames []string // in the file's order, as are the routes
	routes    []*route
	router    router
	trust     forwarded.Trust
	clients   ratelimit.ClientIP
	byCaller  map[string]*exception
	byAddress ranges
	denies    bool // Some exception does.

	options        []ratelimit.MiddlewareOption
	enforce        func(http.Handler) http.Handler
	reportDenial   func(r *http.Request, refusal ratelimit.Event, isOfCaller bool)
	unknownPlanLog sync.Once
	failureLog     timerate.Sometimes
	markdown, json func() string
	choices        memo
}

// choice is what a request is charged, before a customer's own quotas and anchor.
type choice struct {
	charges []charge
	rules   []ratelimit.Rule
}

func (t *table) choose(r *http.Request) []ratelimit.Rule {
	var plan *tier
	e := t.exceptionFor(r)
	if e != nil && e.exempt {
		return nil
	}
	if (e == nil || e.plan == nil) && t.config.Plan != nil && len(t.plans) > 0 {
		plan = t.applicationsPlan(r.Context(), t.config.Plan(r))
	}
	if t.config.Customer != nil {
		return t.chooseForCustomer(r, &terms{exception: e, plan: plan})
	}
	return t.choiceFor(r, e, plan).rules
}

// choiceFor returns the choice for r under the file's own terms, which are few enough to remember.
// Matching r afresh costs as much as the rest of the request, and several times that for an odd path.
func (t *table) choiceFor(r *http.Request, e *exception, plan *tier) *choice {
	var s situation
	var hasShape bool
	s.excepted, s.plan = e.tiers(plan)
	s.shape, hasShape = t.router.shapeOf(r)
	if hasShape {
		if c := t.choices.get(s); c != nil {
			return c
		}
	}
	c := &choice{charges: chargesOf(t.router.matchAll(r))}
	c.rules, _ = rulesOf(c.charges, &terms{exception: e, plan: plan}) // Only a customer's part can fail.
	if hasShape {
		t.choices.put(s, c)
	}
	return c
}
