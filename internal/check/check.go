// Package check validates a policy file without its application, and finds what is legal in it but
// is probably a mistake.
package check

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/outline"
	"github.com/ratelimit/ratelimit/policy"
)

// Warning is something in a file that is probably a mistake.
type Warning struct {
	Line int
	Text string
}

// Result is what a valid file holds.
type Result struct {
	*outline.Policy
	Warnings []Warning // in the order of their lines
}

func (r *Result) warn(line int, format string, args ...any) {
	r.Warnings = append(r.Warnings, Warning{line, fmt.Sprintf(format, args...)})
}

// File checks the policy at path as of now. It assumes that the application supplies a caller, and
// every key that the file names.
func File(path string, now time.Time) (*Result, error) {
	nobody := func(*http.Request) (string, error) { return "", nil }
	p, err := outline.Load(path, policy.Config{Caller: nobody}, func(string) ratelimit.KeyFunc { return nobody })
	if err != nil {
		return nil, err
	}
	r := &Result{Policy: p}
	uses := map[*outline.Limit][]use{}
	for i := range p.Routes {
		for _, c := range p.Routes[i].Charges {
			u := use{&p.Routes[i], c}
			uses[c.Limit] = append(uses[c.Limit], u)
			r.checkCost(u)
		}
	}
	for _, l := range p.Limits {
		r.checkLimit(l, uses[l])
	}
	for _, e := range p.Exceptions {
		if !e.Until.IsZero() && !now.Before(e.Until) {
			r.warn(e.Line, "this exception ended at %s, and can be removed", e.Until.Format(time.RFC3339))
		}
	}
	slices.SortStableFunc(r.Warnings, func(a, b Warning) int { return cmp.Compare(a.Line, b.Line) })
	return r, nil
}

// use is one route's charge on one limit.
type use struct {
	route *outline.Route
	outline.Charge
}

// checkCost warns of the first size of the limit that the cost can never fit. A quota of 0 is meant to refuse all.
func (r *Result) checkCost(u use) {
	route := "the default route"
	if u.route.Pattern != "" {
		route = fmt.Sprintf("route %q", u.route.Pattern)
	}
	for _, size := range u.Limit.Sizes {
		room := algo.Capacity(size.Burst, u.Headroom)
		if size.Quota == 0 || u.Cost <= room {
			continue
		}
		bound := fmt.Sprintf("limit %q at line %d allows %d at once", u.Limit.Name, size.Line, room)
		if u.Headroom > 0 {
			bound += fmt.Sprintf(" with %d%% headroom", u.Headroom)
		}
		if u.Estimate && !u.Limit.InFlight && room > 0 {
			r.warn(u.route.Line, "%s reserves %d, but %s, so each request reserves all of it", route, u.Cost, bound)
		} else {
			r.warn(u.route.Line, "%s costs %d, but %s, so it is always refused", route, u.Cost, bound)
		}
		return
	}
}

func (r *Result) checkLimit(l *outline.Limit, uses []use) {
	line := l.Sizes[0].Line
	if l.Ban > 0 && slices.Equal(l.Keys, []string{"all"}) {
		r.warn(line, "limit %q has one count for all and a ban, so one request too many locks everyone out", l.Name)
	}
	if !slices.ContainsFunc(uses, func(u use) bool { return u.Headroom == 0 }) {
		r.warn(line, "every route leaves headroom in limit %q, so none can use it", l.Name)
	}
	for _, other := range uses[0].route.Charges {
		if hides(other.Limit, l) && !slices.ContainsFunc(uses, func(u use) bool { return !u.comesWith(other.Limit) }) {
			r.warn(line, "limit %q is never reached, because limit %q (%s) is on all its routes and allows less",
				l.Name, other.Limit.Name, other.Limit.Description)
			return
		}
	}
}

// comesWith reports whether the route charges other at least as much as it does its own limit.
func (u use) comesWith(other *outline.Limit) bool {
	return !u.Estimate && u.Headroom == 0 && slices.ContainsFunc(u.route.Charges, func(c outline.Charge) bool {
		return c.Limit == other && c.Cost >= u.Cost && !c.Estimate
	})
}

// hides reports whether loose can never be reached. That is so if, in one window of loose, every size of tight
// admits less than loose allows at once.
func hides(tight, loose *outline.Limit) bool {
	if tight == loose || tight.InFlight || loose.InFlight || tight.DryRun || tight.IsLifted ||
		tight.FailuresOnly && !loose.FailuresOnly || !slices.Equal(tight.Keys, loose.Keys) {
		return false
	}
	least, longest := int64(math.MaxInt64), time.Duration(0)
	for _, size := range loose.Sizes {
		least, longest = min(least, size.Burst, size.Quota), max(longest, size.Window)
		if size.Algorithm == "sliding_counter" { // It also counts some of the window before.
			longest = max(longest, 2*size.Window)
		}
	}
	return !slices.ContainsFunc(tight.Sizes, func(size outline.Size) bool {
		return size.Quota == 0 || mostAdmitted(size, longest) >= float64(least)
	})
}

// mostAdmitted bounds what a key can spend within any stretch of the given length.
func mostAdmitted(size outline.Size, length time.Duration) float64 {
	windows := float64(length) / float64(size.Window)
	switch size.Algorithm {
	case "token_bucket", "leaky_bucket":
		return float64(size.Burst) + windows*float64(size.Quota)
	case "sliding_log":
		return math.Ceil(windows) * float64(size.Quota)
	}
	return (math.Ceil(windows) + 1) * float64(size.Quota)
}
