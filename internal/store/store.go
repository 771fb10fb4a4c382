// Package store is the contract between the engine and the stores that keep limits' state.
package store

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// Clock tells the time.
type Clock interface{ Now() time.Time }

// Now returns the time of clock, or of the system if that is nil, in Unix nanoseconds.
func Now(clock Clock) int64 {
	if clock == nil {
		return sysclock.Now()
	}
	return clock.Now().UnixNano()
}

// Logger returns chosen, or if that is nil the default logger as it is now.
func Logger(chosen *slog.Logger) *slog.Logger {
	if chosen == nil {
		return slog.Default()
	}
	return chosen
}

// Spec is a limit as its store sees it.
type Spec struct {
	// Limit is the usual size. An op may bring another of the same algorithm and window, and another
	// anchor. Each anchor has its own state for a key.
	algo.Limit
	// ID holds the name, algorithm and window. Specs with one ID share their counts in a store.
	ID     string
	Ban    *algo.Limit  // nil without a ban
	Clock  Clock        // nil for the store's own
	Logger *slog.Logger // nil unless the user chose one
}

// Backend keeps the state of any number of limits.
type Backend interface {
	// Bind returns the counter of spec, which it keeps. It may round the window to its own tick.
	Bind(spec *Spec) (Counter, error)
	// Remote reports whether a call leaves the process. Other processes then change the state too.
	Remote() bool
}

// Counter is a Spec bound to a store.
type Counter interface {
	// Group returns a comparable value. Ops with equal groups can share one call of Take.
	Group(key string) any
	// IsNear reports whether an op on key is likely to be decided without leaving the process.
	IsNear(key string) bool
	// Take decides ops of this counter's group in one atomic step. It charges them only if commit
	// is set and all but the optional ones fit. It does not keep ops.
	Take(ctx context.Context, ops []*Op, commit bool) error
	// TakeAlone is Take for one final charge. Its op can stay on the stack, which no pointer that is
	// passed through an interface can.
	TakeAlone(ctx context.Context, limit *algo.Limit, key string, cost int64, mayChange bool) Answer
	// Adjust changes a charge, and closes it if it is open. It does not stop when ctx ends.
	Adjust(ctx context.Context, change Change) error
	// Reset forgets key and its ban.
	Reset(ctx context.Context, limit *algo.Limit, key string) error
	// LiftBan gives key a [LiftedBan], and keeps its usage. The limit must have a ban.
	LiftBan(ctx context.Context, limit *algo.Limit, key string) error
}

// ErrRegrouped is the error of a Take whose ops have turned out to be of several groups. It has charged nothing.
var ErrRegrouped = errors.New("ratelimit: the store has turned out to be a cluster")

// Receipt identifies a charge.
type Receipt struct {
	algo.Receipt
	// InOutage is set if the charge was made while the shared store could not be reached.
	InOutage bool
	// IsPrepaid is set if the charge is part of a larger one, which the receipt is of.
	IsPrepaid bool
}

// Change corrects or closes a charge.
type Change struct {
	Limit   *algo.Limit
	Key     string
	Receipt Receipt
	Delta   int64
	// Open is what the charge added to the key's open units.
	Open algo.OpenUnits
	// Soon lets the store return before it has made the change, which must have no Delta. This
	// process's later calls still see it.
	Soon bool
	// Reading, unless it is nil, is filled in by a store that makes the change before it returns.
	Reading *Reading
	// Failed is the error of the last attempt at this same change, or nil. From it a store can tell
	// whether that attempt took effect after all.
	Failed error
}

// PendingError is the error of a change that a store has not confirmed, and that it will make once.
type PendingError struct{ Cause error }

func (e PendingError) Error() string { return e.Cause.Error() }
func (e PendingError) Unwrap() error { return e.Cause }

// IsPending reports whether err is a PendingError.
func IsPending(err error) bool {
	_, isPending := errors.AsType[PendingError](err)
	return isPending
}
