package engine

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file refuses a request if a leaky bucket would delay it for longer than it can wait.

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
	// A request that has waited in a line is exempt from MaxWait here. Its delay was checked against
	// MaxWait before it slept, and a late timer must not cost it its turn.
	if op.Queue != nil && (r.waiter == nil || r.waiter.awaited == nil) {
		longest = min(longest, op.Queue.MaxWait)
	}
	return max(longest, 0)
}

// delays reports whether op was admitted with a delay that the engine has to wait out.
func (r *Request) delays(op *Op) bool {
	return op.Delay > 0 && op.Charged && r.waitsOutDelay(op)
}

// waitsOutDelay reports whether a delay of op is the engine's to wait out, and not the caller's.
func (r *Request) waitsOutDelay(op *Op) bool {
	return !op.Optional && (!r.KeepsDelay || op.Queue != nil)
}
