package ratelimit

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/arena"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Headers is a set of dialects in which the middleware tells a client of its limits. With any of
// them a 429 also has Retry-After, unless no wait would help.
type Headers uint8

// The dialects. Times are whole seconds, rounded up.
const (
	// DefaultHeaders are RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset, of the tightest
	// limit. The reset is in seconds from now.
	DefaultHeaders Headers = 1 << iota
	// ListHeaders are the same three with every limit in them, the tightest first, and each quota
	// with its window: "100;w=60, 1000;w=3600".
	ListHeaders
	// LegacyHeaders are X-RateLimit-Limit, -Remaining and -Reset. The reset is a Unix time.
	LegacyHeaders
	// IETFHeaders are the structured fields RateLimit and RateLimit-Policy, with every limit by name.
	IETFHeaders

	// NoHeaders tells nothing, not even Retry-After.
	NoHeaders Headers = 0
)

// trio names three headers in canonical form, so that they can go straight into the map.
type trio struct{ limit, remaining, reset string }

var (
	standardTrio = trio{"Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset"}
	legacyTrio   = trio{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"}
)

// noReset stands for the seconds of Never, which are not sent.
const noReset = math.MaxInt64

// write sets the headers for req, whose tightest op is shown. What outer middleware has set stays
// where it is tighter.
func (set Headers) write(h http.Header, req *request, shown int) {
	if set == NoHeaders {
		return
	}
	op, label, values := &req.ops[shown], labelOf(req.rules[shown].Limiter), arena.Get()
	reset, stacked := resetSeconds(op), len(h) > 0
	if stacked && !op.Allowed {
		// Retrying is no use while an outer limit is still spent.
		if remaining, seconds, ok := standardTrio.read(h); ok && remaining == 0 {
			reset = max(reset, seconds)
		} else if remaining, at, ok := legacyTrio.read(h); ok && remaining == 0 && at > resetUnix(op) {
			reset = ceilSeconds(time.Unix(at, 0).Sub(time.Unix(0, op.At)))
		}
	}
	if set&(DefaultHeaders|ListHeaders) != 0 {
		leads := !stacked || standardTrio.yieldsTo(h, op, resetSeconds(op))
		if set&ListHeaders != 0 {
			writeLists(h, values, req, shown, leads)
		} else if leads {
			standardTrio.set(h, values, label, op, reset)
		}
	}
	if set&LegacyHeaders != 0 {
		if at := resetUnix(op); !stacked || legacyTrio.yieldsTo(h, op, at) {
			legacyTrio.set(h, values, label, op, at)
		}
	}
	if set&IETFHeaders != 0 {
		writeStructured(h, values, req, shown)
	}
	if !op.Allowed && reset != noReset {
		h["Retry-After"] = values.Number(reset)
	}
	values.Release()
}

func (t *trio) set(h http.Header, values *arena.Arena, l *label, op *store.Op, reset int64) {
	if op.Limit == l.limit {
		h[t.limit] = values.Line(l.limitText)
	} else {
		h[t.limit] = values.Number(op.Limit)
	}
	h[t.remaining] = values.Number(op.Remaining)
	if reset == noReset {
		delete(h, t.reset)
	} else {
		h[t.reset] = values.Number(reset)
	}
}

// read returns the tightest limit that h tells of already.
func (t *trio) read(h http.Header) (remaining, reset int64, ok bool) {
	if remaining, ok = firstNumber(h[t.remaining]); ok {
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

// yieldsTo reports whether op is tighter than what h tells already.
func (t *trio) yieldsTo(h http.Header, op *store.Op, reset int64) bool {
	outerRemaining, outerReset, ok := t.read(h)
	switch {
	case !ok:
		return true
	case !op.Allowed:
		return outerRemaining > 0 || reset >= outerReset
	case op.Remaining != outerRemaining:
		return op.Remaining < outerRemaining
	}
	return reset > outerReset
}

// resetSeconds is never 0 for a refusal.
func resetSeconds(op *store.Op) int64 {
	wait := op.ResetAfter
	if !op.Allowed {
		wait = max(op.RetryAfter, 1)
	}
	if wait == Never {
		return noReset
	}
	return ceilSeconds(wait)
}

func resetUnix(op *store.Op) int64 {
	if resetSeconds(op) == noReset {
		return noReset
	}
	return time.Unix(0, op.At).Add(max(op.ResetAfter, op.RetryAfter)).Add(time.Second - 1).Unix()
}

func ceilSeconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Second) + 1
}
