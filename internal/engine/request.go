package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file holds a request, and one attempt at deciding it.

// Caller is the client that a request comes from. The engine uses it only if the request may wait.
type Caller interface {
	// Name tells callers apart, so that they can take turns.
	Name() string
	// TimeLeft returns for how much longer an answer can reach the caller, or algo.Never.
	// The engine also minds the context's deadline.
	TimeLeft() time.Duration
	// WillSleep is called before each sleep, with the time that it is known to last.
	WillSleep(expected time.Duration)
}

// Request is a list of ops of which all are charged, or none. It can be reused after End.
type Request struct {
	Ops    Ops
	Caller Caller // nil if all callers are alike
	// RefundWait is the queue for an op that has none, and that is refused only because of refundable charges.
	// If it is nil, such an op does not wait.
	RefundWait *Queue
	// KeepsDelay leaves a leaky bucket's delay to the caller, unless its op has a queue.
	KeepsDelay bool
	// IsSimulated says that handlers also run on the limits' injected clock, so waits ignore real time.
	IsSimulated bool
	// Waited is how long the request has been held back.
	Waited time.Duration

	batch      []*store.Op
	waiter     *Waiter
	deadline   time.Time     // of the context that a user's limiter passed to a queue inside it
	grace      time.Duration // added to MaxWait once it is in line, so that rounding cannot cost it its turn
	callerName string
	isNamed    bool // The caller has been asked for its name.
	// awaitsDelay is set if the last attempt has made a charge open because of a possible delay.
	awaitsDelay bool
}

// Start returns n zero ops for the caller to set.
func (r *Request) Start(n int) Ops {
	if n > cap(r.Ops) {
		r.Ops, r.batch = make([]Op, n), make([]*store.Op, 0, n)
	}
	r.Ops = r.Ops[:n]
	return r.Ops
}

// End clears r for reuse. It keeps RefundWait, KeepsDelay and IsSimulated.
func (r *Request) End() {
	clear(r.Ops)
	r.Caller, r.Waited, r.deadline = nil, 0, time.Time{}
	if r.waiter != nil || r.isNamed {
		r.waiter, r.grace, r.callerName, r.isNamed = nil, 0, "", false
	}
}

// Decide makes the first attempt. If it reports that the request may have to wait, the caller goes on
// with a [Waiter]. Otherwise the ops have their answers. After an error nothing is charged.
func (r *Request) Decide(ctx context.Context) (mayWait bool, err error) {
	if len(r.Ops) > 1 {
		r.Ops.findSharedCounts()
	}
	if err := r.attempt(ctx); err != nil {
		return false, err
	}
	return r.isDelayed() || r.Ops.MayWaitInLine(r.RefundWait), nil
}

// attempt decides all ops once: in one call if they are of one group, and else group by group.
func (r *Request) attempt(ctx context.Context) error {
	batch, commit, together := r.batch[:0], true, true
	var group any
	r.awaitsDelay = false
	for i := range r.Ops {
		op := &r.Ops[i]
		if op.via != nil || op.Count == nil {
			together = false
			continue
		}
		r.ready(ctx, op)
		commit = commit && op.backlog == nil
		if len(r.Ops) > 1 && together {
			previous := group
			group = op.Counter.Group(op.Key)
			together = i == 0 || group == previous
		}
		batch = append(batch, &op.Op)
	}
	var err error
	if together {
		err = takeBatch(ctx, batch, commit)
	}
	if !together || err != nil && errors.Is(err, store.ErrRegrouped) {
		err = r.takeApart(ctx, commit)
	} else if r.awaitsDelay {
		r.agree(ctx)
	}
	for i := range r.Ops {
		if op := &r.Ops[i]; op.via == nil && (op.backlog != nil || op.boundsDelay) {
			op.finishAnswer()
		}
	}
	return err
}

// ready sets what the store is to be asked for op, whose count is known.
func (r *Request) ready(ctx context.Context, op *Op) {
	op.askForItself()
	if op.Count.store.lines.inUse() {
		r.allowForWaiters(op)
	}
	if op.Limit.Kind == algo.LeakyBucket {
		r.boundDelay(ctx, op)
	}
	if op.hasThresholds() && r.mayBeDelayedBeside(op) {
		op.Open, r.awaitsDelay = max(op.Open, store.Provisional), true
	}
}

// timeLeft returns for how much longer the caller can use an answer, in real time.
func (r *Request) timeLeft(ctx context.Context) time.Duration {
	left := algo.Never
	if r.Caller != nil {
		left = r.Caller.TimeLeft()
	}
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline)-1)
	}
	if !r.deadline.IsZero() {
		left = min(left, time.Until(r.deadline)-1)
	}
	return left
}

// timeLeftIn returns how much of the longest wait of queue the request has left.
func (r *Request) timeLeftIn(queue *Queue) time.Duration { return queue.MaxWait - r.Waited + r.grace }

// finishAnswer corrects the store's answer to op, if a backlog or a bound on the delay changed the question.
func (op *Op) finishAnswer() {
	switch {
	case op.backlog != nil:
		op.refuseBehindOthers()
	case !op.boundsDelay || op.Charged || op.Err != nil || op.RefusedBy != store.Final:
	case !op.Allowed: // The store counts whole slots, and the last may be only partly within the bound.
		op.Refuse(time.Duration(wide.Add(int64(op.RetryAfter), op.Limit.Span(op.slotsAhead(), 1)-int64(op.maxDelay))))
	default: // It was only looked at, and the time until the bucket is empty would be its delay.
		if over := op.ResetAfter + time.Duration(op.Limit.Span(op.earlier, 1)) - op.maxDelay; over > 0 {
			op.Refuse(over)
		}
	}
}

// takeBatch decides ops of one group. It returns the first error of an op that is not optional.
func takeBatch(ctx context.Context, ops []*store.Op, commit bool) (err error) {
	failed := ops[0].Counter.Take(ctx, ops, commit)
	for _, op := range ops {
		if failed != nil {
			op.Answer = store.Answer{Err: failed}
		}
		if err == nil && !op.Optional {
			err = op.Err
		}
	}
	return err
}
