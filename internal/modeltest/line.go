package modeltest

import (
	"cmp"
	"slices"
	"time"
)

// This file is the reference's account of waiting, for requests that wait for one slot.

var defaultRefundWait = terms{5 * time.Second, 100}

// place is where a ticket waits.
type place struct {
	line     slot
	index    int // of the last rule that it waits for
	turn     int // its caller's, among those with the same headroom
	deadline time.Duration
	wasFirst bool
}

func (t *ticket) headroom() int { return t.rules[t.index].headroom }

func (t *ticket) isOfParty(other *ticket) bool {
	return t.headroom() == other.headroom() && t.turnName() == other.turnName()
}

// inTurn is the order of law 9.
func inTurn(a, b *ticket) int {
	return cmp.Or(a.headroom()-b.headroom(), a.turn-b.turn, a.id-b.id)
}

// line returns those who wait for s, in order of arrival.
func (m *reference) line(s slot) []*ticket {
	return slices.DeleteFunc(slices.Clone(m.waiters), func(t *ticket) bool { return t.line != s })
}

func (m *reference) isFirst(t *ticket) bool { return slices.MinFunc(m.line(t.line), inTurn) == t }

// queuesUp reports whether rule i of t must not overtake those who wait for its slot.
func (m *reference) queuesUp(t *ticket, i int) bool {
	u := t.rules[i]
	return !u.dryRun && u.cost > 0 && (u.isQueued() || t.openness(u) == refundable && m.refundWait != terms{})
}

func (m *reference) isBehind(t *ticket, i int) bool {
	return m.queuesUp(t, i) && t.line != t.slot(i) &&
		slices.ContainsFunc(m.line(t.slot(i)), func(other *ticket) bool { return other.headroom() <= t.rules[i].headroom })
}

// termsFor returns the terms on which t may wait for o.
func (m *reference) termsFor(t *ticket, o obstacle) terms {
	switch u := t.rules[o.index]; {
	case u.cost == 0 || o.wait == never:
	case u.isQueued():
		return u.queue
	case !t.isDirect && (o.cause == refundable || o.fits):
		return m.refundWait
	}
	return terms{}
}

// isHopeless reports whether t may not wait for one of the obstacles, or would be sure to wait too long.
func (m *reference) isHopeless(t *ticket, obstacles []obstacle) bool {
	return slices.ContainsFunc(obstacles, func(o obstacle) bool {
		if o.isTooSlow && o.wait != never { // The delay may shorten while it waits for another limit.
			return !spansSlots(t, obstacles)
		}
		u, least := t.rules[o.index], time.Duration(1)
		patience := t.arrived + m.termsFor(t, o).maxWait - m.now
		if patience > 0 && o.cause == final && !o.isBehind && u.algorithm != inFlight {
			least = o.wait
			if u.algorithm == leakyBucket { // It will enter a bucket that has only just room.
				least += time.Duration(u.capacity()-u.cost) * u.interval()
			}
		}
		return least > patience
	})
}

func spansSlots(t *ticket, obstacles []obstacle) bool {
	return slices.ContainsFunc(obstacles, func(o obstacle) bool { return t.slot(o.index) != t.slot(obstacles[0].index) })
}

// waitOrRefuse deals with a newcomer that cannot go at once.
func (m *reference) waitOrRefuse(t *ticket, obstacles []obstacle) {
	o := obstacles[len(obstacles)-1]
	s, terms := t.slot(o.index), m.termsFor(t, o)
	if m.isHopeless(t, obstacles) {
		m.refuse(t, obstacles)
		return
	}
	if spansSlots(t, obstacles) {
		m.doubt = "a request waits for two limits"
		return
	}
	t.place = place{line: s, index: o.index, turn: m.next(), deadline: m.now + terms.maxWait}
	line := m.line(s)
	if i := slices.IndexFunc(line, t.isOfParty); i >= 0 {
		t.turn = line[i].turn
	}
	// The library need not see that a turn will come too late, but it must not be wrong about it.
	if o.isBehind && t.seen.phase == refused && m.earliestStart(t, line) > t.deadline {
		m.tally["refused for the backlog"]++
		m.refuse(t, obstacles)
		return
	}
	if len(line) >= terms.maxWaiters {
		loser := yieldsTo(t, line)
		if loser == nil {
			m.tally["refused by a full line"]++
			m.refuse(t, obstacles)
			return
		}
		if len(line) > 1 && m.isFirst(loser) {
			m.doubt = "a newcomer races the successor of the waiter that it displaced"
		}
		m.tally["displaced"]++
		m.leave(loser)
		loser.phase = refused
	}
	m.waiters = append(m.waiters, t)
}

