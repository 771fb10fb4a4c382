package ratelimit

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// Outcome is what one limit did with a request.
type Outcome string

// The outcomes. A limit that had room for a request which another refused has none.
const (
	Admitted    Outcome = "admitted"
	Delayed     Outcome = "delayed" // admitted after a wait
	Refused     Outcome = "refused"
	WouldRefuse Outcome = "would_refuse" // by a dry run
	// StoreFailed is followed by a second event if a fallback made the decision.
	StoreFailed Outcome = "store_failed"
)

// Event is what the observer of [WithObserver] sees. It holds no key.
type Event struct {
	Name     string // the limit's; "custom" for a Limiter of your own
	Outcome  Outcome
	Decision Decision
	Err      error // why the store failed
	Store    Store // nil for a Limiter of your own
	// Waited is how long the request was held back, and StoreTime how long the rest of its decision
	// took. Both are the whole request's, and so the same in each of its events.
	Waited, StoreTime time.Duration
}

// admitObserved is admit, and reports the outcomes.
func (m *middleware) admitObserved(r *http.Request, req *request) error {
	start := sysclock.Now()
	err := req.admit(r.Context(), nil)
	storeTime := max(time.Duration(sysclock.Now()-start)-req.waited, 0)
	served := false
	defer func() {
		if !served { // the observer panicked, and no one would release the units in flight
			giveBack(r.Context(), req.ops)
		}
	}()
	for i := range req.ops {
		op := &req.ops[i]
		if op.Counter == nil {
			continue
		}
		e := Event{Name: labelOf(req.rules[i].Limiter).name, Waited: req.waited, StoreTime: storeTime}
		if b := builtin(req.rules[i].Limiter); b != nil {
			e.Store = b.store
		}
		if cause := cmp.Or(op.Err, op.Outage); cause != nil && !isCallersEnd(r, cause) {
			e.Outcome, e.Err = StoreFailed, cause
			m.observe(r, e)
		}
		switch {
		case err != nil || op.Err != nil:
			continue
		case op.Blocks():
			e.Outcome = Refused
		case !op.Allowed && op.RetryAfter > 0:
			e.Outcome = WouldRefuse
		case !op.Charged:
			continue
		case req.waited > 0 && !op.Optional && (op.Delay > 0 || req.queueOf(i) != nil):
			e.Outcome = Delayed
		default:
			e.Outcome = Admitted
		}
		e.Decision, e.Err = Decision(op.Decision), nil
		m.observe(r, e)
	}
	served = true
	return err
}

// isCallersEnd reports whether err only says that r was cancelled or ran out of time.
func isCallersEnd(r *http.Request, err error) bool {
	ended := r.Context().Err()
	return ended != nil && errors.Is(err, ended)
}
