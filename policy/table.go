package policy

// This file chooses a request's rules.

import (
	"net/http"
	"strings"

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

	enforce        func(http.Handler) http.Handler
	observe        func(*http.Request, ratelimit.Event) // may be nil
	failureLog     timerate.Sometimes
	markdown, json func() string
	memo           memo
}

// choice is what a request is charged, before a customer's own quotas and anchor.
type choice struct {
	charges []charge
	rules   []ratelimit.Rule
}

func (t *table) choose(r *http.Request) []ratelimit.Rule {
	terms := terms{exception: t.exceptionFor(r)}
	if terms.isExempt() {
		return nil
	}
	if _, granted := terms.tiers(); granted == nil && t.config.Plan != nil && len(t.plans) > 0 {
		terms.plan = t.planNamed(t.config.Plan(r))
	}
	if t.config.Customer != nil {
		return t.chooseForCustomer(r, terms)
	}
	return t.choiceFor(r, &terms).rules
}

// choiceFor reads only the exception and the plan of its terms. Those are the file's, and so are few enough to remember.
func (t *table) choiceFor(r *http.Request, of *terms) choice {
	var s situation
	s.exception, s.plan = of.tiers()
	shaped := t.router.shapeOf(r, &s.shape)
	if shaped {
		if c, ok := t.memo.get(&s); ok {
			return c
		}
	}
	c := choice{charges: chargesOf(t.router.matchAll(r))}
	c.rules, _ = rulesOf(c.charges, &terms{exception: of.exception, plan: of.plan}) // Only a customer's part can fail.
	if shaped {
		s.shape.host = strings.Clone(s.shape.host) // it can be part of a long request line
		t.memo.put(s, c)
	}
	return c
}
