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

// This file turns each limit's decisions and settlements into events for the observer.

// Outcome is what one limit did with a request.
type Outcome string

// The outcomes of an [Event]. If one limit refuses a request, the limits that had room for it send no event.
const (
	// Admitted means that the limit charged the request.
	Admitted Outcome = "admitted"
	// Delayed means that the limit made the request wait, and then charged it.
	Delayed Outcome = "delayed"
	// Refused means that the limit had no room for the request.
	Refused Outcome = "refused"
	// WouldRefuse means that a dry run had no room for the request.
	WouldRefuse Outcome = "would_refuse"
	// StoreFailed means that the store could not decide. If the outage mode decided instead,
	// a second event follows with that outcome.
	StoreFailed Outcome = "store_failed"
	// Settled means that the charge of a rule with Estimate or Refund has become final. It follows
	// Admitted or Delayed. A request that spends more than its estimate can send several.
	Settled Outcome = "settled"
)

// Event tells the function in [WithObserver] what one limit did with a request. It never contains a key.
type Event struct {
	// Name is the limit's name. It is "custom" for [FromRate], and for a Limiter of your own that wraps
	// no built-in one. A policy file's names are in lower case.
	Name    string
	Outcome Outcome
	// Decision is the limit's answer to the request. A Settled event repeats it.
	Decision Decision
	// At is the time of the decision, or zero if there is none. In a Settled event it is when the units were
	// charged, so a refund has the time of its charge. Book Cost to the period of At.
	At time.Time
	// Err is the cause of a StoreFailed.
	Err error
	// Store is the limit's store. It is nil for a custom limiter.
	Store Store
	// Waited is how long the request was made to wait, and StoreTime is how long the rest of the decision
	// took. Both cover all the request's limits. They are 0 in a Settled event.
	Waited, StoreTime time.Duration
	// Cost is the number of units charged. In a Settled event it is the change, which is negative for
	// a refund. So the costs of a request's events add up to what it was charged.
	Cost int64

	// before and after are the key's usage around this event, without open charges, out of limit.
	before, after, limit int64
}

// Crossed reports whether this event took the key's usage from below a share of its limit to that share or more.
// For 80%, pass 0.8. An estimate counts only once it is settled.
//
// On a calendar window it is true for one event in each period, on one server. With the other algorithms usage
// also falls over time, so it can be true again.
func (e Event) Crossed(share float64) bool {
	limit := float64(e.limit)
	return float64(e.before)/limit < share && share <= float64(e.after)/limit
}

// eventOf returns an event with the name, store and size of op's limit.
func eventOf(op *engine.Op) Event {
	e := Event{Name: op.Name(), limit: op.Decision.Limit}
	if op.Err == nil && op.At != 0 {
		e.At = time.Unix(0, op.At+op.Lead)
	}
	if op.Count != nil {
		e.Store, _ = op.Count.Source.(Store)
	}
	if op.HasAlgorithm() {
		e.limit = op.Limit.Burst
	}
	return e
}

// reporterOf returns the function that reports the settlements of op, or nil if no one hears of them.
func (x *exchange) reporterOf(op *engine.Op) engine.Report {
	if x.observe == nil || op.Held {
		return nil
	}
	admitted, observe, r := eventOf(op), x.observe, x.r
	admitted.Decision = Decision(op.Decision)
	return func(delta, at int64, reading store.Reading) {
		e := admitted
		if at != 0 {
			e.At = time.Unix(0, at)
		}
		e.Outcome, e.Cost, e.before, e.after = Settled, delta, reading.Before, reading.After
		observe(r, e)
	}
}

// admitObserved is admit for a middleware with an observer. It sends an event for each op.
func (x *exchange) admitObserved(ops engine.Ops) error {
	for i := range ops {
		ops[i].Measures = true
	}
	start := sysclock.Now()
	err := x.admit(ops)
	storeTime := max(time.Duration(sysclock.Now()-start)-x.waited, 0)
	reported := false
	defer func() {
		if !reported { // The observer has panicked. Nothing else would release the units in flight.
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

// outcomeOf returns the outcome of a decided op, or "" if it has none.
func (x *exchange) outcomeOf(op *engine.Op) Outcome {
	return outcomeNames[x.afterWaiting(op, verdictOf(op))]
}

var outcomeNames = [...]Outcome{track.Admitted: Admitted, track.Delayed: Delayed, track.Refused: Refused, track.WouldRefuse: WouldRefuse}

// verdictOf returns the outcome of op, ignoring any wait. It is separate from afterWaiting so that both are inlined.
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

// afterWaiting turns Admitted into Delayed if op made the request wait.
func (x *exchange) afterWaiting(op *engine.Op, verdict track.Outcome) track.Outcome {
	if x.waited > 0 && verdict == track.Admitted && !op.Optional && (op.Delay > 0 || op.HasWaited || op.Queue != nil && op.Cost > 0) {
		return track.Delayed
	}
	return verdict
}

// storeFailure returns the error of op's store, or nil. The end of the request's context is not such an error.
func (x *exchange) storeFailure(op *engine.Op) error {
	cause := cmp.Or(op.Err, op.Outage)
	if cause != nil && !isCallersEnd(x.r, cause) {
		return cause
	}
	return nil
}

// reportDenial reports a request that a policy file denied before it reached the middleware.
// If isOfCaller is set, its caller was denied, and otherwise its address.
func (m *middleware) reportDenial(r *http.Request, refusal Event, isOfCaller bool) {
	if m.observe != nil {
		m.observe(r, refusal)
	}
	if m.tracker != nil {
		m.trackDenial(r, refusal.Name, isOfCaller)
	}
}

// isCallersEnd reports whether err is the error of r's context, which was cancelled or ran out of time.
func isCallersEnd(r *http.Request, err error) bool {
	ended := r.Context().Err()
	return ended != nil && errors.Is(err, ended)
}
