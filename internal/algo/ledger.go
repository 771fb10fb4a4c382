package algo

// This file holds what a store remembers about a key's single charges, and keeps the list of the open ones.

import "slices"

// MaxLedgerEntries bounds each list of a Ledger. Past it, neighbouring entries are joined.
const MaxLedgerEntries = 32

// Ledger is what a store remembers about a key's single charges, beside the State that sums them up.
// Most keys have none, and the zero Ledger stands for that.
type Ledger struct {
	// Open holds the charges that may still come back, oldest first.
	Open []OpenCharges
	History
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
	// FinalAt is when a shared store takes their process to have died, by its own clock.
	FinalAt int64
}

// AddOpen notes a charge that has just been made, and may come back.
func (b *Ledger) AddOpen(charge Receipt, units OpenUnits) {
	b.Open = append(b.Open, OpenCharges{FirstOrder: charge.Order, Newest: charge, OpenUnits: units})
	if len(b.Open) <= MaxLedgerEntries {
		return
	}
	i := narrowest(len(b.Open)-1, func(i int) float64 { return float64(b.Open[i+1].Newest.Order - b.Open[i].FirstOrder) })
	b.Open[i].Newest, b.Open[i].FinalAt = b.Open[i+1].Newest, max(b.Open[i].FinalAt, b.Open[i+1].FinalAt)
	b.Open[i].add(b.Open[i+1].OpenUnits)
	b.Open = slices.Delete(b.Open, i+1, i+2)
}

// Reopen notes an open charge that was made earlier, without the store. If there are newer ones, it is joined
// with the next.
func (b *Ledger) Reopen(charge Receipt, units OpenUnits) {
	charge.Era = b.Era // Its units are about to be added.
	i := slices.IndexFunc(b.Open, func(open OpenCharges) bool { return open.Newest.Order >= charge.Order })
	if i < 0 {
		b.AddOpen(charge, units)
		return
	}
	b.Open[i].FirstOrder = min(b.Open[i].FirstOrder, charge.Order)
	b.Open[i].add(units)
}

// holding returns the index of the entry that holds the open charge with this order, or -1.
func (b *Ledger) holding(order int64) int {
	for i := range b.Open {
		if b.Open[i].FirstOrder <= order && order <= b.Open[i].Newest.Order {
			return i
		}
	}
	return -1
}

// KeepOpen sets when a charge becomes final by itself, if it is still open.
func (b *Ledger) KeepOpen(order, finalAt int64) {
	if i := b.holding(order); i >= 0 {
		b.Open[i].FinalAt = finalAt
	}
}

// Close takes a charge off the open ones, if it is still among them.
func (b *Ledger) Close(order int64, units OpenUnits) {
	i := b.holding(order)
	if i < 0 {
		return
	}
	b.Open[i].add(OpenUnits{-units.All, -units.Refundable})
	if b.Open[i].All <= 0 {
		b.Open = slices.Delete(b.Open, i, i+1)
	}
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
