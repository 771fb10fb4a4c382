package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file lowers an estimate that could never fit to the most that can. Settling charges the rest.
//
// Units in flight are left as they are, because settling never adds to them. An estimate is never
// lowered to 0, which would only look. A lowered estimate needs the whole limit, so that any usage
// at all refuses it. That is no offence, and starts no ban.

// CapEstimates caps the estimates whose counts are known. The others go through a user's limiter,
// and are capped when that has refused them.
func (ops Ops) CapEstimates(ctx context.Context) {
	for i := range ops {
		if op := &ops[i]; op.IsEstimate && op.Count != nil && op.Limit.Kind != algo.InFlight {
			if room := ops.roomFor(op, op.burst(ctx)); op.Cost > room {
				op.Cost, op.IsLenient = room, true
			}
		}
	}
}

// burst returns the most that op's count lets a key spend at once.
func (op *Op) burst(ctx context.Context) int64 {
	if op.HasAlgorithm() {
		return op.Limit.Burst
	}
	// The owner of a rate.Limiter can change its burst at any time.
	return op.Counter.TakeAlone(ctx, op.Limit, op.Key, 0, false).Limit
}

// roomFor returns the most that op can cost beside the request's other ops on its count, and at least 1.
func (ops Ops) roomFor(op *Op, burst int64) int64 {
	headroom, taken := op.Headroom, int64(0)
	for i := range ops {
		if other := &ops[i]; op.sharesCount(other) && (op.Optional || !other.Optional) {
			headroom, taken = max(headroom, other.Headroom), wide.Add(taken, other.Cost)
		}
	}
	return max(algo.Capacity(burst, headroom)-taken, 1)
}

// capOwnEstimate lowers the estimate of op if its user's limiter has just refused it for good, and
// reports whether it has.
func (op *Op) capOwnEstimate() bool {
	if !op.IsEstimate || op.Allowed || op.RetryAfter != algo.Never || op.Held {
		return false
	}
	room := op.Decision.Limit - op.earlier
	if room <= 0 || op.Cost <= room {
		return false
	}
	// The limit is in the units of op.Cost, which the user's limiter may have scaled.
	capped := max(wide.MulDiv(op.via.cost, room, op.Cost), 1)
	if capped >= op.via.cost {
		return false
	}
	op.via.cost, op.IsLenient = capped, true
	return true
}
