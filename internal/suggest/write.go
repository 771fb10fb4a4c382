package suggest

// This file writes a proposal as a policy file.

import (
	"fmt"
	"strings"

	"github.com/ratelimit/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/internal/report"
)

// comment writes a paragraph as a comment.
func comment(file *strings.Builder, indent, format string, args ...any) {
	for _, line := range report.Wrap(fmt.Sprintf(format, args...)) {
		fmt.Fprintf(file, "%s# %s\n", indent, line)
	}
}

// body returns the policy itself.
func (p *proposal) body() string {
	file := new(strings.Builder)
	file.WriteString("version: 1\n\n")
	if p.Format.Forwarded != "" {
		comment(file, "", "Clients were told apart by the last forwarded address. If the server can be reached "+
			"without its proxy, list the proxy in trusted_proxies instead.")
		file.WriteString("trusted_hops: 1\n\n")
	}
	comment(file, "", "A sliding log refuses exactly the clients whose peak is above its rate. A token bucket, "+
		"the default, takes less memory and refuses fewer.")
	file.WriteString("limits:\n")
	for _, l := range p.limits {
		fmt.Fprintf(file, "  %s: {rate: %d per %s, algorithm: sliding_log", l.name, l.quota, report.Span(l.window))
		if l.failuresOnly {
			file.WriteString(", failures_only: true")
		}
		file.WriteString("}\n")
	}
	fmt.Fprintf(file, "\ndefault: %s\n", p.listOf(generalLimits))
	if len(p.routes) > 0 {
		file.WriteString("\nroutes:\n")
	}
	for _, rt := range p.routes {
		comment(file, "  ", "This route %s.", rt.reason)
		fmt.Fprintf(file, "  %q: %s\n", rt.pattern, p.listOf(rt.limits))
	}
	return file.String()
}

func (p *proposal) listOf(limits []int) string {
	names := make([]string, len(limits))
	for i, l := range limits {
		names[i] = p.limits[l].name
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// preamble returns the comments on the traffic, and on what the policy would have done to it.
func (p *proposal) preamble(effect *replay.Report) string {
	file := new(strings.Builder)
	comment(file, "", "Suggested from %s requests by %s clients,", report.Count(effect.Requests), report.Count(effect.Clients))
	comment(file, "", "%s.", report.Period(effect.From, effect.To))
	file.WriteString("#\n# Each client's peak, which is the most that it sent in any one window:\n#\n")
	rows := [][]string{{"limit", "window", "median", "90th", "99th", "maximum", "proposed", "clients refused"}}
	for i, l := range p.limits {
		row := []string{l.name, report.Span(l.window)}
		for _, n := range []int64{l.within(0.5), l.within(0.1), l.within(0.01), l.highest, l.quota, effect.Limits[i].ClientsRefused} {
			row = append(row, report.Count(n))
		}
		rows = append(rows, row)
	}
	for _, line := range report.Align(rows, false) {
		fmt.Fprintf(file, "#   %s\n", line)
	}
	file.WriteString("#\n")
	comment(file, "", "Replayed on the same logs, this policy refuses %s of %s clients (%s) at least once, and %s of %s requests (%s).",
		report.Count(effect.ClientsRefused), report.Count(effect.Clients), report.Share(effect.ClientsRefused, effect.Clients),
		report.Count(effect.Refused), report.Count(effect.Requests), report.Share(effect.Refused, effect.Requests))
	for _, note := range append(p.notes(effect), report.Notes(effect)...) {
		file.WriteString("#\n")
		comment(file, "", "%s", note)
	}
	return file.String() + "\n"
}

func (p *proposal) notes(effect *replay.Report) (notes []string) {
	if partOf(int(effect.Clients), p.Share) == 0 {
		notes = append(notes, "With so few clients, the limits are the highest peaks in the log.")
	}
	if effect.To.Sub(effect.From) < p.Long {
		notes = append(notes, "The log is shorter than the long window, so that window's limits may be too low. Use a longer log, or a shorter -long.")
	}
	if p.isSampled {
		notes = append(notes, "The percentiles are those of a sample of the clients. The maximum is that of all.")
	}
	if len(p.routes) == 0 {
		notes = append(notes, "No route stands out as needing a limit of its own.")
	}
	return notes
}
