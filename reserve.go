package ratelimit

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// This file charges an estimate and corrects it later, outside the middleware.

// ErrSettled is returned when a charge is settled a second time, or by [Spend] when it is too late to spend.
// The call has changed nothing.
var ErrSettled = engine.ErrSettled

// Reservation is the result of [Reserve]. Check Allowed, do the work, and then call Settle with the real cost.
// If you never call Settle, the estimate is the cost.
type Reservation struct {
	Decision
	charge engine.Charge
}

// Reserve charges an estimate to key, for work whose cost is known only when it is done. An estimate above
// the limit is lowered to the limit, except on a limiter from [NewInFlight].
func Reserve(ctx context.Context, l Limiter, key string, estimate int64) (*Reservation, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	if err := checkCost(estimate); err != nil {
		return nil, err
	}
	r := new(Reservation)
	if builtIn, ok := l.(describer); ok {
		isDecided := builtIn.reserveDirectly(r, key, estimate)
		if isDecided && r.RetryAfter != Never { // An estimate that can never fit goes on, for the engine to lower it.
			return r, nil
		}
	}
	described := describe(l)
	d, err := described.Reserve(ctx, key, estimate, &r.charge)
	if err != nil {
		return nil, err
	}
	r.Decision = Decision(d)
	return r, nil
}

// Settle replaces the estimate with cost. It works even if ctx has ended, and you can call it again after an error.
//
// A cost above the estimate is charged in full. What does not fit becomes debt, and the key is refused until
// that is paid off. A calendar window forgets debt when its period ends. A cost below the estimate is refunded,
// but only the units that still count against the key. A later window never gains from it.
//
// On a limiter from [NewInFlight], Settle gives back all the units, whatever the cost.
// On a reservation that was refused, it does nothing.
func (r *Reservation) Settle(ctx context.Context, cost int64) error {
	if err := checkCost(cost); err != nil {
		return err
	}
	return r.charge.Settle(ctx, cost)
}
