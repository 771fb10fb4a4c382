package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file holds the state machine of a request that has to wait.

// remotePoll is how often the first waiter asks a shared store again while open charges refuse it.
// Those may end on another server, which cannot wake the waiter.
const remotePoll = 25 * time.Millisecond

// Alarm tells the owner of a Waiter to call Step again. Ring is called with a lock held, and from any
// goroutine. It must not block, and a ring during a Step must end the next wait.
type Alarm interface{ Ring() }

// Wait tells the owner of a Waiter when to call Step again, unless the alarm rings first.
type Wait struct {
	Clock Clock
	Until int64 // Unix nanoseconds by Clock
	// AtMost bounds the wait in real time, whatever Clock does. It may be algo.Never.
	AtMost time.Duration
	// Expected is how long the request is known to be held back from now, or 0.
	Expected time.Duration
	// IsDelay is set if the request has been admitted, so that no alarm will ring.
	IsDelay bool
}

// Waiter is a request that waits for its turn, or for the delay of a leaky bucket. Nothing is charged
// while it waits for its turn. Only its owner calls its methods.
type Waiter struct {
	request     *Request
	alarm       Alarm
	arrival     int64
	isDisplaced atomic.Bool // A newcomer has taken its seat.

	// While an attempt calls a user's limiter, a wake-up is noted instead of ringing the alarm. See attempt.
	isAskingUser, wasWokenMeanwhile atomic.Bool
	backoff                         time.Duration // the next wait after such a wake-up

	clock     Clock     // times the whole wait
	start     int64     // by clock
	realStart time.Time // set only if clock is not nil
	// isFresh is set while the ops hold the answers of an attempt that has not been acted on.
	isFresh bool
	// waitEnd is what the request's Waited will be when the last Wait is over.
	waitEnd time.Duration

	awaited   *Op           // what it waits for
	queue     *Queue        // the queue of awaited
	decidedAt time.Duration // the request's Waited at the last attempt
	expected  time.Duration // for the next Wait
	spare     time.Duration // by how much the wait for awaited may exceed its prediction
	delay     Wait          // set once it has been admitted with a delay

	position
}

// Start makes the zero Waiter w take over r, for which Decide has reported that it may have to wait.
func (w *Waiter) Start(r *Request, alarm Alarm) {
	w.request, w.alarm, w.arrival, w.isFresh = r, alarm, arrivals.Add(1), true
	w.place.waiter, r.waiter = w, w
	if r.Ops.IsRefused() && (len(r.Ops) > 1 || r.Ops[0].via != nil) {
		w.crossing = &crossing{gate: place{waiter: w}}
	}
}

// Step does what can be done now. If it reports that the request is done, the ops have their last
// answers. After a refusal or an error nothing is charged. Set elapsed if the last Wait lasted to its end.
func (w *Waiter) Step(ctx context.Context, elapsed bool) (wait Wait, done bool, err error) {
	r := w.request
	if w.delay.IsDelay {
		return w.goOnDelaying(ctx, elapsed)
	}
	if w.awaited != nil {
		r.Waited = time.Duration(store.Now(w.clock) - w.start)
	}
	if elapsed {
		r.Waited = max(r.Waited, w.waitEnd)
	}
	for {
		if !w.isFresh {
			if w.isDisplaced.Load() {
				return w.giveUp()
			}
			if !w.mayTry() {
				return w.waitBehindOthers(ctx)
			}
			if err := w.attempt(ctx); err != nil {
				w.leave(false)
				return Wait{}, true, err
			}
			w.decidedAt = r.Waited
		}
		isNew := w.isFresh
		w.isFresh = false
		op := w.chooseAwaited(ctx)
		switch {
		case op == nil && r.Ops.IsRefused():
			w.leave(false)
			return Wait{}, true, nil
		case op == nil:
			w.leave(true)
			return w.startDelay(ctx)
		case w.place.isIn(op.line()):
			return w.waitAtFront(ctx), false, nil
		case !isNew:
			w.moveTo(op)
		default:
			entered := w.enter(op)
			if !entered {
				w.leave(false)
				return Wait{}, true, nil
			}
		}
	}
}

