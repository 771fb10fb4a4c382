package pace

// This file corrects a forecast that has led to a refusal. That covers what the resets do not show,
// such as other clients on the same quota.

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// correction is what refusals have taught a forecast.
type correction struct {
	stretched   time.Duration // is the window as it was corrected, or 0
	correctedAt instant
	mistakes    int8    // counts the corrections, up to maxMistakes
	roomySince  instant // Since then, each answer has shown room to spare. It is 0 if the last did not.

	// These tell of the last refusal.
	refusesQuickly      bool
	namedWait           time.Duration
	refusedAt           instant // when its request was sent
	passedBeforeRefusal int64   // the total of the history then
}

const (
	// maxStretch bounds how many times longer than any reset the window is taken to be.
	maxStretch  = 64
	maxMistakes = 14
)

// relax takes back some of the stretch, once a window's worth of answers have all shown room to spare.
// The more often the forecast has been wrong, the longer that takes. A single mistake may have been
// bad luck, so its stretch wears off in any case.
func (f *forecast) relax(remaining int64, now instant) {
	switch {
	case remaining <= f.window.limit/8 && f.mistakes > 1:
		f.roomySince = 0
	case f.roomySince == 0:
		f.roomySince = now
	case now-f.roomySince > (f.stretched+f.latency.slow)*time.Duration(f.mistakes/2+1):
		f.stretched, f.roomySince = f.stretched-f.stretched/32, now
	}
}

// refused takes in a refusal, and if the forecast had let the request go, makes it more careful.
// Requests have been waiting without a break since busySince.
func (f *forecast) refused(flight *Flight, wait time.Duration, busySince, now instant) {
	f.markEager(now)
	f.refusesQuickly, f.namedWait = now-flight.at < maxNetworkTime/4, wait
	previous, length := f.refusedAt, f.length()
	passed := f.sent.upTo(flight.at) - f.passedBeforeRefusal
	f.refusedAt, f.passedBeforeRefusal, f.roomySince = flight.at, f.passedBeforeRefusal+passed, 0
	if !flight.isForecast || !f.window.isKnown() || flight.at <= f.correctedAt {
		return
	}
	// What passed between two refusals shows the real rate, if the server was never idle between
	// them. A few requests may have met a window's full part, so they count only if the forecast was far off.
	stretched, span := length+length/16, flight.at-previous
	isFarOff := 2*f.usedAt(flight.at, length) < f.window.limit
	if max(busySince, f.firstSeenAt) <= previous && 0 < span && span < 4*length && (passed >= f.window.limit || passed > 0 && isFarOff) {
		stretched = max(stretched, time.Duration(wide.MulDiv(int64(span), f.window.limit, passed)))
	}
	f.mistakes = min(f.mistakes+1, maxMistakes)
	f.stretched, f.correctedAt = min(stretched, maxStretch*f.window.longest, maxWindow), now
}
