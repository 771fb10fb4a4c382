package remote

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file charges a batch of a hot key's units in advance, which is a grant, and hands them out without
// a round trip.
//
// The store must count each unit for at least as long as if it had been charged when it is used.
// A window does, as a unit is used only in the window that it was charged to. A log is charged the used
// units again when their grant is closed. A bucket is also charged what it refills during the grant's
// life, so that the grant's own units cannot drain before they are used.

const (
	// A grant is at most this share of what remains. The store refuses it unless half as much is left.
	shareOfRemaining = 32
	// It is also at most this share of the limit, or else what the limit allows in shareOfTime. That
	// bounds what other servers can be refused because of units that then go unused.
	shareOfLimit, shareOfTime = 1024, 10 * time.Millisecond
	// minGrant is how many calls a grant must be good for, to be worth its two round trips.
	minGrant = 4
	// grantLife is a little shorter than stale, to leave time for giving the unused units back.
	grantLife = stale * 9 / 10
	// pendingFor is how long a close is put off at most, for requests that are not yet decided.
	pendingFor = 5 * time.Second
)

// prepaid is a hot key's grants. It is guarded by the key's lock.
type prepaid struct {
	terms  terms
	size   *algo.Limit
	grants []*grant // oldest first
	relogs []*relog // for a log, oldest first
	// last is the store's latest decision without headroom, as if no grant were charged but the used units.
	last    algo.Decision
	lastAt  int64
	askFrom int64 // It asks for no grant before this time.
	// spentFast is the size of the last grant, if that was used up in under half of its life.
	spentFast int64
	isAsking  bool
}

// grant is units that the store has charged in advance. They are open charges there.
type grant struct {
	op          Op
	receipt     algo.Receipt
	units, used int64
	from, until int64 // by this machine's clock
	timer       *time.Timer
	// pending counts the ops that have units of it, and whose requests other limits may still refuse.
	// A grant that isDue is closed when none is left.
	pending int
	isDue   bool
}

// canPrepay reports whether op may be served from a grant. People bill calendar quotas, a leaky bucket
// cannot take unused slots back, and a charge that may change needs a receipt of its own.
func canPrepay(op *store.Op) bool {
	kind := op.Limit.Kind
	return op.Cost > 0 && op.Need == op.Cost && !op.MayChange && !counterOf(op).isAdjustedBare.Load() && op.Limit.Calendar == nil &&
		kind != algo.LeakyBucket && kind != algo.InFlight
}

// left returns the units that can be handed out now.
func (p *prepaid) left(now int64) (units int64) {
	for _, g := range p.grants {
		if now < g.until {
			units += g.units - g.used
		}
	}
	return units
}

// spend answers op from a grant if it can, and reports whether it has.
func (k *hotKey) spend(op *store.Op, now int64, commit, isAlone bool) bool {
	if len(k.grants) == 0 || !canPrepay(op) || k.terms != termsOf(op) {
		return false
	}
	capacity := algo.Capacity(op.Limit.Burst, op.Headroom)
	remaining := k.last.Remaining - (op.Limit.Burst - capacity)
	i := slices.IndexFunc(k.grants, func(g *grant) bool { return now < g.until && g.units-g.used >= op.Cost })
	// Near its own capacity, an op with headroom needs an exact answer.
	if i < 0 || op.Headroom > 0 && remaining < shareOfRemaining*k.grants[i].op.Cost {
		return false
	}
	g := k.grants[i]
	receipt := g.nextReceipt()
	if commit {
		g.used, k.last.Remaining, remaining = g.used+op.Cost, k.last.Remaining-op.Cost, remaining-op.Cost
		if !isAlone || op.Open != store.Final {
			g.pending++
		}
	}
	op.Answer = store.Answer{Charged: commit, IsPrepaid: true, Order: g.receipt.Order, At: now, Lead: k.terms.counter.store.lead.Load()}
	op.Allowed, op.Decision.Limit, op.Remaining = true, capacity, max(remaining, 0)
	op.ResetAfter, op.Receipt = max(k.last.ResetAfter-time.Duration(now-k.lastAt), 1), receipt
	if newest := k.grants[len(k.grants)-1]; !k.isAsking && (2*newest.used > newest.units || 2*now > newest.from+newest.until) {
		k.ask(op.Cost, now)
	}
	if g.used == g.units {
		if 2*now < g.from+g.until {
			k.spentFast = g.units
		}
		k.closeGrant(g)
	}
	return true
}

// nextReceipt returns the Receipt of the Decision that gets the next units of g. In a bucket they are handed out
// from the grant's end forwards, because the unused ones come off its front.
func (g *grant) nextReceipt() int64 {
	switch g.op.Limit.Kind {
	case algo.TokenBucket:
		return algo.Pack(g.endOfUnused(), g.receipt.Mark)
	case algo.SlidingLog:
		return algo.Pack(g.receipt.Stamp, prepaidMark)
	}
	return algo.Pack(g.receipt.Stamp, g.receipt.Mark)
}

// endOfUnused returns when a bucket has drained all of g but its used units.
func (g *grant) endOfUnused() int64 {
	return g.receipt.Stamp - wide.MulDivUp(g.used, g.op.Limit.Window, g.op.Limit.Quota)
}

