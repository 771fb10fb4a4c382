package redisstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// origin says who made a charge, so that it is settled there. Receipts are whole microseconds, and
// the origin is the nanoseconds that are taken off.
type origin int64

const (
	fromRedis origin = iota
	fromFallback
	fromNowhere
)

func originOf(receipt int64) (origin, int64) {
	whole := algo.CeilMicro(receipt)
	return origin(whole - receipt), whole
}

// tickingClock gives the fallback the tick of Redis.
type tickingClock struct{ clock store.Clock }

func (c tickingClock) Now() time.Time { return time.Unix(0, floorMicro(store.Now(c.clock))) }

func (s *Store) bindFallback(spec store.Spec) *memory.Counter {
	spec.Clock = tickingClock{spec.Clock}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; ; i++ {
		if i == len(s.fallbacks) {
			s.fallbacks = append(s.fallbacks, memory.New(memory.DefaultBytes))
		}
		if local, err := s.fallbacks[i].Bind(&spec); err == nil { // else it has another clock
			return local
		}
	}
}

func (s *Store) takeInOutage(ops []store.Op, commit bool, cause error) error {
	if s.outage == FailClosed {
		return cause
	}
	local, from := slices.Clone(ops), fromFallback
	if s.outage == FallBack {
		for i := range local {
			local[i].Counter = ops[i].Counter.(*counter).local
		}
		memory.Take(local, commit)
	} else {
		from = fromNowhere
		decideUnused(local, commit)
	}
	for i := range ops {
		op := &ops[i]
		op.Decision, op.At, op.Charged, op.Err, op.Outage = local[i].Decision, local[i].At, local[i].Charged, nil, cause
		roundToTick(&op.Decision)
		op.Receipt -= int64(from)
	}
	return nil
}

// decideUnused decides ops as for keys that have used nothing, and counts nothing.
func decideUnused(ops []store.Op, commit bool) {
	for i := range ops {
		op, spec := &ops[i], ops[i].Counter.(*counter).spec
		op.At = store.Now(spec.Clock)
		op.Decide(&spec.Limit, &algo.State{Log: new(algo.Log)}, op.At, false)
		commit = commit && !op.Blocks()
	}
	for i := range ops {
		ops[i].Charged = commit && ops[i].Allowed
	}
}

// adjustOutageCharge settles a charge that Redis never saw. A refund there would mint quota.
func (c *counter) adjustOutageCharge(ctx context.Context, key string, from origin, receipt, delta int64) error {
	if from != fromFallback {
		return nil
	}
	return c.local.Adjust(ctx, key, receipt, delta)
}

// adjustInOutage puts an overrun on the fallback's count. A refund is lost, and the error says so.
func (c *counter) adjustInOutage(ctx context.Context, key string, receipt, delta int64, cause error) error {
	if delta < 0 || c.store.outage != FallBack || !errors.Is(cause, ratelimit.ErrUnavailable) {
		return cause
	}
	return c.local.Adjust(ctx, key, receipt, delta)
}
