// Package pace keeps a client under the limits of servers, from what their responses say.
package pace

import (
	"container/list"
	"time"

	"github.com/ratelimit/ratelimit/internal/header"
)

// Answer is what a response says, and what the client makes of it. It is zero if there was no response.
type Answer struct {
	header.Report
	At time.Time
	// Wait is RetryAfter, or the backoff after a refusal that names no time.
	Wait time.Duration
}

// pace is what is known of one limit on a server. It has no lock and never waits.
type pace struct {
	inFlight, finished int64
	line               list.List // of *waiter, in order of arrival

	// If counted is set, the server has room for at least the larger of these, less what is in
	// flight. Responses arrive in any order, so the latest one alone would not do.
	counted bool
	lowest  int64 // the least that was reported, since a response that none overtook
	assured int64 // the most that a report leaves, if all that overlapped with it came after it
	resetAt time.Time

	// With nothing left, only a response can tell what a reset brought back: for a bucket it may
	// be one unit. So one scout goes ahead, and another only when the answer is overdue.
	scouts   int
	lastSent time.Time
	latency  time.Duration // of the last request that was served

	pause pause
}

// pause is a time before which no one sends. Those who waited for it go within spread after it.
type pause struct {
	until   time.Time
	spread  time.Duration
	refusal bool // and not just a spent quota
}

// SpreadAfter returns how long the return from a wait may take. It is all lost to a sliding log.
func SpreadAfter(wait time.Duration) time.Duration {
	return min(max(wait/20, 50*time.Millisecond), time.Second)
}

func (p *pace) isSpokenFor() bool { return p.counted && p.inFlight >= max(p.lowest, p.assured, 1) }

// opensAt returns when the next request may go, unless a response changes that.
func (p *pace) opensAt() time.Time {
	if !p.isSpokenFor() {
		return p.pause.until
	}
	overdue := min(max(2*p.latency, time.Second), 30*time.Second) << min(p.scouts, 10)
	return later(p.pause.until, later(p.resetAt, p.lastSent.Add(overdue)))
}

// Flight is a request that a pace has let go.
type Flight struct {
	id             uint64
	pace           *pace
	at             time.Time
	finishedBefore int64
	pausedUntil    time.Time // as it was then
}

func (p *pace) depart(id uint64, now time.Time) Flight {
	if p.isSpokenFor() {
		p.scouts++
	}
	p.inFlight++
	p.lastSent = now
	return Flight{id, p, now, p.finished, p.pause.until}
}

// learn takes in the answer to f, which is zero if there was no response.
func (p *pace) learn(f Flight, told *Answer, maxWait time.Duration) {
	overtakers := p.finished - f.finishedBefore
	p.finished++
	p.scouts = 0
	if told.Known && !told.Refused {
		p.latency = told.At.Sub(f.at)
	}
	switch {
	case told.Refused || told.Known && told.Remaining == 0:
		p.exhaust(told, maxWait)
	case told.Known:
		if !p.counted || overtakers == 0 {
			p.counted, p.lowest = true, told.Remaining
		}
		p.lowest = min(p.lowest, told.Remaining)
		p.assured = min(max(p.assured-1, told.Remaining-overtakers), told.Remaining)
		p.resetAt = told.At.Add(told.ResetAfter)
	case p.lowest > 0 || p.assured > 0: // it may have been counted all the same
		p.lowest, p.assured = max(p.lowest-1, 0), max(p.assured-1, 0)
	case !told.At.IsZero() && !f.at.Before(p.pause.until):
		p.counted = false // it was served with nothing left, so the limit no longer applies
	}
}

func (p *pace) exhaust(told *Answer, maxWait time.Duration) {
	p.lowest, p.assured = 0, 0
	if told.Wait > maxWait { // which holds no one
		p.counted = false
		return
	}
	p.counted, p.resetAt = p.counted || told.Known, told.At.Add(told.Wait)
	p.pause.refusal = told.Refused || p.pause.refusal && p.pause.until.After(told.At)
	if told.Wait > 0 && p.resetAt.After(p.pause.until) {
		p.pause.until, p.pause.spread = p.resetAt, SpreadAfter(told.Wait)
	}
}

func (p *pace) isIdle() bool { return p.inFlight == 0 && p.line.Len() == 0 }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
