package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file takes an op through a Limiter that a user wrote.
//
// Such a limiter often wraps a built-in one, but its three methods have no parameters for headroom, open
// charges or a place in line. So the op travels in the context. A built-in limiter that gets this
// context decides the op with all its settings, and the engine learns the count and the queue.
// The final answer is still the one that the user's limiter returns.

// passage records what an op gave to a user's limiter, and what was found inside that.
type passage struct {
	own Own
	// The key, cost and queue are the op's own, before the user's limiter changes them.
	key   string
	cost  int64
	queue *Queue

	// inner is what the built-in limiter answered, if found is set.
	inner        store.Answer
	found        bool
	leftHeadroom bool // The inner answer allows for the headroom.
	failed       bool // The user's limiter returned an error of its own.
}

// call is the context of one call of a user's limiter. The limiter may keep the context or use it on
// another goroutine, so mu guards the fields, and they are cleared when the call returns.
type call struct {
	context.Context
	mu      sync.Mutex
	request *Request
	op      *Op     // for Take
	looks   bool    // The Take is for cost 0.
	charge  *charge // for Adjust
}

type callKey struct{}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// anyCall is set once the engine has called a user's limiter. Until then no context needs searching.
var anyCall atomic.Bool

// MayBeInCall reports whether ctx could come from the engine, in which case only [Limiter.Take]
// may decide.
func MayBeInCall(ctx context.Context) bool { return anyCall.Load() && hasCall(ctx) }

func hasCall(ctx context.Context) bool { return ctx.Value(callKey{}) != nil }

// callIn returns the call that ctx comes from, or nil.
func callIn(ctx context.Context) *call {
	if !anyCall.Load() {
		return nil
	}
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func newCall(ctx context.Context) *call {
	if !anyCall.Load() { // Reading is cheaper than writing where cores share the flag.
		anyCall.Store(true)
	}
	return &call{Context: ctx}
}

func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.request, c.op, c.charge = nil, nil, nil
}

// forgetFindings clears what the last attempt found inside op's user's limiter.
func (op *Op) forgetFindings() {
	op.Key, op.Cost, op.Queue, op.Count = op.via.key, op.via.cost, op.via.queue, nil
	op.Open, op.earlier, op.backlog = store.Final, 0, nil
}

// takeOwn decides op through its user's limiter. It tries again if an estimate has to be lowered.
func (r *Request) takeOwn(ctx context.Context, op *Op, commit bool) error {
	awaited := op.Open
	if err := r.tryOwn(ctx, op, commit); err != nil {
		return err
	}
	isLowered := op.capOwnEstimate()
	if !isLowered {
		return nil
	}
	op.forgetFindings()
	op.Open = awaited
	return r.tryOwn(ctx, op, commit)
}

// tryOwn is takeOwn for the cost that op has now.
func (r *Request) tryOwn(ctx context.Context, op *Op, commit bool) error {
	if op.Count == nil {
		r.allowForWaiters(op)
	}
	if !commit || op.Headroom > 0 || op.backlog != nil {
		isAnswered, err := r.lookOwn(ctx, op)
		if err != nil || isAnswered && (!commit || !op.Allowed) {
			return err
		}
	}
	// Only a refused Take tells the wait, so a look that found no room comes here too.
	if !commit {
		op.Open = max(op.Open, store.Provisional)
	}
	d, err := r.askOwn(ctx, op, op.via.cost)
	if err != nil {
		return err
	}
	op.Charged = d.Allowed
	op.answerOwn(d, 0)
	if !d.Allowed && op.Cost == 0 && !op.OnlyLooks { // It has refused after a mere look, and op must wait for its whole cost.
		op.Cost = op.via.cost
	}
	if op.Charged && (!commit || !op.Allowed) { // Another caller came or went after the look.
		op.Receipt = d.Receipt
		op.giveBack(ctx)
	}
	return nil
}

