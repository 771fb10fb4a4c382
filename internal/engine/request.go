package engine

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file holds a request and its ops, and one attempt at deciding them.

// Op is one limit's share of a request. After Set, the caller may fill in Headroom, Optional and
// MayReturn. An op that was never Set is passed over.
type Op struct {
	store.Op
	// Count and Queue are the limiter's. For a user's limiter they are those found inside it, and
	// Key and Cost are what it passed on.
	Count *Count
	Queue *Queue
	// MayReturn says whether the charge stays open until its [Charge] is settled or closed.
	MayReturn store.Openness
	// OnlyLooks is set for a dry run on the count of a rule in force.
	OnlyLooks bool
	// HasWaited is set if the request has stood in this op's line.
	HasWaited bool

	earlier int64 // what the request's earlier ops charge to the same count
	// delaySlack is set if Need was raised to keep a delay short. The bucket then has to drain this much longer.
	delaySlack time.Duration
	via        *passage // set for a user's limiter
	backlog    *backlog // set if others wait ahead of it
}

// Set makes the zero Op op ask l for cost.
func (op *Op) Set(l *Limiter, key string, cost int64) {
	op.Key, op.Cost, op.Queue = key, cost, l.Queue
	if l.Count == nil {
		op.via = &passage{own: l.Own, key: key, cost: cost, queue: l.Queue}
		return
	}
	op.Count, op.Counter, op.Limit = l.Count, l.Count.Counter, l.Size
}

// IsSet reports whether op asks anything.
func (op *Op) IsSet() bool { return op.Count != nil || op.via != nil }

// Name returns the limit's name.
func (op *Op) Name() string {
	if op.Count == nil {
		return CustomName
	}
	return op.Count.Name
}

// CustomName is the name of a limit that the engine knows nothing about.
const CustomName = "custom"

// HasAlgorithm reports whether op.Limit describes what decides op.
func (op *Op) HasAlgorithm() bool { return op.Count != nil && op.Limit.Kind != 0 }

// ErrIsOwn reports whether op.Err comes from a user's code, so that its text may hold a key.
func (op *Op) ErrIsOwn() bool { return op.via != nil && op.via.failed }

func (op *Op) clock() Clock {
	switch {
	case op.Count != nil:
		return op.Count.clock
	case op.Queue != nil:
		return op.Queue.Clock
	}
	return nil
}

// Caller is whoever a request is for. The engine asks it only about a request that may wait.
type Caller interface {
	// Name tells callers apart, so that they can take turns.
	Name() string
	// TimeLeft returns for how much longer an answer can reach the caller, or algo.Never.
	// The engine also minds the context's deadline.
	TimeLeft() time.Duration
	// WillSleep is called before each sleep, with the time that it is known to last.
	WillSleep(expected time.Duration)
}

// Request is some ops that are charged all or none. It can be used again after End.
type Request struct {
	Ops    []Op
	Caller Caller // nil if all callers are alike
	// RefundWait is the terms for an op without a queue that only refundable charges refuse.
	// If it is nil, such an op does not wait.
	RefundWait *Queue
	// KeepsDelay leaves a leaky bucket's delay to the caller, unless its op has a queue.
	KeepsDelay bool
	// Waited is how long the request has been held back.
	Waited time.Duration

	batch      []*store.Op
	waiter     *Waiter
	deadline   time.Time // of the context that a user's limiter gave the queue inside it
	callerName string
	isNamed    bool // The caller has been asked for its name.
}

// Start returns n zero ops for the caller to set.
func (r *Request) Start(n int) []Op {
	if n > cap(r.Ops) {
		r.Ops, r.batch = make([]Op, n), make([]*store.Op, 0, n)
	}
	r.Ops = r.Ops[:n]
	return r.Ops
}

// End lets go of all that r refers to.
func (r *Request) End() {
	clear(r.Ops)
	r.Caller, r.Waited, r.deadline = nil, 0, time.Time{}
	if r.waiter != nil || r.isNamed {
		r.waiter, r.callerName, r.isNamed = nil, "", false
	}
}

// Decide makes the first attempt. If it reports that the request may have to wait, the caller goes on
// with a [Waiter]. Otherwise the ops have their answers. After an error nothing is charged.
func (r *Request) Decide(ctx context.Context) (mayWait bool, err error) {
	if len(r.Ops) > 1 {
		r.findSharedCounts()
	}
	if err := r.attempt(ctx); err != nil {
		return false, err
	}
	for i := range r.Ops {
		op := &r.Ops[i]
		if op.Blocks() && r.queueOf(op) == nil {
			return false, nil
		}
		mayWait = mayWait || op.Blocks() || r.delays(op)
	}
	return mayWait, nil
}

// delays reports whether op was admitted with a delay that the engine has to wait out.
func (r *Request) delays(op *Op) bool {
	return op.Delay > 0 && op.Charged && r.waitsOutDelay(op)
}

func (r *Request) waitsOutDelay(op *Op) bool {
	return !op.Optional && (!r.KeepsDelay || op.Queue != nil)
}

