package pace

// This file judges from a server's answers whether requests that look like different callers share one quota.
//
// On one quota, each answer continues the count of the one before, and once that is spent a caller is
// refused on its very first request. On separate quotas, counts repeat or rise sooner than a refill explains.

import (
	"math"
	"time"
)

// sighting is what one answer showed of its caller's quota.
type sighting struct {
	caller              uint64
	sentAt, answeredAt  instant
	limit, remaining    int64
	reset               time.Duration // from sentAt
	hasCount, isRefused bool
	inFlight            int64 // in the whole table
	isFirst             bool  // It is the caller's first answer, so its own requests explain no use.
}

// resetError is by how much a reset may be too long. It is rounded up, and the Date that it is measured from is rounded down.
const resetError = 2 * rounding

func sightingOf(answer *Answer, sentAt, now instant, inFlight int64) sighting {
	s := sighting{
		sentAt: sentAt, answeredAt: now, inFlight: inFlight, limit: answer.Limit, remaining: answer.Remaining,
		reset: min(max(answer.ResetAfter, answer.RetryAfter), farFuture), hasCount: answer.Known, isRefused: answer.Refused,
	}
	if s.reset == 0 { // This is long enough to compare answers, and too short to prove anything.
		s.reset = resetError
	}
	if s.isRefused {
		s.remaining = 0
	}
	return s
}

// isSpent reports whether little or nothing is left. There a count moves up and down with each refill.
func (s *sighting) isSpent() bool {
	return s.isRefused || s.hasCount && s.remaining <= s.limit/8 && !s.isFull()
}

// isFull reports whether the quota was unused before this request.
func (s *sighting) isFull() bool {
	return s.hasCount && !s.isRefused && s.limit > 0 && s.remaining >= s.limit-1
}

// arrivedBy returns the latest time at which the server can have counted the request.
func (s *sighting) arrivedBy() instant { return min(s.answeredAt, s.sentAt+maxArrivalSlack) }

// follows reports whether the server counted s after earlier.
func (s *sighting) follows(earlier *sighting) bool { return s.sentAt >= earlier.arrivedBy() }

// bearsOn reports whether s is of another caller, and from before the earlier one's reset.
func (s *sighting) bearsOn(earlier *sighting) bool {
	return s.caller != earlier.caller && s.sentAt < earlier.sentAt+earlier.reset
}

// refillBy returns how many units a bucket may have regained by a time.
func (s *sighting) refillBy(at instant, limit int64) float64 {
	return math.Ceil(float64(limit-s.remaining) * float64(at-s.sentAt) / float64(max(s.reset-rounding, s.reset/2, 1)))
}

// disproves reports whether s found its quota unused at a time when the earlier request still counted.
func (s *sighting) disproves(earlier *sighting) bool {
	isInOrder := s.follows(earlier) || earlier.isFull() && earlier.sentAt < s.arrivedBy()
	countsUntil := earlier.sentAt + earlier.reset - resetError
	return s.isFull() && s.limit == earlier.limit && isInOrder && s.arrivedBy() < countsUntil
}

// isSpentTooSoon reports whether s found its quota spent, although an earlier answer and so many
// requests since then would have left room in a shared one.
func (s *sighting) isSpentTooSoon(earlier *sighting, served int64) bool {
	isComparable := s.hasCount && s.limit == earlier.limit && s.bearsOn(earlier) && s.follows(earlier)
	return isComparable && earlier.isFull() && earlier.remaining-s.remaining > 2*(served+s.inFlight)
}

// finding is what a sighting means for the guess that its caller shares the quota.
type finding int

const (
	nothing   finding = iota
	fits              // The quota is shared, and this caller draws on it.
	misfits           // This caller does not seem to draw on it.
	disproved         // The quota is not shared.
)

const (
	// A verdict takes shortRun answers in a row that fit. Unrelated counts fall so often in one of 9! cases.
	// Once callers have been seen to be separate it takes longRun, as chance then has endless tries.
	shortRun, longRun = 8, 64
	// That is so after one proof, or after manyJumps counts that no refill explains.
	manyJumps = 8
	// Each misfit adds misfitDoubt, each fit takes 1 away, and maxDoubt ends a verdict. One misfit
	// is not enough, as a count also jumps when a burst leaves a sliding log.
	misfitDoubt, maxDoubt = 3, 8
	// A shared bucket that is paced well can stay full, and then looks like separate ones. So each time that
	// doubt ends a verdict, the next one bears 16 times as much, up to maxLapses times. That is
	// forgotten once the callers have done without a verdict for calmMisfits.
	maxLapses, calmMisfits = 3, 64
)

// trial is the evidence on whether some callers share a quota.
type trial struct {
	// Refusals overtake other answers, so each kind has its own sighting to be compared with.
	lastSpent, lastServed sighting
	skipped               int64 // requests that were served since lastServed

	run                        run
	stragglers                 stragglers
	doubt, lapses, calm, jumps int
}

// run is the answers since the last one that did not fit.
type run struct {
	fits  int
	start instant
	// While so many requests were served, the count fell by so much.
	served, fall int64
}

