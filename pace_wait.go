package ratelimit

import (
	"context"
	"math"
	"time"
)

// awaitPace waits until the server's limit, as far as it is known, has room for the request.
func (c *call) awaitPace(now time.Time) (flight, error) {
	c.paces.mu.Lock()
	p := c.paces.get(c.paceID, now)
	if p.waiting == 0 && !p.opensAt().After(now) {
		defer c.paces.mu.Unlock()
		return p.depart(c.paceID, now), nil
	}
	w := paceWaiter{call: *c, pace: p, arrived: now, giveUp: now.Add(c.maxWait)}
	w.place = p.line.join("", 1, w.giveUp, math.MaxInt)
	p.waiting++
	c.paces.mu.Unlock()
	return w.wait()
}

// paceWaiter is a request in the line of a pace. The order keeps the callers that have just been
// served from taking every unit that comes back.
type paceWaiter struct {
	call
	pace            *pace
	place           *waiter
	arrived, giveUp time.Time

	announced   bool
	knownPause  time.Time // the end of the last pause that was announced
	spreadPause time.Time // the end of the pause that resumeAt follows
	resumeAt    time.Time
}

func (w *paceWaiter) wait() (flight, error) {
	defer w.leave()
	// Listening starts before each look, so that a response just after it is not missed.
	roused, first := w.place.listen(w.ctx)
	for w.ctx.Err() == nil {
		now := w.clock.Now()
		w.paces.mu.Lock()
		pause := w.pace.pause
		at, err := w.nextLook(now, first)
		if err == nil && !at.After(now) {
			defer w.paces.mu.Unlock()
			return w.pace.depart(w.paceID, now), nil
		}
		w.paces.mu.Unlock()
		if err != nil {
			return flight{}, err
		}
		if w.report(pause, now); first {
			_ = w.clock.SleepUntil(roused, at) // whatever ends the sleep, the next look decides
		}
		roused, first = w.place.reachFront(w.ctx, w.clock)
	}
	return flight{}, w.ctx.Err()
}

// nextLook returns when the request can go if nothing changes. The caller holds the lock.
func (w *paceWaiter) nextLook(now time.Time, first bool) (time.Time, error) {
	pause, timeLeft := w.pace.pause, w.timeLeft()
	left := pause.until.Sub(now)
	switch {
	case pause.until.After(w.giveUp):
		return now, nil
	case left > 0 && left >= timeLeft && pause.refusal:
		err := errorf("%s asked for a pause of %v more: %w", w.host, left, context.DeadlineExceeded)
		return now, noTimeError{err}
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
		w.resumeAt = now.Add(w.Backoff.upTo(max(span, 0) / time.Duration(w.pace.waiting)))
	}
	if at := later(w.resumeAt, w.pace.opensAt()); at.Before(w.giveUp) {
		return at, nil
	}
	return w.giveUp, nil
}

// report tells the hook of the start of the wait, and of each later pause that prolongs it.
func (w *paceWaiter) report(pause pause, now time.Time) {
	switch isNew := pause.until.After(later(now, w.knownPause)); {
	case isNew && pause.refusal:
		w.announce(reasonPause, pause.until.Sub(now))
	case isNew:
		w.announce(reasonQuota, pause.until.Sub(now))
	case !w.announced:
		w.announce(reasonQuota, 0)
	}
	w.announced, w.knownPause = true, pause.until
}

func (w *paceWaiter) leave() {
	w.paces.mu.Lock()
	defer w.paces.mu.Unlock()
	w.place.leave()
	w.pace.waiting--
	w.paces.tidy(w.paceID, w.pace, w.arrived)
}