// attempt decides the ops again. A user's limiter may take units and give them back while it decides.
// That wakes this waiter, which would try again at once, in a busy loop. So a wake-up during such an
// attempt only shortens the next wait, to a backoff that doubles each time.
func (w *Waiter) attempt(ctx context.Context) error {
	w.isAskingUser.Store(slices.ContainsFunc(w.request.Ops, func(op Op) bool { return op.via != nil }))
	defer w.isAskingUser.Store(false)
	return w.request.attempt(ctx)
}

// wake tells the waiter that units may have come free.
func (w *Waiter) wake() {
	if w.isAskingUser.Load() {
		w.wasWokenMeanwhile.Store(true)
		if w.isAskingUser.Load() { // Otherwise the attempt has ended, and may have missed the note.
			return
		}
	}
	w.alarm.Ring()
}

// Cancel ends a wait that is not done. It gives up the request's places, or its charges.
func (w *Waiter) Cancel(ctx context.Context) {
	w.leave(false)
	w.request.Ops.GiveBack(ctx)
}

// chooseAwaited returns the refused op to wait for. That is the one whose line the request is in, or
// else the one with the longest wait. It returns nil if there is none, or if a wait would be in vain.
func (w *Waiter) chooseAwaited(ctx context.Context) (chosen *Op) {
	r, longest := w.request, time.Duration(0)
	for i := range r.Ops {
		op := &r.Ops[i]
		if !op.Blocks() {
			continue
		}
		queue := r.queueOf(op)
		if queue == nil || op.RetryAfter == algo.Never {
			return nil
		}
		wait, delay := op.RetryAfter, int64(0)
		if op.waitIsUnknown() {
			wait = 0
		} else if op.HasAlgorithm() && op.Limit.Kind == algo.LeakyBucket && (op.backlog == nil || !op.backlog.isIrregular) {
			// It will enter a full bucket.
			delay = op.Limit.Span(max(op.Decision.Limit-op.Cost, 0), op.Decision.Limit)
		}
		needed, patience := max(time.Duration(wide.Add(int64(wait), delay)), 1), w.patience(ctx, queue)
		if needed > patience {
			return nil
		}
		isOwnLine := w.place.isIn(op.line())
		if chosen == nil || isOwnLine || wait > longest && !w.place.isIn(chosen.line()) {
			chosen, longest, w.spare = op, wait, patience-needed
		}
	}
	if chosen == nil {
		return nil
	}
	if w.awaited == nil {
		w.clock, w.start = chosen.clock(), chosen.At
		if w.clock != nil {
			w.realStart = time.Now()
		}
	}
	if chosen.waitIsRounded() {
		r.grace = maxRounding
	}
	w.awaited, w.queue, w.expected = chosen, r.queueOf(chosen), longest
	return chosen
}

// patience returns how much longer the request may wait in queue.
func (w *Waiter) patience(ctx context.Context, queue *Queue) time.Duration {
	realTime := w.realTimeLeft(ctx, queue)
	if w.awaited == nil { // A deadline allows no grace, so a newcomer needs that much to spare.
		realTime -= maxRounding
	}
	return min(w.request.timeLeftIn(queue), realTime)
}

// realTimeLeft returns how much longer the request may wait in real time, whatever an injected clock says.
func (w *Waiter) realTimeLeft(ctx context.Context, queue *Queue) time.Duration {
	left := w.request.timeLeft(ctx)
	// Handlers run in real time, so a stopped clock must not make a wait for them last for ever.
	if w.clock != nil && queue == w.request.RefundWait && !w.request.IsSimulated {
		left = min(left, queue.MaxWait-time.Since(w.realStart))
	}
	return left
}

