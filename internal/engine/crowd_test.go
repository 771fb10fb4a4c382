package engine

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file sends crowds of requests through several queues each. It steps the waiters itself, on one
// goroutine and a simulated clock, so a seed always gives the same run.

// crowd is one run.
type crowd struct {
	t        *testing.T
	now      time.Duration
	stores   []*Store
	limiters []*Limiter
	guests   []*guest
	rung     []*guest
	steps    int
	// lifo steps the waiter that was woken last first, as goroutines may run in any order.
	lifo bool
}

var epoch = time.Unix(1e9, 0)

func (c *crowd) Now() time.Time                            { return epoch.Add(c.now) }
func (*crowd) SleepUntil(context.Context, time.Time) error { panic("the engine slept") }

// need is what a guest asks of one limiter.
type need struct {
	limiter, headroom int
	cost              int64
	isDryRun          bool
}

// guest is one request. Its times are since the start, and -1 if they have not come.
type guest struct {
	crowd                   *crowd
	caller                  string
	needs                   []need
	arrives, stays, cancels time.Duration

	request          Request
	waiter           Waiter
	charges          []Charge
	isWaiting        bool
	due, start, done time.Duration
}

func (g *guest) Name() string          { return g.caller }
func (*guest) TimeLeft() time.Duration { return algo.Never }
func (*guest) WillSleep(time.Duration) {}

func (g *guest) Ring() {
	if !slices.Contains(g.crowd.rung, g) {
		g.crowd.rung = append(g.crowd.rung, g)
	}
}

// passingOn is a user's wrapper that changes nothing.
type passingOn struct{ *Limiter }

func newCrowd(t *testing.T, stores int) *crowd {
	c := &crowd{t: t}
	for range stores {
		c.stores = append(c.stores, StoreOf(NewHandle(memory.New(memory.MinBytes))))
	}
	return c
}

// add adds a queued limit of quota units a second, or in flight.
func (c *crowd) add(kind algo.Kind, quota int64, maxWaiters int) {
	n := len(c.limiters)
	limit := algo.Limit{Kind: kind, Quota: quota, Burst: quota, Window: int64(time.Second)}
	count := &Count{Spec: store.Spec{Limit: limit.Derive(), ID: strconv.Itoa(n)}}
	require.NoError(c.t, count.Bind(c.stores[n%len(c.stores)], c))
	c.limiters = append(c.limiters, &Limiter{Count: count, Size: &count.Limit, Queue: &Queue{MaxWait: time.Hour, MaxWaiters: maxWaiters}})
}

func (c *crowd) invite(caller string, arrives, stays time.Duration, needs ...need) *guest {
	g := &guest{crowd: c, caller: caller, needs: needs, arrives: arrives, stays: stays, cancels: -1, due: arrives, start: -1, done: -1}
	c.guests = append(c.guests, g)
	return g
}

// run lets everything happen, and checks the lines after each step.
func (c *crowd) run() {
	for steps := 0; ; steps++ {
		require.Less(c.t, steps, 200*len(c.guests), "the waiters go round in circles")
		var g *guest
		switch n := len(c.rung); {
		case n > 0 && c.lifo:
			g, c.rung = c.rung[n-1], c.rung[:n-1]
		case n > 0:
			g, c.rung = c.rung[0], c.rung[1:]
		}
		if g == nil {
			g = slices.MinFunc(c.guests, func(a, b *guest) int { return cmp.Compare(a.due, b.due) })
			if g.due == algo.Never {
				break
			}
			c.now = g.due
			g.act()
		} else if g.isWaiting {
			g.step(false)
		}
		c.checkLines()
	}
	for _, ls := range c.allLines() {
		require.False(c.t, ls.inUse(), "a line is left")
		require.True(c.t, ls.byKey == nil && ls.tallies == nil, "the maps are kept")
	}
}

func (c *crowd) allLines() []*lines {
	all := []*lines{&gates}
	for _, s := range c.stores {
		all = append(all, &s.lines)
	}
	return all
}

// act does what is due.
func (g *guest) act() {
	c, ctx := g.crowd, context.Background()
	switch {
	case g.start >= 0:
		for i := range g.charges {
			require.NoError(c.t, g.charges[i].Settle(ctx, g.needs[i].cost))
		}
		g.done, g.due = c.now, algo.Never
	case g.isWaiting && g.cancels == c.now:
		g.waiter.Cancel(ctx)
		g.isWaiting, g.done, g.due = false, c.now, algo.Never
	case g.isWaiting:
		g.step(true)
	default:
		g.request.Caller = g
		ops := g.request.Start(len(g.needs))
		for i, n := range g.needs {
			ops[i].Set(c.limiters[n.limiter], "k", n.cost)
			ops[i].Headroom, ops[i].Optional = n.headroom, n.isDryRun
		}
		mayWait, err := g.request.Decide(ctx)
		require.NoError(c.t, err)
		if !mayWait {
			g.finish()
			return
		}
		g.waiter.Start(&g.request, g)
		g.step(false)
	}
}

