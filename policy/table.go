package policy

import (
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// table is one version of the file, ready for requests. What it decides never changes.
type table struct {
	config    *Config
	limits    map[string]*limit
	limiters  map[spec]ratelimit.Limiter
	plans     map[string]*tier
	planNames []string // in the file's order, as are the routes
	routes    []*route
	router    router
	trust     forwarded.Trust
	byCaller  map[string]*exception
	byAddress ranges

	enforce        func(http.Handler) http.Handler
	markdown, json func() string
	memo           memo
}

func (t *table) choose(r *http.Request) []ratelimit.Rule {
	var s situation
	if e := t.exceptionFor(r); e != nil {
		if e.exempt {
			return nil
		}
		s.exception, s.plan = e.limits, e.plan
	}
	if s.plan == nil && t.config.Plan != nil && len(t.plans) > 0 {
		s.plan = t.planNamed(t.config.Plan(r))
	}
	shaped := t.router.shapeOf(r, &s.shape)
	if shaped {
		if rules, ok := t.memo.get(&s); ok {
			return rules
		}
	}
	rules := rulesOf(chargesOf(t.router.matchAll(r)), s.exception, s.plan)
	if shaped {
		s.shape.host = strings.Clone(s.shape.host) // it can be part of a long request line
		t.memo.put(s, rules)
	}
	return rules
}
