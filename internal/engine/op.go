package engine

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file holds ops, and what can be said of them without asking a store.

// Op is one limit's share of a request. After Set, the caller may fill in Headroom, Optional,
// MayReturn, IsEstimate and Measures. An op that was never Set is passed over.
type Op struct {
	store.Op
	// Count and Queue are the limiter's. For a user's limiter they are those found inside it, and
	// Key and Cost are what it passed on.
	Count *Count
	Queue *Queue
	// MayReturn says whether the charge stays open until its [Charge] is settled or closed.
	MayReturn store.Openness
	// IsEstimate lets the engine lower a cost that could never fit. See [Ops.CapEstimates].
	IsEstimate bool
	// OnlyLooks is set for a dry run on the count of a rule in force.
	OnlyLooks bool
	// HasWaited is set if the request has stood in this op's line.
	HasWaited bool

	earlier int64 // what the request's earlier ops charge to the same count
	// maxDelay is the longest delay that a leaky bucket may give it, if boundsDelay is set.
	maxDelay    time.Duration
	boundsDelay bool
	via         *passage // set for a user's limiter
	backlog     *backlog // set if others wait ahead of it
}

// Set makes the zero Op op ask l for cost.
func (op *Op) Set(l *Limiter, key string, cost int64) {
	op.Key, op.Cost, op.Queue = key, cost, l.Queue
	if l.Count == nil {
		op.via = &passage{own: l.Own, key: key, cost: cost, queue: l.Queue}
		return
	}
	op.Count, op.Counter, op.Limit = l.Count, l.Count.Counter, l.Size
}

// IsSet reports whether op asks anything.
func (op *Op) IsSet() bool { return op.Count != nil || op.via != nil }

// Name returns the limit's name.
func (op *Op) Name() string {
	if op.Count == nil {
		return CustomName
	}
	return op.Count.Name
}

// CustomName is the name of a limit that the engine knows nothing about.
const CustomName = "custom"

// HasAlgorithm reports whether op.Limit describes what decides op.
func (op *Op) HasAlgorithm() bool { return op.Count != nil && op.Limit.Kind != 0 }

// CallersCost returns op's cost as its caller knows it. A user's limiter may pass on another.
func (op *Op) CallersCost() int64 {
	if op.via != nil && !op.OnlyLooks {
		return op.via.cost
	}
	return op.Cost
}

// Measured returns the store's reading of op, which has been decided. If the store has taken none, the
// key has no open charges, and the decision tells the same.
func (op *Op) Measured() store.Reading {
	reading := op.Reading
	if !reading.IsTaken {
		reading.After = op.Decision.Limit - op.Remaining
		reading.Before = reading.After
		if op.Charged && op.MayReturn == store.Final {
			reading.Before -= op.Cost
		}
	}
	return reading
}

// IsOwn reports whether op goes through a user's limiter, whose errors may hold a key.
func (op *Op) IsOwn() bool { return op.via != nil }

// ErrIsOwn reports whether op.Err comes from a user's code, so that its text may hold a key.
func (op *Op) ErrIsOwn() bool { return op.via != nil && op.via.failed }

func (op *Op) clock() Clock {
	switch {
	case op.Count != nil:
		return op.Count.clock
	case op.Queue != nil:
		return op.Queue.Clock
	}
	return nil
}

// askForItself sets what the store is to be asked for op, leaving other requests aside.
func (op *Op) askForItself() {
	op.Need, op.Open, op.backlog = wide.Add(op.Cost, op.earlier), op.MayReturn, nil
	if op.Open == store.Final {
		return
	}
	op.MayChange = true
	if op.Limit.Kind == algo.InFlight {
		op.Open = store.Final // Units in flight always come back, and a refusal says so already.
	}
}

// Ops are the ops of one request.
type Ops []Op

// ReadyForStore reports whether deciding ops is nothing but one call of their store, and if so readies
// them for that. It is when no one waits in the store, and no op has a user's limiter or a delay.
// A caller that makes the call itself, with no interface between, can keep the ops on its stack.
func (ops Ops) ReadyForStore() bool {
	for i := range ops {
		if op := &ops[i]; op.Count == nil || op.Count.store.lines.inUse() || op.Limit.Kind == algo.LeakyBucket {
			return false
		}
	}
	if len(ops) > 1 {
		ops.findSharedCounts()
	}
	for i := range ops {
		ops[i].askForItself()
	}
	return true
}

// MayWaitInLine reports whether the decided ops are refused, and only by limits that can be waited for.
func (ops Ops) MayWaitInLine(refundWait *Queue) (mayWait bool) {
	for i := range ops {
		if op := &ops[i]; op.Blocks() && op.waitsIn(refundWait) == nil {
			return false
		} else if op.Blocks() {
			mayWait = true
		}
	}
	return mayWait
}

// findSharedCounts makes each op allow for the earlier ones that charge the same count and key.
func (ops Ops) findSharedCounts() {
	var seen [idBits / 64]uint64 // This filter lets nearly every op skip the search, which would take a fifth of the time of 100 rules.
	for i := range ops {
		later := &ops[i]
		if later.Count == nil {
			continue
		}
		word, bit := &seen[later.Count.idBit/64], uint64(1)<<(later.Count.idBit%64)
		if *word&bit == 0 {
			*word |= bit
			continue
		}
		for j := range i {
			if earlier := &ops[j]; earlier.sharesCount(later) {
				later.allowFor(earlier)
			}
		}
	}
}

func (op *Op) sharesCount(other *Op) bool {
	return op != other && op.Count.isSame(other.Count) && op.Key == other.Key && op.Limit.Anchor() == other.Limit.Anchor()
}

// allowFor makes op leave room for other, which is on the same count. A dry run must not use up
// the count of a rule in force, so it only looks.
func (op *Op) allowFor(other *Op) {
	switch {
	case op.Optional == other.Optional:
		op.earlier = wide.Add(op.earlier, other.Cost)
	case op.Optional:
		op.onlyLook()
	default:
		other.onlyLook()
	}
}

func (op *Op) onlyLook() {
	op.earlier, op.Cost, op.OnlyLooks = wide.Add(op.earlier, op.Cost), 0, true
}

// IsRefused reports whether any op stops the request.
func (ops Ops) IsRefused() bool {
	tightest := ops.Tightest()
	return tightest != nil && !tightest.Allowed
}

// Tightest returns the op that the caller should hear of, or nil if all are dry runs.
func (ops Ops) Tightest() (best *Op) {
	for i := range ops {
		if op := &ops[i]; !op.Optional && (best == nil || op.Tighter(&best.Decision)) {
			best = op
		}
	}
	return best
}

// GiveBack undoes the charges of a request that will not be served.
func (ops Ops) GiveBack(ctx context.Context) {
	for i := len(ops) - 1; i >= 0; i-- { // A leaky bucket takes back only its last slot.
		ops[i].giveBack(ctx)
	}
}

func (op *Op) giveBack(ctx context.Context) {
	if op.Charged {
		var c charge
		c.Hold(op)
		// A charge that cannot be undone stands, which is the safe side.
		if c.settle(ctx, 0) == nil {
			op.Remaining = min(op.Remaining+c.cost, op.Decision.Limit)
		}
	}
	op.Charged = false
}
