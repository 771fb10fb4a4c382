package remote

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file decides ops: from what is known of a hot key, or by the store, or else by the outage mode.

// Counter is one limit in a Store. It implements store.Counter.
type Counter struct {
	store   *Store
	spec    *store.Spec
	binding any
	known   *memory.Counter // its last known state
	hot     *hotKeys        // nil if none of its keys is treated as hot
	salt    uint64
	// isAdjustedBare is set once Limiter.Adjust has refunded a charge by a bare receipt. Prepaying then
	// stops, as it does for any charge that is likely to be changed.
	isAdjustedBare atomic.Bool
	// mayGiveBack is set once any of its charges has been open or refunded.
	mayGiveBack atomic.Bool
	// isObserved is set once a charge to a calendar quota has been measured for an observer.
	isObserved atomic.Bool
}

func (c *Counter) noteGiveBack() {
	if !c.mayGiveBack.Load() { // A load is cheaper than a store when cores share the field.
		c.mayGiveBack.Store(true)
	}
}

func counterOf(op *store.Op) *Counter { return op.Counter.(*Counter) }

// op returns an op on a key, with no cost yet.
func (c *Counter) op(digest Digest, size *algo.Limit) Op {
	op := Op{Spec: c.spec, Binding: c.binding, Limit: size, Digest: digest, counter: c}
	op.readClock()
	return op
}

func (op *Op) readClock() {
	if op.Spec.Clock != nil || op.Limit.Calendar != nil {
		op.Now = store.Now(op.Spec.Clock)
	}
}

// call returns a call that has only op.
func (op Op) call(verb Verb) *Call {
	call := &Call{Verb: verb, Shard: op.counter.store.driver.Shard(&op.Digest), oneOp: [1]Op{op}}
	call.Ops = call.oneOp[:]
	return call
}

// adjustment returns the call that changes a charge to the key of op, and closes the given open units.
func (op *Op) adjustment(receipt algo.Receipt, delta int64, closes algo.OpenUnits) *Call {
	change := op.counter.op(op.Digest, op.Limit)
	change.Receipt, change.Cost, change.Closes = receipt, delta, closes
	return change.call(Adjust)
}

// shard is a group of ops that commit together.
type shard struct {
	store  *Store
	number int
}

// Group implements store.Counter.
func (c *Counter) Group(key string) any {
	if !c.store.driver.IsSharded() {
		return c.store
	}
	digest := c.store.Digest(key, &c.spec.Limit)
	return shard{c.store, c.store.driver.Shard(&digest)}
}

// IsNear implements store.Counter.
func (c *Counter) IsNear(key string) bool {
	k := c.hot.find(c, key)
	return k != nil && k.hasAnswer(sysclock.Now())
}

// TakeAlone implements store.Counter.
func (c *Counter) TakeAlone(ctx context.Context, limit *algo.Limit, key string, cost int64, mayChange bool) store.Answer {
	op := store.Op{Counter: c, Limit: limit, Key: key, Cost: cost, Need: cost, MayChange: mayChange}
	ops := [...]*store.Op{&op}
	if err := c.store.take(ctx, ops[:], true); err != nil {
		return store.Answer{Err: err}
	}
	return op.Answer
}

// Take implements store.Counter.
func (c *Counter) Take(ctx context.Context, ops []*store.Op, commit bool) error {
	return c.store.take(ctx, ops, commit)
}

// question is where an op's answer comes from.
type question struct {
	hot     *hotKey // nil unless the key is hot
	isLocal bool
}