// offer records that the store has admitted op, and asks for a grant if one is worth it.
func (k *hotKey) offer(op *store.Op) {
	if k.terms != termsOf(op) && (len(k.grants) > 0 || k.isAsking) {
		return
	}
	k.terms, k.size = termsOf(op), op.Limit
	k.noteAnswer(&op.Answer, op.Limit.Burst-op.Decision.Limit)
	op.Remaining = max(k.last.Remaining-(op.Limit.Burst-op.Decision.Limit), 0)
	if canPrepay(op) && !k.isAsking && k.left(op.At) < op.Cost {
		k.ask(op.Cost, op.At)
	}
}

// noteAnswer keeps a decision of the store. Its Remaining leaves out headroom units, which are added back.
func (p *prepaid) noteAnswer(a *store.Answer, headroom int64) {
	p.last, p.lastAt = a.Decision, a.At
	p.last.Remaining = min(a.Remaining+headroom+p.left(a.At), p.size.Burst)
}

// ask asks the store for a grant, unless it would be too small for calls of this cost.
func (k *hotKey) ask(cost, now int64) {
	live := 0
	for _, g := range k.grants {
		if !g.isDue {
			live++
		}
	}
	if now < k.askFrom || !k.isBusy() || live > 1 {
		return
	}
	l, life, share, refill := k.size, int64(grantLife), k.last.Remaining/shareOfRemaining, int64(0)
	switch l.Kind {
	case algo.TokenBucket:
		life = min(life, l.Span(share/2, 1))
		refill = wide.MulDivUp(life, l.Quota, l.Window)
	case algo.SlidingLog:
		life = min(life, l.Window/2)
	}
	recent := wide.MulDiv(k.unitsBefore+k.units, life, int64(stale)+max(now-k.periodStart, 0))
	most := max(l.Burst/shareOfLimit, wide.MulDiv(int64(shareOfTime), l.Quota, l.Window))
	units := min(max(recent, 2*k.spentFast, minGrant*cost), share-refill, most)
	if units < minGrant*cost || life < int64(time.Millisecond) {
		return
	}
	g := &grant{op: k.terms.counter.op(k.digest, l), units: units - units%cost, from: now, until: now + life}
	g.op.Cost, g.op.Open, g.op.IsLenient = g.units+refill, store.Provisional, true
	g.op.Need = g.op.Cost * shareOfRemaining / 2
	call := g.op.call(Take)
	call.then = func(reply *Reply) { k.receive(g, reply) }
	k.isAsking, k.spentFast = true, 0
	k.terms.counter.store.postLocking(call)
}

// receive handles the store's reply to the request for g, which is nil if there was none.
func (k *hotKey) receive(g *grant, reply *Reply) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := sysclock.Now()
	k.isAsking = false
	if reply == nil || reply.Status != Done || !reply.Results[0].Charged {
		k.askFrom = now + int64(stale)/4
		k.closeGrants() // The key may be banned, or nearly spent.
		return
	}
	answer, l := &reply.Results[0].Answer, g.op.Limit
	g.receipt = answer.FullReceipt().Unpacked()
	if l.Kind == algo.FixedWindow || l.Kind == algo.SlidingCounter {
		// The store charged it no sooner than it was asked, so this errs on the early side.
		g.until = min(g.until, g.from+roundUp(g.receipt.At+1, l.Window)-g.receipt.At)
	}
	if k.changedAt >= g.from { // A reset may have come after it.
		g.until = g.from
	}
	k.grants = append(k.grants, g)
	k.noteAnswer(answer, g.op.Cost-g.units)
	if now >= g.until {
		k.askFrom = now + int64(stale) // The store is too far away for so short a life.
	}
	g.timer = time.AfterFunc(time.Duration(g.until-now), func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if g.isDue && sysclock.Now()-g.from >= int64(pendingFor) {
			g.pending = 0
		}
		k.closeGrant(g)
	})
}

// giveBack returns units to the grant with that order. If wasPending is set, the op no longer keeps it open.
// It reports false if the grant has been closed. It may be called on nil.
func (k *hotKey) giveBack(order, units int64, wasPending bool) bool {
	if k == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	i := slices.IndexFunc(k.grants, func(g *grant) bool { return g.receipt.Order == order })
	if i < 0 {
		return false
	}
	g := k.grants[i]
	k.returnTo(g, units)
	if wasPending {
		g.pending--
	}
	if g.isDue && g.pending == 0 {
		k.closeGrant(g)
	}
	return true
}

// returnTo makes units of g unused again.
func (p *prepaid) returnTo(g *grant, units int64) {
	units = min(units, g.used)
	g.used, p.last.Remaining = g.used-units, p.last.Remaining+units
}

func (k *hotKey) closeGrants() { k.grants = slices.DeleteFunc(k.grants, k.close) }

// closeGrant does nothing if g has been closed already.
func (k *hotKey) closeGrant(g *grant) {
	k.grants = slices.DeleteFunc(k.grants, func(other *grant) bool { return other == g && k.close(g) })
}

// close gives back what is unused of g. It reports false if that has to wait for pending ops.
func (k *hotKey) close(g *grant) bool {
	if g.pending > 0 {
		g.isDue, g.until = true, 0
		g.timer.Reset(pendingFor)
		return false
	}
	g.timer.Stop()
	s, charged, receipt := g.op.counter.store, g.op.Cost, g.receipt
	refund := charged - g.used
	switch g.op.Limit.Kind {
	case algo.TokenBucket: // The used units are the last to drain.
		receipt.Stamp = g.endOfUnused()
	case algo.SlidingLog:
		refund = charged
		if g.used > 0 {
			k.relogUsed(g)
		}
	}
	s.postLocking(g.op.adjustment(receipt, -refund, g.op.Open.Units(charged)))
	return true
}

func (s *Store) postLocking(call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.post(call, true)
}
