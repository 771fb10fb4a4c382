package ratelimit

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
	"github.com/ratelimit/ratelimit/internal/track"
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
	// Settled follows the admission by a rule with an Estimate or a Refund, when its charge becomes
	// final. A request that has spent beyond its estimate can have several.
	Settled Outcome = "settled"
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
	// Cost is what an admission has charged, or by how much a settlement has changed that. So the costs
	// of a request's events add up to what it has been charged.
	Cost int64

	// These are the key's final usage around this event, and the limit that it counts against.
	before, after, limit int64
}

// Crossed reports whether this event has taken the key's usage to a share of its limit or beyond, such as
// 0.8. Estimates count once they are settled. On a calendar quota one event in each period reports it, on
// one server. With the other algorithms usage also falls, so it can cross again.
func (e Event) Crossed(share float64) bool {
	limit := float64(e.limit)
	return float64(e.before)/limit < share && share <= float64(e.after)/limit
}

// eventOf returns an event that tells which limit op is on.
func eventOf(op *engine.Op) Event {
	e := Event{Name: op.Name(), limit: op.Decision.Limit}
	if op.Count != nil {
		e.Store, _ = op.Count.Source.(Store)
	}
	if op.HasAlgorithm() {
		e.limit = op.Limit.Burst
	}
	return e
}

// reporterOf returns the function that reports the settlements of op.
func (x *exchange) reporterOf(op *engine.Op) func(int64, store.Reading) {
	admitted, observe, r := eventOf(op), x.observe, x.r
	admitted.Decision = Decision(op.Decision)
	return func(delta int64, reading store.Reading) {
		e := admitted
		e.Outcome, e.Cost, e.before, e.after = Settled, delta, reading.Before, reading.After
		observe(r, e)
	}
}

// admitObserved admits the request as usual, and reports the outcomes.
func (x *exchange) admitObserved(ops engine.Ops) error {
	for i := range ops {
		ops[i].Measures = true
	}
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
		e := eventOf(op)
		e.Waited, e.StoreTime = x.waited, storeTime
		if cause := x.storeFailure(op); cause != nil {
			e.Outcome, e.Err = StoreFailed, cause
			x.observe(x.r, e)
		}
		e.Outcome = x.outcomeOf(op)
		if err != nil || e.Outcome == "" {
			continue
		}
		e.Decision, e.Err = Decision(op.Decision), nil
		if op.Charged {
			reading := op.Measured()
			e.Cost, e.before, e.after = op.CallersCost(), reading.Before, reading.After
		}
		x.observe(x.r, e)
	}
	reported = true
	return err
}

// outcomeOf returns what op, which has been decided, did with the request. That may be nothing.
func (x *exchange) outcomeOf(op *engine.Op) Outcome {
	return outcomeNames[x.afterWaiting(op, verdictOf(op))]
}

var outcomeNames = [...]Outcome{track.Admitted: Admitted, track.Delayed: Delayed, track.Refused: Refused, track.WouldRefuse: WouldRefuse}

// verdictOf is the outcome of op, leaving any wait aside. It and afterWaiting are apart so that both are inlined.
func verdictOf(op *engine.Op) track.Outcome {
	switch {
	case op.Err != nil:
		return track.None
	case op.Blocks():
		return track.Refused
	case !op.Allowed && op.RetryAfter > 0:
		return track.WouldRefuse
	case !op.Charged:
		return track.None
	}
	return track.Admitted
}

// afterWaiting turns an admission into a delay if op has held the request back.
func (x *exchange) afterWaiting(op *engine.Op, verdict track.Outcome) track.Outcome {
	if x.waited > 0 && verdict == track.Admitted && !op.Optional && (op.Delay > 0 || op.HasWaited || op.Queue != nil && op.Cost > 0) {
		return track.Delayed
	}
	return verdict
}

// storeFailure returns why the store of op has failed, or nil.
func (x *exchange) storeFailure(op *engine.Op) error {
	if cause := cmp.Or(op.Err, op.Outage); cause != nil && !isCallersEnd(x.r, cause) {
		return cause
	}
	return nil
}

// reportDenial reports a request that another package has refused before it reached the middleware,
// either for its caller or else for its address.
func (m *middleware) reportDenial(r *http.Request, refusal Event, isOfCaller bool) {
	if m.observe != nil {
		m.observe(r, refusal)
	}
	if m.tracker != nil {
		m.trackDenial(r, refusal.Name, isOfCaller)
	}
}

// isCallersEnd reports whether err only says that r was cancelled or ran out of time.
func isCallersEnd(r *http.Request, err error) bool {
	ended := r.Context().Err()
	return ended != nil && errors.Is(err, ended)
}
