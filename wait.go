package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// admit decides the request, and does the waiting that its queues and leaky buckets call for.
// After a refusal or an error nothing is charged.
func (q *request) admit(ctx context.Context, announce func(time.Duration)) error {
	var err error
	if queued := q.firstQueue(); queued != nil {
		err = q.waitForTurn(ctx, queued.clock, announce)
	} else {
		err = decide(ctx, q.ops, true)
	}
	if err != nil {
		return err
	}
	longest, delay := 0, time.Duration(0)
	for i := range q.ops {
		if op := &q.ops[i]; op.Delay > delay && op.Charged && !op.Optional {
			longest, delay = i, op.Delay
		}
	}
	if delay == 0 {
		return nil
	}
	return q.waitOutDelay(ctx, longest, announce)
}

func (q *request) firstQueue() *queue {
	for i := range q.rules {
		if queued := q.queueOf(i); queued != nil {
			return queued
		}
	}
	return nil
}

// queueOf returns the queue that rule i may wait in, if any.
func (q *request) queueOf(i int) *queue {
	if queued, ok := q.rules[i].Limiter.(*queue); ok && !q.ops[i].Optional && q.ops[i].Cost > 0 {
		return queued
	}
	return nil
}

// patience returns how much longer the request may wait for rule i.
func (q *request) patience(ctx context.Context, i int) time.Duration {
	left := Never - 1
	if queued := q.queueOf(i); queued != nil {
		left = queued.maxWait - q.waited
	}
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline)-1)
	}
	return left
}

// waitOutDelay sleeps for the delay of op i, which is the longest.
func (q *request) waitOutDelay(ctx context.Context, i int, announce func(time.Duration)) error {
	op := &q.ops[i]
	// The time in line was allowed for when the turn was granted, however late the timer woke us.
	if over := op.Delay - q.patience(ctx, i); over > 0 && q.waited == 0 {
		giveBack(ctx, q.ops)
		op.Refuse(min(over, op.Delay))
		return nil
	}
	if announce != nil {
		announce(op.Delay)
	}
	if err := clockOf(q.rules[i].Limiter).SleepUntil(ctx, time.Unix(0, op.At).Add(op.Delay)); err != nil {
		giveBack(ctx, q.ops)
		return err
	}
	q.waited += op.Delay
	for j := range q.ops { // the response's headers count from now
		if other := &q.ops[j]; other.Charged {
			other.At += int64(op.Delay)
			other.ResetAfter = max(other.ResetAfter-op.Delay, 0)
		}
	}
	return nil
}

// waitForTurn decides the request again each time that it may have come to fit, until it does or
// cannot. It stands in the line of the rule that keeps it waiting longest, and holds nothing else.
func (q *request) waitForTurn(ctx context.Context, clock Clock, announce func(time.Duration)) error {
	start := clock.Now()
	if err := q.decideBehindOthers(ctx); err != nil {
		return err
	}
	var place *waiter
	defer func() { place.leave() }()
	var roused context.Context
	for in := -1; ; {
		i, wait := q.awaited(ctx)
		if i < 0 {
			return nil
		}
		op, queued := &q.ops[i], q.queueOf(i)
		if announce != nil && wait > 0 {
			announce(wait)
		}
		if i == in {
			place.expect(time.Unix(0, op.At).Add(wait))
			_ = queued.clock.SleepUntil(roused, time.Unix(0, op.At).Add(min(op.RetryAfter, q.patience(ctx, i))))
		} else {
			place.leave()
			place, in = queued.lines.join(op.Key, op.Cost, start.Add(queued.maxWait), queued.maxWaiters), i
			if place == nil {
				return nil
			}
		}
		// Listening starts before the attempt, so that a refund just after it is not missed.
		var first bool
		if roused, first = place.reachFront(ctx, queued.clock); ctx.Err() != nil {
			return ctx.Err()
		}
		if q.waited = clock.Now().Sub(start); !first {
			op.RetryAfter, op.ResetAfter = max(op.RetryAfter-q.waited, 1), max(op.RetryAfter-q.waited, 1)
			return nil
		}
		if err := decide(ctx, q.ops, true); err != nil {
			return err
		}
	}
}

// reachFront waits until w is first in line. It reports false if ctx or w's deadline ends before.
func (w *waiter) reachFront(ctx context.Context, clock Clock) (roused context.Context, first bool) {
	for late := false; ; {
		if roused, first = w.listen(ctx); first || late || ctx.Err() != nil {
			return roused, first
		}
		if w.impatient {
			late = clock.SleepUntil(roused, w.deadline.Add(1)) == nil
		} else {
			<-roused.Done()
		}
	}
}

// awaited returns the refused op with the longest wait, and a lower bound on that. The index is -1
// if no op was refused, or if the request cannot wait for one that was.
func (q *request) awaited(ctx context.Context) (index int, longest time.Duration) {
	index = -1
	for i := range q.ops {
		op := &q.ops[i]
		if !op.Blocks() {
			continue
		}
		if q.queueOf(i) == nil || op.RetryAfter == Never {
			return -1, 0
		}
		wait, delay := op.RetryAfter, int64(0)
		switch b := builtin(q.rules[i].Limiter); {
		case b == nil:
		case b.spec.Kind == algo.InFlight:
			wait = 0 // its RetryAfter is a guess
		case b.spec.Kind == algo.LeakyBucket:
			delay = b.spec.Span(op.Limit-op.Need, op.Limit) // it will enter a full bucket
		}
		if max(time.Duration(wide.Add(int64(wait), delay)), 1) > q.patience(ctx, i) {
			return -1, 0
		}
		if index < 0 || wait > longest {
			index, longest = i, wait
		}
	}
	return index, longest
}

// decideBehindOthers is decide for a newcomer. Where others wait already it only looks, and is
// refused for as long as their costs and its own need at least.
func (q *request) decideBehindOthers(ctx context.Context) error {
	type backlog struct {
		index       int
		need, laps  int64 // laps is what exceeds the need that is looked at, in whole capacities
		capacity    int64
		turnOfFirst time.Time
	}
	var backlogs []backlog
	for i := range q.ops {
		op, queued := &q.ops[i], q.queueOf(i)
		if queued == nil {
			continue
		}
		units, turn := queued.lines.ahead(op.Key)
		if units == 0 {
			continue
		}
		b := backlog{index: i, need: op.Need, turnOfFirst: turn}
		if l := builtin(queued); l != nil {
			if b.capacity = algo.Capacity(l.spec.Burst, op.Headroom); op.Need <= b.capacity {
				total := wide.Add(units, op.Need)
				op.Need = (total-1)%b.capacity + 1
				b.laps = total - op.Need
			}
		}
		backlogs = append(backlogs, b)
	}
	err := decide(ctx, q.ops, len(backlogs) == 0)
	for _, b := range backlogs {
		op := &q.ops[b.index]
		op.Need = b.need
		wait := int64(op.RetryAfter)
		if op.Allowed {
			b.laps -= b.capacity // some of a lap is free already
		}
		if b.laps > 0 {
			wait = wide.Add(wait, builtin(q.rules[b.index].Limiter).spec.Span(b.laps, b.capacity))
		}
		op.Refuse(max(time.Duration(wait), b.turnOfFirst.Sub(time.Unix(0, op.At)), 1))
	}
	return err
}
