package policy

// This file refuses the requests that an exception denies.

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// DeniedName is the Name of the [ratelimit.Event] for a request that an exception denies. No limit in a
// file can have it. The event's outcome is [ratelimit.Refused].
const DeniedName = "(denied)"

// wrap puts the table in front of next. A denial comes before all else, so no exemption gets around it.
func (t *table) wrap(next http.Handler) http.Handler {
	limited := t.enforce(next)
	if !t.denies {
		return limited
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !t.isDenied(r) {
			limited.ServeHTTP(w, r)
			return
		}
		refusal := ratelimit.Decision{RetryAfter: ratelimit.Never, ResetAfter: ratelimit.Never}
		t.reportDenial(r, ratelimit.Event{Name: DeniedName, Outcome: ratelimit.Refused, Decision: refusal}, t.deniesCaller(r))
		w.Header().Set("Cache-Control", "no-store")
		http.Error(w, http.StatusText(http.StatusForbidden), http.StatusForbidden)
	})
}

func (t *table) isDenied(r *http.Request) bool {
	return t.deniesCaller(r) || denialAmong(t.exceptionOfAddress(r)) != nil
}

func (t *table) deniesCaller(r *http.Request) bool {
	return len(t.byCaller) > 0 && denialAmong(t.callerException(t.callerOf(r))) != nil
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
