// Package pace keeps a client under the limits of servers, from what their responses say.
//
// A [Table] has one pace for each limit, and a request that has been let go is a [Flight]. A pace has two
// sources. The counts in the answers give the room that is certain. Where answers are too slow or too
// coarse for that, a forecast estimates the server's window and counts the client's own requests in it.
//
// Callers are "eager" if they have lately been refused, or have asked for more than the limit allows.
// The forecast spaces out eager callers, and holds others back as little as it can.
package pace

// This file decides when the next request to one limit may go.

import (
	"container/list"
	"time"

	"github.com/ratelimit/ratelimit/internal/header"
)

// Answer is what a response says, and what the client makes of it. It is zero if there was no response.
type Answer struct {
	header.Reading
	At time.Time
	// Wait is RetryAfter, or the backoff after a refusal that names no time.
	Wait time.Duration
}

// instant is a time on a table's own scale, on which 0 is long ago. It takes a third of the room of
// a time.Time.
type instant = time.Duration

// farFuture caps each wait, so that adding it to an instant cannot overflow.
const farFuture = 50 * 365 * 24 * time.Hour

// pace is what is known of one limit on a server. It has no lock and never waits.
type pace struct {
	inFlight, finished int64
	line               list.List // of *waiter, in order of arrival
	busySince          instant   // when a request last went without waiting

	// If counted is set, the server has room for at least max(lowest, assured) - inFlight requests, in
	// whatever order requests and responses arrive. The real room can be more: quota may have come back,
	// and the server may have counted some requests in flight already. Only the forecast allows for that.
	counted bool
	lowest  int64 // the least Remaining since the last answer that overlapped with no other
	assured int64 // the most that an answer leaves, if the server counted all overlapping requests after it
	resetAt instant
	unitAt  instant // when one unit is back, after an answer that left none

	// Without a forecast, only a response can tell what a reset brought back: for a bucket it may
	// be one unit. So one probe goes ahead, and another only when the answer is overdue.
	probes   int
	lastSent instant

	// These are for a pool, which has the requests of several groups.
	spentBy uint64 // the group whose answer last left no room
	// disproofs counts how often it has been a pool that was disproved. The last time, it had disprovedPause.
	disproofs      int
	disprovedPause pause
	nextScout      instant

	forecast *forecast // is nil only while the pace is idle
	pause    pause
}

// pause is a time before which no one sends. Those who waited for it go within spread after it.
type pause struct {
	until   instant
	spread  time.Duration
	refusal bool // and not just a spent quota
}

// extend makes the pause last until at least the end of other.
func (p *pause) extend(other pause, now instant) {
	p.refusal = other.refusal || p.refusal && p.until > now
	if other.until > max(p.until, now) {
		p.until, p.spread = other.until, other.spread
	}
}

// SpreadAfter returns the time over which requests resume after a wait. It is short, because on a
// sliding log the quota for that time is lost.
func SpreadAfter(wait time.Duration) time.Duration {
	return min(max(wait/20, 50*time.Millisecond), time.Second)
}

// arrivalSlack returns how much longer than another a request may take to reach the server, for
// instance because it opens a connection. A short wait can afford to allow for less.
func arrivalSlack(wait time.Duration) time.Duration {
	return min(SpreadAfter(wait), maxArrivalSlack)
}

const maxArrivalSlack = 250 * time.Millisecond

// lacksRoom reports whether the answers alone cannot assure one more request of room.
func (p *pace) lacksRoom(now instant) bool {
	room := max(p.lowest, p.assured)
	if room == 0 && now >= p.unitAt {
		room = 1
	}
	return p.counted && p.inFlight >= room
}

// opensAt returns when the next request may go, unless a response changes that.
func (p *pace) opensAt(now instant) instant {
	f := p.forecast
	switch lacksRoom := p.lacksRoom(now); {
	case !lacksRoom && p.counted && f.window.punishesBursts() && f.isEager(now) && f.isNeeded():
		return max(p.pause.until, p.lastSent+f.interval())
	case !lacksRoom || f.givesBenefitOfDoubt(now, p.lastSent):
		return p.pause.until
	case f.isNeeded() && p.inFlight == 0:
		return max(p.pause.until, min(p.unitAt, f.opensAt(now, p.lastSent)))
	case f.isNeeded():
		return max(p.pause.until, f.opensAt(now, p.lastSent))
	case p.inFlight == 0:
		return max(p.pause.until, p.unitAt)
	}
	patience := 2 * f.latency.slow
	if f.latency.samples == 0 { // Only refusals have come, and their wait may be the time for one unit.
		patience = f.namedWait
	}
	overdue := min(max(patience, time.Second), 30*time.Second) << min(p.probes, 10)
	return max(p.pause.until, p.resetAt, p.lastSent+overdue)
}