// lookOwn asks the user's limiter for cost 0. It reports false if that leaves op without an answer,
// because op does not fit and the look does not tell how long it must wait.
func (r *Request) lookOwn(ctx context.Context, op *Op) (isAnswered bool, err error) {
	d, err := r.askOwn(ctx, op, 0)
	if err != nil {
		return false, err
	}
	if op.Count != nil {
		op.answerOwn(d, op.Need)
		isAnswered = op.Allowed && op.backlog == nil
		if isAnswered {
			op.finishAnswer()
		}
		return isAnswered, nil
	}
	if op.Cost > d.Remaining && op.backlog == nil {
		return false, nil
	}
	op.answerOwn(d, min(op.Cost, d.Remaining))
	if op.backlog != nil {
		op.refuseOwnBehindOthers(op.Cost)
	}
	return true, nil
}

// refuseOwnBehindOthers is refuseBehindOthers for a user's limiter that has answered a look, and knows nothing of cost.
func (op *Op) refuseOwnBehindOthers(cost int64) {
	if cost > op.Decision.Limit {
		op.Refuse(algo.Never)
	}
	op.refuseBehindOthers()
}

// askOwn calls Take on the user's limiter of op.
func (r *Request) askOwn(ctx context.Context, op *Op, cost int64) (d algo.Decision, err error) {
	via, c := op.via, newCall(ctx)
	c.request, c.op, c.looks = r, op, cost == 0
	via.inner, via.found = store.Answer{}, false
	op.Answer = store.Answer{At: store.Now(op.clock())}
	isAdmitted := false
	defer func() { // It also runs if the user's limiter panics.
		c.end()
		if !isAdmitted {
			op.closeInner(ctx)
		}
	}()
	d, err = via.own.Take(c, via.key, cost)
	isAdmitted = err == nil && d.Allowed
	via.failed = err != nil && err != via.inner.Err //nolint:errorlint // A wrapped error has new text.
	return d, err
}

// closeInner makes final any charge that the user's limiter has made on a built-in one. It is for a
// charge that op will not settle, as when the user's limiter charges and then refuses.
func (op *Op) closeInner(ctx context.Context) {
	var kept charge
	kept.holdInner(op)
	kept.close(ctx, true)
}

// answerOwn sets op's decision to d, the answer of its user's limiter. It takes the headroom off,
// unless a built-in limiter has done so. It refuses op if fewer than uncharged units then remain.
func (op *Op) answerOwn(d algo.Decision, uncharged int64) {
	via := op.via
	op.Decision, op.RefusedBy = d, store.Final
	if via.found {
		op.At, op.Held = via.inner.At, d.Held || via.inner.Held
	}
	if via.found && !d.Allowed {
		op.RefusedBy = via.inner.RefusedBy
	}
	hasHeadroom := via.found && via.leftHeadroom && via.inner.Limit == d.Limit
	if op.Headroom > 0 && !hasHeadroom {
		op.Decision.Limit = algo.Capacity(d.Limit, op.Headroom)
		op.Remaining -= d.Limit - op.Decision.Limit
		if via.cost > op.Decision.Limit {
			op.Refuse(algo.Never)
		}
	}
	if op.Remaining < uncharged {
		op.Refuse(max(op.ResetAfter, time.Nanosecond))
	}
}

