package modeltest

import (
	"net/http"
	"slices"
	"time"
)

// This file draws the events of a run, and gives each to the library and then to the reference.

// step makes one random event happen.
func (r *run) step(i int) {
	arrivals, endings := 45, 22
	if r.isCrowd { // The key fills up, and then most of its charges come back in any order.
		arrivals, endings = 90, 4
		if i/60%2 == 1 {
			arrivals, endings = 15, 78
		}
	}
	live, waiters := r.inPhase(running), r.inPhase(waiting)
	switch n := r.IntN(100); {
	case n < arrivals:
		r.arrive()
	case n < arrivals+endings && len(live) > 0:
		r.finish(pick(r.dice, live...))
	case r.chance(15) && len(waiters) > 0:
		r.cancel(pick(r.dice, waiters...))
	case r.chance(5) && !r.isCrowd && !r.isDisturbed:
		r.reset(pick(r.dice, r.slots...))
	default:
		r.pass(r.drawSpan())
	}
}

func (r *run) drawSpan() time.Duration {
	window := pick(r.dice, r.counts...).window
	if r.isCrowd {
		window /= 10
	} else if wait := r.lastRetryAfter.Truncate(time.Millisecond); wait > time.Millisecond && wait < never/2 && r.chance(15) {
		return wait - pick(r.dice, 0, time.Millisecond)
	}
	return pick(r.dice, window/60, window/60, window/12, window/12, window/6, window/3, window, time.Duration(1+r.IntN(999))*time.Millisecond)
}

func (r *run) arrive() {
	q := &request{route: r.IntN(len(r.routes)), server: r.IntN(r.servers), caller: pick(r.dice, r.callers[0], pick(r.dice, r.callers...))}
	q.rules = r.routes[q.route]
	// Outside a bubble nothing may sleep, so a leaky bucket's delay is left to the caller of Reserve.
	if !r.isCrowd && r.chance(12) || q.mayBeDelayed() && r.system.clock != nil {
		u := pick(r.dice, q.rules...)
		u.headroom, u.refund, u.estimate, u.dryRun = 0, false, false, false
		if u.algorithm != inFlight {
			u.cost = min(u.cost, u.size) // The reference does not cap estimates.
		}
		if u.algorithm == leakyBucket {
			u.queue = terms{} // Reserve would not tell how much of its wait was the delay.
		}
		q.rules, q.isDirect = []rule{u}, true
	} else if !r.hasQueues && r.refundWait == (terms{}) && !slices.ContainsFunc(q.rules, func(u rule) bool { return u.ban > 0 }) {
		q.losesRace = r.chance(10)
	}
	r.start(q)
	r.follow(func() { r.reference.arrive(q) })
}

func (r *run) start(q *request) {
	q.id, q.arrived, q.metFault = len(r.requests), r.system.now(), r.isDisturbed
	r.requests = append(r.requests, q)
	r.logf("%v arrives", q)
	r.system.arrive(q)
}

// finish settles q or ends it. Settling also ends a reservation.
func (r *run) finish(q *request) {
	if !q.isDirect && (!slices.ContainsFunc(q.rules, q.isSettledBy) || r.chance(50)) {
		r.end(q, pick(r.dice, order{status: http.StatusOK}, order{status: http.StatusOK}, order{status: http.StatusOK},
			order{status: http.StatusUnauthorized}, order{panics: true}))
		return
	}
	cost := pick[int64](r.dice, 0, 0, 1, 1, 2, 4)
	for _, u := range q.rules {
		// The reference knows a debt of up to one quota at a time, and only where all plans pay it off alike.
		if q.isSettledBy(u) && len(u.sizes) > 1 && !u.isBucket() {
			cost = min(cost, u.cost)
		} else if q.isSettledBy(u) {
			cost = min(cost, u.cost+u.quota)
		}
	}
	if !q.isSettled {
		q.isSettled, q.settledAt = true, cost
	}
	r.logf("#%d settles at %d", q.id, cost)
	r.system.tell(q, order{cost: cost})
	r.follow(func() {
		r.reference.settle(q, cost)
		if q.isDirect {
			r.reference.end(q)
		}
	})
}

func (r *run) end(q *request, o order) {
	q.succeeded = o.status == http.StatusOK
	r.logf("#%d ends with %+v", q.id, o)
	r.system.tell(q, o)
	r.follow(func() { r.reference.end(q) })
}

func (r *run) cancel(q *request) {
	r.logf("#%d is cancelled", q.id)
	r.system.cancel(q)
	r.follow(func() { r.reference.cancel(q) })
}

func (r *run) reset(s slot) {
	r.logf("%s/%s is reset", s.name, s.key)
	r.resetAt[s] = r.system.now()
	r.system.reset(s, r.IntN(r.servers))
	r.follow(func() { r.reference.reset(s) })
}

// pass lets time go by. It stops to compare whenever the library or the reference does something.
func (r *run) pass(span time.Duration) {
	for until := r.system.now() + span; r.system.now() < until; {
		stop := until
		if r.reference.doubt == "" {
			stop = r.reference.nextChange(until)
		}
		r.system.sleep(stop)
		r.logf("time has passed")
		r.follow(func() {})
	}
}

// drain ends every request.
func (r *run) drain() {
	for _, q := range slices.Backward(r.requests) {
		if q.seen.phase == waiting {
			r.cancel(q)
		}
	}
	for live := r.inPhase(running); len(live) > 0; live = r.inPhase(running) {
		r.finish(pick(r.dice, live...))
	}
}
