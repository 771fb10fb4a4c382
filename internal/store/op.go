package store

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file holds an op, and the steps of deciding one that are the same in every store.

// Openness says whether a charge may come back, and why.
type Openness uint8

// The kinds of charge.
const (
	// Final charges stay.
	Final Openness = iota
	// Provisional charges are estimates, or wait for another store to agree.
	Provisional
	// Refundable charges come back whole if their request succeeds.
	Refundable
)

// Units returns what a charge of cost adds to its key's open units.
func (o Openness) Units(cost int64) algo.OpenUnits {
	switch o {
	case Provisional:
		return algo.OpenUnits{All: cost}
	case Refundable:
		return algo.OpenUnits{All: cost, Refundable: cost}
	}
	return algo.OpenUnits{}
}

// Op is what one request asks of one limit, and the answer.
type Op struct {
	Counter Counter
	Limit   *algo.Limit // the quota in force
	Key     string
	Cost    int64
	// Need is what has to fit. That is Cost, and whatever must be left for others first, such as
	// the request's earlier ops on the same count.
	Need int64
	// Holds is how many of the key's open units are the caller's own. It is no use for it to wait for those.
	Holds    int64
	Headroom int  // the percentage of the limit that must be left
	Optional bool // Its refusal or error does not stop the others.
	Open     Openness
	// IsLenient says that Need is more than the caller has asked for, so that a refusal starts no ban.
	IsLenient bool
	// MayChange says that the charge is likely to be changed, and needs a receipt of its own.
	MayChange bool
	// Measures asks for a Reading. For a charge, a store need not take one if the Decision tells the same.
	Measures bool

	Answer
}

// Answer is what a store says to an op.
type Answer struct {
	algo.Decision
	Charged bool
	// IsPrepaid is set if the units came from a charge that the process had made in advance.
	IsPrepaid bool
	// RefusedBy is the kind of open charge without which a refused op would fit. It is Final if the
	// op would be refused even so.
	RefusedBy Openness
	Order     int64 // of the charge's receipt
	Era       int64 // of the charge's receipt
	At        int64 // the local time that the decision's durations count from
	Lead      int64 // how far the store's time of the decision is ahead of At
	Reading   Reading
	BanLeft   time.Duration
	// Err is why this op has no decision.
	Err error
	// Outage is why the decision did not come from the shared store.
	Outage error
}

// Blocks reports whether op, once decided, stops its request.
func (op *Op) Blocks() bool { return !op.Allowed && !op.Optional }

// FullReceipt identifies the charge that was made.
func (a *Answer) FullReceipt() Receipt {
	receipt := algo.Receipt{Stamp: a.Receipt, Order: a.Order, At: a.At + a.Lead, Era: a.Era}
	return Receipt{Receipt: receipt, InOutage: a.Outage != nil, IsPrepaid: a.IsPrepaid}
}

// Decide answers op from s, and charges it if charge is set and it fits.
// It reports whether s must be saved.
func (op *Op) Decide(s *algo.State, now int64, charge bool) (changed bool) {
	need, cost := op.Need, int64(0)
	if charge {
		need, cost = op.Cost, op.Cost // What the earlier ops charge is in s by now.
	}
	changed = op.Limit.Decide(&op.Decision, s, now, need, cost, algo.Capacity(op.Limit.Burst, op.Headroom))
	op.Charged, op.RefusedBy, op.BanLeft = charge && op.Allowed, Final, 0
	return changed
}

// Judge is Decide for a key with a ledger, which may be nil. If the limit has a ban, it also reports
// whether op earns that: see [Op.Offends].
func (op *Op) Judge(s *algo.State, book *algo.Ledger, now int64, charge, hasBan bool) (changed, offends bool) {
	changed = op.Decide(s, now, charge)
	if op.Allowed {
		return changed, false
	}
	var back algo.OpenUnits
	if book != nil {
		back = op.Limit.Returnable(s, book, now)
		op.Excuse(s, now, back)
	}
	return changed, hasBan && op.Offends(op.Limit.Used(s, now)-back.All)
}

// Excuse corrects the wait of op, which s has refused, to what it would be if the open charges came back.
// They would give back so many units.
func (op *Op) Excuse(s *algo.State, now int64, back algo.OpenUnits) {
	back.All = max(back.All-op.Holds, 0)
	back.Refundable = min(back.Refundable, back.All)
	if back.All == 0 || op.RetryAfter == algo.Never {
		return
	}
	var final algo.Decision
	op.Limit.Decide(&final, s, now, op.Need, 0, op.Decision.Limit+back.All)
	if !final.Allowed {
		op.RetryAfter, op.ResetAfter = final.RetryAfter, final.RetryAfter
		return
	}
	op.BlameOpenCharges(final.Remaining-op.Need, back)
}

// BlameOpenCharges marks a refusal that only open charges cause. If they all came back, the op would
// fit with spare units left.
func (a *Answer) BlameOpenCharges(spare int64, back algo.OpenUnits) {
	a.RefusedBy = Provisional
	if spare >= back.All-back.Refundable {
		a.RefusedBy = Refundable
	}
	a.RetryAfter = min(a.RetryAfter, algo.UnknownWait)
	a.ResetAfter = a.RetryAfter
}

// Offends reports whether op earns a ban: it goes over the whole limit, with so many units of final charges
// in use. A refusal because of headroom earns none, and nor does a cost that could never fit.
func (op *Op) Offends(final int64) bool {
	return !op.IsLenient && op.Need > 0 && op.Need <= op.Limit.Burst && op.Need > op.Limit.Burst-final
}

// ApplyBan refuses op if its key is banned. The state is that of the ban's bucket, which is in use
// for as long as the ban lasts. If start is set and no ban is running, one starts. It reports
// whether the state must be saved.
func (op *Op) ApplyBan(ban *algo.Limit, s *algo.State, now int64, start bool) (changed bool) {
	var d algo.Decision
	cost := int64(0)
	if start {
		cost = ban.Burst
	}
	changed = ban.Decide(&d, s, now, ban.Burst, cost, ban.Burst)
	switch {
	case !d.Allowed:
		op.BanLeft = d.RetryAfter
	case start:
		op.BanLeft = time.Duration(ban.Burst) * time.Microsecond
	default:
		return changed
	}
	op.Refuse(op.BanLeft)
	op.RefusedBy = Final
	return changed
}

// IsNewOverrun reports whether a key can earn a ban. It can unless it has had one and has not been
// charged since. The arguments are the ban's state and the count's time, both as they were stored.
func IsNewOverrun(ban *algo.State, chargedAt int64) bool {
	return ban.Used == 0 || chargedAt >= ban.At+ban.Used*int64(time.Microsecond)
}

// LiftedBan returns the state of a ban that ends now, and that the overrun which earned it cannot earn
// again. It drains at twice the usual rate, so IsNewOverrun sees its end after every charge up to now.
func LiftedBan(now int64) algo.State {
	return algo.State{At: now - int64(time.Microsecond), Used: 2, Rate: 2}
}