// waitAtFront waits until the awaited op may fit.
func (w *Waiter) waitAtFront(ctx context.Context) Wait {
	op, retryAfter := w.awaited, w.awaited.RetryAfter
	if retryAfter <= 0 { // A user's limiter has refused without a wait. Asking again at once would be a busy loop.
		retryAfter = algo.UnknownWait
	}
	if !op.waitIsUnknown() {
		w.place.line.firstAt.Store(op.At + int64(op.RetryAfter))
	}
	length := min(retryAfter, w.patience(ctx, w.queue))
	wait := w.newWait(ctx, op.clock(), op.At, length)
	if (op.Held || op.RefusedBy != store.Final) && op.Count != nil && op.Count.remote {
		wait.AtMost = min(wait.AtMost, remotePoll)
	}
	wasWoken := w.wasWokenMeanwhile.Swap(false)
	if wasWoken {
		wait.AtMost = min(wait.AtMost, w.backoff)
		w.backoff = min(max(2*w.backoff, time.Millisecond), algo.UnknownWait)
	}
	return wait
}

// waitBehindOthers waits to become first, or gives up if that has taken too long.
func (w *Waiter) waitBehindOthers(ctx context.Context) (Wait, bool, error) {
	// It waits a moment past its longest wait, so that a turn which comes just then is not missed.
	left := w.request.timeLeftIn(w.queue) + 1
	if left <= 0 || w.realTimeLeft(ctx, w.queue) <= 0 {
		return w.giveUp()
	}
	return w.newWait(ctx, w.clock, w.start+int64(w.request.Waited), left), false, nil
}

// newWait returns a Wait of length that starts at from, and notes when it will end.
func (w *Waiter) newWait(ctx context.Context, clock Clock, from int64, length time.Duration) Wait {
	wait := Wait{Clock: clock, Until: from + int64(length), AtMost: w.realTimeLeft(ctx, w.queue), Expected: w.expected}
	w.waitEnd, w.expected = w.request.Waited+length, 0
	return wait
}

// giveUp refuses the request with the answers of its last attempt, less the time that has passed since.
func (w *Waiter) giveUp() (Wait, bool, error) {
	w.leave(false)
	passed := w.request.Waited - w.decidedAt
	for i := range w.request.Ops {
		if op := &w.request.Ops[i]; op.Blocks() && !op.waitIsUnknown() {
			op.RetryAfter = max(op.RetryAfter-passed, 1)
			op.ResetAfter, op.At = op.RetryAfter, op.At+int64(passed)
		} else {
			op.At += int64(passed)
		}
	}
	return Wait{}, true, nil
}

// startDelay returns the Wait for the longest delay of an admitted request, if it has one. If a delay
// is too long, it gives the charges back and refuses the request.
func (w *Waiter) startDelay(ctx context.Context) (Wait, bool, error) {
	r := w.request
	var longest *Op
	for i := range r.Ops {
		op := &r.Ops[i]
		if !r.delays(op) {
			continue
		}
		if over := op.Delay - r.longestDelay(ctx, op); over > 0 {
			r.Ops.GiveBack(ctx)
			op.Refuse(over)
			return Wait{}, true, nil
		}
		if longest == nil || op.Delay > longest.Delay {
			longest = op
		}
	}
	if longest == nil {
		return Wait{}, true, nil
	}
	w.awaited = longest
	w.delay = Wait{Clock: longest.clock(), Until: longest.At + int64(longest.Delay), AtMost: algo.Never, IsDelay: true}
	wait := w.delay
	wait.Expected = longest.Delay
	return wait, false, nil
}

// goOnDelaying is Step for a request that is waiting out its delay.
func (w *Waiter) goOnDelaying(ctx context.Context, elapsed bool) (Wait, bool, error) {
	if !elapsed {
		return w.delay, false, nil
	}
	r, delay := w.request, w.awaited.Delay
	r.Waited += delay
	for i := range r.Ops { // The response's headers count from now.
		if op := &r.Ops[i]; op.Charged {
			op.agree(ctx)
			op.At, op.Lead = op.At+int64(delay), op.Lead-int64(delay)
			op.ResetAfter = max(op.ResetAfter-delay, 0)
		}
	}
	return Wait{}, true, nil
}
