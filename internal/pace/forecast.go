package pace

// This file predicts when a server has room, for the time since the requests that it has answered.
//
// An answer shows the limit as it was when the request arrived. On a slow API that is long ago, and
// the quota may have come back several times since. So the client counts its own requests as the
// server would, in the window that the answers have shown.

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// forecast is a model of one limit on a server. It can be used once window.isKnown.
type forecast struct {
	sent    history
	window  window
	latest  observation
	latency latency
	clock   serverClock
	correction
	// eagerAt is when the callers last wanted more than the limit allows.
	eagerAt instant
	// heldAt is when a request that had to wait was last let go.
	heldAt instant
	// firstSeenAt is when the first answer came.
	firstSeenAt instant
}

// observation is what the answer to one request showed of the limit.
type observation struct {
	sentAt    instant
	remaining int64
	reset     time.Duration // from sentAt
	latency   time.Duration
	isDated   bool // The reset was given as a time, so it is rounded to the clock's seconds and not to its own.
}

// isExact reports whether the reset is a delay with a fraction of a second, and so was not rounded up.
func (s observation) isExact() bool { return !s.isDated && s.reset%rounding != 0 }

const (
	// marksPerWindow is how exactly the history is kept.
	marksPerWindow = 64
	// eagerWindows is for how many windows callers count as eager after they last showed it.
	eagerWindows = 10
	// In a shortWindow, it matters that resets are rounded up.
	shortWindow = 8 * rounding
)

// length returns the window that the forecast works with.
func (f *forecast) length() time.Duration { return max(f.window.length, f.stretched) }

func (f *forecast) send(now instant) {
	if !f.window.isKnown() {
		f.sent.add(now, 0, farFuture)
		return
	}
	f.sent.add(now, f.window.longest/marksPerWindow, 3*max(f.window.longest, f.length())+2*f.latency.slow)
}

// served takes in what the answer to a request that was served showed. The limit is 0 if it was not stated.
func (f *forecast) served(s observation, limit int64) {
	f.window.compare(f.latest, s)
	if s.sentAt > f.latest.sentAt || s.sentAt == f.latest.sentAt && s.remaining < f.latest.remaining {
		f.latest = s
	}
	before, wasWeighted := f.window.length, f.window.isWeighted()
	f.window.observe(s, limit, &f.sent)
	if (f.window.length-before).Abs() > before/16 || f.window.isWeighted() && !wasWeighted {
		f.stretched, f.mistakes = 0, 0 // It made up for an estimate that has now been corrected.
	}
	if f.firstSeenAt == 0 {
		f.firstSeenAt = s.sentAt + s.latency
		// Their refusals may be yet to come, but callers who began with more than the limit at once are eager.
		if f.window.isStated && f.sent.between(s.sentAt-networkNoise, s.sentAt+networkNoise) > limit {
			f.markEager(f.firstSeenAt)
		}
	}
}

func (f *forecast) markEager(now instant) { f.eagerAt = now }

func (f *forecast) isEager(now instant) bool {
	return f.eagerAt != 0 && now-f.eagerAt < eagerWindows*max(f.window.longest, f.stretched)+2*f.latency.slow
}

// couldAllow reports whether any algorithm that agrees with the answers would allow n more requests
// now. That is a bucket which refills in the shortest window that they leave possible.
func (f *forecast) couldAllow(n int64, now instant) bool {
	limit, refill := float64(f.window.limit), float64(f.window.limit)/float64(max(f.window.leastLength(), f.stretched))
	// Requests that were sent together arrive in any order, so the answer may not show them all.
	at := f.latest.sentAt
	level := float64(max(f.window.limit-f.latest.remaining, f.sent.between(at-networkNoise, at)))
	drainTo := func(t instant) {
		level = max(level-refill*float64(t-at), 0)
		at = t
	}
	first := f.sent.firstAfter(at)
	for i := first; i < len(f.sent.marks); i++ {
		drainTo(f.sent.marks[i].at)
		level += float64(f.sent.marks[i].total - f.sent.totalBefore(i))
	}
	drainTo(now)
	if resetAt := f.latest.sentAt + f.latest.reset; now >= resetAt-time.Second { // A fixed window may have ended.
		level = min(level, float64(f.sent.total()-f.sent.totalBefore(first)))
	}
	return level+float64(n) <= limit+0.5
}

// givesBenefitOfDoubt reports whether a request should go although room for it is not certain. On a
// slow API it should, if the callers have kept within what the limit could allow: a plain client
// would get through, and to wait for an answer would cost them much. That no longer holds once some
// have been held back, which bunches them up with those that follow.
func (f *forecast) givesBenefitOfDoubt(now, lastSent instant) bool {
	if !f.window.isKnown() || f.isEager(now) || now-f.heldAt <= 2*f.window.longest {
		return false
	}
	// Until the first few answers show that the API is slow, only requests that come at the limit's pace get it.
	length := f.window.leastLength()
	isSpaced := f.latency.samples < manySamples && f.latency.slow <= 4*f.latency.fast && now-lastSent >= length/time.Duration(f.window.limit)
	return f.latency.slow >= length/8 && (f.latency.isRegular() || isSpaced) && f.couldAllow(1, now)
}

