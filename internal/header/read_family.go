package header

// This file reads the dialects that have one header for each number.

import (
	"strings"
	"time"
)

// family is the headers of one dialect, in canonical form. Each holds one value, or a list of them.
type family struct {
	size, remaining, reset string
	exactReset             string // is read instead of reset, where it is sent
	windowMillis           string // stands in for reset, as the longest that one can take
	counts                 unit
}

// ownFamilies are those that this package also writes.
var ownFamilies = families[:2]

var families = [...]family{
	prefixed("Ratelimit", requests),
	{
		size: "X-Ratelimit-Limit", remaining: "X-Ratelimit-Remaining", reset: "X-Ratelimit-Reset",
		exactReset: "X-Ratelimit-Reset-After",
	},
	prefixed("X-Rate-Limit", requests),
	prefixed("X-Sentry-Rate-Limit", requests),
	prefixed("X-Ratelimit-Requests", requests),
	prefixed("X-Ratelimit-Complexity", volume),
	openAI("Requests", requests),
	openAI("Tokens", volume),
	prefixed("Anthropic-Ratelimit-Requests", requests),
	prefixed("Anthropic-Ratelimit-Tokens", volume),
	prefixed("Anthropic-Ratelimit-Input-Tokens", volume),
	prefixed("Anthropic-Ratelimit-Output-Tokens", volume),
	{
		size: "X-Hubspot-Ratelimit-Max", remaining: "X-Hubspot-Ratelimit-Remaining",
		windowMillis: "X-Hubspot-Ratelimit-Interval-Milliseconds",
	},
	{size: "X-Hubspot-Ratelimit-Daily", remaining: "X-Hubspot-Ratelimit-Daily-Remaining"},
}

func prefixed(prefix string, counts unit) family {
	return family{size: prefix + "-Limit", remaining: prefix + "-Remaining", reset: prefix + "-Reset", counts: counts}
}

func openAI(resource string, counts unit) family {
	return family{
		size: "X-Ratelimit-Limit-" + resource, remaining: "X-Ratelimit-Remaining-" + resource,
		reset: "X-Ratelimit-Reset-" + resource, counts: counts,
	}
}

func (r *reader) readFamilies(list []family) {
	for i := range list {
		f := &list[i]
		if lines := r.header[f.remaining]; len(lines) > 0 {
			r.readFamily(f, joined(lines))
		}
	}
}

// readFamily pairs the lists by position. Where they differ in length, the longest reset holds.
func (r *reader) readFamily(f *family, remainings string) {
	c := count{counts: f.counts, family: f}
	if n, isLone := parseNumber(remainings); isLone {
		if r.matters(f.counts, n.whole) {
			c.remaining, c.reset = n.whole, r.resetOf(f)
			r.consider(c)
		}
		return
	}
	resets := r.resetsOf(f)
	paired := strings.Count(remainings, ",") == strings.Count(resets, ",")
	if !paired {
		c.reset = r.longestReset(resets)
	}
	for ; remainings != ""; c.position++ {
		var remainingText, resetText string
		remainingText, remainings = cutItem(remainings)
		resetText, resets = cutItem(resets)
		if n, ok := parseNumber(remainingText); ok && r.matters(f.counts, n.whole) {
			c.remaining = n.whole
			if paired {
				c.reset, _ = r.parseMoment(resetText)
			}
			r.consider(c)
		}
	}
}

// sizeIn returns the size of the limit at a position in the lists of f, or 0. It also reports
// whether the item has parameters, such as a window.
func (r *reader) sizeIn(f *family, position int) (size int64, isRate bool) {
	rest := joined(r.header[f.size])
	for range position {
		_, rest = cutItem(rest)
	}
	text, _ := cutItem(rest)
	n, _ := parseNumber(text)
	return n.whole, strings.HasPrefix(rest[len(text):], ";")
}

func (r *reader) resetOf(f *family) moment {
	if f.windowMillis == "" {
		return r.longestReset(r.resetsOf(f))
	}
	window, _ := parseNumber(first(r.header[f.windowMillis]))
	return moment{after: window.times(time.Millisecond)}
}

func (r *reader) resetsOf(f *family) string {
	if f.exactReset != "" {
		exact := first(r.header[f.exactReset])
		if _, ok := parseNumber(exact); ok {
			return joined(r.header[f.exactReset])
		}
	}
	return joined(r.header[f.reset])
}

func (r *reader) longestReset(list string) moment {
	longest, _ := r.latestMoment(list)
	return longest
}

// loneReset returns the reset of a response that does not tell what remains.
func (r *reader) loneReset() (longest time.Duration) {
	for i := range families {
		if f := &families[i]; f.counts == requests && f.reset != "" && !r.isCached() {
			longest = max(longest, r.resetOf(f).after)
		}
	}
	return longest
}

// maxFieldBytes bounds the work that a header can cause. That is room for hundreds of limits.
const maxFieldBytes = 16 << 10

// joined returns a field's lines as one list, or "" if that is longer than maxFieldBytes.
func joined(lines []string) string {
	if field := strings.Join(lines, ","); len(field) <= maxFieldBytes {
		return field
	}
	return ""
}

// cutItem returns the first item of a list without its parameters, and the other items. These
// lists hold durations and timestamps, so they are not structured fields.
func cutItem(list string) (item, rest string) {
	for i := range len(list) { // Items are short, so this is faster than two searches.
		switch list[i] {
		case ',':
			return list[:i], list[i+1:]
		case ';':
			_, rest, _ = strings.Cut(list[i:], ",")
			return list[:i], rest
		}
	}
	return list, ""
}
