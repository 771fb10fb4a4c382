package header

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file writes the headers that describe one limit.

// Dialects is a set of dialects. The values are those of ratelimit.Headers.
type Dialects uint8

// The dialects.
const (
	Default Dialects = 1 << iota
	List
	Legacy
	IETF
)

// ListsAll reports whether any of the dialects tells of more than the tightest limit.
func (set Dialects) ListsAll() bool { return set&(List|IETF) != 0 }

// Limit is what a response can tell of one limit.
type Limit struct {
	algo.Decision
	Name string      // printable ASCII
	At   int64       // the Unix nanoseconds that the decision's durations count from
	Size *algo.Limit // nil if the algorithm is not known
}

// trio names three headers in canonical form, so that they can go straight into the map.
type trio struct{ limit, remaining, reset string }

var (
	standardTrio = trio{"Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset"}
	legacyTrio   = trio{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"}
)

// noReset stands for the seconds of Never, which are not sent.
const noReset = math.MaxInt64

// Write sets the headers for limits, of which the first is the tightest. What outer middleware has
// set stays where it is tighter. The set must not be empty.
func (set Dialects) Write(h http.Header, values *Arena, limits []Limit) {
	l := &limits[0]
	reset, stacked := l.resetSeconds(), len(h) > 0
	if stacked && !l.Allowed {
		// Retrying is no use while an outer limit is still spent.
		if remaining, seconds, ok := standardTrio.read(h); ok && remaining == 0 {
			reset = max(reset, seconds)
		} else if remaining, at, ok := legacyTrio.read(h); ok && remaining == 0 && at > l.resetUnix() {
			reset = ceilSeconds(time.Unix(at, 0).Sub(time.Unix(0, l.At)))
		}
	}
	if set&(Default|List) != 0 {
		leads := !stacked || standardTrio.yieldsTo(h, l, l.resetSeconds())
		if set&List != 0 {
			writeLists(h, values, limits, leads)
		} else if leads {
			standardTrio.set(h, values, l, reset)
		}
	}
	if set&Legacy != 0 {
		if at := l.resetUnix(); !stacked || legacyTrio.yieldsTo(h, l, at) {
			legacyTrio.set(h, values, l, at)
		}
	}
	if set&IETF != 0 {
		writeStructured(h, values, limits)
	}
	if !l.Allowed && reset != noReset {
		h["Retry-After"] = values.Number(reset)
	}
}

func (t *trio) set(h http.Header, values *Arena, l *Limit, reset int64) {
	h[t.limit] = values.Number(l.Limit)
	h[t.remaining] = values.Number(l.Remaining)
	if reset == noReset {
		delete(h, t.reset)
	} else {
		h[t.reset] = values.Number(reset)
	}
}

// read returns the tightest limit that h has already.
func (t *trio) read(h http.Header) (remaining, reset int64, ok bool) {
	remaining, ok = firstNumber(h[t.remaining])
	if ok {
		reset, _ = firstNumber(h[t.reset])
	}
	return remaining, reset, ok
}

func firstNumber(lines []string) (int64, bool) {
	if len(lines) == 0 {
		return 0, false
	}
	first, _, _ := strings.Cut(lines[0], ",")
	n, err := strconv.ParseInt(first, 10, 64)
	return n, err == nil
}

// yieldsTo reports whether l is tighter than the limit that h has already, and so must replace it.
func (t *trio) yieldsTo(h http.Header, l *Limit, reset int64) bool {
	outerRemaining, outerReset, ok := t.read(h)
	switch {
	case !ok:
		return true
	case !l.Allowed:
		return outerRemaining > 0 || reset >= outerReset
	case l.Remaining != outerRemaining:
		return l.Remaining < outerRemaining
	}
	return reset > outerReset
}

// resetSeconds is never 0 for a refusal.
func (l *Limit) resetSeconds() int64 {
	wait := l.ResetAfter
	if !l.Allowed {
		wait = max(l.RetryAfter, 1)
	}
	if wait == algo.Never {
		return noReset
	}
	return ceilSeconds(wait)
}

func (l *Limit) resetUnix() int64 {
	if l.resetSeconds() == noReset {
		return noReset
	}
	return time.Unix(0, l.At).Add(max(l.ResetAfter, l.RetryAfter)).Add(time.Second - 1).Unix()
}

func ceilSeconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Second) + 1
}
