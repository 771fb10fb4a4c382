package engine

import (
	"context"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file keeps what a running request owes one limit, while it spends bit by bit.
//
// Spending draws on the units that the request holds. When those run out it tops them up with another
// open charge, which is larger than it needs, so that most calls stay in the process.

const (
	// A top-up doubles what is held, or is good for so many calls if that is more.
	callsInTopUp = 16
	// But it leaves to others all except this share of what remains.
	shareOfRemaining = 4
	// Past maxTopUps the oldest becomes final, and can no longer be refunded.
	maxTopUps = 128
)

// Tab is a request's charges to one limit. It is safe for concurrent use, and must not be copied.
type Tab struct {
	mu     sync.Mutex
	first  Charge
	topUps []*Charge // oldest first; none is settled
	// held is the sum of the charges that are not settled, and paid of those that are.
	held, paid, spent int64
	hasSpent, isEnded bool
	isDryRun          bool
	headroom          int

	// last is the store's latest admission.
	last   algo.Decision
	lastAt int64

	// Report, if set, is told by how much each settled or closed charge has changed what the request
	// was admitted for. The tab is locked meanwhile.
	Report func(delta int64, reading store.Reading)
}

// Hold makes the zero Tab t that of op, which has been admitted.
func (t *Tab) Hold(op *Op) {
	t.first.Hold(op)
	t.held, t.isDryRun, t.headroom = t.first.cost, op.Optional, op.Headroom
	t.last, t.lastAt = op.Decision, op.At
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
	return t.settle(ctx, cost)
}

// settle goes from the newest charge to the oldest, so that an overrun or a refund is the newest's.
func (t *Tab) settle(ctx context.Context, cost int64) error {
	for n := len(t.topUps); n > 0; n-- {
		newest := t.topUps[n-1]
		if err := t.settleTopUp(ctx, newest, max(cost-t.paid-(t.held-newest.cost), 0)); err != nil {
			return err
		}
		t.topUps = t.topUps[:n-1]
	}
	share := max(cost-t.paid, 0)
	err := t.first.Settle(ctx, share)
	if err == nil {
		t.isEnded = true
		t.report(&t.first, share-t.first.cost, share)
	}
	return err
}

func (t *Tab) settleTopUp(ctx context.Context, c *Charge, cost int64) error {
	if cost == c.cost {
		c.close(ctx, c.reading == nil)
	} else if err := c.Settle(ctx, cost); err != nil {
		return err
	}
	t.held, t.paid = t.held-c.cost, t.paid+cost
	t.report(c, cost, cost)
	return nil
}

// report tells of c, which has become final at cost.
func (t *Tab) report(c *Charge, delta, cost int64) {
	if t.Report == nil {
		return
	}
	reading := c.takeReading()
	if !reading.IsTaken {
		reading.After = t.last.Limit - t.last.Remaining + delta
		reading.Before = reading.After - cost
	}
	t.Report(delta, reading)
}

// End is for when the request is over. Unless it has been settled, what it has spent is its cost, or if
// it has not tried to spend, its estimate. In that last case it can still be settled afterwards.
func (t *Tab) End(ctx context.Context) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isEnded {
		return nil
	}
	t.isEnded = true
	if t.hasSpent {
		err = t.settle(ctx, t.spent)
	}
	if !t.hasSpent || err != nil {
		for _, c := range t.topUps {
			c.Close(ctx)
		}
		t.first.Close(ctx)
	}
	if !t.hasSpent {
		t.report(&t.first, 0, t.first.cost)
	}
	return err
}

// Spend spends cost on all the tabs or on none, and never waits. It returns the tightest decision.
// Callers that share tabs must give them in the same order.
func Spend(ctx context.Context, tabs []*Tab, cost int64) (algo.Decision, error) {
	for _, t := range tabs {
		t.mu.Lock()
	}
	defer func() {
		for _, t := range tabs {
			t.mu.Unlock()
		}
	}()
	var short []*Tab
	for _, t := range tabs {
		if t.isEnded && !t.isDryRun {
			return algo.Decision{}, ErrSettled
		}
		t.hasSpent = true
		if !t.isDryRun && cost > t.unspent() {
			short = append(short, t)
		}
	}
	if len(short) > 0 {
		if d, err := topUp(ctx, short, cost); err != nil || !d.Allowed {
			return d, err
		}
	}
	tightest, isFirst := algo.Decision{Allowed: true}, true
	for _, t := range tabs {
		t.spent = wide.Add(t.spent, cost)
		if d := t.decision(); !t.isDryRun && (isFirst || d.Tighter(&tightest)) {
			tightest, isFirst = d, false
		}
	}
	return tightest, nil
}

func (t *Tab) unspent() int64 { return t.held + t.paid - t.spent }

// decision is the store's latest, as if only what has been spent were charged.
func (t *Tab) decision() algo.Decision {
	d := algo.Decision{Allowed: true, Limit: t.last.Limit, Remaining: t.last.Remaining + t.unspent(), ResetAfter: t.last.ResetAfter}
	if count := t.first.count; count != nil {
		d.ResetAfter = max(d.ResetAfter-time.Duration(store.Now(count.Clock)-t.lastAt), 0)
	}
	return d
}

// extra returns how many units beyond its need the tab asks for.
func (t *Tab) extra(cost, need int64) int64 {
	wish := max(t.held+t.paid, wide.MulDiv(cost, callsInTopUp, 1))
	return max(min(wish, t.last.Remaining/shareOfRemaining)-need, 0)
}

// topUp gets the tabs enough units for cost. It asks for more first, and if that is refused for just enough.
func topUp(ctx context.Context, tabs []*Tab, cost int64) (algo.Decision, error) {
	r := singles.Get().(*Request)
	defer singles.Put(r)
	defer r.End()
	for isGenerous := true; ; isGenerous = false {
		r.End()
		ops, hasExtra := r.Start(len(tabs)), false
		for i, t := range tabs {
			need, extra := cost-t.unspent(), int64(0)
			if isGenerous {
				extra = t.extra(cost, need)
			}
			t.first.askAgain(&ops[i], need+extra)
			ops[i].Headroom, hasExtra = t.headroom, hasExtra || extra > 0
		}
		r.KeepsDelay = true
		if _, err := r.Decide(ctx); err != nil {
			return algo.Decision{}, err
		}
		d := ops.Tightest().Decision
		if d.Allowed {
			for i, t := range tabs {
				t.add(ctx, &ops[i])
			}
		}
		if d.Allowed || !hasExtra {
			return d, nil
		}
	}
}

// add takes in the top-up that op has been charged.
func (t *Tab) add(ctx context.Context, op *Op) {
	if len(t.topUps) == maxTopUps {
		_ = t.settleTopUp(ctx, t.topUps[0], t.topUps[0].cost) // A close does not fail.
		t.topUps = t.topUps[1:]
	}
	c := new(Charge)
	c.Hold(op)
	t.topUps, t.held, t.last, t.lastAt = append(t.topUps, c), t.held+c.cost, op.Decision, op.At
}
