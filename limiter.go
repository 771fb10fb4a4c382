package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// limiter is every built-in Limiter: an algorithm bound to a store.
type limiter struct {
	direct   memory.Counter // a copy of counter, if Take can skip the general path
	isDirect bool
	spec     store.Spec
	counter  store.Counter
	store    Store
	clock    Clock
	label    label
	idBit    uint16 // a hash of spec.ID
	lines    lines  // shared by all its queues, so that its refunds can wake them
}

const idBits = 2048

var idSeed = maphash.MakeSeed()

func newLimiter(limit algo.Limit, opts []Option) (Limiter, error) {
	if limit.Quota < 0 || limit.Quota > algo.MaxQuota {
		return nil, errorf("quota %d is not between 0 and 10^12", limit.Quota)
	}
	if err := checkSpan("window", time.Duration(limit.Window)); err != nil {
		return nil, err
	}
	s, err := applyOptions(opts)
	if err != nil {
		return nil, err
	}
	if limit.Burst, err = burstOf(limit, s.burst); err != nil {
		return nil, err
	}
	if s.store == nil {
		s.store = memoryStore{memory.New(memory.DefaultBytes)}
	} else if s.name == "" {
		return nil, errorf("WithStore requires WithName, so that two limits never share a count by accident")
	}

	l := &limiter{
		spec:  store.Spec{Limit: limit.Derive(), ID: stateID(s.name, limit), Clock: s.clock},
		store: s.store,
		clock: systemClock{},
		label: newLabel(cmp.Or(s.name, defaultName(limit)), limit.Burst),
	}
	l.idBit = uint16(maphash.String(idSeed, l.spec.ID) % idBits)
	if s.clock != nil {
		l.clock = s.clock
	}
	if s.ban > 0 {
		l.spec.Ban = algo.NewBan(s.ban)
	}
	if l.counter, err = s.store.Bind(&l.spec); err != nil {
		return nil, errorf("limit %q: %w", l.label.name, err)
	}
	if c, ok := l.counter.(*memory.Counter); ok && !c.Bans() {
		l.direct, l.isDirect = *c, true
	}
	return l, nil
}

// stateID names a limit's state in a store. It is part of the format of the keys in Redis.
func stateID(name string, l algo.Limit) string {
	window := strconv.FormatInt(l.Window, 10)
	if l.Calendar != nil {
		window = fmt.Sprintf("%s@%s", periodOf(l.Calendar), l.Calendar.Zone)
	}
	return fmt.Sprintf("%d %s %s", l.Kind, window, name)
}

func periodOf(c *algo.Calendar) Period {
	if c.Monthly {
		return Month
	}
	return Day
}

func (l *limiter) Take(ctx context.Context, key string, cost int64) (d Decision, err error) {
	if !l.isDirect || cost < 0 {
		return l.takeFromStore(ctx, key, cost)
	}
	l.direct.TakeOne((*algo.Decision)(&d), key, cost, l.spec.Burst)
	return d, nil
}

func (l *limiter) takeFromStore(ctx context.Context, key string, cost int64) (Decision, error) {
	if err := checkCost(cost); err != nil {
		return Decision{}, err
	}
	ops := [...]store.Op{{Counter: l.counter, Key: key, Cost: cost, Need: cost}}
	if err := decide(ctx, ops[:], true); err != nil {
		return Decision{}, err
	}
	return Decision(ops[0].Decision), nil
}

func (l *limiter) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	if delta == 0 {
		return nil
	}
	defer l.lines.wake(key)
	return l.counter.Adjust(ctx, key, receipt, delta)
}

func (l *limiter) Reset(ctx context.Context, key string) error {
	defer l.lines.wake(key)
	return l.counter.Reset(ctx, key)
}

// builtin returns the limiter that l is or queues for, or nil if that is a user's own.
func builtin(l Limiter) *limiter {
	if q, ok := l.(*queue); ok {
		l = q.Limiter
	}
	b, _ := l.(*limiter)
	return b
}

// clockOf returns the clock that waits for l are measured on.
func clockOf(l Limiter) Clock {
	switch l := l.(type) {
	case *limiter:
		return l.clock
	case *queue:
		return l.clock
	case *rateLimiter:
		return l.clock
	}
	return systemClock{}
}
