package header

// This file reads numbers, delays and dates.

import (
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// number is a decimal that is not negative.
type number struct{ whole, billionths int64 }

// parseNumber accepts digits with an optional fraction, and no sign or exponent. What is too large
// becomes the maximum. It makes one pass, as it runs for every response.
func parseNumber(text string) (n number, ok bool) {
	text = strings.TrimSpace(text)
	i := 0
	for ; i < len(text) && isDigit(text[i]); i++ {
		if n.whole < math.MaxInt64/10 {
			n.whole = n.whole*10 + int64(text[i]-'0')
		} else {
			n.whole = math.MaxInt64
		}
	}
	if i > 0 && i < len(text) && text[i] == '.' {
		place := int64(1e8)
		for i++; i < len(text) && isDigit(text[i]); i++ {
			n.billionths += int64(text[i]-'0') * place
			place /= 10
		}
	}
	if i == 0 || i < len(text) {
		return number{}, false
	}
	return n, true
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (n number) times(unit time.Duration) time.Duration {
	return time.Duration(wide.Add(wide.MulDiv(n.whole, int64(unit), 1), n.billionths*int64(unit)/1e9))
}

// moment is a time that a server names.
type moment struct {
	after time.Duration // is never negative
	at    time.Time     // is on the server's clock, and zero if the server named a delay
}

// minUnixSeconds is the least number that is read as a Unix time. As a delay it would be about ten years.
const minUnixSeconds = 300_000_000

// momentOf reads n as seconds from now, or as a Unix time in any unit from seconds to nanoseconds.
func (r *reader) momentOf(n number) moment {
	if n.whole < minUnixSeconds {
		return moment{after: n.times(time.Second)}
	}
	unit := time.Second
	for size := n.whole; size >= 1000*minUnixSeconds && unit > time.Nanosecond; size /= 1000 {
		unit /= 1000
	}
	sinceEpoch := n.times(unit)
	if sinceEpoch == math.MaxInt64 {
		return moment{after: sinceEpoch}
	}
	return r.momentAt(time.Unix(0, int64(sinceEpoch)))
}

// momentAt measures on the server's clock, which need not agree with ours.
func (r *reader) momentAt(at time.Time) moment {
	return moment{max(at.Sub(r.serverTime()), 0), at}
}

// dateLayouts are the three of HTTP, and what servers send instead when they print a date in their
// language's default way. One without a zone is in UTC.
var dateLayouts = [...]string{
	time.RFC3339, http.TimeFormat, time.RFC850, time.ANSIC,
	"Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 -0700", "Mon Jan 2 2006 15:04:05 GMT-0700",
	"2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05",
	"2006-01-02 15:04:05 -0700", "2006-01-02 15:04:05 UTC", "2006-01-02 15:04:05Z07:00", time.DateTime,
}

// parseMoment accepts seconds, a Unix time, a date, or a duration such as "6m0s".
func (r *reader) parseMoment(text string) (moment, bool) {
	if n, ok := parseNumber(text); ok {
		return r.momentOf(n), true
	}
	text = strings.TrimSpace(text)
	if strings.HasSuffix(text, ")") { // JavaScript adds the name of the zone.
		text, _, _ = strings.Cut(text, " (")
	}
	if text == "" || len(text) > maxDateBytes {
		return moment{}, false
	}
	if !strings.Contains(text, ":") {
		d, err := time.ParseDuration(text)
		return moment{after: max(d, 0)}, err == nil && isDigit(text[0])
	}
	for _, layout := range dateLayouts {
		if isDigit(layout[0]) != isDigit(text[0]) {
			continue // A failed attempt would allocate its error.
		}
		if at, err := time.Parse(layout, text); err == nil {
			return r.momentAt(at), true
		}
	}
	return moment{}, false
}

// latestMoment reads one moment or a list of them.
func (r *reader) latestMoment(list string) (latest moment, ok bool) {
	if lone, isLone := r.parseMoment(list); isLone { // The comma in a date does not make a list.
		return lone, true
	}
	for list != "" {
		var text string
		text, list = cutItem(list)
		if m, isValid := r.parseMoment(text); isValid && m.after >= latest.after {
			latest, ok = m, true
		}
	}
	return latest, ok
}

type parsedDate struct {
	text string
	at   time.Time
}

const maxDateBytes = 64

// lastDate saves parsing the Date of all but the first response in each second. That is over a quarter
// of the time of a round trip whose reset is a Unix time.
var lastDate atomic.Pointer[parsedDate]

func (r *reader) serverTime() time.Time {
	text := first(r.header["Date"])
	if last := lastDate.Load(); last != nil && last.text == text {
		return last.at
	}
	if text == "" || len(text) > maxDateBytes {
		return r.now
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return r.now
	}
	lastDate.Store(&parsedDate{strings.Clone(text), at}) // A clone does not keep the other headers in memory.
	return at
}

// retryAfter returns the wait that the server names. One in milliseconds is the same wait more
// exactly, so it does not count where Retry-After is longer by more than rounding explains.
func (r *reader) retryAfter() (time.Duration, bool) {
	coarse, hasCoarse := r.longestWait("Retry-After", "X-Retry-After", "X-Ratelimit-Retry-After")
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		millis, ok := parseNumber(first(r.header[name]))
		if exact := millis.times(time.Millisecond); ok && exact > coarse-time.Second {
			return exact, true
		}
	}
	return coarse, hasCoarse
}

// longestWait reads the first of these headers that names a wait. It may have been sent twice, and a
// proxy may have joined the values.
func (r *reader) longestWait(names ...string) (longest time.Duration, ok bool) {
	for _, name := range names {
		for _, line := range r.header[name] {
			if len(line) > maxFieldBytes {
				continue
			}
			if wait, isValid := r.parseWait(line); isValid {
				longest, ok = max(longest, wait), true
			}
		}
		if ok {
			break
		}
	}
	return longest, ok
}

// parseWait reads one line of Retry-After. Servers put a Unix time there by mistake, but a number
// that would be one from long ago is a very long delay, such as 999999999.
func (r *reader) parseWait(line string) (time.Duration, bool) {
	m, ok := r.latestMoment(line)
	if n, isNumber := parseNumber(line); isNumber && !m.at.IsZero() && r.serverTime().Sub(m.at) > 24*time.Hour {
		return n.times(time.Second), true
	}
	return m.after, ok
}
