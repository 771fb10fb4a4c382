package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// This file changes a charge in Redis, and does so at most once however often it is tried.

// delivery is a batch that may have reached the server.
type delivery struct {
	replyKey string
	sequence int64
	at       time.Time
}

// failedChange is the error of a change whose call got no reply, and so may have run.
type failedChange struct {
	error
	call *call
}

func (e *failedChange) Unwrap() error { return e.error }

func (c *counter) Adjust(ctx context.Context, change store.Change) error {
	ctx = context.WithoutCancel(ctx)
	if c.isOutageCharge(ctx, &change) {
		return c.adjustOutageCharge(ctx, change)
	}
	if failed, ok := errors.AsType[*failedChange](change.Failed); ok {
		hasRun, err := c.fence(ctx, failed.call, change.Delta < 0)
		if err != nil {
			return &failedChange{err, failed.call}
		} else if hasRun {
			return nil
		}
	}
	if change.Soon {
		call := c.adjustCall(&change, 0)
		c.store.router.laneOf(call).doSoon(call)
		return nil
	}
	var calendarAt int64
	for attempt := 0; ; attempt++ {
		call := c.adjustCall(&change, calendarAt)
		if err := c.store.router.do(ctx, call); err != nil {
			return c.adjustInOutage(ctx, change, &failedChange{err, call})
		}
		r := call.nextRecord(c.spec.Kind)
		if !errors.Is(r.fault, errCalendar) || attempt > 0 {
			return r.fault
		}
		calendarAt = r.state.At
	}
}

func (c *counter) adjustCall(change *store.Change, calendarAt int64) *call {
	call, r := newCall(adjust), c.request(calendarAt)
	r.capacity, r.need, r.cost = change.Limit.MaxUsed, change.Receipt.Stamp/micro, change.Delta
	call.addOp(c, change.Limit, change.Key, r)
	call.input = appendNumbers(call.input, change.Receipt.Order, floorMicro(change.Receipt.At)/micro, change.Open.All, change.Open.Refundable)
	return call
}

// fence reports whether a call that got no reply has run, and makes sure that it will not run later.
// If Redis no longer knows, a refund counts as made, since making it twice would grant quota.
func (c *counter) fence(ctx context.Context, attempt *call, isRefund bool) (hasRun bool, err error) {
	sent := attempt.sentIn.Load()
	if sent == nil {
		return false, nil
	}
	call := newCall(fence)
	call.tag, call.replyBytes, call.input = attempt.tag, trailerBytes, appendNumbers(call.input, sent.sequence)
	call.addKey(sent.replyKey)
	if err := c.store.router.do(ctx, call); err != nil {
		return false, err
	}
	return call.reply[0] == 1 || isRefund && time.Since(sent.at) > replyOutlivesTimeout, nil
}
