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

	report Report // It is called with the tab locked.
	// untold is what report has yet to hear, oldest first. Report is the user's code and may panic, so it is
	// called only once all charges have been changed, and the tab says so.
	untold []news
	lone   [1]news // spares most requests an allocation
}

// news holds the arguments of one call of a [Report].
type news struct {
	delta, at int64
	reading   store.Reading
}

// note is the Report of the tab's parts. It keeps their news for [Tab.unlock].
func (t *Tab) note(delta, at int64, reading store.Reading) {
	if t.report == nil {
		return
	}
	if len(t.untold) == 0 {
		t.untold = t.lone[:0]
	}
	t.untold = append(t.untold, news{delta, at, reading})
}

// tell reports the untold news. If the report panics, the rest is still told.
func (t *Tab) tell() {
	if len(t.untold) == 0 {
		return
	}
	oldest := t.untold[0]
	t.untold = t.untold[1:]
	defer t.tell()
	t.report(oldest.delta, oldest.at, oldest.reading)
}

// unlock reports the untold news, and unlocks the tab even if that panics.
func (t *Tab) unlock() {
	defer t.mu.Unlock()
	t.tell()
}

// Hold makes the zero Tab t that of op, which has been admitted.
func (t *Tab) Hold(op *Op, report Report) {
	t.first.holdAdmitted(op)
	t.held, t.report = t.first.cost, report
	t.isDryRun, t.headroom, t.last, t.lastAt = op.Optional, op.Headroom, op.Decision, op.At
}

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
	defer t.unlock()
	t.spent = cost // If this fails for a request that has spent, End tries it again.
	return t.settle(ctx, cost)
}

// settle goes from the newest charge to the oldest, so that an overrun or a refund is the newest's.
// A change that its store will make later is an error, but does not stop the others.
func (t *Tab) settle(ctx context.Context, cost int64) (pending error) {
	for n := len(t.topUps); n > 0; n-- {
		newest := t.topUps[n-1]
		share := max(cost-t.paid-(t.held-newest.cost), 0)
		isMade, err := t.settleTopUp(ctx, newest, share)
		if !isMade {
			return err
		}
		t.topUps, t.held, t.paid = t.topUps[:n-1], t.held-newest.cost, t.paid+share
		pending = cmp.Or(pending, err)
	}
	isMade, err := t.first.settleAndReport(ctx, max(cost-t.paid, 0), t.note)
	t.isEnded = t.isEnded || isMade
	return cmp.Or(err, pending)
}

// settleTopUp is [part.settleAndReport] for a top-up.
func (t *Tab) settleTopUp(ctx context.Context, p *part, cost int64) (isMade bool, err error) {
	if cost == p.cost && p.reading == nil {
		p.close(ctx, true) // It need not wait for that.
	}
	return p.settleAndReport(ctx, cost, t.note)
}

// End makes the charges final when the request is over. If it has not been settled, its cost is what it
// has spent. If it has never called Spend, its cost is its estimate, and it can still be settled afterwards.
func (t *Tab) End(ctx context.Context) (err error) {
	t.mu.Lock()
	defer t.unlock()
	if t.hasSpent && !t.isEnded {
		err = t.settle(ctx, t.spent)
	}
	if t.isEnded {
		return err
	}
	t.isEnded = true
	for _, p := range t.topUps {
		p.leave(ctx, t.note)
	}
	t.first.leave(ctx, t.note)
	return err
}