// take is Take of the built-in limiter l, when a user's limiter calls it with the context of c.
func (c *call) take(ctx context.Context, l *Limiter, key string, cost int64) (algo.Decision, error) {
	c.mu.Lock()
	op := c.op
	// A user's limiter may call several built-in ones, and only one of those calls stands for the op.
	// That is the first that charges or refuses. But a later call with the op's own key replaces one
	// with another key.
	isOp := op != nil && (!op.via.found || op.via.inner.Allowed && !op.via.inner.Charged)
	if op != nil && !isOp && key == op.via.key && op.Key != key {
		op.closeInner(ctx)
		op.via.found, op.Queue, isOp = false, op.via.queue, true
	}
	if !isOp {
		if op != nil && op.Optional {
			l = &Limiter{Count: l.Count, Size: l.Size, Own: l.Own} // A dry run never waits.
		}
		c.mu.Unlock()
		return l.takeAlone(ctx, key, cost)
	}
	if l.Queue != nil && (op.Queue == nil || op.Queue.IsDefault) {
		op.Queue = l.Queue
		if c.request.deadline.IsZero() {
			c.request.deadline, _ = ctx.Deadline()
		}
	}
	if l.Count != nil {
		defer c.mu.Unlock()
		return c.takeCount(ctx, l, key, cost)
	}

	// Here l is a queue around another user's limiter, which may wrap no built-in one.
	op.At = store.Now(op.clock())
	if cost > 0 && op.Queue == l.Queue && l.Queue != op.via.queue {
		op.Key = key
		c.request.allowForWaiters(op)
	}
	ahead := op.backlog
	isBehind := ahead != nil && op.Count == nil && cost > 0
	c.mu.Unlock()
	if !isBehind {
		return l.Own.Take(ctx, key, cost)
	}
	d, err := l.Own.Take(ctx, key, 0)
	if err != nil {
		return algo.Decision{}, err
	}
	return c.refuseBehind(ahead, d, cost), nil
}

// refuseBehind turns look, the answer of a user's limiter to cost 0, into the refusal of cost behind the waiters ahead.
func (c *call) refuseBehind(ahead *backlog, look algo.Decision, cost int64) algo.Decision {
	c.mu.Lock()
	defer c.mu.Unlock()
	op := c.op
	if op == nil { // The outer limiter has returned meanwhile.
		look.Refuse(algo.UnknownWait)
		return look
	}
	op.Decision, op.backlog = look, ahead
	op.refuseOwnBehindOthers(cost)
	return op.Decision
}

// takeCount decides the op of c on the count of l. The caller holds c.mu.
func (c *call) takeCount(ctx context.Context, l *Limiter, key string, cost int64) (algo.Decision, error) {
	r, op := c.request, c.op
	if op.via.queue != nil && l.Count.Ban != nil { // NewQueue could not see this ban through the user's limiter.
		op.via.inner.Err = BanInQueueError(l.Count)
		return algo.Decision{}, op.via.inner.Err
	}
	op.Count, op.Counter, op.Limit, op.Key = l.Count, l.Count.Counter, l.Size, key
	op.Cost, op.earlier, op.OnlyLooks = cost, 0, false
	if c.looks && cost == 0 {
		op.Cost = op.via.cost
	}
	for i := range r.Ops {
		if other := &r.Ops[i]; op.sharesCount(other) && (!other.Charged || op.Optional != other.Optional) {
			op.allowFor(other)
		}
	}
	awaited := op.Open
	r.ready(ctx, op)
	op.Open = max(op.Open, awaited)

	asked := op.Op
	if cost == 0 { // The user's limiter asked for a plain look, so it gets one.
		asked.Cost, asked.Need, asked.Headroom, asked.Open = 0, 0, 0, store.Final
	}
	asked.Optional = false
	err := takeBatch(ctx, []*store.Op{&asked}, op.backlog == nil)
	asked.Charged = asked.Charged && asked.Cost > 0
	op.Answer = asked.Answer
	if err == nil && cost > 0 {
		op.finishAnswer()
	}
	op.via.inner, op.via.found, op.via.leftHeadroom = op.Answer, err == nil, asked.Headroom > 0
	op.Charged = false // It counts as charged only if the user's limiter admits the call.
	return op.Decision, err
}

// adjust makes the change if it is to the charge that c is settling, and reports whether it is.
func (c *call) adjust(ctx context.Context, count *Count, key string, receipt, delta int64) (claimed bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	charge := c.charge
	if charge == nil || !charge.count.isSame(count) || charge.key != key || charge.receipt.Stamp != receipt {
		return false, nil
	}
	c.charge = nil
	if !charge.isInStore && delta <= 0 { // The user's limiter admitted a call that the count refused.
		return true, nil
	}
	return true, charge.change(ctx, delta)
}
