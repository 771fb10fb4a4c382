package pace

// This file works out the window of a server's limit, which few servers state.
//
// While some quota is left, the reset tells when all of it is back. For a window W, that is:
//
//	a sliding log       always W
//	a fixed window      anything up to W
//	a bucket            W times the share that is in use
//	a sliding counter   between W and 2W, as it weighs in the previous window
//
// A reset that is given as a time is also up to a second longer, unless it ends a fixed window on the
// clock. Windows are taken to be whole seconds, which takes that rounding out again.

import (
	"cmp"
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// maxWindow is the longest window that is worth a forecast. It keeps the arithmetic from overflowing.
const maxWindow = 400 * 24 * time.Hour

// rounding is by how much a reset may have been rounded up.
const rounding = time.Second

// window is what the answers have shown of a limit's size and window.
type window struct {
	limit             int64
	length            time.Duration // is the best estimate of the window
	shortest, longest time.Duration // of the resets
	// If the limit is a bucket, one unit takes longer than unitAbove to come back, and less than
	// unitBelow. All of them take about fill, to judge by the answer that showed the most in use,
	// or by the longest that an exact reset implies.
	unitAbove, unitBelow, fill time.Duration
	mostUsed                   int64
	queue                      queue

	isStated     bool // The limit comes from a header, and not from the most that ever remained.
	isDated      bool // The resets are given as times.
	isExact      bool // The resets are delays with fractions of a second, so they are not rounded up.
	returnsEarly bool // A unit came back well before a new one would, so this is no sliding log.
	spansWindows bool // Units with different resets counted together, so this is no fixed window.
	growsWithUse bool // Of two requests sent together, the one that left less had the later reset, as in a bucket.
	slides       bool // The reset has moved by less than a window, so as a time it is rounded up.
}

func (w *window) isKnown() bool { return w.longest > 0 }

// observe takes in an observation, with the limit that the server stated or else 0.
func (w *window) observe(s observation, limit int64, sent *history) {
	isStated := limit > s.remaining
	if !isStated {
		limit = wide.Add(s.remaining, 1)
	}
	// Another stated size means another limit. A size that is only inferred can only grow.
	if isStated != w.isStated || isStated && limit != w.limit {
		*w = window{isStated: isStated}
	}
	if limit > w.limit {
		w.limit, w.unitAbove, w.unitBelow, w.fill, w.mostUsed = limit, 0, farFuture, 0, 0
	}
	w.queue.observe(s.latency, w.limit-s.remaining-1)
	// With nothing left, a reset may tell only when one unit is back.
	tellsOfAll := s.remaining > 0 || isStated && limit == 1
	if s.reset <= 0 || s.reset > maxWindow || !tellsOfAll {
		w.length = max(w.length, w.drainTime())
		return
	}
	if !w.isKnown() {
		w.shortest = s.reset
	}
	w.shortest, w.longest = min(w.shortest, s.reset), max(w.longest, s.reset)
	w.isDated = s.isDated
	w.isExact = s.isExact() || w.isExact && !s.isDated
	used := w.limit - s.remaining
	w.observeAsBucket(used, s.reset)
	// A quick answer about a long window needs no forecast, so it is spared the searches.
	mayNeedForecast := s.latency > w.longest/200 || w.longest < 2*shortWindow
	if mayNeedForecast && w.shortest > w.longest/2 && w.longest > rounding && !w.isWeighted() {
		w.observeAges(used, s, sent)
	}
	w.length = max(w.lengthByResets(), w.drainTime())
}

// mayBeBucket reports whether one rate of refill agrees with all of the resets.
func (w *window) mayBeBucket() bool { return w.unitAbove <= w.unitBelow }

func (w *window) observeAsBucket(used int64, reset time.Duration) {
	if !w.mayBeBucket() {
		return
	}
	least, most := w.rangeOf(reset)
	w.unitAbove = max(w.unitAbove, least/time.Duration(used))
	w.unitBelow = min(w.unitBelow, most/time.Duration(max(used-1, 1)))
	// A unit that is partly back counts as used, which makes fill too short. A rounded reset makes it too long.
	fill := min(time.Duration(wide.MulDiv(int64(reset), w.limit, used)), maxWindow)
	switch {
	case w.isExact:
		w.fill = max(w.fill, fill)
	case used >= w.mostUsed:
		w.fill = max(fill, w.timeOfAll(w.unitAbove)).Truncate(rounding)
	}
	w.mostUsed = max(w.mostUsed, used)
}

// rangeOf returns how long a reset may really have been when its request arrived.
func (w *window) rangeOf(reset time.Duration) (least, most time.Duration) {
	switch {
	case w.isExact:
		return reset - time.Millisecond, reset + time.Millisecond
	case w.isDated && w.growsWithUse: // It includes the request's way to the server.
		return reset - rounding - networkNoise, reset
	}
	return reset - rounding, reset
}

// observeAges works out which of our requests the server still counted, if it forgets the oldest first.
func (w *window) observeAges(used int64, s observation, sent *history) {
	arrived := s.sentAt + arrivalSlack(s.reset)
	// The end of a fixed window is a whole second, so as a time it needs no rounding.
	doubt := rounding
	if s.isDated {
		doubt = arrivalSlack(s.reset)
	}
	if oldest, ok := sent.nthLast(used, arrived); ok && s.sentAt-oldest+s.reset-doubt >= w.longest {
		w.spansWindows = true
	}
	// Requests that were sent at about the same time may have arrived later, so they are left aside.
	beside := sent.between(s.sentAt-arrivalSlack(s.reset), arrived)
	if newestGone, ok := sent.nthLast(used+beside, arrived); ok && s.sentAt-newestGone < s.reset*7/8 {
		w.returnsEarly = true
	}
}

// compare sees from two observations how the reset moves. The ends of fixed windows are a window apart.
func (w *window) compare(a, b observation) {
	step := (a.sentAt + a.reset - b.sentAt - b.reset).Abs()
	if a.remaining > 0 && b.remaining > 0 && rounding/2 < step && step < w.longest-arrivalSlack(w.longest) {
		w.slides = true
	}
	wereSentTogether := (a.sentAt - b.sentAt).Abs() < maxArrivalSlack
	if wereSentTogether && step > rounding/2 && cmp.Compare(a.remaining, b.remaining) == cmp.Compare(b.reset, a.reset) {
		w.growsWithUse = true
	}
	if b.isExact() && a.remaining > 0 && b.remaining > 0 && step < networkNoise && w.unitAbove > rounding/2 {
		w.unitBelow = 0 // It is no bucket, where each request puts off the reset by a unit.
	}
}

// mayBeRounded reports whether the resets could all be the same short window, rounded up to the clock's seconds.
func (w *window) mayBeRounded() bool {
	return w.isDated && w.longest < shortWindow && w.shortest > rounding-networkNoise &&
		w.longest-w.shortest < rounding+maxArrivalSlack
}

// mayBeRoundedBucket reports whether the resets could be those of a bucket that fills in a short time,
// rounded up to the clock's seconds. They can then look like those of a sliding counter.
func (w *window) mayBeRoundedBucket() bool {
	return w.isDated && w.longest < shortWindow && w.growsWithUse && w.mayBeBucket()
}

// punishesBursts reports whether callers get more at even intervals. On a sliding counter a burst counts
// for two windows. Where resets may be rounded, a burst leads to a wait for one, and hides the rounding.
func (w *window) punishesBursts() bool {
	return w.isWeighted() || w.mayBeRounded() || w.mayBeRoundedBucket()
}

// isWeighted reports whether the limit is a sliding counter.
func (w *window) isWeighted() bool {
	// Rounding makes a sliding log seem to give units back early. But unless the window is a second,
	// the resets of a counter differ by more than rounding explains.
	mayBeLog := w.mayBeRounded() && w.shortest > 2*rounding-networkNoise
	return w.returnsEarly && w.spansWindows && w.shortest > w.longest/2 && !mayBeLog && !w.mayBeRoundedBucket()
}

func (w *window) lengthByResets() time.Duration {
	wholeShortest := (w.shortest + networkNoise).Truncate(rounding)
	wholeLongest := (w.longest - arrivalSlack(w.longest)).Truncate(rounding)
	switch {
	case w.isWeighted() && w.isDated:
		return max(wholeShortest, w.longest/2)
	case w.isWeighted() && w.shortest-w.longest/2 < w.longest/16:
		// The resets span nearly all from one window to two, and are as likely to miss either end.
		return max((w.shortest-rounding+w.longest)/3, w.longest/2)
	case w.isWeighted():
		return max(w.shortest-rounding, w.longest/2)
	case w.mayBeBucket() && w.isDated && w.longest > rounding && w.mostUsed > 1:
		// Each such reset is rounded up by another amount, and the least of those hardly counts.
		return max(w.longest-rounding, w.timeOfAll(w.unitBelow).Truncate(rounding), rounding)
	case w.mayBeBucket() && w.queue.unit() == 0:
		return max(w.longest, w.fill, rounding)
	case w.isDated && w.slides:
		return max(wholeShortest, wholeLongest, rounding)
	case w.isDated: // It may be a fixed window, whose start no request has met.
		return wholeLongest + rounding
	}
	return w.longest
}

// timeOfAll returns how long the whole limit takes to come back, at unit for each.
func (w *window) timeOfAll(unit time.Duration) time.Duration {
	return time.Duration(min(wide.MulDiv(int64(unit), w.limit, 1), int64(maxWindow)))
}

// drainTime returns how long the server's queue, if it has one, takes to drain.
func (w *window) drainTime() time.Duration {
	if w.queue.unit() == 0 {
		return 0
	}
	return w.timeOfAll(w.queue.unit())
}

// leastLength returns the shortest window that the resets leave possible.
func (w *window) leastLength() time.Duration {
	least := w.longest
	switch {
	case w.longest <= rounding:
	case w.shortest > w.longest/2:
		least /= 2
	case w.isDated:
		least = max(least-rounding, least/2)
	}
	return max(least, w.drainTime())
}
