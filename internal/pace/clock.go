package pace

import "time"

// This file reads the resets that a server gives as times on its own clock.

// serverClock is what the answers have shown of that clock.
type serverClock struct {
	// It is ahead of ours by at least the one and at most the other.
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

// skew returns how far the clock is likely to be ahead of ours. That is not at all, for as long as it is possible.
func (c *serverClock) skew() time.Duration {
	if c.least <= 0 && c.most > 0 && !c.isBehind {
		return 0
	}
	return c.least
}

// datedReset returns how long after sent the reset of told falls.
func (f *forecast) datedReset(told *Answer, sent time.Time) time.Duration {
	before := f.clock.skew()
	isSameClock := f.clock.observe(told.Date, sent, told.At)
	f.clock.isBehind = f.clock.isBehind || !told.ResetAt.After(sent)
	skew := f.clock.skew()
	if isSameClock {
		f.shiftResets(before - skew)
	}
	return min(max(told.ResetAt.Add(-skew).Sub(sent), 0), farFuture)
}

// roundUp moves the reset of told to the end of its second, if the server cuts off fractions.
func (f *forecast) roundUp(told *Answer, latency time.Duration) {
	if told.ResetAt.IsZero() {
		return
	}
	// The Date alone proves nothing, as a proxy may have added it just after the reset.
	wasSentAfter := f.clock.isKnown && !told.At.Add(f.clock.least-latency).Before(told.ResetAt)
	if told.Refused && told.Remaining == 0 && told.ResetAt.Equal(told.Date) && wasSentAfter && !f.clock.roundsDown {
		f.clock.roundsDown = true
		f.shiftResets(rounding)
	}
	if !f.clock.roundsDown {
		return
	}
	waitsForReset := told.Remaining == 0 && told.RetryAfter == told.ResetAfter
	told.ResetAt = told.ResetAt.Add(rounding)
	told.ResetAfter = min(max(told.ResetAt.Sub(told.Date), 0), farFuture)
	if waitsForReset && told.ResetAfter > 0 {
		told.RetryAfter, told.Wait = told.ResetAfter, told.ResetAfter
	}
}

// shiftResets makes the resets that have been seen later by d. They would otherwise keep for good the
// error of the first answers, which leave the clock uncertain by a second.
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
