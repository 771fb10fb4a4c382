package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file tests when a waiter gives up the units that are held for it.

// inFlightCrowd returns a crowd with limits of 4 units in flight each.
func inFlightCrowd(t *testing.T, limits int, lifo bool) *crowd {
	c := newCrowd(t, 1)
	c.lifo = lifo
	for range limits {
		c.add(algo.InFlight, 4, 10)
	}
	return c
}

func units(limiter int, cost int64) need { return need{limiter: limiter, cost: cost} }

func TestAWaiterThatIsNoLongerFirstFreesItsHeldUnitsAtOnce(t *testing.T) {
	const s, a, b = time.Second, 0, 1
	for _, lifo := range []bool{false, true} {
		c := inFlightCrowd(t, 2, lifo)
		c.invite("", 0, s, units(a, 4))
		c.invite("", 0, 3*s, units(b, 4))
		// The holder waits for a, for b from 1 s, and for a again from 3 s.
		c.invite("", 1, s, need{limiter: a, cost: 1, headroom: 25}, need{limiter: b, cost: 2, headroom: 25})
		c.invite("", 2*s, 7*s, units(a, 4))
		blocked := c.invite("", 4*s, s, need{limiter: b, cost: 3, headroom: 25})
		urgent := c.invite("", 4*s+s/2, s, units(a, 4))
		c.run()
		assert.Equal(t, urgent.arrives, blocked.start)
	}
}

// Each of two holders stands behind a later request, which needs the units of the other holder. A later
// request gets ahead by keeping the turn of an earlier one from its caller.
func TestTwoHoldersDoNotDeadlockBehindRequestsThatNeedTheirUnits(t *testing.T) {
	const s, a, b, detour, spare = time.Second, 0, 1, 2, 3
	for _, lifo := range []bool{false, true} {
		c := inFlightCrowd(t, 4, lifo)
		c.invite("", 0, 3*s, units(a, 4))
		c.invite("", 0, s, units(b, 4))
		c.invite("", 0, 10*s, units(detour, 4))
		// These two come to the fronts of a and b at 10 s.
		c.invite("ann", 1, s, units(detour, 1), units(a, 4)).cancels = 12 * s
		c.invite("bob", 2, s, units(detour, 1), units(b, 4)).cancels = 12 * s

		// The first returns to a at 5 s, and the second to b at 3 s. The spare limit keeps their gates apart.
		holdsB := c.invite("", 3, s, units(a, 4), units(b, 1))
		holdsA := c.invite("", 4, s, units(b, 4), units(a, 1), units(spare, 1))
		c.invite("", 2*s, 3*s, units(b, 1))
		c.invite("", 2*s, 11*s, units(b, 3))
		c.invite("", 4*s, 9*s, units(a, 1))

		needsA := c.invite("ann", 11*s, s, units(a, 4))
		needsB := c.invite("bob", 11*s, s, units(b, 4))
		c.run()
		assert.Equal(t, []time.Duration{13 * s, 13 * s, 14 * s, 15 * s},
			[]time.Duration{needsA.start, needsB.start, holdsB.start, holdsA.start})
	}
}

func TestRequestsThatEachFitBesideHeldUnitsDoNotUseThemUpTogether(t *testing.T) {
	const s, a, b = time.Second, 0, 1
	c := inFlightCrowd(t, 2, false)
	c.invite("", 0, s, units(a, 4))
	c.invite("", 0, 3*s, units(b, 4))
	holder := c.invite("", 1, s, units(a, 1), units(b, 2)) // It holds 2 of b from 3 s.
	c.invite("", 2*s, 3*s, units(a, 4))
	first, second := c.invite("", 4*s, 9*s, units(b, 2)), c.invite("", 4*s, 9*s, units(b, 2))
	c.run()
	assert.Equal(t, []time.Duration{4 * s, 5 * s, 6 * s}, []time.Duration{first.start, holder.start, second.start})
}

func TestAHolderThatMovesToANewLineFreesItsHeldUnits(t *testing.T) {
	const s, a, b, third = time.Second, 0, 1, 2
	c := inFlightCrowd(t, 3, false)
	c.invite("", 0, s, units(a, 4))
	c.invite("", 0, 3*s, units(b, 4))
	c.invite("", 1, s, units(a, 1), units(b, 2), units(third, 1)) // It holds 2 of b from 3 s, and moves on at 5 s.
	c.invite("", 2*s, 3*s, units(a, 4))
	c.invite("", 4*s, 9*s, units(third, 4))
	blocked := c.invite("", 4*s, s, units(b, 3))
	c.run()
	assert.Equal(t, 5*s, blocked.start)
}

func TestAnEarlierWaiterTakesAHoldOverAndKeepsItWhenTheLaterOneLeaves(t *testing.T) {
	const s, a, b, shared = time.Second, 0, 1, 2
	c := inFlightCrowd(t, 3, false)
	c.invite("", 0, 5*s, units(a, 4))
	c.invite("", 0, s, units(b, 4))
	c.invite("", 0, 3*s, units(shared, 4))
	earlier := c.invite("", 1, s, units(a, 1), units(shared, 2))      // It holds 2 from 7 s.
	c.invite("", 2, s, units(b, 1), units(shared, 1)).cancels = 9 * s // It holds 1 from 3 s.
	c.invite("", 2*s, 20*s, units(b, 4))
	c.invite("", 4*s, 3*s, units(shared, 3))
	c.invite("", 6*s, 4*s, units(a, 4))
	blocked := c.invite("", 8*s, s, units(shared, 3))
	c.run()
	assert.Equal(t, []time.Duration{10 * s, 11 * s}, []time.Duration{earlier.start, blocked.start})
}
