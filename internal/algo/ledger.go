package algo

import "slices"

// MaxLedgerEntries bounds each list of a Ledger. Past it, neighbouring entries are joined.
const MaxLedgerEntries = 32

// Ledger is what a store remembers about a key's single charges, beside the State that sums them up.
// Most keys have none, and the zero Ledger stands for that.
type Ledger struct {
	// Open holds the charges that may still come back, oldest first.
	Open []OpenCharges
	// Dips are a bucket's refunds that limit the refunds of earlier charges. They are oldest first,
	// and each is less deep than the one before it.
	Dips []Dip
	// ResetOrder and ResetAt tell when the key was last reset. ResetOrder is 0 if it never was.
	ResetOrder, ResetAt int64
	// Until is when the charges from before the dips and the reset have all stopped counting.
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

// Dip records that a refund lowered a bucket. A charge from before it can give back no more than
// what was in the bucket then, because whatever is there beyond that was charged later.
type Dip struct {
	Order    int64
	Restored int64 // when the bucket was to be restored, just after the refund
}

// Remembers reports whether b holds more than open charges.
func (b *Ledger) Remembers() bool { return len(b.Dips) > 0 || b.ResetOrder != 0 }

// Forget drops all but the open charges.
func (b *Ledger) Forget() { *b = Ledger{Open: b.Open} }

// AddOpen notes a charge that has just been made, and may come back.
func (b *Ledger) AddOpen(charge Receipt, units OpenUnits) {
	b.Open = append(b.Open, OpenCharges{charge.Order, charge, units})
	if len(b.Open) <= MaxLedgerEntries {
		return
	}
	i := narrowest(len(b.Open)-1, func(i int) int64 { return b.Open[i+1].Newest.Order - b.Open[i].FirstOrder })
	b.Open[i].Newest = b.Open[i+1].Newest
	b.Open[i].add(b.Open[i+1].OpenUnits)
	b.Open = slices.Delete(b.Open, i+1, i+2)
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

// Restored returns the time at which a bucket's charge stops counting.
func (b *Ledger) Restored(charge Receipt) int64 {
	if dip := b.dipAfter(charge); dip != nil {
		return min(charge.Stamp, dip.Restored)
	}
	return charge.Stamp
}

// dipAfter returns the first dip after the charge, which is the deepest, or nil.
func (b *Ledger) dipAfter(charge Receipt) *Dip {
	for i := range b.Dips {
		if charge.Order != 0 && b.Dips[i].Order > charge.Order {
			return &b.Dips[i]
		}
	}
	return nil
}

// NoteRefund records that a refund of the charge moved the time at which its bucket is restored from
// before to after.
func (b *Ledger) NoteRefund(charge Receipt, order, now, before, after int64) {
	// Undoing the last charge leaves the bucket as the earlier ones knew it, so it needs no dip.
	wasLast := CeilMicro(charge.Stamp) >= before && b.dipAfter(charge) == nil
	if after >= before || wasLast {
		return
	}
	dips := slices.DeleteFunc(b.Dips, func(d Dip) bool { return d.Restored >= after })
	dips = append(dips, Dip{order, after})
	for len(dips) > 1 && dips[1].Restored <= now { // Both leave nothing to refund, so the later will do.
		dips = slices.Delete(dips, 0, 1)
	}
	if len(dips) > MaxLedgerEntries { // The joined dip is the deeper one, so it only refunds less.
		i := narrowest(len(dips)-2, func(i int) int64 { return dips[i+2].Restored - dips[i].Restored })
		dips[i].Order = dips[i+1].Order
		dips = slices.Delete(dips, i+1, i+2)
	}
	b.Dips, b.Until = dips, max(b.Until, before)
}

// narrowest returns the first i below n with the least width.
func narrowest(n int, width func(i int) int64) (best int) {
	least := width(0)
	for i := 1; i < n; i++ {
		if w := width(i); w < least {
			best, least = i, w
		}
	}
	return best
}
