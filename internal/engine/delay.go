package engine

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file handles a leaky bucket's delay. It refuses a request that cannot wait for that long.

// boundDelay makes the store refuse op if its delay would be too long. Taking the slot and giving it
// back would not do, because a leaky bucket cannot take back a slot that has others behind it.
func (r *Request) boundDelay(ctx context.Context, op *Op) {
	op.boundsDelay = false
	// A larger need would count as an offence against a limit with a ban.
	if !r.waitsOutDelay(op) || op.Cost == 0 || op.backlog != nil || op.Count.Ban != nil {
		return
	}
	op.maxDelay = r.longestDelay(ctx, op)
	// This need fits only while no more than slotsAhead units are in the bucket.
	need := algo.Capacity(op.Limit.Burst, op.Headroom) - op.slotsAhead() + min(op.earlier, algo.MaxQuota)
	if need >= op.Need {
		op.Need, op.boundsDelay = need, true
	}
}

// slotsAhead returns how many units drain within op.maxDelay, rounded up.
func (op *Op) slotsAhead() int64 {
	return wide.MulDivUp(int64(op.maxDelay), op.Limit.Quota, op.Limit.Window)
}

// longestDelay returns the longest delay of op that the request can accept.
func (r *Request) longestDelay(ctx context.Context, op *Op) time.Duration {
	longest := r.timeLeft(ctx)
	// MaxWait covers the time in any line and the delay together. A late timer costs no waiter its slot,
	// because the bucket drains meanwhile, and the delay is shorter by as much.
	if op.Queue != nil {
		longest = min(longest, r.timeLeftIn(op.Queue))
	}
	return max(longest, 0)
}

// hasThresholds reports whether op is on a calendar quota that an observer watches. Such a charge stays open
// during a delay. Its client may yet hang up, and no one would hear of a threshold that the charge had crossed.
func (op *Op) hasThresholds() bool { return op.Measures && op.Count != nil && op.Limit.Calendar != nil }

// mayBeDelayedBeside reports whether any op but this one is on a leaky bucket, or on a user's limiter that may be one.
func (r *Request) mayBeDelayedBeside(op *Op) bool {
	for i := range r.Ops {
		if other := &r.Ops[i]; other != op && (other.via != nil || other.Count != nil && other.Limit.Kind == algo.LeakyBucket) {
			return true
		}
	}
	return false
}

// isDelayed reports whether the request was admitted with a delay that the engine has to wait out.
func (r *Request) isDelayed() bool {
	for i := range r.Ops {
		if r.delays(&r.Ops[i]) {
			return true
		}
	}
	return false
}

// delays reports whether op was admitted with a delay that the engine has to wait out.
func (r *Request) delays(op *Op) bool {
	return op.Delay > 0 && op.Charged && r.waitsOutDelay(op)
}

// waitsOutDelay reports whether a delay of op is the engine's to wait out, and not the caller's.
func (r *Request) waitsOutDelay(op *Op) bool {
	return !op.Optional && (!r.KeepsDelay || op.Queue != nil)
}
