package pace

import (
	"container/list"
	"context"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file holds a request back until its pace has room.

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
// The error is a PauseError or that of ctx.
func (t *Table) Await(ctx context.Context, id uint64, now time.Time, announce func(d time.Duration, refusal bool)) (Flight, error) {
	t.mu.Lock()
	p := t.get(id, now)
	if p.line.Len() == 0 && !p.opensAt().After(now) {
		defer t.mu.Unlock()
		return p.depart(id, now), nil
	}
	w := &waiter{table: t, id: id, pace: p, arrived: now, giveUp: now.Add(t.MaxWait)}
	w.place = p.line.PushBack(w)
	t.mu.Unlock()
	defer w.leave()
	return w.wait(ctx, announce)
}

// waiter is a request in the line of a pace. The order keeps the callers that have just been
// served from taking every unit that comes back.
type waiter struct {
	table           *Table
	id              uint64
	pace            *pace
	place           *list.Element
	rouse           context.CancelFunc // guarded by the table's lock
	arrived, giveUp time.Time

	announced   bool
	knownPause  time.Time // the end of the last pause that was announced
	spreadPause time.Time // the end of the pause that resumeAt follows
	resumeAt    time.Time
}

func (w *waiter) wait(ctx context.Context, announce func(time.Duration, bool)) (Flight, error) {
	t := w.table
	for ctx.Err() == nil {
		now := t.Clock.Now()
		t.mu.Lock()
		pause, first := w.pace.pause, w.pace.line.Front() == w.place
		at, err := w.nextLook(now, first, TimeLeft(ctx))
		if err == nil && !at.After(now) {
			defer t.mu.Unlock()
			return w.pace.depart(w.id, now), nil
		}
		// Listening starts under the lock of the look, so that a response just after it is not missed.
		roused, rouse := context.WithCancel(ctx)
		w.rouse = rouse
		t.mu.Unlock()
		if err != nil {
			rouse()
			return Flight{}, err
		}
		w.report(pause, now, announce)
		if first {
			_ = t.Clock.SleepUntil(roused, at) // Whatever ends the sleep, the next look decides.
		} else {
			<-roused.Done() // Those ahead give up no later than it does.
		}
		rouse()
	}
	return Flight{}, ctx.Err()
}

// rouseFirst makes the first waiter look again. The caller holds the lock.
func (p *pace) rouseFirst() {
	if first := p.line.Front(); first != nil && first.Value.(*waiter).rouse != nil {
		first.Value.(*waiter).rouse()
	}
}

// nextLook returns when the request can go if nothing changes. The caller holds the lock.
func (w *waiter) nextLook(now time.Time, first bool, timeLeft time.Duration) (time.Time, error) {
	pause := w.pace.pause
	left := pause.until.Sub(now)
	switch {
	case pause.until.After(w.giveUp):
		return now, nil
	case left > 0 && left >= timeLeft && pause.refusal:
		return now, PauseError{left}
	case left > 0 && left >= timeLeft:
		return now, nil // no one was refused yet, and some of the quota may be back before its reset
	case !first:
		return w.giveUp, nil
	case left > 0:
		return pause.until, nil // only then is it known how many share the spread
	}
	if pause.until.After(w.arrived) && !pause.until.Equal(w.spreadPause) {
		// Each takes a random part of its share of the time that is left for spreading.
		span := min(pause.until.Add(pause.spread).Sub(now), timeLeft/2)
		w.spreadPause = pause.until
		w.resumeAt = now.Add(w.table.Jitter(max(span, 0) / time.Duration(w.pace.line.Len())))
	}
	if at := later(w.resumeAt, w.pace.opensAt()); at.Before(w.giveUp) {
		return at, nil
	}
	return w.giveUp, nil
}

// report tells the hook of the start of the wait, and of each later pause that prolongs it.
func (w *waiter) report(pause pause, now time.Time, announce func(time.Duration, bool)) {
	if pause.until.After(later(now, w.knownPause)) {
		announce(pause.until.Sub(now), pause.refusal)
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
		w.pace.rouseFirst()
	}
	w.table.tidy(w.id, w.pace, w.arrived)
}