// fitsUnroundedWindow reports whether one more request fits the limit, if the resets were rounded up.
// A rounded reset makes a window look up to a second longer. To wait for it would bunch up callers who are just
// under the limit, and the bunch would then be refused, where a plain client gets every request through.
func (f *forecast) fitsUnroundedWindow(now instant) bool {
	w, latest := &f.window, f.latest
	if !w.isKnown() || !w.isDated || f.isEager(now) {
		return false
	}
	if latest.remaining == 0 && now <= latest.sentAt+latest.reset-rounding {
		return false
	}
	// A reset includes the request's way to the server, so one just over a whole second leaves two lengths possible.
	for _, length := range [...]time.Duration{w.longest - networkNoise, w.longest} {
		length = max(length.Truncate(rounding), rounding)
		// If our own requests do not explain the server's count, the window is longer or others use it too.
		if f.sent.between(latest.sentAt-length-networkNoise, latest.sentAt+networkNoise) >= w.limit-latest.remaining {
			// A burst and then silence could also be the end of a longer fixed window, unless resets slide.
			used := f.sent.between(now-length, now)
			return used < w.limit && (w.slides || used >= w.limit/2)
		}
	}
	return false
}

// opensAt returns when the server should have room for a request, from now on. Eager callers go at
// even intervals, which suits every algorithm, and lets a refusal stop them after one request.
func (f *forecast) opensAt(now, lastSent instant) instant {
	length, from := f.length(), now
	if f.isEager(now) {
		from = max(now, lastSent+f.interval())
	}
	if !f.window.isWeighted() {
		length += SpreadAfter(length) // Requests do not all take equally long to arrive.
	}
	// What the latest answer shows beyond our own requests is other clients' use, or an error of the model.
	others := f.window.limit - f.latest.remaining - f.usedAt(f.latest.sentAt+arrivalSlack(length), length+arrivalSlack(length))
	othersUntil := f.latest.sentAt + max(f.latest.reset, length) + f.latency.slow
	hasRoom := func(t instant) bool {
		used := f.usedAt(t, length)
		if others > 0 && t < othersUntil {
			used += others
		}
		return used < f.window.limit
	}
	if hasRoom(from) {
		return from
	}
	until := max(from+2*length, othersUntil)
	for until-from > length/1024+1 {
		if middle := from + (until-from)/2; hasRoom(middle) {
			until = middle
		} else {
			from = middle
		}
	}
	return until
}

// isFinerThan reports whether the forecast should decide where in its last second a reset falls.
// To wait out a reset that was rounded up would waste much of a short window.
func (f *forecast) isFinerThan(answer *Answer) bool {
	isRounded := answer.Wait == answer.ResetAfter && answer.ResetAfter%rounding == 0
	return isRounded && answer.CountsRequests && f.isNeeded() && f.length() < shortWindow
}

// isNeeded reports whether there is a forecast, and answers are too slow or too coarse to go by them alone.
func (f *forecast) isNeeded() bool {
	isPredictable := f.latency.isPredictable() || f.window.queue.unit() > 0 // A queue explains why latencies vary.
	if !f.window.isKnown() || !isPredictable {
		return false
	}
	return f.latency.slow > f.length()/50 || f.window.punishesBursts() && f.length() < shortWindow
}

// interval returns the time between the requests of eager callers.
func (f *forecast) interval() time.Duration {
	length := f.length()
	// The first answers may all be from the end of a fixed window, which makes it look short. Where
	// refusals are slow to say so, the callers start slowly, until answers span a whole window.
	if !f.refusesQuickly && f.latest.sentAt < f.firstSeenAt+f.window.longest {
		length = max(length, f.latency.fast)
	}
	if f.window.isWeighted() { // It rounds its count up, so it never keeps up the whole limit.
		return (length + length/64) / time.Duration(max(f.window.limit-1, 1))
	}
	if f.window.mayBeRoundedBucket() { // In step with the clock, requests would never show how much is rounding.
		length += length / 128
	}
	return length / time.Duration(f.window.limit)
}

// usedAt returns how many of our requests count at t, in a window of that length.
func (f *forecast) usedAt(t instant, length time.Duration) int64 {
	used := f.sent.between(t-length, t)
	if !f.window.isWeighted() {
		return used
	}
	// Where the server's windows start is not known, so the worst of several places counts.
	const places = 8
	for i := range int64(places) {
		start := t - length*time.Duration(i)/places
		used = max(used, f.sent.between(start, t)+wide.MulDivUp(f.sent.between(start-length, start), places-i, places))
	}
	return used
}
