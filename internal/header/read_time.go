package header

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

// A reset is told from a Unix time by its size: these are some ten years, or 1979.
const (
	minUnixSeconds = 300_000_000
	minUnixMillis  = 1000 * minUnixSeconds
)

func (r *reader) untilReset(n number) time.Duration {
	if n.whole < minUnixSeconds {
		return n.times(time.Second)
	}
	sinceEpoch := n.times(time.Second)
	if n.whole >= minUnixMillis {
		sinceEpoch = n.times(time.Millisecond)
	}
	if sinceEpoch == math.MaxInt64 {
		return sinceEpoch
	}
	return r.until(time.Unix(0, int64(sinceEpoch)))
}

// parseReset accepts seconds, a Unix time, an RFC 3339 time, or a duration such as "6m0s".
func (r *reader) parseReset(text string) time.Duration {
	if n, ok := parseNumber(text); ok {
		return r.untilReset(n)
	}
	if text = strings.TrimSpace(text); strings.Contains(text, ":") {
		at, _ := time.Parse(time.RFC3339, text)
		return r.until(at)
	}
	if text == "" {
		return 0
	}
	d, _ := time.ParseDuration(text)
	return max(d, 0)
}

func (r *reader) parseDate(text string) (time.Duration, bool) {
	if text = strings.TrimSpace(text); text == "" || isDigit(text[0]) { // a date starts with its weekday
		return 0, false
	}
	at, err := http.ParseTime(text)
	return r.until(at), err == nil
}

// until measures on the server's clock, which need not agree with ours.
func (r *reader) until(at time.Time) time.Duration {
	if at.IsZero() {
		return 0
	}
	return max(at.Sub(r.serverTime()), 0)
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
	lastDate.Store(&parsedDate{strings.Clone(text), at}) // a clone does not pin the other headers
	return at
}

// retryAfter returns the wait that the server names. Retry-After-Ms is the same wait more exactly,
// so it does not count where Retry-After is longer by more than rounding explains.
func (r *reader) retryAfter() (time.Duration, bool) {
	coarse, hasCoarse := r.longestWait("Retry-After", time.Second)
	if exact, ok := r.longestWait("Retry-After-Ms", time.Millisecond); ok && exact > coarse-time.Second {
		return exact, true
	}
	return coarse, hasCoarse
}

// longestWait reads a header that is a number of units or a date. It may have been sent twice,
// and a proxy may have joined the numbers.
func (r *reader) longestWait(name string, unit time.Duration) (longest time.Duration, ok bool) {
	for _, line := range r.header[name] {
		if len(line) > maxFieldBytes {
			continue
		}
		if wait, isDate := r.parseDate(line); isDate {
			longest, ok = max(longest, wait), true
			continue
		}
		for item := range strings.SplitSeq(line, ",") {
			if n, isNumber := parseNumber(item); isNumber {
				longest, ok = max(longest, n.times(unit)), true
			}
		}
	}
	return longest, ok
}
