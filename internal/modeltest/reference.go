package modeltest

import (
	"slices"
	"time"
)

// This file is the reference's account of a request: all or nothing, and what happens to its charges.

// maxRemembered is how many open charges, or refunds of a bucket, a store tells apart for one key.
const maxRemembered = 32

// reference says what the library must do. Where the laws leave a choice, it follows what the
// library was seen to do, provided that they allow it.
type reference struct {
	*world
	tally   Tally
	now     time.Duration
	meters  map[slot]*meter
	tickets []*ticket // by the request's id
	waiters []*ticket // in order of arrival
	serial  int       // numbers charges and turns
	// changed lists the slots whose charges the current event has changed, once for each change.
	changed []slot
	// doubt is why the reference can no longer know the outcome. From then on only invariants are checked.
	doubt string
	// followsRefusals accepts any refusal, which is for a server whose store can be unreachable.
	followsRefusals bool
}

// ticket is the reference's view of a request.
type ticket struct {
	*request
	phase phase
	// retryAfter is 0 if the refusal's wait depends on others who wait.
	retryAfter time.Duration
	holds      []*hold       // newest first, as a leaky bucket takes back only its last slot
	startsAt   time.Duration // set while a leaky bucket delays it
	place
}

// hold is a rule's charge, which may still change.
type hold struct {
	rule
	slot              slot
	id                int
	isOpen, isSettled bool
}

func (m *reference) meter(s slot) *meter {
	if m.meters[s] == nil {
		m.meters[s] = &meter{count: s.count}
	}
	return m.meters[s]
}

func (m *reference) next() int {
	m.serial++
	return m.serial
}

// obstacle is a rule that keeps a request from going now.
type obstacle struct {
	verdict
	index     int
	isBehind  bool // Others wait ahead of it.
	isTooSlow bool // A leaky bucket's delay would be longer than its queue allows.
}

// obstacles returns what keeps t from going.
func (m *reference) obstacles(t *ticket) (found []obstacle) {
	for i, u := range t.rules {
		if u.dryRun {
			continue
		}
		o := obstacle{verdict: m.meter(t.slot(i)).judge(m.now, u, t.need(i)), index: i, isBehind: m.isBehind(t, i)}
		if over := m.excessDelay(t, i); over > 0 && !o.isBehind {
			o.fits, o.isTooSlow, o.wait = false, true, max(o.wait, over)
		}
		if !o.fits || o.isBehind {
			found = append(found, o)
		}
	}
	return found
}

// excessDelay returns by how much a leaky bucket would delay t past the longest wait of the queue of rule i.
func (m *reference) excessDelay(t *ticket, i int) time.Duration {
	u, meter := t.rules[i], m.meter(t.slot(i))
	if u.algorithm != leakyBucket || !u.isQueued() || u.cost == 0 {
		return 0
	}
	left := max(t.arrived+u.queue.maxWait-m.now, 0)
	over := max(meter.emptyAt-m.now, 0) + time.Duration(t.need(i)-u.cost)*u.interval() - left
	if time.Duration(t.need(i)-u.cost)*u.interval() > left {
		m.doubt = "a request's own earlier slots make its delay too long" // No wait would help.
	}
	if over > 0 && meter.without(m.now, estimated).emptyAt != meter.emptyAt {
		m.doubt = "open charges make a delay too long" // The laws allow both a wait and a refusal.
	}
	return over
}

func (m *reference) arrive(r *request) {
	if m.followsRefusals {
		m.followArrival(r)
		return
	}
	t := &ticket{request: r, phase: waiting}
	m.tickets = append(m.tickets, t)
	switch obstacles := m.obstacles(t); {
	case len(obstacles) > 0:
		m.waitOrRefuse(t, obstacles)
	case r.losesRace:
		m.tally["lost race"]++
		t.phase, t.retryAfter = refused, lostRaceWait
	default:
		m.admit(t)
	}
}

// refuse ends t with the longest of the waits, and starts the bans that it has earned.
func (m *reference) refuse(t *ticket, obstacles []obstacle) {
	t.phase = refused
	for _, o := range obstacles {
		t.retryAfter = max(t.retryAfter, o.wait)
		if s := t.slot(o.index); o.earnsBan {
			m.tally["ban"]++
			m.meter(s).bannedUntil = m.now + s.ban
		} else if o.cause != final {
			m.tally["refused by open charges"]++
		}
	}
	if slices.ContainsFunc(obstacles, func(o obstacle) bool { return o.isBehind }) {
		t.retryAfter = 0
	}
}

