package engine

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/line"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file stops a request from overtaking waiters, and works out how long it would wait behind them.

// backlog describes the waiters ahead of an op. An op with a backlog is never charged. The store is only
// asked how long it would wait (a "look"), and the op is then refused.
type backlog struct {
	// A store can tell the wait for at most capacity units. So the units ahead and the op's own are split
	// in two: fullRefills is a multiple of capacity, and the store is asked about the rest. The time to
	// refill fullRefills is added to its answer.
	fullRefills, capacity int64
	units                 int64 // how many may be ahead without making the predicted wait longer
	firstAt               int64 // when the first waiter expects to go, or 0
	// isUnknown is set if the wait depends on what other requests will do.
	isUnknown bool
	// isIrregular is set if some waiters have another quota, or their charges may come back.
	// The wait then cannot be worked out from their units.
	isIrregular bool
}

// queueOf returns the queue in which the request may wait for op, given op's last answer, or nil.
func (r *Request) queueOf(op *Op) *Queue { return op.waitsIn(r.RefundWait) }

// waitsIn is queueOf for a request whose RefundWait is refundWait.
func (op *Op) waitsIn(refundWait *Queue) *Queue {
	switch {
	case op.Optional || op.Cost == 0:
		return nil
	case op.Queue != nil:
		return op.Queue
	case op.RefusedBy == store.Refundable:
		return refundWait
	}
	return nil
}

// standsInLine reports whether op must queue behind the waiters for its count, if there are any.
func (r *Request) standsInLine(op *Op) bool {
	awaitsRefunds := r.RefundWait != nil && op.Count != nil && (op.Open == store.Refundable || op.HasWaited)
	return !op.Optional && op.Cost > 0 && (op.Queue != nil || awaitsRefunds)
}

// rank returns the request's rank in the line of op. A request that is not waiting yet ranks as the
// latest arrival. This may call the user's code, so the first call must not hold a lock.
func (r *Request) rank(op *Op) line.Rank {
	if r.Caller != nil && !r.isNamed {
		r.callerName, r.isNamed = r.Caller.Name(), true
	}
	rank := line.Rank{Party: line.Party{Headroom: op.Headroom, Caller: r.callerName}, Arrival: math.MaxInt64}
	if r.waiter != nil {
		rank.Arrival = r.waiter.arrival
	}
	return rank
}

// allowForWaiters sets op.backlog if waiters are ahead of op, and raises op.Need by the units that
// must be left for them.
func (r *Request) allowForWaiters(op *Op) {
	op.backlog = nil
	if !r.standsInLine(op) {
		return
	}
	id := op.line()
	isOwnLine := r.waiter != nil && r.waiter.place.isIn(id)
	if isOwnLine && r.waiter.place.line.holder.Load() == nil {
		return
	}
	if r.Caller != nil && !r.isNamed { // Name runs the user's code, so skip it if there is no line.
		exists := false
		id.read(func(*waitLine) { exists = true })
		if !exists {
			return
		}
	}
	rank := r.rank(op)
	var isBehind, isIrregular bool
	var higher, equal, held, firstAt int64
	id.read(func(l *waitLine) {
		if !isOwnLine { // In its own line, a waiter makes an attempt only when it is first.
			isBehind, higher, equal = l.turns.Ahead(rank)
		}
		if holder := l.holder.Load(); holder != nil && holder.holdsBefore(rank) {
			held = l.heldUnits
		}
		isIrregular, firstAt = l.isIrregularFor(op), l.firstAt.Load()
	})

	// A larger need would count as an offence against a limit with a ban.
	canAskForMore := op.HasAlgorithm() && op.Count.Ban == nil
	capacity := int64(0)
	if canAskForMore {
		capacity = algo.Capacity(op.Limit.Burst, op.Headroom)
	}
	switch {
	case isBehind:
		op.backlog = &backlog{capacity: capacity, firstAt: firstAt, isUnknown: isIrregular, isIrregular: isIrregular}
		if canAskForMore && op.Need <= capacity && op.Queue != nil && r.waiter == nil && !isIrregular {
			op.askBehind(higher, equal)
		}
	case held > 0 && wide.Add(op.Need, held) <= capacity:
		op.Need += held
	case held > 0:
		op.backlog = &backlog{isUnknown: true}
	}
}