func (g *guest) step(elapsed bool) {
	g.crowd.steps++
	wait, done, err := g.waiter.Step(context.Background(), elapsed)
	require.NoError(g.crowd.t, err)
	if done {
		g.finish()
		return
	}
	g.isWaiting, g.due = true, time.Unix(0, wait.Until).Sub(epoch)
	if wait.AtMost != algo.Never {
		g.due = min(g.due, g.crowd.now+wait.AtMost)
	}
	if g.cancels >= 0 {
		g.due = min(g.due, g.cancels)
	}
}

func (g *guest) finish() {
	g.isWaiting = false
	if g.request.Ops.IsRefused() {
		g.done, g.due = g.crowd.now, algo.Never
		return
	}
	g.start, g.due, g.charges = g.crowd.now, g.crowd.now+g.stays, make([]Charge, len(g.needs))
	for i := range g.charges {
		g.charges[i].Hold(&g.request.Ops[i])
	}
}

// checkLines compares what the lines have counted with where the waiters are.
func (c *crowd) checkLines() {
	seats, places := map[*waitLine]int{}, map[*waitLine]int{}
	for _, g := range c.guests {
		if w := &g.waiter; g.isWaiting {
			all := []*seat{&w.seat}
			places[w.place.line]++
			if w.crossing != nil {
				all = append(all, w.otherSeats...)
				places[w.gate.line]++
			}
			for _, s := range all {
				if s.IsTaken() {
					seats[s.line]++
				}
			}
		}
	}
	for _, ls := range c.allLines() {
		sums := map[string]tally{}
		for key, l := range ls.byKey {
			sums[key.countID] = tally{sums[key.countID].lines + 1, sums[key.countID].seated + seats[l]}
			holder := l.holder.Load()
			isWaiting := func(g *guest) bool { return &g.waiter == holder && g.isWaiting }
			c.check(holder == nil || slices.ContainsFunc(c.guests, isWaiting), "units are held for a request that has left")
			c.check(l.seats.Len() == seats[l], "a line has miscounted its seats")
			c.check(seats[l] > 0 || places[l] > 0 || holder != nil, "an empty line is kept")
			c.check(l.openers == 0, "a line counts open charges, but there are none")
			delete(seats, l)
			delete(places, l)
		}
		c.check(len(ls.tallies) == len(sums) && int(ls.open.Load()) == len(ls.byKey), "the lines are miscounted")
		for id, sum := range sums {
			c.check(*ls.tallies[id] == sum, "a count's tally is wrong")
		}
	}
	delete(places, nil)
	c.check(len(seats) == 0 && len(places) == 0, "a waiter is in a line that has been deleted")
}

func (c *crowd) check(holds bool, problem string) {
	if !holds {
		c.t.Fatalf("at %v %s", c.now, problem)
	}
}

func (c *crowd) starts() (times []time.Duration) {
	for _, g := range c.guests {
		times = append(times, g.start)
	}
	return times
}

// drawCrowd returns requests of a few kinds, on two or three busy limits. If isRough is set, lines are short
// and requests are cancelled.
func drawCrowd(t *testing.T, seed uint64, isRough bool) *crowd {
	random := rand.New(rand.NewPCG(seed, 1))
	upTo := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
	c := newCrowd(t, 1+random.IntN(2))
	c.lifo = random.IntN(2) == 0
	limits := 2 + random.IntN(2)
	for range limits {
		maxWaiters := 1000
		if isRough {
			maxWaiters = 2 + random.IntN(8)
		}
		c.add([]algo.Kind{algo.TokenBucket, algo.InFlight, algo.SlidingLog}[random.IntN(3)], 4, maxWaiters)
	}
	kinds := make([][]need, 4)
	for i := range kinds {
		for _, limiter := range random.Perm(limits)[:1+random.IntN(limits)] {
			kinds[i] = append(kinds[i], need{limiter: limiter, cost: 1 + random.Int64N(3), headroom: 25 * (random.IntN(4) / 3)})
		}
	}
	arrives := time.Duration(0)
	for range 30 {
		arrives += 1 + upTo(300*time.Millisecond)
		g := c.invite(strconv.Itoa(random.IntN(2)), arrives, upTo(time.Second), kinds[random.IntN(len(kinds))]...)
		if isRough && random.IntN(3) == 0 {
			g.cancels = arrives + upTo(3*time.Second)
		}
	}
	return c
}

const crowdSeeds = 100

func TestEveryWaiterIsServedAndEqualOnesInOrder(t *testing.T) {
	for seed := range uint64(crowdSeeds) {
		c := drawCrowd(t, seed, false)
		c.run()
		last := map[string]time.Duration{}
		for i, g := range c.guests {
			kind := fmt.Sprint(g.caller, g.needs)
			require.True(t, g.start >= 0 && g.start < time.Minute, "seed %d: request %d is not served", seed, i)
			require.GreaterOrEqual(t, g.start, last[kind], "seed %d: request %d has overtaken its equal", seed, i)
			last[kind] = g.start
		}
	}
}

func TestWaitersThatAreCancelledOrDisplacedLeaveNothingBehind(t *testing.T) {
	for seed := range uint64(crowdSeeds) {
		c := drawCrowd(t, seed, true)
		c.run()
		assert.Less(t, c.now, time.Minute, "seed %d: a waiter has missed its turn", seed)
	}
}

