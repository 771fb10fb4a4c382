package redisstore

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// counter is one limit in a Store. It implements store.Counter.
type counter struct {
	store  *Store
	spec   *store.Spec
	suffix string
	local  store.Counter // the fallback
}

func (c *counter) Group(key string) any { return c.store.router.groupOf(key) }

func (c *counter) Take(ctx context.Context, ops []*store.Op, commit bool) error {
	if ctx.Err() == nil && slices.ContainsFunc(ops, func(op *store.Op) bool { return op.Open != store.Final }) {
		ctx = context.WithoutCancel(ctx) // If the caller left now, no one would close the charge.
	}
	return c.take(ctx, ops, commit, 0)
}

func (c *counter) TakeAlone(ctx context.Context, limit *algo.Limit, key string, cost int64) store.Answer {
	return store.TakeAlone(ctx, c, limit, key, cost)
}

// take asks once more if the server's time is not within the periods sent around calendarAt.
func (c *counter) take(ctx context.Context, ops []*store.Op, commit bool, calendarAt int64) error {
	for attempt := 0; ; attempt++ {
		call := takeCall(ops, commit, calendarAt)
		if err := c.store.router.do(ctx, call); errors.Is(err, ratelimit.ErrUnavailable) {
			return c.store.takeInOutage(ctx, ops, commit, err)
		} else if err != nil {
			return err
		}
		calendarAt = 0
		for _, op := range ops {
			spec := op.Counter.(*counter).spec
			if at := call.replay(op, spec); errors.Is(op.Err, errCalendar) {
				calendarAt = at
			}
			if spec.Clock == nil {
				op.At = store.Now(nil) // after the reply, so that no wait ends early
				op.Lead = call.serverNow - op.At
			}
		}
		if calendarAt == 0 || attempt > 0 {
			return nil
		}
	}
}

// takeCall asks for ops. Calendars are sent around calendarAt, or if that is 0 around now.
func takeCall(ops []*store.Op, commit bool, calendarAt int64) *call {
	v := look
	if commit {
		v = take
	}
	call := newCall(v)
	for _, op := range ops {
		c := op.Counter.(*counter)
		r := c.request(calendarAt)
		r.capacity, r.need, r.cost, op.At = algo.Capacity(op.Limit.Burst, op.Headroom), op.Need, op.Cost, r.now
		if op.Optional {
			r.flags |= flagOptional
		}
		if op.Open != store.Final {
			r.flags |= flagOpen
		}
		if op.Open == store.Refundable {
			r.flags |= flagRefundable
		}
		if c.spec.Ban != nil {
			r.flags |= flagBan
		}
		call.addOp(c, op.Limit, op.Key, r)
	}
	return call
}

func (c *counter) request(calendarAt int64) (r request) {
	if c.spec.Clock != nil || c.spec.Calendar != nil {
		r.now = store.Now(c.spec.Clock)
	}
	if r.calendarAt = calendarAt; calendarAt == 0 {
		r.calendarAt = r.now
	}
	return r
}

func (c *counter) Reset(ctx context.Context, key string) error {
	return errors.Join(c.local.Reset(ctx, key), c.store.router.do(ctx, c.resetCall(key)))
}

func (c *counter) resetCall(key string) *call {
	call, hasClock := newCall(reset), int64(0)
	call.addKey(call.addStateKeys(c, key) + banSuffix)
	if c.spec.Clock != nil {
		hasClock = 1
	}
	call.input = appendNumbers(call.input, hasClock, floorMicro(c.request(0).now)/micro)
	return call
}