// take answers what it can from hot keys, and asks the store for the rest in one call. If any op
// refuses the request, the prepaid units that the others took go back to their grants.
func (s *Store) take(ctx context.Context, ops []*store.Op, commit bool) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	var buffer [4]question
	questions, now, remote := buffer[:0], sysclock.Now(), 0
	for _, op := range ops {
		q := question{hot: counterOf(op).hot.see(counterOf(op), op.Key, now)}
		q.isLocal = q.hot != nil && q.hot.answer(op, now, commit, len(ops) == 1)
		if q.isLocal {
			commit = commit && !op.Blocks()
		} else {
			remote++
		}
		questions = append(questions, q)
	}
	if remote > 0 {
		err = s.ask(ctx, ops, questions, remote, commit)
	}
	for _, op := range ops {
		commit = commit && err == nil && !op.Blocks()
	}
	for i, q := range questions {
		switch op := ops[i]; {
		case q.isLocal && op.Charged && !commit:
			q.hot.giveBack(op.Order, op.Cost, true) // If the grant has waited too long, the charge stands.
			op.Charged, op.Remaining = false, op.Remaining+op.Cost
		case q.isLocal && op.Charged && len(ops) > 1 && op.Open == store.Final:
			q.hot.giveBack(op.Order, 0, true)
		case q.hot != nil && !q.isLocal && err == nil:
			q.hot.learn(op, now)
		}
	}
	return err
}

// ask decides the n ops that have no local answer.
func (s *Store) ask(ctx context.Context, ops []*store.Op, questions []question, n int, commit bool) error {
	call := &Call{Verb: Look}
	if commit {
		call.Verb = Take
	}
	call.Ops = call.oneOp[:0]
	if n > 1 {
		call.Ops = make([]Op, 0, n)
	}
	for i, op := range ops {
		if !questions[i].isLocal {
			asked := counterOf(op).op(s.Digest(op.Key, op.Limit), op.Limit)
			asked.Cost, asked.Need, asked.Holds, asked.Headroom = op.Cost, op.Need, op.Holds, op.Headroom
			asked.Optional, asked.IsLenient, asked.Open = op.Optional, op.IsLenient, op.Open
			// Without open charges, the decision tells the usage.
			asked.Measures = op.Measures && (op.Cost == 0 || op.Limit.Calendar != nil || counterOf(op).mayGiveBack.Load())
			if op.Measures && op.Cost > 0 && op.Limit.Calendar != nil && !asked.isWatched() {
				asked.counter.isObserved.Store(true)
			}
			call.Ops = append(call.Ops, asked)
		}
	}
	call.Shard = s.driver.Shard(&call.Ops[0].Digest)
	reply, err := s.run(ctx, call)
	var results []Result
	switch {
	case err == nil:
		results = reply.Results
	case errors.Is(err, s.Unavailable) && s.Mode != FailClosed:
		results = s.decideInOutage(call, err)
		if results == nil {
			return s.ask(ctx, ops, questions, n, commit)
		}
	default:
		return err
	}
	for i, op := range ops {
		if !questions[i].isLocal {
			op.Answer, results = results[0].Answer, results[1:]
		}
	}
	return nil
}

var errNotRun = errors.New("ratelimit: the store keeps turning a call away, as its time is far from this machine's")

// run is like do, but retries a call that the store reports as not run.
func (s *Store) run(ctx context.Context, call *Call) (*Reply, error) {
	for range 3 {
		reply, err := s.do(ctx, call)
		if err != nil || reply.Status == Done {
			return reply, err
		}
		call = s.again(call, reply)
		if call == nil {
			return nil, store.ErrRegrouped
		}
	}
	return nil, errNotRun
}

// Reset implements store.Counter.
func (c *Counter) Reset(ctx context.Context, size *algo.Limit, key string) error {
	return c.pardon(ctx, Reset, size, key, c.known.Reset)
}

// LiftBan implements store.Counter.
func (c *Counter) LiftBan(ctx context.Context, size *algo.Limit, key string) error {
	return c.pardon(ctx, LiftBan, size, key, c.known.LiftBan)
}

// pardon resets a key or lifts its ban: first in the store, and then in the last known state.
func (c *Counter) pardon(ctx context.Context, verb Verb, size *algo.Limit, key string, inKnown func(context.Context, *algo.Limit, string) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	op, hot := c.op(c.store.Digest(key, size), size), c.hot.find(c, key)
	hot.forget()
	defer hot.forget() // A refusal or a grant may arrive during the round trip.
	_, err := c.store.run(ctx, op.call(verb))
	if err == nil && c.spec.Kind != algo.InFlight {
		_ = inKnown(ctx, size, op.knownKey()) // A table never fails.
	}
	if err == nil && verb == Reset {
		c.store.forgetWriteBacks(&op)
	}
	return err
}
