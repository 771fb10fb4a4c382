package ratelimit

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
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
	Name     string // the limit's; "custom" for a Limiter of your own that wraps no built-in one
	Outcome  Outcome
	Decision Decision
	Err      error // why the store failed
	Store    Store // nil where the name is "custom"
	// Waited is how long the request was held back, and StoreTime how long the rest of its decision
	// took. Both are the whole request's, and so the same in each of its events.
	Waited, StoreTime time.Duration
}

// admitObserved admits the request as usual, and reports the outcomes.
func (x *exchange) admitObserved(ops engine.Ops) error {
	start := sysclock.Now()
	err := x.admit(ops)
	storeTime := max(time.Duration(sysclock.Now()-start)-x.waited, 0)
	reported := false
	defer func() {
		if !reported { // The observer has panicked, and no one else would release the units in flight.
			ops.GiveBack(x.r.Context())
		}
	}()
	for i := range ops {
		op := &ops[i]
		if !op.IsSet() {
			continue
		}
		e := Event{Name: op.Name(), Waited: x.waited, StoreTime: storeTime}
		if op.Count != nil {
			e.Store, _ = op.Count.Source.(Store)
		}
		if cause := cmp.Or(op.Err, op.Outage); cause != nil && !isCallersEnd(x.r, cause) {
			e.Outcome, e.Err = StoreFailed, cause
			x.observe(x.r, e)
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
		case x.waited > 0 && !op.Optional && (op.Delay > 0 || op.HasWaited || op.Queue != nil && op.Cost > 0):
			e.Outcome = Delayed
		default:
			e.Outcome = Admitted
		}
		e.Decision, e.Err = Decision(op.Decision), nil
		x.observe(x.r, e)
	}
	reported = true
	return err
}

// isCallersEnd reports whether err only says that r was cancelled or ran out of time.
func isCallersEnd(r *http.Request, err error) bool {
	ended := r.Context().Err()
	return ended != nil && errors.Is(err, ended)
}
