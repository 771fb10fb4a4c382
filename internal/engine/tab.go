package engine

import (
	"cmp"
	"context"
	"sync"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file keeps what a running request owes one limit, and settles that.

// Tab is a request's charges to one limit: the one that admitted it, and those that [Spend] has added.
// It is safe for concurrent use, and must not be copied.
type Tab struct {
	mu     sync.Mutex
	first  part
	topUps []*part // oldest first; none is settled
	// held is the sum of the charges that are not settled, and paid of those that are.
	held, paid, spent int64
	hasSpent, isEnded bool
	isDryRun          bool
	headroom          int

	// last is the store's latest admission.
	last   algo.Decision
	lastAt int64
	// useBy is when the unspent units of the newest top-up lapse. It is 0 if they never do.
	useBy int64

	// Report, if set, is told by how much each charge that becomes final has changed the request's cost.
	// The tab is locked meanwhile.
	Report func(delta int64, reading store.Reading)
}

// part is one of a tab's charges.
type part struct {
	Charge
	// told is the cost that the observer has heard of. isTold is set once it has heard that the charge is final.
	told   int64
	isTold bool
	// used is the key's usage just after the charge, as its decision told it.
	used int64
}

// hold makes the zero part p that of op, which has been admitted.
func (p *part) hold(op *Op) {
	p.Hold(op)
	p.used = op.Decision.Limit - op.Remaining
}

// Hold makes the zero Tab t that of op, which has been admitted.
func (t *Tab) Hold(op *Op) {
	t.first.hold(op)
	t.held, t.first.told = t.first.cost, t.first.cost
	t.isDryRun, t.headroom, t.last, t.lastAt = op.Optional, op.Headroom, op.Decision, op.At
}

// IsHeld reports whether the units stay in use until they are given back.
func (t *Tab) IsHeld() bool { return t.first.IsHeld() }

// IsOwn reports whether the charges go through a user's limiter, whose errors may hold a key.
func (t *Tab) IsOwn() bool { return t.first.IsOwn() }

// IsDryRun reports whether the limit never refuses.
func (t *Tab) IsDryRun() bool { return t.isDryRun }

// Name returns the limit's name.
func (t *Tab) Name() string {
	if t.first.count == nil {
		return CustomName
	}
	return t.first.count.Name
}

// Settle is [Charge.Settle] for all the charges together.
func (t *Tab) Settle(ctx context.Context, cost int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spent = cost // If this fails for a request that has spent, End tries it again.
	return t.settle(ctx, cost)
}

// settle goes from the newest charge to the oldest, so that an overrun or a refund is the newest's.
// A change that its store will make later is an error, but does not stop the others.
func (t *Tab) settle(ctx context.Context, cost int64) (pending error) {
	for n := len(t.topUps); n > 0; n-- {
		newest := t.topUps[n-1]
		share := max(cost-t.paid-(t.held-newest.cost), 0)
		isMade, err := t.settlePart(ctx, newest, share)
		if !isMade {
			return err
		}
		t.topUps, t.held, t.paid = t.topUps[:n-1], t.held-newest.cost, t.paid+share
		pending = cmp.Or(pending, err)
	}
	isMade, err := t.settlePart(ctx, &t.first, max(cost-t.paid, 0))
	t.isEnded = t.isEnded || isMade
	return cmp.Or(err, pending)
}

// settlePart settles p, and reports whether the store has made the change or will.
func (t *Tab) settlePart(ctx context.Context, p *part, cost int64) (isMade bool, err error) {
	wasPending := store.IsPending(p.failed)
	if cost == p.cost && p != &t.first && p.reading == nil {
		p.close(ctx, true) // It need not wait for that.
	}
	err = p.Settle(ctx, cost)
	isMade = err == nil || store.IsPending(p.failed)
	if isMade && !wasPending {
		t.report(p, cost)
	}
	return isMade, err
}

// report calls t.Report to say that p is final at cost, unless it has said that already.
func (t *Tab) report(p *part, cost int64) {
	if t.Report == nil || p.isTold && p.told == cost {
		return
	}
	delta, reading := cost-p.told, p.takeReading()
	p.told, p.isTold = cost, true
	if !reading.IsTaken { // Its own decision is the best that is known.
		reading.After = p.used + cost - p.cost
		reading.Before = reading.After - cost
	}
	t.Report(delta, reading)
}

// End makes the charges final when the request is over. If it has not been settled, its cost is what it
// has spent. If it has never called Spend, its cost is its estimate, and it can still be settled afterwards.
func (t *Tab) End(ctx context.Context) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hasSpent && !t.isEnded {
		err = t.settle(ctx, t.spent)
	}
	if t.isEnded {
		return err
	}
	t.isEnded = true
	for _, p := range t.topUps {
		t.leave(ctx, p)
	}
	t.leave(ctx, &t.first)
	return err
}

// leave makes p final as it stands.
func (t *Tab) leave(ctx context.Context, p *part) {
	p.Close(ctx)
	t.report(p, p.cost)
}
