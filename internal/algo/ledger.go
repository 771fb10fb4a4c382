package algo

// This file records a key's open charges, refunds and resets, so that a refund gives back only its own units.

import "slices"

// MaxLedgerEntries bounds each list of a Ledger. Past it, neighbouring entries are joined.
const MaxLedgerEntries = 32

// Ledger is what a store remembers about a key's single charges, beside the State that sums them up.
// Most keys have none, and the zero Ledger stands for that.
type Ledger struct {
	// Open holds the charges that may still come back, oldest first.
	Open []OpenCharges
	// Refunds are those of a bucket that had later charges behind them, oldest first.
	Refunds []Refund
	// ResetOrder and ResetAt tell when the key was last reset. ResetOrder is 0 if it never was.
	ResetOrder, ResetAt int64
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
	After, Before int64
	Sooner        int64
	Until         int64 // when all of those charges have drained, even by their receipts
}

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

// NoteReset records a reset of usage that would have lasted until the time restored.
func (b *Ledger) NoteReset(order, now, restored int64) {
	*b = Ledger{ResetOrder: order, ResetAt: now, Until: max(b.Until, restored)}
}

// IsReset reports whether a reset has wiped out the charge.
func (b *Ledger) IsReset(charge Receipt) bool {
	if charge.Order == 0 {
		return b.ResetOrder != 0 && charge.Stamp < b.ResetAt
	}
	return charge.Order < b.ResetOrder
}

// Restored returns the time at which a bucket's charge has drained. The units that are to be refunded
// need drainTime for that, so it is no sooner than that long after the charge.
func (b *Ledger) Restored(charge Receipt, drainTime int64) int64 {
	restored := charge.Stamp
	for _, r := range b.Refunds {
		if r.After < charge.Order && charge.Order < r.Before {
			restored = max(restored-r.Sooner, charge.At)
		}
	}
	if restored == charge.Stamp {
		return restored
	}
	return max(restored, charge.At+min(drainTime, charge.Stamp-charge.At))
}

// IsLast reports whether no other charge is behind this one, in a bucket that is restored at that time.
func (b *Ledger) IsLast(charge Receipt, restored int64) bool {
	return CeilMicro(b.Restored(charge, 0)) >= restored
}

// NoteRefund records that a refund of the charge moved the time at which its bucket is restored from
// before to after.
func (b *Ledger) NoteRefund(charge Receipt, order, now, before, after int64) {
	if after >= before || b.IsLast(charge, before) {
		return
	}
	drained := before
	if n := len(b.Refunds); n > 0 {
		drained = max(before, b.Refunds[n-1].Until)
	}
	refunds := slices.DeleteFunc(b.Refunds, func(r Refund) bool { return r.Until <= now })
	refunds = append(refunds, Refund{charge.Order, order, before - after, drained})
	if len(refunds) > MaxLedgerEntries {
		// A joined refund applies to more charges, so it only makes later refunds smaller. Most charges
		// are recent, so the older refunds are, the larger they may get by joining.
		var newer [MaxLedgerEntries + 2]float64
		for i := len(refunds) - 1; i >= 0; i-- {
			newer[i] = newer[i+1] + float64(refunds[i].Sooner)
		}
		i := narrowest(len(refunds)-1, func(i int) float64 { return 1 - newer[i+2]/newer[i] })
		next := &refunds[i+1]
		next.After, next.Sooner = min(next.After, refunds[i].After), min(next.Sooner+refunds[i].Sooner, int64(MaxRecovery))
		refunds = slices.Delete(refunds, i, i+1)
	}
	b.Refunds, b.Until = refunds, max(b.Until, drained)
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