// attempt decides all ops once.
func (r *Request) attempt(ctx context.Context) error {
	batch, commit, together := r.batch[:0], true, true
	var group any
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
	} else {
		err = r.takeApart(ctx, commit)
	}
	for i := range r.Ops {
		if op := &r.Ops[i]; op.via == nil && (op.backlog != nil || op.delaySlack > 0) {
			op.finishAnswer()
		}
	}
	return err
}

// ready sets what the store is to be asked for op, whose count is known.
func (r *Request) ready(ctx context.Context, op *Op) {
	op.Need, op.Open, op.backlog = wide.Add(op.Cost, op.earlier), op.MayReturn, nil
	if op.Open != store.Final && op.Limit.Kind == algo.InFlight {
		op.Open = store.Final // Units in flight always come back, and a refusal says so already.
	}
	if op.Count.store.lines.inUse() {
		r.mindOthers(op)
	}
	if op.Limit.Kind == algo.LeakyBucket {
		r.boundDelay(ctx, op)
	}
}

// boundDelay makes the store refuse op if its delay would be too long. Taking the slot and giving it
// back would not do, because a leaky bucket cannot take back a slot that has others behind it.
func (r *Request) boundDelay(ctx context.Context, op *Op) {
	op.delaySlack = 0
	// A larger need would count as an offence against a limit with a ban.
	if !r.waitsOutDelay(op) || op.Cost == 0 || op.backlog != nil || op.Count.Ban != nil {
		return
	}
	longest := r.longestDelay(ctx, op)
	ahead := wide.MulDivUp(int64(longest), op.Limit.Quota, op.Limit.Window)
	if need := algo.Capacity(op.Limit.Burst, op.Headroom) - ahead + min(op.earlier, algo.MaxQuota); need >= op.Need {
		op.Need, op.delaySlack = need, time.Duration(op.Limit.Span(ahead, 1))-longest
	}
}

// longestDelay returns for how long the request can wait out a delay of op.
func (r *Request) longestDelay(ctx context.Context, op *Op) time.Duration {
	longest := r.timeLeft(ctx)
	// A turn that was granted in a line has allowed for the delay, however late the timer woke us.
	if op.Queue != nil && (r.waiter == nil || r.waiter.awaited == nil) {
		longest = min(longest, op.Queue.MaxWait)
	}
	return max(longest, 0)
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

// finishAnswer corrects the store's answer to op, which was asked for more than its own need.
func (op *Op) finishAnswer() {
	switch {
	case op.backlog != nil:
		op.refuseBehindOthers()
	case op.delaySlack > 0 && !op.Allowed && op.Err == nil && op.RefusedBy == store.Final:
		op.Refuse(time.Duration(wide.Add(int64(op.RetryAfter), int64(op.delaySlack))))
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

// findSharedCounts makes each op allow for the earlier ones that charge the same count and key.
func (r *Request) findSharedCounts() {
	var seen [idBits / 64]uint64 // spares nearly every op the search
	for i := range r.Ops {
		later := &r.Ops[i]
		if later.Count == nil {
			continue
		}
		word, bit := &seen[later.Count.idBit/64], uint64(1)<<(later.Count.idBit%64)
		if *word&bit == 0 {
			*word |= bit
			continue
		}
		for j := range i {
			if earlier := &r.Ops[j]; earlier.sharesCount(later) {
				later.allowFor(earlier)
			}
		}
	}
}

func (op *Op) sharesCount(other *Op) bool {
	return op != other && op.Count.isSame(other.Count) && op.Key == other.Key
}

// allowFor makes op leave room for other, which is on the same count. A dry run must not use up
// the count of a rule in force, so it only looks.
func (op *Op) allowFor(other *Op) {
	switch {
	case op.Optional == other.Optional:
		op.earlier = wide.Add(op.earlier, other.Cost)
	case op.Optional:
		op.onlyLook()
	default:
		other.onlyLook()
	}
}

func (op *Op) onlyLook() {
	op.earlier, op.Cost, op.OnlyLooks = wide.Add(op.earlier, op.Cost), 0, true
}

// IsRefused reports whether any op stops the request.
func (r *Request) IsRefused() bool {
	tightest := r.Tightest()
	return tightest != nil && !tightest.Allowed
}

// Tightest returns the op that the caller should hear of, or nil if all are dry runs.
func (r *Request) Tightest() (best *Op) {
	for i := range r.Ops {
		if op := &r.Ops[i]; !op.Optional && (best == nil || op.Tighter(&best.Decision)) {
			best = op
		}
	}
	return best
}

// GiveBack undoes the charges of a request that will not be served.
func (r *Request) GiveBack(ctx context.Context) {
	for i := len(r.Ops) - 1; i >= 0; i-- { // A leaky bucket takes back only its last slot.
		r.Ops[i].giveBack(ctx)
	}
}

func (op *Op) giveBack(ctx context.Context) {
	if op.Charged {
		var c Charge
		c.Hold(op)
		// A charge that cannot be undone stands, which is the safe side.
		if c.Settle(ctx, 0) == nil {
			op.Remaining = min(op.Remaining+c.cost, op.Decision.Limit)
		}
	}
	op.Charged = false
}
