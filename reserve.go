package ratelimit

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// This file holds charges that are made and corrected outside the middleware.

// ErrSettled is the error of a second settlement, which changes nothing.
var ErrSettled = engine.ErrSettled

// Reservation is a charge that can be corrected once. If it never is, the estimate stands.
type Reservation struct {
	Decision
	charge engine.Charge
}

// Reserve takes estimate from l, for work whose cost is known only at its end. An estimate above
// the limit is capped at the limit, unless that is on units in flight.
func Reserve(ctx context.Context, l Limiter, key string, estimate int64) (*Reservation, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	if err := checkCost(estimate); err != nil {
		return nil, err
	}
	r := new(Reservation)
	if d, ok := l.(describer); ok && d.reserveDirectly(r, key, estimate) && r.RetryAfter != Never {
		return r, nil
	}
	described := describe(l)
	d, err := described.ReserveEstimate(ctx, key, estimate, nil, &r.charge)
	if err != nil {
		return nil, err
	}
	r.Decision = Decision(d)
	return r, nil
}

// Settle replaces the estimate with cost, even if ctx has ended. An overrun becomes debt, which
// later windows pay off, except in a calendar. A refund is made only as far as the estimate still counts, so it never
// adds to a later window's quota, or to what was spent after a reset. Units in flight are all given
// back, whatever the cost, and a reservation that was refused has nothing to settle.
// If Settle fails it can be called again.
func (r *Reservation) Settle(ctx context.Context, cost int64) error {
	if err := checkCost(cost); err != nil {
		return err
	}
	return r.charge.Settle(ctx, cost)
}
