package replay

// This file says what a replay could not simulate, and where the log may mislead.

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/outline"
)

type notes []string

func (n *notes) addIf(applies bool, format string, args ...any) {
	if applies {
		*n = append(*n, fmt.Sprintf(format, args...))
	}
}

// limitsWhere returns the names of the simulated limits that have a property, or "".
func (p *replay) limitsWhere(has func(*outline.Limit) bool) string {
	const maxNamed = 10
	var names []string
	for _, l := range p.policy.Limits {
		if p.counts.limits[l.Name].IsSimulated && has(l) {
			names = append(names, l.Name)
		}
	}
	if len(names) > maxNamed {
		names = append(names[:maxNamed], "and others")
	}
	return strings.Join(names, ", ")
}

func (p *replay) notes(r *Report, records []*clientRecord) []string {
	n := notes{}
	p.noteFields(&n)
	p.noteLimits(&n, r)
	n.addIf(slices.ContainsFunc(records, func(c *clientRecord) bool { return c.mayBeProxy && c.Requests > r.Requests/2 }),
		"Most requests come from one private address. If that is a proxy, name the field with the client's address in -forwarded.")
	n.addIf(r.Logged429 > 0, "The log has %d responses with status 429. The replay refuses %d of those, and %d other requests.",
		r.Logged429, r.Logged429Refused, r.Refused-r.Logged429Refused)
	n.addIf(r.Late > 0, "Lines that were too far out of order to be sorted within %v were decided at the time that the log had reached: "+
		"%d of them. A longer -reorder sorts more. Logs that were joined into one are better given as separate files.", p.Reorder, r.Late)
	n.addIf(r.IsEstimated, "There are too many clients to count each one. The numbers of clients are estimates, "+
		"and a listed client may have had more requests than are shown.")
	n.addIf(p.store.Stats().Evictions > 0, "The replay's store was full and forgot some usage, so there would have been more refusals.")
	return n
}

// noteFields adds a note for each field that the policy needs and the log lacks.
func (p *replay) noteFields(n *notes) {
	f, seen := &p.Format, &p.counts.seen
	const absent = "No line has a value in the field that %s names."
	n.addIf(f.Caller != "" && seen.callers == 0, absent, "-caller")
	n.addIf(f.Plan != "" && seen.plans == 0, absent, "-plan")
	n.addIf(f.Forwarded != "" && seen.forwarded == 0, absent, "-forwarded")
	for i, name := range p.KeyNames {
		n.addIf(seen.keys[i] == 0, absent, "-key "+name)
	}
	byCaller := p.limitsWhere(func(l *outline.Limit) bool { return slices.Contains(l.Keys, "caller") })
	n.addIf(f.Caller == "" && byCaller != "", "Callers were told apart by address. If the application knows its callers, name their field in -caller.")
	n.addIf(f.Caller == "" && p.policy.NamesCallers,
		"Not simulated: the exceptions for callers, which need -caller.")
	n.addIf(f.Plan == "" && p.policy.HasPlans, "Not simulated: the callers' plans, which need -plan.")
	n.addIf(seen.unknownPlans > 0, "Requests with a plan that the policy does not have got the limits as defined: %d of them.", seen.unknownPlans)
	byAddress := p.limitsWhere(func(l *outline.Limit) bool { return slices.Contains(l.Keys, "address") })
	n.addIf(seen.noAddresses > 0 && byAddress != "", "Requests without an address share one count (%s): %d of them. "+
		"Name the address's field in -address or -forwarded.", byAddress, seen.noAddresses)
	n.addIf(p.assumesProxy, "The policy trusts no proxy, so the last forwarded address was taken for the client's. "+
		"To do the same, the server needs trusted_proxies or trusted_hops.")
	n.addIf(seen.hosts == 0 && slices.ContainsFunc(p.policy.Routes, hasHost), "Not simulated: the routes with a host name, which need -host.")
}

func hasHost(r outline.Route) bool {
	before, _, _ := strings.Cut(r.Pattern, "/")
	return before != "" && !strings.HasSuffix(before, " ")
}

// noteLimits adds notes on the limits whose results are missing or doubtful.
func (p *replay) noteLimits(n *notes, r *Report) {
	seen := &p.counts.seen
	for _, l := range p.policy.Limits {
		if missing := p.missingKeys(l); len(missing) > 0 {
			n.addIf(true, "Not simulated: %s, which needs -key %s=FIELD.", l.Name, strings.Join(missing, "=FIELD -key "))
		}
	}
	inFlight := p.limitsWhere(func(l *outline.Limit) bool { return l.InFlight })
	n.addIf(inFlight != "" && seen.durations == 0, "Not simulated: requests in flight (%s), as the log has no durations. "+
		"Name their field in -duration, and if need be their unit in -duration-unit.", inFlight)
	n.addIf(inFlight != "" && seen.durations > 0 && seen.durations < r.Requests,
		"Requests without a duration were taken to end at once (%s): %d of them.", inFlight, r.Requests-seen.durations)
	n.addIf(inFlight != "" && seen.durations > 0 && r.Logged429 > 0 && r.Waited > 0 && !p.RanPolicy,
		"If the server ran this policy, its durations include the waits, which -ran-policy takes off.")

	failures := p.limitsWhere(func(l *outline.Limit) bool { return l.FailuresOnly })
	n.addIf(failures != "" && seen.statuses < r.Requests, "Requests without a status were taken to succeed (%s): %d of them.",
		failures, r.Requests-seen.statuses)
	n.addIf(seen.unknownRedirects > 0, "Redirects were taken to succeed (%s), as the log does not say whether they led back to the form.", failures)

	estimated := map[*outline.Limit]bool{}
	for _, route := range p.policy.Routes {
		for _, c := range route.Charges {
			estimated[c.Limit] = estimated[c.Limit] || c.Estimate
		}
	}
	estimates := p.limitsWhere(func(l *outline.Limit) bool { return estimated[l] })
	n.addIf(estimates != "", "Not simulated: the real costs that handlers settle (%s). Each request was charged its estimate.", estimates)

	short := p.limitsWhere(func(l *outline.Limit) bool {
		return l.InFlight && seen.durations > 0 || slices.ContainsFunc(l.Sizes, isShort)
	})
	n.addIf(short != "" && seen.wholeSeconds > r.Requests/2, "The log's times are whole seconds, so all requests of a second "+
		"seem to arrive at once. That overstates the refusals and waits of short limits (%s).", short)
}

// isShort reports whether a tenth or more of what a key can spend at once comes back within a second.
func isShort(s outline.Size) bool {
	const longEnough = 10 * time.Second
	return s.Window > 0 && s.Quota > 0 && float64(s.Window)*float64(s.Burst)/float64(s.Quota) < float64(longEnough)
}
