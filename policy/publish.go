package policy

// This file writes the limits in force as Markdown and as JSON.

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Markdown returns the limits in force as a table of endpoints and plans. It leaves out exceptions,
// keys, proxies and dry runs.
func (p *Policy) Markdown() string { return p.inForce.Load().markdown() }

// JSON returns what [Policy.Markdown] does, for programs.
func (p *Policy) JSON() string { return p.inForce.Load().json() }

// publishedPlans returns the names of all plans, of which the default is the first.
func (t *table) publishedPlans() []string { return slices.Concat([]string{defaultPlan}, t.planNames) }

type publishedEndpoint struct {
	Route string                      `json:"route"`
	Plans map[string][]publishedLimit `json:"plans"`
}

type publishedLimit struct {
	Name            string  `json:"name"`
	Description     string  `json:"description"`
	Algorithm       string  `json:"algorithm"`
	Quota           int64   `json:"quota"`
	WindowSeconds   float64 `json:"window_seconds,omitzero"`
	Calendar        string  `json:"calendar,omitzero"`
	TimeZone        string  `json:"time_zone,omitzero"`
	Burst           int64   `json:"burst,omitzero"`
	Cost            int64   `json:"cost"`
	Estimate        bool    `json:"estimate,omitzero"`
	HeadroomPercent int     `json:"headroom_percent,omitzero"`
	Shared          bool    `json:"shared,omitzero"`
	FailuresOnly    bool    `json:"failures_only,omitzero"`
	BanSeconds      float64 `json:"ban_seconds,omitzero"`
	QueueSeconds    float64 `json:"queue_seconds,omitzero"`
}

// otherRoutes is what the default limits are published under. No pattern can look like it.
const otherRoutes = "*"

const noLimit = "no limit"

func (t *table) publishedEndpoints() (endpoints []publishedEndpoint) {
	plans := t.publishedPlans()
	for _, r := range slices.Concat(t.routes, []*route{t.router.fallback}) {
		endpoint := publishedEndpoint{Route: r.pattern, Plans: make(map[string][]publishedLimit)}
		if r == t.router.fallback {
			endpoint.Route = otherRoutes
		}
		for _, plan := range plans {
			limits := []publishedLimit{}
			for _, c := range r.charges {
				if l := resize(c.limit, t.plans[plan]); l != nil && !l.dryRun {
					limits = append(limits, publish(l, c))
				}
			}
			endpoint.Plans[plan] = limits
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints
}

func publish(l *limit, c charge) publishedLimit {
	published := publishedLimit{
		Name: l.name, Description: describe(l, c), Algorithm: l.algorithm,
		Quota: l.rate.quota, WindowSeconds: l.rate.window.Seconds(), Burst: l.burst,
		Cost: c.cost, Estimate: c.estimate, HeadroomPercent: c.headroom,
		Shared: l.shared, FailuresOnly: l.failuresOnly,
		BanSeconds: l.ban.Seconds(), QueueSeconds: l.maxWait.Seconds(),
	}
	if l.zoneName != "" {
		published.WindowSeconds, published.Calendar, published.TimeZone = 0, string(l.period()), l.zoneName
	}
	return published
}

func describe(l *limit, c charge) string {
	var phrases []string
	say := func(applies bool, format string, args ...any) {
		if applies {
			phrases = append(phrases, fmt.Sprintf(format, args...))
		}
	}
	say(l.algorithm == inFlight, "%d at a time", l.rate.quota)
	say(l.zoneName != "", "%d per calendar %s (%s)", l.rate.quota, l.period(), l.zoneName)
	say(len(phrases) == 0, "%v", l.rate)
	anchor := l.anchor.In(l.zone())
	say(!anchor.IsZero() && l.period() == ratelimit.Month, "from day %d at %s", anchor.Day(), anchor.Format(time.TimeOnly))
	say(!anchor.IsZero() && l.period() == ratelimit.Day, "from %s", anchor.Format(time.TimeOnly))
	say(l.burst > 0, "burst %d", l.burst)
	say(l.shared, "shared by all callers")
	say(l.failuresOnly, "failures only")
	say(c.cost > 1 && !c.estimate, "costs %d", c.cost)
	say(c.estimate, "reserves %d until the cost is known", c.cost)
	say(c.headroom > 0, "leaves %d%% to other endpoints", c.headroom)
	say(l.maxWait > 0, "queues for up to %s", spell(l.maxWait))
	say(l.ban > 0, "then locked out for %s", spell(l.ban))
	return strings.Join(phrases, ", ")
}

func (t *table) writeJSON() string {
	text, _ := json.MarshalIndent(struct { // strings and finite numbers cannot fail
		Plans     []string            `json:"plans"`
		Endpoints []publishedEndpoint `json:"endpoints"`
	}{t.publishedPlans(), t.publishedEndpoints()}, "", "  ")
	return string(text) + "\n"
}

func (t *table) writeMarkdown() string {
	var page strings.Builder
	plans := t.publishedPlans()
	page.WriteString("| Endpoint |")
	for _, plan := range plans {
		fmt.Fprintf(&page, " %s |", code(plan))
	}
	fmt.Fprintf(&page, "\n|---|%s\n", strings.Repeat("---|", len(plans)))
	for _, endpoint := range t.publishedEndpoints() {
		if endpoint.Route == otherRoutes {
			page.WriteString("| Any other |")
		} else {
			fmt.Fprintf(&page, "| %s |", code(endpoint.Route))
		}
		for _, plan := range plans {
			fmt.Fprintf(&page, " %s |", cell(endpoint.Plans[plan]))
		}
		page.WriteString("\n")
	}
	return page.String()
}

func cell(limits []publishedLimit) string {
	if len(limits) == 0 {
		return noLimit
	}
	texts := make([]string, len(limits))
	for i, l := range limits {
		texts[i] = code(l.Name) + ": " + l.Description
	}
	return strings.Join(texts, "; ")
}

// codeEscaper replaces what could end a code span or a cell. Only a path can hold these
// characters, and it means the same with them escaped.
var codeEscaper = strings.NewReplacer("`", "%60", "|", "%7C", `\`, "%5C", "<", "%3C", ">", "%3E")

func code(text string) string { return "`" + codeEscaper.Replace(text) + "`" }
