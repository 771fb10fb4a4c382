package modeltest

import (
	"cmp"
	"slices"
	"time"
)

// This file holds what must be true in whichever order goroutines run. It looks only at what the
// library was seen to do, so it goes on after the reference has lost track.

// kept returns how much of a rule's charge a request that has run is sure to have used.
func (r *request) kept(u rule) int64 {
	switch {
	case u.dryRun, u.algorithm == inFlight && r.seen.phase == ended:
		return 0
	case r.isSettled && r.isSettledBy(u):
		return min(u.cost, r.settledAt)
	case u.refund && r.succeeded:
		return 0
	}
	return u.cost
}

// checkNeverTooMany is law 1: what has been kept since the last reset would have fitted by itself.
func (r *run) checkNeverTooMany(s slot) {
	var charges []charge
	for _, q := range r.requests {
		for i, u := range q.rules {
			if q.seen.chargedAt > r.resetAt[s] && q.slot(i) == s && q.kept(u) > 0 {
				charges = append(charges, charge{id: q.id, at: q.seen.chargedAt, units: q.kept(u)})
			}
		}
	}
	slices.SortStableFunc(charges, func(a, b charge) int { return cmp.Compare(a.at, b.at) })
	alone := &meter{count: s.count}
	for _, c := range charges {
		alone.add(c)
		if used := alone.usage(c.at); used > s.largest() {
			r.failf("too many: with #%d, %d units of %s/%s are in use", c.id, used, s.name, s.key)
		}
	}
}

// checkWaiters fails if a request has waited too long, has been overtaken by its twin, or could go.
func (r *run) checkWaiters() {
	waiters := r.inPhase(waiting)
	for _, q := range waiters {
		var longest, delay time.Duration
		for _, u := range q.rules {
			longest = max(longest, u.queue.maxWait, r.refundWait.maxWait)
			if u.algorithm == leakyBucket && !u.isQueued() { // A queue's longest wait includes the delay.
				delay = max(delay, time.Duration(u.size)*u.interval())
			}
		}
		if waited := r.system.now() - q.arrived; waited > longest+delay {
			r.failf("%v has waited for %v", q, waited)
		}
		// A rule with neither a queue nor a refund may take what is free, whoever waits.
		keepsOrder := !q.mayBeDelayed() && !slices.ContainsFunc(q.rules, func(u rule) bool {
			return !u.dryRun && !u.isQueued() && !u.refund && r.refundWait != terms{}
		})
		for _, later := range r.requests[q.id+1:] {
			isTwin := later.caller == q.caller && later.isDirect == q.isDirect && slices.Equal(later.rules, q.rules)
			if keepsOrder && isTwin && later.seen.chargedAt != 0 {
				r.failf("%v has overtaken %v", later, q)
			}
		}
	}

	// A waiter has a reason to wait if it does not fit, or if it may be behind one that has a reason.
	idle := slices.DeleteFunc(slices.Clone(waiters), func(q *request) bool { return q.mayBeDelayed() || !r.fits(q) })
	for range waiters {
		busy := slices.DeleteFunc(slices.Clone(waiters), func(q *request) bool { return slices.Contains(idle, q) })
		idle = slices.DeleteFunc(idle, func(q *request) bool { return slices.ContainsFunc(busy, q.sharesSlot) })
	}
	if len(idle) > 0 {
		r.failf("%v wait although all of them fit", idle)
	}
}

func (r *run) fits(q *request) bool {
	for i, u := range q.rules {
		d := r.system.take(q.slot(i), u.size, q.server, 0)
		if !u.dryRun && (!d.Allowed || d.Remaining-(u.size-u.capacity()) < q.need(i)) {
			return false
		}
	}
	return true
}

// checkNothingLeaked is called once every request has ended. No unit may be in flight, no charge
// may be open, and no place in a line may be taken.
func (r *run) checkNothingLeaked() {
	for _, s := range r.slots {
		if s.ban > 0 {
			continue
		}
		// An open charge would make the wait too short.
		d := r.system.take(s, s.largest(), 0, s.largest())
		if !d.Allowed && s.algorithm != inFlight {
			r.system.sleep(r.system.now() + d.RetryAfter)
			d = r.system.take(s, s.largest(), 0, s.largest())
		}
		if !d.Allowed {
			r.failf("%s/%s is not restored when it should be: %+v", s.name, s.key, d)
		}
	}
	for i, route := range r.routes {
		for _, caller := range r.callers {
			q := &request{route: i, caller: caller, rules: route}
			if !r.hasQueues || q.mayBeDelayed() {
				continue
			}
			for _, s := range r.slots {
				r.system.reset(s, 0)
			}
			shouldRun := r.fits(q)
			r.start(q)
			q.seen = r.system.outcome(q)
			if q.seen.phase == waiting || shouldRun && q.seen.phase != running {
				r.failf("%v is %s, although it is alone", q, q.seen.phase)
			}
			if q.seen.phase == running {
				r.system.tell(q, order{panics: true})
			}
		}
	}
}