// yieldsTo returns the waiter of a full line whose place the newcomer takes, or nil.
func yieldsTo(newcomer *ticket, line []*ticket) *ticket {
	places := func(t *ticket) (n int) {
		for _, other := range line {
			if other.isOfParty(t) {
				n++
			}
		}
		return n
	}
	lowest := slices.MaxFunc(line, func(a, b *ticket) int { return cmp.Or(a.headroom()-b.headroom(), a.id-b.id) })
	if lowest.headroom() > newcomer.headroom() {
		return lowest
	}
	greediest := slices.MaxFunc(line, func(a, b *ticket) int {
		return cmp.Or(a.headroom()-b.headroom(), places(a)-places(b), a.id-b.id)
	})
	if greediest.headroom() == newcomer.headroom() && places(greediest) > places(newcomer)+1 {
		return greediest
	}
	return nil
}

// earliestStart plays out a line with the newcomer in it, as if no one else came and every open
// charge came back at once. It returns when the newcomer's handler would start.
func (m *reference) earliestStart(newcomer *ticket, line []*ticket) time.Duration {
	if newcomer.line.algorithm == inFlight {
		return m.now
	}
	var rest []*ticket
	for _, t := range append(line, newcomer) {
		twin := *t
		rest = append(rest, &twin)
	}
	meter, now := m.meter(newcomer.line).without(m.now, estimated), m.now
	for turn := m.serial + 1; ; turn++ {
		t := slices.MinFunc(rest, inTurn)
		u, need := t.rules[t.index], t.need(t.index)
		for i := range t.rules { // A rule may be there twice.
			if t.rules[i] == u {
				need = t.need(i)
			}
		}
		now += meter.until(now, u.capacity()-need)
		if t.id == newcomer.id && u.algorithm == leakyBucket {
			return max(now, meter.emptyAt) + time.Duration(need-u.cost)*u.interval()
		} else if t.id == newcomer.id {
			return now
		}
		if t.openness(u) == final {
			meter.add(charge{at: now, units: need})
		}
		rest = slices.DeleteFunc(rest, func(other *ticket) bool { return other == t })
		endTurn(t, rest, turn)
	}
}

// endTurn sends the caller of served to the back of its line.
func endTurn(served *ticket, line []*ticket, turn int) {
	for _, t := range line {
		if t.isOfParty(served) {
			t.turn = turn
		}
	}
}

func (m *reference) leave(t *ticket) {
	m.waiters = slices.DeleteFunc(m.waiters, func(other *ticket) bool { return other == t })
}

// serveLines lets the first of each line try, until none of them leaves.
func (m *reference) serveLines() {
	for _, t := range slices.Clone(m.waiters) {
		if m.now > t.deadline {
			m.tally["gave up behind others"]++
			m.leave(t)
			t.phase = refused
		}
	}
	m.lookForRaces()
	for anyLeft := true; anyLeft && m.doubt == ""; {
		anyLeft = slices.ContainsFunc(slices.Clone(m.waiters), m.try)
	}
}

// try reports whether t has left its line.
func (m *reference) try(t *ticket) bool {
	isWoken := !t.wasFirst || slices.Contains(m.changed, t.line) || m.now == t.deadline
	t.wasFirst = m.isFirst(t)
	if !t.wasFirst {
		return false
	}
	obstacles := m.obstacles(t)
	for i := range t.rules {
		isElsewhere := slices.ContainsFunc(obstacles, func(o obstacle) bool { return o.index == i && m.termsFor(t, o) != terms{} })
		if t.slot(i) != t.line && (isElsewhere || m.queuesUp(t, i) && len(m.line(t.slot(i))) > 0) {
			m.doubt = "a request waits for two limits"
			return false
		}
	}
	switch {
	case len(obstacles) == 0:
		m.tally["served from a line"]++
		m.leave(t)
		endTurn(t, m.line(t.line), m.next())
		m.admit(t)
		return true
	// A waiter that has lost its chance may sleep on until it has a reason to look.
	case m.isHopeless(t, obstacles) && (isWoken || m.hasRoom(t) || t.seen.phase == refused):
		m.tally["refused at the front"]++
		m.leave(t)
		m.refuse(t, obstacles)
		return true
	}
	return false
}

// hasRoom reports whether the limit that t waits for has room for it.
func (m *reference) hasRoom(t *ticket) bool {
	return !slices.ContainsFunc(m.obstacles(t), func(o obstacle) bool { return t.slot(o.index) == t.line })
}

// lookForRaces sets m.doubt if the outcome depends on which goroutine runs first.
func (m *reference) lookForRaces() {
	changes := 0
	for _, s := range m.changed {
		if slices.ContainsFunc(m.waiters, func(t *ticket) bool { return t.uses(s) }) {
			changes++
		}
	}
	if changes > 1 {
		m.doubt = "a waiter may wake between two changes"
	}
	var moving []*ticket
	for _, t := range m.waiters {
		if m.isFirst(t) && (t.seen.phase != waiting || m.hasRoom(t)) {
			moving = append(moving, m.line(t.line)...)
		}
	}
	for _, t := range moving {
		if slices.ContainsFunc(moving, func(other *ticket) bool { return other.line != t.line && other.sharesSlot(t.request) }) {
			m.doubt = "two lines move at once"
		}
	}
}