// weigh takes in a sighting, and returns what follows from all the evidence. isShared says whether a verdict is in force.
func (t *trial) weigh(s sighting, isShared bool) finding {
	found := t.compare(s, isShared)
	if isShared && found != disproved && t.stragglers.contradict(&s) {
		t.run, t.stragglers = run{}, stragglers{}
		return disproved
	}
	switch found {
	case fits:
		return t.addFit(&s, isShared)
	case misfits:
		t.run = run{}
		if isShared {
			return t.addDoubt()
		}
		t.calm = min(t.calm+1, calmMisfits)
		if t.calm == calmMisfits {
			t.lapses = 0
		}
	case disproved:
		t.run, t.doubt, t.lapses, t.jumps = run{}, 0, 0, manyJumps
		if isShared {
			return disproved
		}
	}
	return nothing
}

func (t *trial) addFit(s *sighting, isShared bool) finding {
	if t.run.fits == 0 {
		t.run.start = s.sentAt - networkNoise
	}
	t.run.fits, t.doubt = min(t.run.fits+1, longRun), max(t.doubt-1, 0)
	if isShared {
		return fits
	}
	if t.run.fits < shortRun || t.run.fits < longRun && t.jumps == manyJumps {
		return nothing
	}
	if t.lastSpent.sentAt >= t.run.start {
		t.stragglers = stragglers{from: max(t.run.start, s.sentAt-s.reset/4), until: s.sentAt + networkNoise}
	}
	return fits
}

func (t *trial) addDoubt() finding {
	t.doubt += misfitDoubt
	if t.doubt < maxDoubt<<(4*t.lapses) {
		return misfits
	}
	t.doubt, t.calm, t.lapses = 0, 0, min(t.lapses+1, maxLapses)
	return disproved
}

// compare judges s by one earlier sighting, and keeps it for the next. Before a verdict all that is
// doubtful misfits, and after it only what is unlikely.
func (t *trial) compare(s sighting, isShared bool) finding {
	if s.isSpent() {
		last := t.lastSpent
		t.lastSpent = s
		if t.lastServed.sentAt > last.sentAt && s.isSpentTooSoon(&t.lastServed, t.skipped) {
			return disproved
		}
		if s.bearsOn(&last) && (s.isFirst || isShared) {
			return fits
		}
		return nothing
	}
	last, served := t.lastServed, t.skipped+1
	if s.follows(&last) || !last.hasCount {
		t.lastServed, t.skipped = s, 0
	} else {
		t.skipped++
	}
	if t.lastSpent.sentAt >= last.sentAt && s.follows(&t.lastSpent) {
		last = t.lastSpent
	}
	switch {
	case !s.bearsOn(&last):
		return nothing
	case s.disproves(&last):
		return disproved
	case s.isFull() && last.isFull():
		return misfits
	case last.isSpent() && s.arrivedBy() >= last.sentAt+last.reset-rounding: // The quota may be back.
		return nothing
	case s.hasCount && last.hasCount && s.follows(&last):
		return t.compareCounts(&s, &last, served, isShared)
	case isShared || s.hasCount && last.hasCount && s.remaining != last.remaining: // Their order is not known.
		return nothing
	case s.hasCount && last.hasCount:
		t.addJump(&last)
	}
	return misfits
}

// compareCounts judges a count that the server gave after the last one, and so many served requests later.
func (t *trial) compareCounts(s, last *sighting, served int64, isShared bool) finding {
	fall := last.remaining - s.remaining
	switch {
	case fall > 2*served:
		return nothing
	case fall > 0:
		t.run.fall, t.run.served = t.run.fall+fall, t.run.served+served
		// The counts of two busy callers fall side by side, but only half as fast as one would.
		if s.isFirst || isShared || 4*t.run.fall >= 3*t.run.served {
			return fits
		}
		return nothing
	case s.limit == 0: // Without it, any rise could be a refill.
		return misfits
	case float64(-fall) <= last.refillBy(s.arrivedBy(), s.limit):
		if isShared {
			return nothing
		}
	default:
		t.addJump(last)
	}
	return misfits
}

// addJump notes a count that no refill since last explains, unless rounding hides how fast that is.
func (t *trial) addJump(last *sighting) {
	if last.reset > resetError {
		t.jumps = min(t.jumps+1, manyJumps)
	}
}

// stragglers checks a verdict that refusals gave, by the slower answers to the requests that were sent
// with them. Had those used up one quota, their counts would be different, and no higher than their number.
type stragglers struct {
	from, until      instant
	counts           uint64 // has a bit for each small count that was seen
	served, repeated int64
}

// contradict takes in a sighting, and reports whether the stragglers cannot have shared a quota.
func (g *stragglers) contradict(s *sighting) bool {
	if s.isSpent() || s.sentAt < g.from || s.sentAt >= g.until {
		return false
	}
	bit := uint64(1) << s.remaining
	if g.counts&bit != 0 {
		g.repeated++
	}
	g.counts |= bit
	g.served++
	// A refill can repeat a count now and then.
	return !s.hasCount || g.repeated > 1+g.served/4 || s.remaining-s.limit/8 > 2*(g.served+s.inFlight)
}
