package ratelimit

// This file charges each attempt to Transport.Limiter.

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/pace"
	"github.com/ratelimit/ratelimit/internal/store"
)

// newBudget returns t.Limiter with a queue. One that the user made keeps its own bounds.
func (t *Transport) newBudget() (engine.Limiter, error) {
	budget := describe(t.Limiter)
	if budget.Queue != nil {
		return budget, nil
	}
	return withQueue(budget, &engine.Queue{
		MaxWait: min(t.maxWait, algo.MaxWindow), MaxWaiters: math.MaxInt, Clock: t.Clock, IsDefault: true,
	})
}

// budgetKey is the same in every process. The default credentials are no part of it: a token that
// rotates, or a signature, would get a new budget each time.
func (c *call) budgetKey() string {
	if c.Group == nil {
		return c.host
	}
	digest := sha256.Sum256([]byte(c.group))
	return c.host + " " + hex.EncodeToString(digest[:16])
}

// budgetCharge is one attempt's share of the budget. It is also the engine.Caller that waits for it.
type budgetCharge struct {
	engine.Charge
	call call
}

func (*budgetCharge) Name() string            { return "" }
func (*budgetCharge) TimeLeft() time.Duration { return Never }

func (b *budgetCharge) WillSleep(expected time.Duration) {
	if expected > 0 {
		b.call.announce(ReasonLimiter, expected)
	}
}

var budgetRequests = sync.Pool{New: func() any { return new(engine.Request) }}

// reserve waits for cost. An estimate stays open, so that others wait for what it may give back.
func (b *budgetCharge) reserve(cost int64) (algo.Decision, error) {
	c, r := &b.call, budgetRequests.Get().(*engine.Request)
	defer budgetRequests.Put(r)
	defer r.End()
	op := &r.Start(1)[0]
	op.Set(&c.budget, c.budgetKey(), cost)
	op.MayChange, r.Caller = true, b
	if c.ActualCost != nil {
		op.MayReturn = store.Provisional
	}
	if err := r.Admit(c.ctx); err != nil {
		return algo.Decision{}, err
	}
	if op.Allowed {
		b.Hold(op)
	}
	return op.Decision, nil
}

// awaitBudget takes the call's cost from the user's limiter, or the whole limit if that is less.
func (c *call) awaitBudget() (*budgetCharge, error) {
	charge, maxWait := &budgetCharge{call: *c}, c.budget.Queue.MaxWait
	d, err := charge.reserve(c.cost)
	if err == nil && !d.Allowed && 0 < d.Limit && d.Limit < c.cost {
		d, err = charge.reserve(d.Limit)
	}
	switch {
	case err != nil:
		return nil, err
	case d.Allowed:
		return charge, nil
	case d.RetryAfter != Never && pace.TimeLeft(c.ctx) <= maxWait:
		err = errorf("the limiter has no room for %s in time: %w", c.host, context.DeadlineExceeded)
		return nil, noTimeError{err}
	}
	return nil, noTimeError{errorf("the limiter has no room for %s within %v", c.host, maxWait)}
}

// settle replaces the charge with cost. Only the first call counts.
func (b *budgetCharge) settle(cost int64) {
	if b.Settle(b.call.ctx, cost) != nil {
		b.Close(b.call.ctx) // The response is good all the same, so the estimate stands.
	}
}

// finish settles the charge of an attempt, now or once resp has been consumed. After an error resp is nil.
func (b *budgetCharge) finish(resp *http.Response, isRefused bool) {
	c := &b.call
	switch {
	case b.IsHeld():
		releaseAfter(c.ctx, resp, func() { b.settle(0) })
	case isRefused:
		b.settle(min(c.cost, 1)) // The server did no work, but may have counted the request.
	case c.ActualCost == nil:
		b.settle(c.cost) // Any part above the limit becomes debt.
	case resp == nil:
		b.Close(c.ctx) // The server may have done the work.
	default:
		readAlong(c.ctx, resp, b.settleFrom)
	}
}

func (b *budgetCharge) settleFrom(resp *http.Response) {
	defer b.Close(b.call.ctx)
	if cost, err := b.call.ActualCost(resp); err == nil && cost >= 0 {
		b.settle(cost)
	}
}
