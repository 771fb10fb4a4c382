package algo

// This file records a key's open charges, refunds and resets, so that a refund gives back only its own units.

import (
	"math"
	"slices"
)

// MaxLedgerEntries bounds each list of a Ledger. Past it, neighbouring entries are joined.
const MaxLedgerEntries = 32

// Ledger is what a store remembers about a key's single charges, beside the State that sums them up.
// Most keys have none, and the zero Ledger stands for that.
type Ledger struct {
	// Open holds the charges that may still come back, oldest first.
	Open []OpenCharges
	// Refunds are those of a bucket that later refunds must allow for, and its resets, oldest first.
	Refunds []Refund
	// Steps sums up all the refunds, once some of them have been joined.
	Steps []Step
	// ResetOrder and ResetAt tell when the key was last reset. ResetOrder is 0 if it never was.
	ResetOrder, ResetAt int64
	// Resets counts the resets in the microsecond of ResetAt. It stops above MaxMark, where no mark equals it.
	Resets int64
	// Until is when the charges from before the refunds and the reset have all stopped counting.
	Until int64
}

// OpenUnits counts units of open charges.
type OpenUnits struct {
	All int64
	// Refundable is the part of All that comes back whole if its requests succeed.
	Refundable int64
}

func (u *OpenUnits) add(more OpenUnits) {
	u.All += more.All
	u.Refundable += more.Refundable
}

// OpenCharges is one open charge, or several that were joined. Joined charges count for as long as
// the newest does, so the error is on the side of starting no ban.
type OpenCharges struct {
	FirstOrder int64
	Newest     Receipt
	OpenUnits
}

// Refund records that units were taken out of the middle of a bucket. A bucket drains its charges in
// order, so those that were behind these units drain that much sooner than their receipts say.
type Refund struct {
	// It applies to the charges whose orders lie between these: the refunded charge's, and its own.
	// After is 0 if the refunded charge had a bare receipt.
	After, Before int64
	// The units would have drained from Start on, and taken the time Sooner for that.
	Start, Sooner int64
	Until         int64 // when all the charges before it have drained, even by their receipts
	Count         int64 // how many refunds were joined in it, up to one more than MaxBucketMark
	At            int64 // when the last of them was made
}

// moved returns when a charge drains after r, if it would have drained at restored before. It goes by the
// times alone: a charge that is behind the units of r moves up, and one that is ahead of them stays.
func (r *Refund) moved(restored int64) int64 { return max(restored-r.Sooner, min(restored, r.Start)) }

// Remembers reports whether b holds more than open charges.
func (b *Ledger) Remembers() bool { return len(b.Refunds) > 0 || b.ResetOrder != 0 }

// Forget drops all but the open charges.
func (b *Ledger) Forget() { *b = Ledger{Open: b.Open} }

// AddOpen notes a charge that has just been made, and may come back.
func (b *Ledger) AddOpen(charge Receipt, units OpenUnits) {
	b.Open = append(b.Open, OpenCharges{charge.Order, charge, units})
	if len(b.Open) <= MaxLedgerEntries {
		return
	}
	i := narrowest(len(b.Open)-1, func(i int) float64 { return float64(b.Open[i+1].Newest.Order - b.Open[i].FirstOrder) })
	b.Open[i].Newest = b.Open[i+1].Newest
	b.Open[i].add(b.Open[i+1].OpenUnits)
	b.Open = slices.Delete(b.Open, i+1, i+2)
}

// Reopen notes an open charge that was made earlier, without the store. If there are newer ones, it is joined
// with the next.
func (b *Ledger) Reopen(charge Receipt, units OpenUnits) {
	i := slices.IndexFunc(b.Open, func(open OpenCharges) bool { return open.Newest.Order >= charge.Order })
	if i < 0 {
		b.AddOpen(charge, units)
		return
	}
	b.Open[i].FirstOrder = min(b.Open[i].FirstOrder, charge.Order)
	b.Open[i].add(units)
}

// Close takes a charge off the open ones, if it is still among them.
func (b *Ledger) Close(order int64, units OpenUnits) {
	for i := range b.Open {
		if open := &b.Open[i]; open.FirstOrder <= order && order <= open.Newest.Order {
			open.add(OpenUnits{-units.All, -units.Refundable})
			if open.All <= 0 {
				b.Open = slices.Delete(b.Open, i, i+1)
			}
			return
		}
	}
}

// noteReset records a reset that was made at the time at. The ledger must be kept until the time until.
func (b *Ledger) noteReset(order, at, until int64) {
	if b.ResetOrder == 0 || CeilMicro(at) > CeilMicro(b.ResetAt) {
		b.Resets, b.ResetAt = 0, at
	}
	b.Open, b.Until = nil, max(b.Until, until)
	b.ResetOrder, b.ResetAt, b.Resets = order, max(b.ResetAt, at), min(b.Resets+1, MaxMark+1)
}

// NoteBucketReset is noteReset for a bucket that would have been restored at that time. Its stamps do
// not show which charges came before the reset, so that is also listed as a refund of everything.
func (b *Ledger) NoteBucketReset(order, now, restored int64) {
	b.noteReset(order, now, restored)
	b.addRefund(Refund{Before: order, Start: now - int64(MaxRecovery), Sooner: int64(MaxRecovery), Until: restored}, 0, now)
}

// IsReset reports whether a reset has wiped out the charge. For a bare receipt it goes by the stamp alone.
func (b *Ledger) IsReset(charge Receipt) bool {
	if charge.IsBare() {
		return b.ResetOrder != 0 && charge.Stamp <= b.ResetAt
	}
	return charge.Order < b.ResetOrder
}

