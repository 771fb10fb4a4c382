package engine

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file lets a running request spend bit by bit.
//
// Spending draws on the units that its tab holds. When those run out it tops them up with another open
// charge, which is larger than it needs, so that most calls stay in the process. So only the newest
// top-up can have unspent units.

const (
	// A top-up is twice the last, or is good for so many calls if that is more.
	callsInTopUp = 16
	// But it takes at most one part in so many of what remains, and leaves the rest to others.
	shareOfRemaining = 4
	// A bucket or a log starts to forget units when they are charged. So they are used within this share
	// of its time to recover, or within leastLife.
	shareOfRecovery, leastLife = 100, 100 * time.Millisecond
	// Past maxTopUps the oldest becomes final, and can no longer be refunded.
	maxTopUps = 128
)

// Spend spends cost on all the tabs or on none, and never waits. It returns the tightest decision.
// Callers that share tabs must give them in the same order.
func Spend(ctx context.Context, tabs []*Tab, cost int64) (algo.Decision, error) {
	isEnded := false
	for _, t := range tabs {
		t.mu.Lock()
		isEnded = isEnded || t.isEnded && !t.isDryRun
	}
	defer unlockAll(tabs)
	if isEnded {
		return algo.Decision{}, ErrSettled
	}
	var short []*Tab
	for _, t := range tabs {
		if err := t.catchUp(ctx); err != nil {
			return algo.Decision{}, err
		}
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
		d := algo.Decision{Allowed: true, Limit: t.last.Limit, Remaining: t.last.Remaining + t.unspent(), ResetAfter: t.last.ResetAfter}
		if !t.isDryRun && (isFirst || d.Tighter(&tightest)) {
			tightest, isFirst = d, false
		}
	}
	return tightest, nil
}

// unlockAll unlocks every tab, even if the report of one panics.
func unlockAll(tabs []*Tab) {
	if len(tabs) > 0 {
		defer unlockAll(tabs[1:])
		tabs[0].unlock()
	}
}

func (t *Tab) unspent() int64 { return t.held + t.paid - t.spent }

// catchUp brings the tab to now, and gives back the units that have lapsed.
func (t *Tab) catchUp(ctx context.Context) error {
	if !t.hasSpent {
		t.hasSpent, t.spent = true, 0
	}
	if t.first.count == nil {
		return nil
	}
	now := store.Now(t.first.count.Clock)
	t.last.ResetAfter, t.lastAt = max(t.last.ResetAfter-time.Duration(now-t.lastAt), 0), now
	lapsed := t.unspent()
	if t.useBy == 0 || now < t.useBy || lapsed <= 0 || len(t.topUps) == 0 {
		return nil
	}
	newest := t.topUps[len(t.topUps)-1]
	lapsed = min(lapsed, newest.cost)
	if _, err := t.settleTopUp(ctx, newest, newest.cost-lapsed); err != nil {
		return err
	}
	newest.reopen(newest.cost - lapsed)
	t.held, t.last.Remaining = t.held-lapsed, t.last.Remaining+lapsed
	return nil
}

// extra returns how many units beyond its need the tab asks for.
func (t *Tab) extra(cost, need int64) int64 {
	newest := &t.first
	if n := len(t.topUps); n > 0 {
		newest = t.topUps[n-1]
	}
	wish := max(wide.MulDiv(newest.cost, 2, 1), wide.MulDiv(cost, callsInTopUp, 1))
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
			ops[i].Headroom, ops[i].Holds, hasExtra = t.headroom, t.openUnits(), hasExtra || extra > 0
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

// openUnits returns how many of the key's open units are the tab's.
func (t *Tab) openUnits() int64 {
	units := t.first.open.Units(t.first.units).All
	for _, p := range t.topUps {
		units += p.open.Units(p.units).All
	}
	return units
}

// add takes in the top-up that op has been charged.
func (t *Tab) add(ctx context.Context, op *Op) {
	if len(t.topUps) == maxTopUps {
		oldest := t.topUps[0]
		oldest.leave(ctx, t.note)
		t.topUps, t.held, t.paid = t.topUps[1:], t.held-oldest.cost, t.paid+oldest.cost
	}
	p := new(part)
	p.hold(op)
	t.topUps, t.held = append(t.topUps, p), t.held+p.cost
	t.last, t.lastAt, t.useBy = op.Decision, op.At, useBy(op)
}

// useBy returns when the units that op has been charged lapse, or 0 if that is not known. In a window
// they count alike until its end.
func useBy(op *Op) int64 {
	switch {
	case !op.HasAlgorithm():
		return 0
	case op.Limit.Kind == algo.FixedWindow || op.Limit.Kind == algo.SlidingCounter:
		_, end := op.Limit.WindowOf(op.At + op.Lead)
		return end - op.Lead
	}
	return op.At + max(op.Limit.Recovery/shareOfRecovery, int64(leastLife))
}
