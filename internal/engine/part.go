package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/store"
)

// This file ends one charge of a running request, and tells the request's observer.

// Report is told by how much each charge that becomes final has changed a request's cost. The units were
// charged at the store's time at, which is 0 if that is not known. It may be nil.
type Report func(delta, at int64, reading store.Reading)

// part is one of a request's charges to a limit.
type part struct {
	charge
	// told is the cost that the observer has heard of. isTold is set once it has heard that the charge is final.
	told   int64
	isTold bool
	// used is the key's usage just after the charge, as its decision told it.
	used int64
	lead int64 // how far the store's clock is ahead of the limit's
}

// hold makes the zero part p that of op, which has been charged.
func (p *part) hold(op *Op) {
	p.Hold(op)
	p.used, p.lead = op.Decision.Limit-op.Remaining, op.Lead
}

// holdAdmitted is hold for the op that admitted the request. The observer has heard of its cost.
func (p *part) holdAdmitted(op *Op) {
	p.hold(op)
	p.told = p.cost
}

// End gives the charge of op back if isFree is set, and otherwise makes it final. It is for a charge that the
// handler could not change, and so needs no [Tab]. The charge is final even if a user's limiter panics.
func (op *Op) End(ctx context.Context, isFree bool, report Report) (err error) {
	// A store in the process never fails, so an unwatched refund needs no part.
	if isFree && op.via == nil && report == nil && !op.Count.remote {
		err = op.Counter.Adjust(ctx, store.Change{Limit: op.Limit, Key: op.Key, Receipt: op.FullReceipt(), Delta: -op.Cost, Open: op.Open.Units(op.Cost)})
		op.Count.wake(op.Key)
		return err
	}
	var p part
	p.holdAdmitted(op)
	isMade := false
	defer func() {
		if !isMade && !p.isSettled {
			p.leave(ctx, report)
		}
	}()
	if isFree {
		isMade, err = p.settleAndReport(ctx, 0, report)
	}
	return err
}

// settleAndReport settles p, and reports whether the store has made the change or will.
func (p *part) settleAndReport(ctx context.Context, cost int64, report Report) (isMade bool, err error) {
	wasPending := store.IsPending(p.failed)
	err = p.settle(ctx, cost)
	isMade = err == nil || store.IsPending(p.failed)
	if isMade && !wasPending {
		p.tell(report, cost)
	}
	return isMade, err
}

// leave makes p final as it stands.
func (p *part) leave(ctx context.Context, report Report) {
	p.close(ctx, false)
	p.tell(report, p.cost)
}

// tell reports that p is final at cost, unless it has said that already.
func (p *part) tell(report Report, cost int64) {
	if report == nil || p.isTold && p.told == cost {
		return
	}
	delta, reading := cost-p.told, p.takeReading()
	p.told, p.isTold = cost, true
	if !reading.IsTaken { // Its own decision is the best that is known.
		reading.After = p.used + cost - p.cost
		reading.Before = reading.After - cost
	}
	at := p.receipt.At
	if cost > p.cost && p.count != nil {
		at = store.Now(p.count.clock) + p.lead
	}
	report(delta, at, reading)
}
