package ratelimit

// This file holds the Limiter that every constructor returns.

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// limiter is every built-in Limiter.
type limiter struct {
	// direct is the limit's counter in memory, if isDirect says that nothing else takes part in a decision.
	// Take and Reserve call it without building an op, which nearly halves the time of Take.
	direct   memory.Sized
	isDirect bool
	burst    int64
	engine   engine.Limiter
}

// describer is a Limiter that can tell the engine what it is made of. The engine finds the same by
// calling Take, as it does for a wrapper. Asking only saves that detour.
type describer interface {
	describe() *engine.Limiter
	reserveDirectly(r *Reservation, key string, estimate int64) bool
}

func (l *limiter) describe() *engine.Limiter { return &l.engine }

func describe(l Limiter) engine.Limiter {
	if d, ok := l.(describer); ok {
		return *d.describe()
	}
	return engine.Limiter{Own: own{l}}
}

// own is a user's Limiter as an engine.Own.
type own struct{ Limiter }

func (o own) Take(ctx context.Context, key string, cost int64) (algo.Decision, error) {
	d, err := o.Limiter.Take(ctx, key, cost)
	return algo.Decision(d), err
}

func newLimiter(limit algo.Limit, opts []Option) (Limiter, error) {
	if err := checkSpan("window", time.Duration(limit.Window)); err != nil {
		return nil, err
	}
	s, err := applyOptions(opts)
	if err != nil {
		return nil, err
	}
	limit, anchor, err := s.apply(limit, limit.Quota)
	if err != nil {
		return nil, err
	}
	if limit.Calendar != nil {
		limit.Calendar.Anchor = anchor
	}
	if s.store == nil {
		s.store = newMemoryStore(memory.DefaultBytes)
	} else if s.name == "" {
		return nil, errorf("WithStore requires WithName, so that two limits never share a count by accident")
	}
	spec := store.Spec{Limit: limit, ID: stateID(s.name, limit), Logger: s.logger}
	if s.ban > 0 {
		spec.Ban = algo.NewBan(s.ban)
	}
	name := s.name
	if name == "" {
		name = defaultName(limit)
	}
	return bind(engine.Count{Spec: spec, Name: name, Source: s.store}, s.burst, s.store, s.clock)
}

// bind returns the limiter of count in a store. The clock may be nil.
func bind(count engine.Count, chosenBurst int64, in engine.Provider, clock Clock) (Limiter, error) {
	if err := count.Bind(engine.StoreOf(in), clock); err != nil {
		return nil, errorf("limit %q: %w", count.Name, err)
	}
	l := &limiter{burst: count.Burst, engine: engine.Limiter{Count: &count, Size: &count.Limit, ChosenBurst: chosenBurst}}
	if counter := l.directCounter(); counter != nil {
		l.direct, l.isDirect = counter.Usual(&count.Limit), true
	}
	return l, nil
}

// directCounter returns the counter if it is in memory, and there is no ban and no queue.
func (l *limiter) directCounter() *memory.Counter {
	if l.engine.Queue != nil || l.engine.Count.Ban != nil {
		return nil
	}
	counter, _ := l.engine.Count.Counter.(*memory.Counter)
	return counter
}

// stateID names a limit's state in a store. It is part of the format of the keys in Redis.
func stateID(name string, l algo.Limit) string {
	window := strconv.FormatInt(l.Window, 10)
	if l.Calendar != nil {
		window = fmt.Sprintf("%s@%s", periodOf(l.Calendar), l.Calendar.Zone)
	}
	return fmt.Sprintf("%d %s %s", l.Kind, window, name)
}

func defaultName(l algo.Limit) string {
	switch {
	case l.Kind == algo.InFlight:
		return fmt.Sprintf("%d-in-flight", l.Quota)
	case l.Calendar != nil:
		return fmt.Sprintf("%d-per-%s", l.Quota, periodOf(l.Calendar))
	}
	return fmt.Sprintf("%d-per-%ss", l.Quota, strconv.FormatFloat(time.Duration(l.Window).Seconds(), 'f', -1, 64))
}

func periodOf(c *algo.Calendar) Period {
	if c.Monthly {
		return Month
	}
	return Day
}

func (l *limiter) Take(ctx context.Context, key string, cost int64) (d Decision, err error) {
	if l.isDirect && cost >= 0 && !engine.MayBeInCall(ctx) {
		if _, _, _, decided := l.direct.TakeOne((*algo.Decision)(&d), key, cost, l.burst); decided {
			return d, nil
		}
	}
	return l.takeThroughEngine(ctx, key, cost)
}

// reserveDirectly fills in r if it can without building an op, and reports whether it has.
func (l *limiter) reserveDirectly(r *Reservation, key string, estimate int64) bool {
	if !l.isDirect {
		return false
	}
	at, order, era, decided := l.direct.TakeOne((*algo.Decision)(&r.Decision), key, estimate, l.burst)
	if decided && r.Allowed {
		r.charge.HoldFinal(&l.engine, key, estimate, algo.Receipt{Stamp: r.Receipt, Order: order, At: at, Era: era}, r.Held)
	}
	return decided
}

func (l *limiter) takeThroughEngine(ctx context.Context, key string, cost int64) (Decision, error) {
	if err := checkCost(cost); err != nil {
		return Decision{}, err
	}
	d, err := l.engine.Take(ctx, key, cost)
	return Decision(d), err
}

func (l *limiter) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	return l.engine.Adjust(ctx, key, receipt, delta)
}

func (l *limiter) Reset(ctx context.Context, key string) error { return l.engine.Reset(ctx, key) }
