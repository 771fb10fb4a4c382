package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file tests in which line a waiter stands, what is held for it, and how it passes its gate.

func TestARuleThatCostsNothingChangesNoWaitersTurn(t *testing.T) {
	for name, add := range map[string]func(n need) []need{
		"a look":     func(n need) []need { return []need{{limiter: n.limiter}, n} },
		"a dry look": func(n need) []need { return []need{n, {limiter: n.limiter, isDryRun: true}} },
	} {
		for seed := range uint64(crowdSeeds / 4) {
			bare, c := drawCrowd(t, seed, false), drawCrowd(t, seed, false)
			for _, g := range c.guests {
				var needs []need
				for _, n := range g.needs {
					needs = append(needs, add(n)...)
				}
				g.needs = needs
			}
			bare.run()
			c.run()
			assert.Equal(t, bare.starts(), c.starts(), "%s, seed %d", name, seed)
		}
	}
}

func TestAWaiterStandsInTheLineOfItsLongestWait(t *testing.T) {
	const s, a, b = time.Second, 0, 1
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 10)
	c.add(algo.TokenBucket, 4, 10)
	c.invite("", 0, 0, units(a, 4), units(b, 4))
	both := c.invite("", 0, 0, units(a, 2), units(b, 4))
	onA, onB := c.invite("", 0, 0, units(a, 1)), c.invite("", 0, 0, units(b, 1))
	c.run()
	assert.Equal(t, []time.Duration{s / 4, s, s + s/4}, []time.Duration{onA.start, both.start, onB.start})
}

func TestAWaiterStaysInItsLineUntilThatLimitHasRoom(t *testing.T) {
	const s, a, b = time.Second, 0, 1
	c := newCrowd(t, 1)
	c.add(algo.TokenBucket, 4, 10)
	c.add(algo.TokenBucket, 4, 10)
	c.arrive(units(a, 4))
	both := c.arrive(units(a, 4), units(b, 4))
	c.now = s / 2
	c.arrive(units(b, 4))
	both.step(false)
	assert.True(t, c.arrive(units(a, 1)).isWaiting, "a later request has overtaken it")
}

func TestNothingIsHeldInALimitThatHasNoRoomForTheWaiter(t *testing.T) {
	const s, a, b, third = time.Second, 0, 1, 2
	c := inFlightCrowd(t, 3, false)
	c.invite("", 0, s, units(a, 4))
	c.invite("", 0, 3*s, units(b, 4))
	c.invite("", 0, 5*s, units(third, 4))
	c.invite("", 1, s, units(a, 1), units(b, 4), units(third, 1)) // It waits for each in turn, and for a again from 5 s.
	c.invite("", 4*s, 5*s, units(a, 4), units(b, 2))
	small := c.invite("", 6*s, s, units(b, 1))
	c.run()
	assert.Equal(t, small.arrives, small.start)
}

// crossingPair returns two equal waiters. The first has moved on from the first limit, which is free now,
// to the second. The other is next in the first line, and has not woken yet.
func crossingPair(t *testing.T) (c *crowd, first, next *guest) {
	c = busyCrowd(t, 10, 10)
	first, next = c.arrive(units(0, 1), units(1, 1)), c.arrive(units(0, 1), units(1, 1))
	c.guests[0].act()
	first.step(false)
	require.True(t, first.waiter.gate.isFirst())
	return c, first, next
}

// A waiter looks for its gate before an attempt, so this happens if another comes to the gate during that.
func TestAWaiterThatFindsItsGateTakenOnItsWayStandsInNoLine(t *testing.T) {
	c, first, next := crossingPair(t)
	next.waiter.moveTo(&next.request.Ops[1])
	first.cancel()
	next.cancel()
	assert.False(t, c.stores[0].lines.inUse(), "a place is left behind, and would block its line for good")
}

// A waiter inherits no place if the one ahead leaves just before it has become an heir, or has none itself.
func TestAWaiterThatInheritsNoPlaceStillGetsItsTurn(t *testing.T) {
	c, first, next := crossingPair(t)
	next.step(false)
	require.True(t, next.waiter.isHeir)
	first.waiter.place.leave(false, nil)
	first.cancel()
	require.True(t, slices.Contains(c.rung, next), "it is woken")
	next.step(false)
	assert.False(t, next.waiter.isHeir, "it has found a place itself, and must not be given a second")
	c.guests[1].due = time.Second
	c.run()
	assert.Equal(t, time.Second, next.start)
}

func TestNothingIsHeldForTheLinesThatAWaiterLeftBeforeItsGate(t *testing.T) {
	c, first, next := crossingPair(t)
	next.waiter.moveTo(&next.request.Ops[1])
	first.cancel()
	c.arrive(units(0, 4))
	c.guests[1].act()
	next.step(false)
	require.True(t, next.isWaiting)
	assert.False(t, c.arrive(units(1, 4)).isWaiting)
}
