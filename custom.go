package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// customCounter lets a user's own Limiter take part in a request, through its three methods.
type customCounter struct {
	Limiter
	clock Clock
}

// counterOf returns what decides for l, leaving any queue aside.
func counterOf(l Limiter) store.Counter {
	if b := builtin(l); b != nil {
		return b.counter
	}
	clock := clockOf(l)
	if q, ok := l.(*queue); ok {
		l = q.Limiter
	}
	return &customCounter{l, clock}
}

// Group is c itself, which serves one op: a Limiter cannot commit together with another.
func (c *customCounter) Group(string) any { return c }

func (c *customCounter) Take(ctx context.Context, ops []store.Op, commit bool) error {
	if err := c.take(ctx, &ops[0], commit); err != nil {
		return foreignError{err}
	}
	return nil
}

func (c *customCounter) take(ctx context.Context, op *store.Op, commit bool) error {
	op.At = c.clock.Now().UnixNano()
	if !commit || op.Headroom > 0 {
		if err := c.look(ctx, op); err != nil || !commit || !op.Allowed {
			return err
		}
	}
	d, err := c.Limiter.Take(ctx, op.Key, op.Cost)
	if err != nil {
		return err
	}
	op.Charged = d.Allowed
	if leaveHeadroom(op, d, 0); op.Charged && !op.Allowed { // another caller came after the look
		op.Charged = false
		return c.Adjust(ctx, op.Key, d.Receipt, -op.Cost)
	}
	return nil
}

// look decides op without leaving a charge.
func (c *customCounter) look(ctx context.Context, op *store.Op) error {
	d, err := c.Limiter.Take(ctx, op.Key, 0)
	if err != nil {
		return err
	}
	if op.Cost <= d.Remaining {
		leaveHeadroom(op, d, op.Cost)
		return nil
	}
	// Only a refused Take tells the wait.
	if d, err = c.Limiter.Take(ctx, op.Key, op.Cost); err != nil {
		return err
	}
	if leaveHeadroom(op, d, 0); d.Allowed {
		return c.Adjust(ctx, op.Key, d.Receipt, -op.Cost)
	}
	return nil
}

// leaveHeadroom sets op's decision to d, or to a refusal if d leaves no room for both the
// uncharged units and op's headroom.
func leaveHeadroom(op *store.Op, d Decision, uncharged int64) {
	op.Decision = algo.Decision(d)
	if op.Headroom == 0 {
		return
	}
	op.Limit = algo.Capacity(d.Limit, op.Headroom)
	op.Remaining -= d.Limit - op.Limit
	switch {
	case op.Cost > op.Limit:
		op.Refuse(Never)
	case op.Remaining < uncharged:
		op.Refuse(max(d.ResetAfter, time.Nanosecond))
	}
}
