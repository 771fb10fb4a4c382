package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file decides while Redis cannot.

// tickingClock gives the fallback the tick of Redis.
type tickingClock struct{ clock store.Clock }

func (c tickingClock) Now() time.Time { return time.Unix(0, floorMicro(store.Now(c.clock))) }

func (s *Store) bindFallback(spec store.Spec) store.Counter {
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

func (s *Store) takeInOutage(ctx context.Context, ops []*store.Op, commit bool, cause error) error {
	switch s.outage {
	case FailClosed:
		return cause
	case FailOpen:
		decideUnused(ops, commit)
	case FallBack:
		local := make([]*store.Op, len(ops))
		for i, op := range ops {
			local[i] = new(*op)
			local[i].Counter = op.Counter.(*counter).local
		}
		if err := local[0].Counter.Take(ctx, local, commit); err != nil {
			return err
		}
		for i, op := range ops {
			op.Answer = local[i].Answer
		}
	}
	for _, op := range ops {
		op.Err, op.Outage = nil, cause
		roundToTick(&op.Decision)
	}
	return nil
}

// decideUnused decides ops as for keys that have used nothing. It counts nothing, so it gives no receipts.
func decideUnused(ops []*store.Op, commit bool) {
	for _, op := range ops {
		op.At = store.Now(op.Counter.(*counter).spec.Clock)
		op.Decide(&algo.State{Log: new(algo.Log)}, op.At, false)
		op.Receipt = 0
		commit = commit && !op.Blocks()
	}
	for _, op := range ops {
		op.Charged = commit && op.Allowed
	}
}

// isOutageCharge reports whether change is to a charge that Redis never saw. A refund there would
// grant quota. A bare receipt does not say, so its refund goes to the fallback while that has usage.
func (c *counter) isOutageCharge(ctx context.Context, change *store.Change) bool {
	if change.Receipt.Order != 0 || change.Receipt.InOutage || change.Delta > 0 {
		return change.Receipt.InOutage
	}
	look := store.Op{Counter: c.local, Limit: change.Limit, Key: change.Key}
	return c.local.Take(ctx, []*store.Op{&look}, false) == nil && look.Remaining < look.Decision.Limit
}

func (c *counter) adjustOutageCharge(ctx context.Context, change store.Change) error {
	if c.store.outage != FallBack {
		return nil
	}
	return c.local.Adjust(ctx, change)
}

// adjustInOutage puts an overrun on the fallback's count. A refund is not made, and the error says so.
func (c *counter) adjustInOutage(ctx context.Context, change store.Change, cause error) error {
	if change.Delta <= 0 || c.store.outage != FallBack || !errors.Is(cause, ratelimit.ErrUnavailable) {
		return cause
	}
	return c.local.Adjust(ctx, store.Change{Limit: change.Limit, Key: change.Key, Delta: change.Delta})
}