func TestAWrapperChangesNoWaitersTurn(t *testing.T) {
	for seed := range uint64(crowdSeeds / 2) {
		bare := drawCrowd(t, seed, seed%2 == 0)
		bare.run()
		for _, isQueueInside := range []bool{false, true} {
			c := drawCrowd(t, seed, seed%2 == 0)
			for i, l := range c.limiters[:1+int(seed)%len(c.limiters)] {
				c.limiters[i] = &Limiter{Own: passingOn{l}}
				if !isQueueInside {
					c.limiters[i].Queue, l.Queue = l.Queue, nil
				}
			}
			c.run()
			assert.Equal(t, bare.starts(), c.starts(), "seed %d", seed)
		}
	}
}

func TestADryRunChangesNoWaitersTurn(t *testing.T) {
	for seed := range uint64(crowdSeeds / 2) {
		bare, c := drawCrowd(t, seed, seed%2 == 0), drawCrowd(t, seed, seed%2 == 0)
		c.add(algo.TokenBucket, 2, 1)
		for i, g := range c.guests {
			g.needs = append([]need{{limiter: len(c.limiters) - 1, cost: 1, headroom: 50 * (i % 2), isDryRun: true}}, g.needs...)
		}
		bare.run()
		c.run()
		assert.Equal(t, bare.starts(), c.starts(), "seed %d", seed)
	}
}

func TestTwoBusyLimitsDoNotSendTheirWaitersBackAndForth(t *testing.T) {
	const guests = 200
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 2))
		c := newCrowd(t, 1)
		c.lifo = seed%2 == 0
		c.add(algo.TokenBucket, 4, guests)
		c.add([]algo.Kind{algo.InFlight, algo.SlidingLog}[seed/4], 4, guests)
		for i := range uint64(guests) {
			c.invite(fmt.Sprint(i%(1+seed)), time.Duration(i), time.Duration(random.Int64N(1.5e9)),
				need{limiter: 0, cost: 1 + random.Int64N(4)}, need{limiter: 1, cost: 1 + random.Int64N(4)})
		}
		c.run()
		assert.Less(t, c.steps, 6*guests, "seed %d", seed)
	}
}

func TestUnitsAreHeldForAWaiterThatHasToReturnToALine(t *testing.T) {
	const s = time.Second
	a, b := need{limiter: 0, cost: 4}, need{limiter: 1, cost: 2}
	for name, c := range map[string]struct {
		other need
		// The holder has this headroom in both lines.
		headroom int
		start    time.Duration
	}{
		"a request that needs them waits":      {need{limiter: 1, cost: 3}, 0, 6 * s},
		"one that fits beside them goes":       {need{limiter: 1, cost: 2}, 0, 4 * s},
		"one of lower priority waits":          {need{limiter: 1, cost: 3, headroom: 25}, 0, 6 * s},
		"one of higher priority takes them":    {need{limiter: 1, cost: 4}, 25, 4 * s},
		"one of the same lower priority waits": {need{limiter: 1, cost: 3, headroom: 25}, 25, 6 * s},
	} {
		crowd := newCrowd(t, 1)
		crowd.add(algo.InFlight, 4, 10)
		crowd.add(algo.InFlight, 4, 10)
		first, second := need{limiter: 0, cost: 1, headroom: c.headroom}, b
		second.headroom = c.headroom
		crowd.invite("", 0, s, a)
		crowd.invite("", 0, 3*s, need{limiter: 1, cost: 4})
		holder := crowd.invite("", 1, s, first, second) // It waits for a, for b from 1 s, and for a again from 3 s.
		crowd.invite("", 2*s, 3*s, a)
		other := crowd.invite("", 4*s, 1, c.other)
		crowd.run()
		assert.Equal(t, []time.Duration{5 * s, c.start}, []time.Duration{holder.start, other.start}, name)
	}
}

func TestARequestThatIsUsedAgainRemembersNothing(t *testing.T) {
	r := Request{Caller: new(guest), Waited: 1, deadline: epoch, callerName: "ann", isNamed: true}
	r.End()
	assert.Equal(t, Request{}, r)
}

func TestAWaiterAtAGateIsNotOvertakenWhenItsTurnComes(t *testing.T) {
	const s = time.Second
	for _, lifo := range []bool{false, true} {
		c := newCrowd(t, 1)
		c.lifo = lifo
		c.add(algo.InFlight, 4, 10)
		c.add(algo.InFlight, 4, 10)
		a, b := need{limiter: 0, cost: 1}, need{limiter: 1, cost: 2}
		c.invite("", 0, s/2, need{limiter: 0, cost: 4})
		c.invite("", 0, 2*s, need{limiter: 1, cost: 4})
		c.invite("", 1, s, a, b)
		c.invite("", 2, s, a, b) // It waits at the gate from 0.5 s.
		c.invite("", s, s, b)
		c.run()
		assert.Equal(t, []time.Duration{0, 0, 2 * s, 2 * s, 3 * s}, c.starts())
	}
}
