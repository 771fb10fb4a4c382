package redisstore

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// counter is one limit in a Store. It implements store.Counter.
type counter struct {
	store  *Store
	spec   *store.Spec
	suffix string
	local  *memory.Counter
}

func (c *counter) Group(key string) any { return c.store.router.groupOf(key) }

func (c *counter) Take(ctx context.Context, ops []store.Op, commit bool) error {
	return c.take(ctx, ops, commit, 0)
}

// take asks once more if the server's time is not within the periods sent around calendarAt.
func (c *counter) take(ctx context.Context, ops []store.Op, commit bool, calendarAt int64) error {
	for attempt := 0; ; attempt++ {
		call := takeCall(ops, commit, calendarAt)
		if err := c.store.router.do(ctx, call); errors.Is(err, ratelimit.ErrUnavailable) {
			return c.store.takeInOutage(ops, commit, err)
		} else if err != nil {
			return err
		}
		calendarAt = 0
		for i := range ops {
			op, spec := &ops[i], ops[i].Counter.(*counter).spec
			if at := call.replay(op, spec); errors.Is(op.Err, errCalendar) {
				calendarAt = at
			}
			if spec.Clock == nil {
				op.At = store.Now(nil) // after the reply, so that no wait ends early
			}
		}
		if calendarAt == 0 || attempt > 0 {
			return nil
		}
	}
}

// takeCall asks for ops. Calendars are sent around calendarAt, or if that is 0 around now.
func takeCall(ops []store.Op, commit bool, calendarAt int64) *call {
	v := look
	if commit {
		v = take
	}
	call := newCall(v)
	for i := range ops {
		op, c := &ops[i], ops[i].Counter.(*counter)
		r := c.request(calendarAt)
		r.capacity, r.need, r.cost, op.At = algo.Capacity(c.spec.Burst, op.Headroom), op.Need, op.Cost, r.now
		if op.Optional {
			r.flags |= flagOptional
		}
		if c.spec.Ban != nil {
			r.flags |= flagBan
		}
		call.addOp(c, op.Key, r)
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

func (c *counter) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	if origin, receipt := originOf(receipt); origin != fromRedis {
		return c.adjustOutageCharge(ctx, key, origin, receipt, delta)
	}
	var calendarAt int64
	for attempt := 0; ; attempt++ {
		call, r := newCall(adjust), c.request(calendarAt)
		r.capacity, r.need, r.cost = c.spec.MaxUsed, receipt/micro, delta
		call.addOp(c, key, r)
		if err := c.store.router.do(ctx, call); err != nil {
			return c.adjustInOutage(ctx, key, receipt, delta, err)
		}
		s, _, fault := call.nextRecord(c.spec.Kind)
		if calendarAt = s.At; !errors.Is(fault, errCalendar) || attempt > 0 {
			return fault
		}
	}
}

func (c *counter) Reset(ctx context.Context, key string) error {
	return errors.Join(c.local.Reset(ctx, key), c.store.router.do(ctx, c.resetCall(key)))
}

func (c *counter) resetCall(key string) *call {
	call, who := newCall(reset), callerOf(key)
	call.tag = who.tag()
	for _, suffix := range []string{"", banSuffix} {
		call.addKey(c.keyOf(&who)+suffix, algo.TokenBucket) // its record is blank, whatever the kind
	}
	return call
}
