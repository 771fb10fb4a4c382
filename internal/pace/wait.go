package pace

// This file holds a request back until its pace has room.

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// PauseError says that the server has asked for a pause which ends after the context's deadline.
type PauseError struct{ Left time.Duration }

func (e PauseError) Error() string { return fmt.Sprintf("asked for a pause of %v more", e.Left) }

// TimeLeft returns the time until the deadline of ctx, which is on the system's clock.
func TimeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return algo.Never
}

// Await waits until the server's limit, as far as it is known, has room for a request. It calls
// announce when a wait starts or is prolonged, with its known length and whether a refusal caused it.
// The fields are those that Caller found, and Finish needs the same slice. The error is a PauseError or that of ctx.
func (t *Table) Await(ctx context.Context, target Target, fields []Field, at time.Time, announce func(d time.Duration, refusal bool)) (Flight, error) {
	if t.routes.isInUse.Load() {
		target.prepareShape()
	}
	return t.await(ctx, target, fields, at, announce, nil)
}

// errUnpooled ends a wait in the line of a pool whose values have turned out not to share a limit.
var errUnpooled = errors.New("pace: the pool has been disproved")

// await is Await. If the request has left the line of a disproved pool, earlier is its waiter there.
func (t *Table) await(ctx context.Context, target Target, fields []Field, at time.Time, announce func(time.Duration, bool), earlier *waiter) (Flight, error) {
	t.mu.Lock()
	now := t.instantOf(at)
	t.sharing.classify(target.Host, fields, now)
	target.ownGroup = target.Group
	target.Group += shift(fields, isPooled)
	id := t.routes.guess(&target)
	p := t.get(id, now)
	t.shareGroupPause(&target, id, p, now)
	giveUp := now + t.maxWait()
	if earlier != nil {
		giveUp = earlier.giveUp
		if earlier.pace.disprovedPause.until > p.pause.until {
			p.pause = earlier.pace.disprovedPause
		}
	}
	if p.line.Len() == 0 && (p.opensAt(now) <= now || p.isHeldOnlyByRounding(now)) {
		defer t.mu.Unlock()
		p.busySince = now
		t.inFlight++
		return p.startFlight(target, id, now), nil
	}
	p.join(now)
	w := &waiter{table: t, target: target, id: id, pace: p, arrived: now, giveUp: giveUp, disproofs: p.disproofs}
	if p.waitsOnGuess(target.ownGroup, fields, now) {
		w.giveUp, w.isBrief = min(w.giveUp, now+briefWait), true
	}
	w.place = p.line.PushBack(w)
	t.mu.Unlock()
	flight, err := w.wait(ctx, announce)
	if errors.Is(err, errUnpooled) {
		target.Group = target.ownGroup
		return t.await(ctx, target, fields, t.Clock.Now(), announce, w)
	}
	return flight, err
}

// waiter is a request in the line of a pace. The order keeps the callers that have just been
// served from taking every unit that comes back.
type waiter struct {
	table           *Table
	target          Target
	id              uint64
	pace            *pace
	place           *list.Element
	wake            context.CancelFunc // guarded by the table's lock
	arrived, giveUp instant
	isBrief         bool // It may give up before those ahead of it.
	disproofs       int  // of its pace, when it arrived

	announced   bool
	knownPause  instant // the end of the last pause that was announced
	spreadPause instant // the end of the pause that resumeAt follows
	resumeAt    instant
}

func (w *waiter) wait(ctx context.Context, announce func(time.Duration, bool)) (Flight, error) {
	defer w.leave()
	t := w.table
	for ctx.Err() == nil {
		clockNow := t.Clock.Now()
		t.mu.Lock()
		// The pool's pause was this caller's own, so it must take that along.
		if w.pace.disproofs != w.disproofs && w.pace.spentBy == w.target.ownGroup {
			t.mu.Unlock()
			return Flight{}, errUnpooled
		}
		now := t.instantOf(clockNow)
		t.shareGroupPause(&w.target, w.id, w.pace, now)
		pause, first := w.pace.pause, w.pace.line.Front() == w.place
		at, err := w.nextCheck(now, first, min(TimeLeft(ctx), 2*farFuture))
		if err == nil && at <= now {
			defer t.mu.Unlock()
			w.pace.forecast.heldAt = now
			t.inFlight++
			isEarly := w.isBrief && (!first || w.pace.opensAt(now) > now)
			f := w.pace.startFlight(w.target, w.id, now)
			f.isForecast = f.isForecast && !isEarly // Its refusal is no fault of the forecast.
			return f, nil
		}
		// Listening starts before the lock is released, so that a response just after the check is not missed.
		wakeCtx, wake := context.WithCancel(ctx)
		w.wake = wake
		t.mu.Unlock()
		if err != nil {
			wake()
			return Flight{}, err
		}
		w.report(pause, now, announce)
		if first || w.isBrief || at < w.giveUp {
			_ = t.Clock.SleepUntil(wakeCtx, clockNow.Add(at-now)) // Whatever ends the sleep, the next check decides.
		} else {
			<-wakeCtx.Done() // The waiters ahead give up no later than this one, and wake it when they leave.
		}
		wake()
	}
	return Flight{}, ctx.Err()
}

// wakeFirst makes the first waiter check again. The caller holds the lock.
func (p *pace) wakeFirst() {
	if first := p.line.Front(); first != nil && first.Value.(*waiter).wake != nil {
		first.Value.(*waiter).wake()
	}
}

// minAnswerTime is the least that a wait leaves a request before its deadline.
const minAnswerTime = 50 * time.Millisecond

// nextCheck returns when the request can go if nothing changes. The caller holds the lock.
func (w *waiter) nextCheck(now instant, first bool, timeLeft time.Duration) (instant, error) {
	pause, latency := w.pace.pause, w.pace.forecast.latency.slow
	left := pause.until - now
	// A request that waited any longer would miss its deadline even if it were served.
	lastChance := min(now+timeLeft-max(latency+latency/2, minAnswerTime), w.giveUp)
	switch {
	case pause.until > w.giveUp:
		return now, nil
	case left > 0 && left >= timeLeft && pause.refusal:
		return now, PauseError{left}
	case left > 0 && pause.refusal:
		lastChance = max(lastChance, pause.until)
	case left > 0 && pause.until > lastChance:
		return now, nil // No one was refused yet, and some of the quota may be back before its reset.
	}
	switch {
	case !first:
		return lastChance, nil
	case left > 0:
		return pause.until, nil // Only then is it known how many share the spread.
	}
	if pause.until > w.arrived && pause.until != w.spreadPause {
		// Each takes a random part of its share of the time that is left for spreading.
		span := min(pause.until+pause.spread-now, timeLeft/2)
		w.spreadPause = pause.until
		w.resumeAt = now + w.table.Jitter(max(span, 0)/time.Duration(w.pace.line.Len()))
	}
	return min(max(w.resumeAt, w.pace.opensAt(now)), lastChance), nil
}

// report tells the hook of the start of the wait, and of each later pause that prolongs it.
func (w *waiter) report(pause pause, now instant, announce func(time.Duration, bool)) {
	if pause.until > max(now, w.knownPause) {
		announce(pause.until-now, pause.refusal)
	} else if !w.announced {
		announce(0, false)
	}
	w.announced, w.knownPause = true, pause.until
}

func (w *waiter) leave() {
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	wasFirst := w.pace.line.Front() == w.place
	w.pace.line.Remove(w.place)
	if wasFirst {
		w.pace.wakeFirst()
	}
	w.table.dropIfUnneeded(w.id, w.pace, w.arrived)
}
