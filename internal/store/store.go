// Package store is the contract between limiters and the stores that keep their state.
package store

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// Clock tells the time.
type Clock interface{ Now() time.Time }

// Spec is a limit as its store sees it.
type Spec struct {
	algo.Limit
	// ID holds the name, algorithm and window. Specs with one ID share their state in a store.
	ID    string
	Ban   *algo.Limit // nil without a ban
	Clock Clock       // nil for the store's own
}

// Now returns the time of clock, or of the system if that is nil, in Unix nanoseconds.
func Now(clock Clock) int64 {
	if clock == nil {
		return sysclock.Now()
	}
	return clock.Now().UnixNano()
}

// Counter is a Spec bound to a store.
type Counter interface {
	// Group returns a comparable value. Ops with equal groups can share one call of Take.
	Group(key string) any
	// Take decides ops of this counter's group in one atomic step. It charges them only if commit
	// is set and all but the optional ones fit. It does not keep ops.
	Take(ctx context.Context, ops []Op, commit bool) error
	// Adjust changes by delta the charge that was given receipt.
	Adjust(ctx context.Context, key string, receipt, delta int64) error
	// Reset forgets key and its ban.
	Reset(ctx context.Context, key string) error
}

// Op is what one request asks of one limit, and the answer.
type Op struct {
	Counter Counter
	Key     string
	Cost    int64
	// Need is what has to fit: Cost, and what the request's earlier ops charge to the same state.
	Need     int64
	Headroom int  // the percentage of the limit that must be left
	Optional bool // its refusal or error does not stop the others

	Charged bool
	algo.Decision
	At int64 // the local time that the decision's durations count from
	// Err is why this op has no decision.
	Err error
	// Outage is why the decision did not come from the shared store.
	Outage error
}

// Blocks reports whether op, once decided, stops its request.
func (op *Op) Blocks() bool { return !op.Allowed && !op.Optional }

// Decide answers op from s, and charges it if charge is set and it fits.
// It reports whether s must be saved.
func (op *Op) Decide(l *algo.Limit, s *algo.State, now int64, charge bool) (changed bool) {
	need, cost := op.Need, int64(0)
	if charge {
		need, cost = op.Cost, op.Cost // what the earlier ops charge is in s by now
	}
	changed = l.Decide(&op.Decision, s, now, need, cost, algo.Capacity(l.Burst, op.Headroom))
	op.Charged = charge && op.Allowed
	return changed
}

// BanOp asks for all of a ban's bucket: a refusal means that a ban is running, and a charge that
// one starts.
func BanOp(ban *algo.Limit) Op { return Op{Cost: ban.Burst, Need: ban.Burst} }

// ApplyBan refuses op for as long as its decided [BanOp] says.
func (op *Op) ApplyBan(ban *Op) {
	switch {
	case !ban.Allowed:
		op.Refuse(ban.RetryAfter)
	case ban.Charged:
		op.Refuse(time.Duration(ban.Cost) * time.Microsecond)
	}
}
