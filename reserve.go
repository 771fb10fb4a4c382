package ratelimit

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// ErrSettled is the error of a second settlement, which changes nothing.
var ErrSettled = engine.ErrSettled

var errNilLimiter = errors.New("ratelimit: the limiter is nil")

// Reservation is a charge that can be corrected once. If it never is, the estimate stands.
type Reservation struct {
	Decision
	charge engine.Charge
}

// Reserve takes estimate from l, for work whose cost is known only at its end.
func Reserve(ctx context.Context, l Limiter, key string, estimate int64) (*Reservation, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	if err := checkCost(estimate); err != nil {
		return nil, err
	}
	r, described := new(Reservation), describe(l)
	d, err := described.Reserve(ctx, key, estimate, nil, &r.charge)
	if err != nil {
		return nil, err
	}
	r.Decision = Decision(d)
	return r, nil
}

// Settle replaces the estimate with cost, even if ctx has ended. An overrun becomes debt, which
// later windows pay off. A refund is made only as far as the estimate still counts, so it never
// adds to a later window's quota, or to what was spent after a reset. Units in flight are all given
// back, whatever the cost, and a reservation that was refused has nothing to settle.
// If Settle fails it can be called again.
func (r *Reservation) Settle(ctx context.Context, cost int64) error {
	if err := checkCost(cost); err != nil {
		return err
	}
	return r.charge.Settle(ctx, cost)
}
