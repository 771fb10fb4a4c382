package header

import (
	"strings"
	"time"
)

// family is a pair of headers, in canonical form. Each holds one value, or a list of them.
type family struct {
	remaining, reset string
	exactReset       string // is read instead of reset, where it is sent
	counts           unit
}

var families = [...]family{
	{remaining: "Ratelimit-Remaining", reset: "Ratelimit-Reset"},
	{remaining: "X-Ratelimit-Remaining", reset: "X-Ratelimit-Reset", exactReset: "X-Ratelimit-Reset-After"},
	{remaining: "X-Rate-Limit-Remaining", reset: "X-Rate-Limit-Reset"},
	openAI("Requests", requests),
	openAI("Tokens", volume),
	anthropic("Requests", requests),
	anthropic("Tokens", volume),
	anthropic("Input-Tokens", volume),
	anthropic("Output-Tokens", volume),
}

func openAI(resource string, counts unit) family {
	return family{"X-Ratelimit-Remaining-" + resource, "X-Ratelimit-Reset-" + resource, "", counts}
}

func anthropic(resource string, counts unit) family {
	prefix := "Anthropic-Ratelimit-" + resource
	return family{prefix + "-Remaining", prefix + "-Reset", "", counts}
}

func (r *reader) readFamilies() {
	for i := range families {
		f := &families[i]
		if lines := r.header[f.remaining]; len(lines) > 0 {
			r.readFamily(f, joined(lines))
		}
	}
}

// readFamily pairs the lists by position. Where they differ in length, the longest reset holds.
func (r *reader) readFamily(f *family, remainings string) {
	if n, isLone := parseNumber(remainings); isLone {
		if r.matters(f.counts, n.whole) {
			r.consider(f.counts, n.whole, r.longestReset(r.resetsOf(f)))
		}
		return
	}
	resets := r.resetsOf(f)
	paired := strings.Count(remainings, ",") == strings.Count(resets, ",")
	var reset time.Duration
	if !paired {
		reset = r.longestReset(resets)
	}
	for remainings != "" {
		var remainingText, resetText string
		remainingText, remainings = cutItem(remainings)
		resetText, resets = cutItem(resets)
		if n, ok := parseNumber(remainingText); ok && r.matters(f.counts, n.whole) {
			if paired {
				reset = r.parseReset(resetText)
			}
			r.consider(f.counts, n.whole, reset)
		}
	}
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

func (r *reader) longestReset(list string) (longest time.Duration) {
	if n, isLone := parseNumber(list); isLone {
		return r.untilReset(n)
	}
	if date, ok := r.parseDate(list); ok { // its comma does not make a list
		return date
	}
	for list != "" {
		var text string
		text, list = cutItem(list)
		longest = max(longest, r.parseReset(text))
	}
	return longest
}

// loneReset returns the reset of a response that does not tell what remains.
func (r *reader) loneReset() (longest time.Duration) {
	for i := range families {
		if f := &families[i]; f.counts == requests && !r.isCached() {
			longest = max(longest, r.longestReset(r.resetsOf(f)))
		}
	}
	return longest
}

// maxFieldBytes bounds the work that a header can cause. It holds some hundred limits.
const maxFieldBytes = 16 << 10

// joined returns a field's lines as one list, or nothing if that is too long to be meant.
func joined(lines []string) string {
	if field := strings.Join(lines, ","); len(field) <= maxFieldBytes {
		return field
	}
	return ""
}

// cutItem returns the first item of a list without its parameters, and the other items. These
// lists hold durations and timestamps, so they are not structured fields.
func cutItem(list string) (item, rest string) {
	for i := range len(list) { // items are short, so this beats two searches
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
