package ratelimit

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// ErrSettled is the error of a second settlement, which changes nothing.
var ErrSettled = errors.New("ratelimit: the reservation is settled already")

var errNilLimiter = errors.New("ratelimit: the limiter is nil")

// Reservation is a charge that can be corrected once. If it never is, the estimate stands.
type Reservation struct {
	Decision

	limiter  Limiter
	key      string
	estimate int64
	settled  atomic.Bool
}

// Reserve takes estimate from l, for work whose cost is known only at its end.
func Reserve(ctx context.Context, l Limiter, key string, estimate int64) (*Reservation, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	d, err := l.Take(ctx, key, estimate)
	if err != nil {
		return nil, err
	}
	return &Reservation{Decision: d, limiter: l, key: key, estimate: estimate}, nil
}

// Settle replaces the estimate with cost, even if ctx has ended. An overrun becomes debt, which
// later windows pay off. A refund is made only as far as the estimate still counts, so it never
// adds to a later window's quota. Units in flight are all given back, whatever the cost, and a
// reservation that was refused has nothing to settle.
func (r *Reservation) Settle(ctx context.Context, cost int64) error {
	if err := checkCost(cost); err != nil {
		return err
	}
	if r.settled.Swap(true) {
		return ErrSettled
	}
	if r.Receipt == algo.Held {
		cost = 0
	}
	if !r.Allowed || cost == r.estimate {
		return nil
	}
	return r.limiter.Adjust(context.WithoutCancel(ctx), r.key, r.Receipt, cost-r.estimate)
}
