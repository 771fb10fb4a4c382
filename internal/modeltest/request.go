package modeltest

import (
	"fmt"
	"slices"
	"time"
)

// This file holds a request, which the library and the reference are both given.

// phase is how far a request has got.
type phase string

const (
	waiting   phase = "waiting"
	running   phase = "running"
	refused   phase = "refused"
	cancelled phase = "cancelled"
	ended     phase = "ended"
)

// outcome is what the library has done with a request so far.
type outcome struct {
	phase      phase
	retryAfter time.Duration
	chargedAt  time.Duration
}

// request is one call. Its times, like all in this package, count from the Unix epoch.
type request struct {
	id, route, server int
	caller            string
	rules             []rule
	arrived           time.Duration
	// isDirect makes it a call of ratelimit.Reserve with its one rule's limiter.
	isDirect bool
	// losesRace adds a user's limiter that has room when it is looked at, and then refuses.
	losesRace bool
	// metFault is set if the link to the store was disturbed while the request ran.
	metFault bool

	seen outcome
	// These record how it was ended, for the invariants.
	isSettled, succeeded bool
	settledAt            int64
}

// lostRaceWait is the RetryAfter of a request that loses a race.
const lostRaceWait = 700 * time.Millisecond

func (r *request) String() string {
	text := fmt.Sprintf("#%d (%s, route %d, server %d", r.id, r.caller, r.route, r.server)
	if r.isDirect {
		text += fmt.Sprintf(", Reserve of %v", r.rules[0])
	}
	if r.losesRace {
		text += ", loses a race"
	}
	return text + ")"
}

// turnName returns who the request is for in a line. All direct calls are one caller.
func (r *request) turnName() string {
	if r.isDirect {
		return ""
	}
	return r.caller
}

func (r *request) slot(i int) slot { return r.rules[i].slotOf(r.caller) }

// need returns what has to fit for rule i: its cost, and that of the earlier rules on its slot.
func (r *request) need(i int) (units int64) {
	for j, u := range r.rules[:i+1] {
		if r.slot(j) == r.slot(i) && u.dryRun == r.rules[i].dryRun {
			units += u.cost
		}
	}
	return units
}

func (r *request) uses(s slot) bool {
	return slices.ContainsFunc(r.rules, func(u rule) bool { return u.slotOf(r.caller) == s })
}

func (r *request) enforces(s slot) bool {
	return slices.ContainsFunc(r.rules, func(u rule) bool { return !u.dryRun && u.slotOf(r.caller) == s })
}

func (r *request) sharesSlot(other *request) bool {
	return slices.ContainsFunc(r.rules, func(u rule) bool { return other.uses(u.slotOf(r.caller)) })
}

// mayBeDelayed reports whether a leaky bucket can hold the request back after it has been charged.
func (r *request) mayBeDelayed() bool {
	return !r.isDirect && slices.ContainsFunc(r.rules, func(u rule) bool { return u.algorithm == leakyBucket && !u.dryRun })
}

// isSettledBy reports whether a Settle of the request reaches u.
func (r *request) isSettledBy(u rule) bool {
	return r.isDirect || u.estimate && u.algorithm != inFlight
}
