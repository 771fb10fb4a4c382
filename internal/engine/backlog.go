package engine

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/line"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file keeps a request from overtaking those who wait, and works out how long they will take.

// backlog is what waits ahead of an op. Such an op is only looked at, and is then refused.
type backlog struct {
	// A store can say when up to capacity units will fit. The look asks that for the units ahead and
	// the op's own, less fullRefills. Those are whole capacities, whose time is added afterwards.
	fullRefills, capacity int64
	firstAt               int64
	// isUnknown is set if the wait depends on what other requests will do.
	isUnknown bool
	// isIrregular is set if some of those ahead have another quota, or charges that may come back.
	// Their units then say nothing sure about the wait.
	isIrregular bool
}

// queueOf returns the terms on which the request may wait for op, as it was last decided, or nil.
func (r *Request) queueOf(op *Op) *Queue { return op.waitsIn(r.RefundWait) }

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

// standsInLine reports whether op goes behind those who wait for its count.
func (r *Request) standsInLine(op *Op) bool {
	awaitsRefunds := r.RefundWait != nil && op.Count != nil && (op.Open == store.Refundable || op.HasWaited)
	return !op.Optional && op.Cost > 0 && (op.Queue != nil || awaitsRefunds)
}

// rank returns the request's rank in the line of op.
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

// mindOthers sets op.backlog if others are ahead of op, and raises op.Need by what is due to them.
func (r *Request) mindOthers(op *Op) {
	op.backlog = nil
	if !r.standsInLine(op) {
		return
	}
	id := op.line()
	isOwnLine := r.waiter != nil && r.waiter.place.isIn(id)
	if isOwnLine && r.waiter.place.line.holder.Load() == nil {
		return
	}
	if r.Caller != nil && !r.isNamed { // The name is the user's code, and is not worth asking for in vain.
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
		isIrregular, firstAt = l.openers > 0 || l.hasOtherSize(op.Limit), l.firstAt.Load()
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

// askBehind makes the look at op tell how long the units ahead of it and its own need at least.
func (op *Op) askBehind(higher, equal int64) {
	b := op.backlog
	if op.Limit.Kind == algo.SlidingCounter {
		return // There, units that go one after another can go sooner than they would all fit at once.
	}
	if !op.Limit.Kind.IsBucket() { // Those with less headroom can use more of each window.
		higher = wide.MulDiv(higher, b.capacity, op.Limit.Burst)
	}
	total := wide.Add(wide.Add(higher, equal), op.Need)
	op.Need = (total-1)%b.capacity + 1
	b.fullRefills = total - op.Need
}

// refuseBehindOthers turns the look at op into a refusal for as long as its backlog is sure to take.
func (op *Op) refuseBehindOthers() {
	b, wait, refills := op.backlog, int64(op.RetryAfter), op.backlog.fullRefills
	if op.Err != nil {
		return
	}
	if op.Allowed {
		refills -= b.capacity // Some of one refill is free already.
	}
	if op.Allowed && op.Queue == nil {
		op.RefusedBy = store.Refundable // Those ahead wait for refunds, and so does op.
	}
	if op.Allowed && (b.isUnknown || op.Held || op.Queue == nil) {
		op.Refuse(algo.UnknownWait)
		return
	}
	b.isUnknown = false // The store's own refusal says how sure the wait is.
	if op.RefusedBy != store.Final {
		return
	}
	if refills > 0 {
		wait = wide.Add(wait, op.Limit.Span(refills, b.capacity))
	}
	if b.firstAt != 0 && op.Queue != nil {
		wait = max(wait, b.firstAt-op.At)
	}
	op.Refuse(time.Duration(max(wait, 1)))
}

// waitIsUnknown reports whether the RetryAfter of a refused op is only a guess.
func (op *Op) waitIsUnknown() bool {
	return op.Held || op.RefusedBy != store.Final || op.backlog != nil && op.backlog.isUnknown
}