// isHeldOnlyByRounding reports whether a new request should go now, although opensAt would hold it.
func (p *pace) isHeldOnlyByRounding(now instant) bool {
	isAskedToWait := p.pause.refusal && p.pause.until > now
	return !isAskedToWait && p.forecast.fitsUnroundedWindow(now)
}

// join notes that one more request has to wait, which may show that the callers are eager.
func (p *pace) join(now instant) {
	f := p.forecast
	if !f.window.isKnown() || p.pause.until-now > arrivalSlack(f.window.longest) ||
		!f.couldAllow(int64(p.line.Len())+1, now) {
		f.markEager(now)
	}
}

// Flight is a request that a pace has let go.
type Flight struct {
	target         Target
	id             uint64
	pace           *pace
	at             instant
	finishedBefore int64
	pausedUntil    instant // as it was then
	isForecast     bool    // No answer had assured it of room.
}

func (p *pace) startFlight(target Target, id uint64, now instant) Flight {
	lacksRoom := p.lacksRoom(now)
	if lacksRoom {
		p.probes++
	}
	p.inFlight++
	p.lastSent = now
	p.forecast.send(now)
	return Flight{target, id, p, now, p.finished, p.pause.until, lacksRoom && p.forecast.isNeeded()}
}

// learn takes in the answer to f, which arrived now, and may correct its reset and its wait.
// overlapping is how many other answers arrived while f was in flight.
func (p *pace) learn(f *Flight, answer *Answer, now instant, overlapping int64, maxWait time.Duration) {
	p.probes = 0
	if answer.Refused || answer.Known && answer.Remaining == 0 {
		p.spentBy = f.target.ownGroup
	}
	p.forecast.roundUp(answer, now-f.at)
	switch {
	case answer.Refused:
		p.forecast.refused(f, answer.RetryAfter, p.busySince, now)
		p.exhaust(answer, now, now, maxWait)
	case answer.Known && answer.Remaining == 0:
		p.exhaust(answer, p.observeServed(f, answer, now), now, maxWait)
	case answer.Known:
		if !p.counted || overlapping == 0 {
			p.counted, p.lowest = true, answer.Remaining
		}
		p.lowest = min(p.lowest, answer.Remaining)
		p.assured = min(max(p.assured-1, answer.Remaining-overlapping), answer.Remaining)
		p.resetAt = p.observeServed(f, answer, now) + min(answer.ResetAfter, farFuture)
	case p.lowest > 0 || p.assured > 0: // It may have been counted all the same.
		p.lowest, p.assured = max(p.lowest-1, 0), max(p.assured-1, 0)
	case !answer.At.IsZero() && f.at >= p.pause.until:
		p.counted = false // It was served with nothing left, so the limit no longer applies.
	}
}

// observeServed gives the forecast the counts of a request that was served, and returns the time that the
// answer's waits count from. A server works out a delay when the request arrives, however long it
// then takes to answer.
func (p *pace) observeServed(f *Flight, answer *Answer, now instant) (waitsFrom instant) {
	latency := max(now-f.at, 0)
	p.forecast.latency.observe(latency)
	s := observation{f.at, answer.Remaining, min(answer.ResetAfter, farFuture), latency, !answer.ResetAt.IsZero()}
	if s.isDated {
		s.reset = p.forecast.datedReset(answer, answer.At.Add(-latency))
	}
	if answer.CountsRequests {
		p.forecast.served(s, answer.Limit)
	}
	if p.forecast.isNeeded() {
		p.forecast.relax(answer.Remaining, now)
	}
	switch {
	case s.isDated && p.forecast.isNeeded() && answer.Wait == answer.ResetAfter:
		// The slack covers a skew that is too small for the Date to show.
		return min(f.at+s.reset+arrivalSlack(answer.Wait)-min(answer.Wait, farFuture), now)
	case !s.isDated && p.forecast.latency.isPredictable():
		return f.at + min(latency, arrivalSlack(answer.ResetAfter))
	}
	return now
}

// exhaust takes in an answer that leaves no room until its wait, which counts from a given time, is over.
func (p *pace) exhaust(answer *Answer, from, now instant, maxWait time.Duration) {
	p.lowest, p.assured = 0, 0
	if answer.Wait > maxWait { // No request waits that long, so they all go.
		p.counted = false
		return
	}
	p.counted, p.resetAt = p.counted || answer.Known, from+answer.Wait
	p.unitAt = max(p.unitAt, p.resetAt)
	until := p.resetAt
	if !answer.Refused && p.forecast.isFinerThan(answer) {
		until -= rounding
	}
	p.pause.extend(pause{until, SpreadAfter(answer.Wait), answer.Refused}, now)
}

func (p *pace) isIdle() bool { return p.inFlight == 0 && p.line.Len() == 0 }
