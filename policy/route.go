package policy

// This file reads what a route is charged, and turns that into rules.

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// route is a pattern with what its requests are charged. Without charges it is exempt.
type route struct {
	http.Handler // never called: it lets a ServeMux hold the route

	pattern  string   // empty for the default
	segments []string // of its path, decoded, without a final slash or {$}; a wildcard is empty
	line     int
	charges  []charge
}

// spellsOut reports whether r, which may be nil, has text and no wildcard as the segment at index i.
func (r *route) spellsOut(i int) bool {
	return r != nil && i >= 0 && i < len(r.segments) && r.segments[i] != ""
}

// charge is what a route asks of one limit.
type charge struct {
	limit    *limit // as defined
	cost     int64
	estimate bool
	headroom int
}

func (c *compiler) decodeRoute(pattern string, line int, v value) *route {
	r := &route{pattern: pattern, segments: segmentsOf(pattern), line: line}
	if v.is("exempt") {
		return r
	}
	seen := make(map[*limit]bool)
	for _, item := range v.items() {
		f := item.fieldsOr("limit", "cost", "estimate", "headroom")
		l := c.limitNamed(f.require(item, "limit"))
		if l == nil {
			return r
		}
		if seen[l] {
			item.fail("limit %q is repeated: expected it only once, with a cost", l.name)
		}
		seen[l], l.charged = true, true
		r.charges = append(r.charges, charge{
			limit:    l,
			cost:     cmp.Or(f["cost"].number(1, maxCount), 1),
			estimate: f["estimate"].flag(),
			headroom: parsed(f["headroom"], "a percentage such as 20%", parsePercentage),
		})
	}
	if len(r.charges) == 0 || len(r.charges) > maxCharges {
		v.fail("expected from 1 to %d limits, or the word exempt", maxCharges)
	}
	return r
}

const maxCharges = 100

func parsePercentage(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(text, "%")))
	if err != nil || n < 0 || n > 100 {
		return 0, errors.New("it is a whole number from 0 to 100")
	}
	return n, nil
}

// chargesOf returns each limit of routes once, on the strictest terms that any of them has.
func chargesOf(routes []*route) (all []charge) {
	for _, r := range routes {
		for _, c := range r.charges {
			i := slices.IndexFunc(all, func(other charge) bool { return other.limit == c.limit })
			if i < 0 {
				all = append(all, c)
				continue
			}
			all[i].cost, all[i].headroom = max(all[i].cost, c.cost), max(all[i].headroom, c.headroom)
			all[i].estimate = all[i].estimate || c.estimate // or else an overrun would go unpaid
		}
	}
	return all
}

// rulesOf returns the rules for charges, at the sizes that terms give their limits.
func rulesOf(charges []charge, terms *terms) ([]ratelimit.Rule, error) {
	rules := make([]ratelimit.Rule, 0, len(charges))
	for _, c := range charges {
		l, err := terms.size(c.limit)
		if err != nil {
			return nil, err
		}
		if l == nil {
			continue
		}
		rule := ratelimit.Rule{
			Limiter: l.limiter, Key: l.key, Estimate: c.estimate, Headroom: c.headroom, DryRun: l.dryRun,
		}
		if cost := c.cost; cost != 1 {
			rule.Cost = func(*http.Request) int64 { return cost }
		}
		if l.failuresOnly {
			rule.Refund = ratelimit.UnlessFailed
		}
		rules = append(rules, rule)
	}
	return rules, nil
}