// isSinceReset reports whether a window's or a log's charge with a mark came after the last reset.
func (b *Ledger) isSinceReset(charge Receipt) bool {
	if !charge.IsBare() {
		return b.ResetOrder != 0 && charge.Order > b.ResetOrder
	}
	return charge.Mark == b.Resets && charge.Stamp == CeilMicro(b.ResetAt)
}

// Restored returns the time at which a bucket's charge has drained. The units that are to be refunded now
// need drainTime for that, so it is no sooner than that long after the charge.
func (b *Ledger) Restored(charge Receipt, now, drainTime int64) int64 {
	if charge.IsBare() {
		return b.restoredBare(charge, now, drainTime)
	}
	restored := charge.Stamp
	for i := range b.Refunds {
		switch r := &b.Refunds[i]; {
		case charge.Order <= r.After || charge.Order >= r.Before:
		case r.After == 0:
			restored = max(r.moved(restored), charge.At)
		default:
			restored = max(restored-r.Sooner, charge.At)
		}
	}
	if restored == charge.Stamp {
		return restored
	}
	return max(restored, charge.Stamp-b.mostSooner(charge.Order, charge.Order), charge.At+min(drainTime, charge.Stamp-charge.At))
}

// restoredBare is Restored for a bare receipt.
func (b *Ledger) restoredBare(charge Receipt, now, drainTime int64) int64 {
	first := b.firstRefundSince(charge)
	restored, rounding, isReset := CeilMicro(charge.Stamp), int64(0), false
	for _, r := range b.Refunds[first:] {
		restored, rounding = r.moved(restored), rounding+1000
		isReset = isReset || r.Sooner == int64(MaxRecovery)
	}
	restored = max(restored, CeilMicro(charge.Stamp)-b.mostSooner(b.orderBefore(first), math.MaxInt64))
	// The receipt lacks the time of the charge, but that is no earlier than the refund before it,
	// unless the clock has gone back.
	if first > 0 && !isReset && b.Refunds[first-1].At <= now {
		restored = max(restored, min(b.Refunds[first-1].At+drainTime, charge.Stamp))
	}
	// Each refund was rounded to a microsecond. If only that keeps this one from being whole, it is made up for.
	if whole := min(now+drainTime, charge.Stamp); restored < whole && restored+rounding >= whole {
		return whole
	}
	return restored
}

// orderBefore returns the order of the refund before the one with index i, or 0.
func (b *Ledger) orderBefore(i int) int64 {
	if i == 0 {
		return 0
	}
	return b.Refunds[i-1].Before
}

// MustNote reports whether later refunds must allow for one of this charge, in a bucket that is restored at
// that time. They must if other charges are behind it. A bare receipt can also be used again.
func (b *Ledger) MustNote(charge Receipt, restored int64) bool {
	return charge.IsBare() || CeilMicro(b.Restored(charge, 0, 0)) < restored
}

// NoteRefund records that a refund of the charge moved the time at which its bucket is restored from
// before to after.
func (b *Ledger) NoteRefund(charge Receipt, order, now, before, after int64) {
	if after >= before || !b.MustNote(charge, before) {
		return
	}
	end, sooner := min(CeilMicro(b.Restored(charge, now, 0)), before), before-after
	earliest := charge.Order
	if charge.IsBare() {
		earliest = b.orderBefore(b.firstRefundSince(charge))
	}
	b.addRefund(Refund{After: charge.Order, Before: order, Start: end - sooner, Sooner: sooner, Until: before}, earliest, now)
}

// addRefund lists r, and drops the refunds that no longer matter. The refunded charge's order is at least earliest.
func (b *Ledger) addRefund(r Refund, earliest, now int64) {
	r.Count, r.At = 1, now
	if n := len(b.Refunds); n > 0 {
		r.Until = max(r.Until, b.Refunds[n-1].Until)
	}
	b.Refunds = append(slices.DeleteFunc(b.Refunds, func(old Refund) bool { return old.Until <= now }), r)
	b.Until = max(b.Until, r.Until)
	switch {
	case len(b.Refunds) == 1: // Every charge that the steps were of has drained.
		b.Steps = nil
	case len(b.Steps) > 0:
		b.addStep(earliest, r.Before, r.Sooner)
	case len(b.Refunds) > MaxLedgerEntries:
		for _, each := range b.Refunds {
			b.addStep(each.After, each.Before, each.Sooner)
		}
	}
	if len(b.Refunds) <= MaxLedgerEntries {
		return
	}
	// A joined refund applies to more charges, so it only makes later refunds smaller.
	i := b.cheapestJoin()
	older, next := &b.Refunds[i], &b.Refunds[i+1]
	next.After, next.Start = min(next.After, older.After), min(next.Start, older.Start)
	next.Sooner, next.Count = min(next.Sooner+older.Sooner, int64(MaxRecovery)), min(next.Count+older.Count, MaxBucketMark+1)
	b.Refunds = slices.Delete(b.Refunds, i, i+1)
}

// cheapestJoin returns the refund that is best joined with the next. Those up to the last reset go first.
// Most charges are recent, so the older the others are, the larger they may get by joining.
func (b *Ledger) cheapestJoin() int {
	if b.Refunds[1].Before <= b.ResetOrder {
		return 0
	}
	var newer [MaxLedgerEntries + 2]float64
	for i := len(b.Refunds) - 1; i >= 0; i-- {
		newer[i] = newer[i+1] + float64(b.Refunds[i].Sooner)
	}
	return narrowest(len(b.Refunds)-1, func(i int) float64 { return 1 - newer[i+2]/newer[i] })
}

// narrowest returns the first i below n with the least width.
func narrowest(n int, width func(i int) float64) (best int) {
	least := width(0)
	for i := 1; i < n; i++ {
		if w := width(i); w < least {
			best, least = i, w
		}
	}
	return best
}
