package policy

// This file refuses the requests that an exception denies.

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// deniedName is the limit's name in the event of a denial. No limit in a file can have it.
const deniedName = "(denied)"

// wrap puts the table in front of next. A denial comes before all else, so no exemption gets around it.
func (t *table) wrap(next http.Handler) http.Handler {
	limited := t.enforce(next)
	if !t.denies {
		return limited
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isDenied, isOfCaller := t.denial(r)
		if !isDenied {
			limited.ServeHTTP(w, r)
			return
		}
		refusal := ratelimit.Decision{RetryAfter: ratelimit.Never, ResetAfter: ratelimit.Never}
		t.reportDenial(r, ratelimit.Event{Name: deniedName, Outcome: ratelimit.Refused, Decision: refusal}, isOfCaller)
		w.Header().Set("Cache-Control", "no-store")
		http.Error(w, http.StatusText(http.StatusForbidden), http.StatusForbidden)
	})
}

// denial reports whether an exception denies r, and whether that is the exception of its caller.
func (t *table) denial(r *http.Request) (isDenied, isOfCaller bool) {
	if !t.denies {
		return false, false
	}
	if denialAmong(t.exceptionOfCaller(r)) != nil {
		return true, true
	}
	return denialAmong(t.exceptionOfAddress(r)) != nil, false
}

// denialAmong returns the one of the exceptions that denies for longest, or nil. Any of them may be nil.
func denialAmong(exceptions ...*exception) (longest *exception) {
	for _, e := range exceptions {
		switch {
		case e == nil || !e.deny:
		case e.until.IsZero():
			return e
		case longest == nil || e.until.After(longest.until):
			longest = e
		}
	}
	return longest
}