// admit charges t, which fits, and starts it or its delay.
func (m *reference) admit(t *ticket) {
	var delay time.Duration
	for i, u := range t.rules {
		s, meter := t.slot(i), m.meter(t.slot(i))
		if u.dryRun && (t.enforces(s) || !meter.judge(m.now, u, u.cost).fits) {
			continue
		}
		h := &hold{rule: u, slot: s, id: m.next()}
		t.holds = slices.Insert(t.holds, 0, h)
		if u.cost == 0 {
			continue
		}
		if u.algorithm == leakyBucket && !u.dryRun && !t.isDirect {
			delay = max(delay, meter.emptyAt-m.now)
		}
		meter.add(charge{id: h.id, at: m.now, units: u.cost, open: t.openness(u)})
		h.isOpen = t.openness(u) != final
	}
	if delay == 0 {
		t.phase = running
		return
	}
	m.tally["delayed"]++
	t.startsAt = m.now + delay
}

func (r *request) openness(u rule) openness {
	switch {
	case r.isDirect || u.algorithm == inFlight:
		return final
	case u.refund:
		return refundable
	case u.estimate:
		return estimated
	}
	return final
}

// replace makes h final at cost, unless it has been settled before.
func (m *reference) replace(h *hold, cost int64) {
	if h.isSettled {
		return
	}
	meter := m.meter(h.slot)
	c := meter.find(h.id)
	if c != nil {
		c.open = final
	}
	switch {
	case cost > h.cost:
		meter.add(charge{id: m.next(), at: m.now, units: cost - h.cost})
	case cost < h.cost && c != nil:
		meter.refund(m.now, c, h.cost-cost)
	}
	if cost != h.cost {
		meter.chargedAt = m.now
	}
	if cost != h.cost || h.isOpen {
		m.changed = append(m.changed, h.slot)
	}
	h.isSettled = true
}

// giveBack undoes the charges of a request that will not be served.
func (m *reference) giveBack(t *ticket) {
	for _, h := range t.holds {
		m.replace(h, 0)
	}
}

func (m *reference) settle(r *request, cost int64) {
	for _, h := range m.tickets[r.id].holds {
		if h.algorithm == inFlight && r.isDirect {
			m.replace(h, 0)
		} else if r.isSettledBy(h.rule) {
			m.replace(h, cost)
		}
	}
}

func (m *reference) end(r *request) {
	t := m.tickets[r.id]
	t.phase = ended
	for _, h := range t.holds {
		if h.algorithm == inFlight || h.refund && r.succeeded {
			m.replace(h, 0)
		} else {
			m.replace(h, h.cost)
		}
	}
}

func (m *reference) cancel(r *request) {
	t := m.tickets[r.id]
	m.leave(t)
	m.giveBack(t)
	t.phase, t.startsAt = cancelled, 0
}

func (m *reference) reset(s slot) {
	delete(m.meters, s)
	m.changed = append(m.changed, s)
}

// proceed does all that follows from an event, or from the time being now.
func (m *reference) proceed() {
	m.serveLines()
	m.changed = nil
	open := map[slot]int{}
	for _, t := range m.tickets {
		if t.startsAt != 0 && t.startsAt <= m.now {
			t.phase, t.startsAt = running, 0
		}
		for _, h := range t.holds {
			if h.isOpen && !h.isSettled {
				open[h.slot]++
			}
		}
	}
	for s, meter := range m.meters {
		if open[s] > maxRemembered || meter.refunds > maxRemembered {
			m.doubt = "more charges than a store remembers"
		}
	}
}

// nextChange returns the next time at which something happens by itself, or limit if that is sooner.
func (m *reference) nextChange(limit time.Duration) time.Duration {
	for _, t := range m.tickets {
		if t.startsAt != 0 {
			limit = min(limit, t.startsAt)
		}
	}
	for _, t := range m.waiters {
		limit = min(limit, max(t.deadline, m.now+1))
		for i, u := range t.rules {
			if t.wasFirst && t.slot(i) == t.line && u.algorithm != inFlight && !u.dryRun {
				if wait := m.meter(t.line).until(m.now, u.capacity()-t.need(i)); wait > 0 {
					limit = min(limit, m.now+wait)
				}
			}
		}
	}
	return limit
}
