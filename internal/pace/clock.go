package pace

// This file reads the resets that a server gives as times on its own clock.

import "time"

// serverClock is what the answers have shown of that clock.
type serverClock struct {
	// These bound how far it is ahead of our clock.
	least, most time.Duration
	isKnown     bool
	isBehind    bool // A reset had come, by our clock, before its request was sent.
	roundsDown  bool // The server has refused a request in the very second that it named as the reset.
}

// observe takes in a Date, which was written between the two times and rounded down. It reports whether
// that agrees with the earlier ones. If not, one of the clocks has been set.
func (c *serverClock) observe(date, sent, answered time.Time) (agrees bool) {
	least, most := date.Sub(answered), date.Add(time.Second).Sub(sent)
	agrees = c.isKnown && least <= c.most && most >= c.least
	if !agrees {
		*c = serverClock{least: least, most: most, isKnown: true, roundsDown: c.roundsDown}
	}
	c.least, c.most = max(c.least, least), min(c.most, most)
	return agrees
}

// skew returns how far the clock is likely to be ahead of ours. It is 0 for as long as the
// answers allow that, since most clocks are synchronized.
func (c *serverClock) skew() time.Duration {
	if c.least <= 0 && c.most > 0 && !c.isBehind {
		return 0
	}
	return c.least
}

// datedReset returns how long after sent the answer's reset falls.
func (f *forecast) datedReset(answer *Answer, sent time.Time) time.Duration {
	before := f.clock.skew()
	isSameClock := f.clock.observe(answer.Date, sent, answer.At)
	f.clock.isBehind = f.clock.isBehind || !answer.ResetAt.After(sent)
	skew := f.clock.skew()
	if isSameClock {
		f.shiftResets(before - skew)
	}
	return min(max(answer.ResetAt.Add(-skew).Sub(sent), 0), farFuture)
}

// roundUp moves the answer's reset to the end of its second, if the server cuts off fractions.
func (f *forecast) roundUp(answer *Answer, latency time.Duration) {
	if answer.ResetAt.IsZero() {
		return
	}
	// The Date alone proves nothing, as a proxy may have added it just after the reset.
	wasSentAfter := f.clock.isKnown && !answer.At.Add(f.clock.least-latency).Before(answer.ResetAt)
	if answer.Refused && answer.Remaining == 0 && answer.ResetAt.Equal(answer.Date) && wasSentAfter && !f.clock.roundsDown {
		f.clock.roundsDown = true
		f.shiftResets(rounding)
	}
	if !f.clock.roundsDown {
		return
	}
	waitsForReset := answer.Remaining == 0 && answer.RetryAfter == answer.ResetAfter
	answer.ResetAt = answer.ResetAt.Add(rounding)
	answer.ResetAfter = min(max(answer.ResetAt.Sub(answer.Date), 0), farFuture)
	if waitsForReset && answer.ResetAfter > 0 {
		answer.RetryAfter, answer.Wait = answer.ResetAfter, answer.ResetAfter
	}
}

// shiftResets makes the resets that have been seen later by d. The first answers leave the clock
// uncertain by a second, and without this their error would stay in the window forever.
func (f *forecast) shiftResets(d time.Duration) {
	w := &f.window
	if d == 0 || !w.isKnown() || !w.isDated {
		return
	}
	d = min(max(d, -maxWindow), maxWindow)
	f.latest.reset = min(max(f.latest.reset+d, 0), farFuture)
	w.shortest, w.longest = min(max(w.shortest+d, 1), maxWindow), min(max(w.longest+d, 1), maxWindow)
	if w.mayBeBucket() {
		perUnit := d / time.Duration(max(w.mostUsed, 1))
		w.unitAbove, w.unitBelow = max(w.unitAbove+perUnit, 0), max(w.unitBelow+perUnit, 0)
	}
}