// askBehind sets op.Need so that the store's answer is a lower bound on the wait behind the backlog.
// The arguments are the units that wait ahead at a higher priority, and at op's own.
func (op *Op) askBehind(higher, equal int64) {
	b := op.backlog
	b.units = op.unitsAhead(higher, equal, b.capacity)
	total := wide.Add(b.units, op.Need)
	op.Need = (total-1)%b.capacity + 1
	b.fullRefills = total - op.Need
}

// unitsAhead returns how many of the units that wait ahead of op are sure to come out of its capacity.
func (op *Op) unitsAhead(higher, equal, capacity int64) int64 {
	if op.Limit.Kind == algo.SlidingCounter {
		return 0 // A sliding counter can admit units one by one sooner than all at once.
	}
	if !op.Limit.Kind.IsBucket() { // Waiters with less headroom can use more of each window.
		higher = wide.MulDiv(higher, capacity, op.Limit.Burst)
	}
	return wide.Add(higher, equal)
}

// unforeseenWait returns how much longer op has to wait, at least, for those who have joined the locked line
// while it was being decided. In a burst on a shared store, that is nearly everyone.
func (op *Op) unforeseenWait(l *waitLine, rank line.Rank) time.Duration {
	var known backlog
	if op.backlog != nil {
		known = *op.backlog
	}
	if !op.HasAlgorithm() || op.waitIsUnknown() || known.isIrregular || l.isIrregularFor(op) {
		return 0
	}
	if op.via != nil && (op.via.inner.Allowed || op.via.inner.RetryAfter != op.RetryAfter) {
		return 0 // The refusal is that of the user's limiter, so the count may have room for all.
	}
	_, higher, equal := l.turns.Ahead(rank)
	capacity := algo.Capacity(op.Limit.Burst, op.Headroom)
	units := op.unitsAhead(higher, equal, capacity) - known.units
	return time.Duration(op.timeToRefill(max(units, 0), capacity))
}

// isIrregularFor reports whether the wait of op cannot be worked out from the units in the locked line.
func (l *waitLine) isIrregularFor(op *Op) bool { return l.openers > 0 || l.hasOtherSize(op.Limit) }

// refuseBehindOthers turns the store's answer to op into a refusal. Its wait is the least time that
// the backlog will take.
func (op *Op) refuseBehindOthers() {
	b, wait, refills := op.backlog, int64(op.RetryAfter), op.backlog.fullRefills
	if op.Err != nil {
		return
	}
	if op.Allowed {
		refills -= b.capacity // Part of one refill is free already, so only the others are certain.
		b.units = wide.Add(b.units, b.capacity)
	}
	if op.Allowed && op.Queue == nil {
		op.RefusedBy = store.Refundable // The waiters ahead wait for refunds, and so does op.
	}
	if op.Allowed && (b.isUnknown || op.Held || op.Queue == nil) {
		op.Refuse(algo.UnknownWait)
		return
	}
	b.isUnknown = false // From here on, RefusedBy and Held tell whether the wait is known.
	if op.RefusedBy != store.Final {
		return
	}
	if refills > 0 {
		wait = wide.Add(wait, op.timeToRefill(refills, b.capacity))
	}
	if b.firstAt != 0 && op.Queue != nil {
		wait = max(wait, b.firstAt-op.At)
	}
	op.Refuse(time.Duration(max(wait, 1)))
}

// timeToRefill returns a lower bound on the time in which the waiters ahead of op get units.
func (op *Op) timeToRefill(units, capacity int64) int64 {
	// A bucket for one unit keeps no fraction of a nanosecond for the next waiter, so each turn is rounded up.
	if l := op.Limit; l.Kind.IsBucket() && l.Burst == 1 {
		return wide.MulDiv(units, l.Recovery, 1)
	}
	return op.Limit.Span(units, capacity)
}

// maxRounding is the most by which rounding shortens a predicted wait. The time for the backlog and
// a leaky bucket's delay are each rounded down, because a store does not tell fractions of a nanosecond.
const maxRounding = 2 * time.Nanosecond

// waitIsRounded reports whether the predicted wait for op can be too short by up to maxRounding.
func (op *Op) waitIsRounded() bool {
	l := op.Limit
	return op.HasAlgorithm() && l.Kind.IsBucket() && l.Burst > 1 && l.Quota > 0 && l.Window%l.Quota != 0
}

// waitIsUnknown reports whether the RetryAfter of a refused op is only a guess.
func (op *Op) waitIsUnknown() bool {
	return op.Held || op.RefusedBy != store.Final || op.backlog != nil && op.backlog.isUnknown
}
