package algo

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJoinedOpenChargesKeepTheirUnitsAndCountNoShorter(t *testing.T) {
	type charge struct {
		Receipt
		OpenUnits
	}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 1))
		var book Ledger
		var open []charge
		closeOne := func() {
			i := random.IntN(len(open))
			book.Close(open[i].Order, open[i].OpenUnits)
			open = slices.Delete(open, i, i+1)
		}
		for order := int64(1); order <= 300; order++ {
			if len(open) > 0 && random.IntN(3) == 0 {
				closeOne()
			} else {
				units := 1 + random.Int64N(9)
				c := charge{Receipt{Stamp: 10 * order, Order: order}, OpenUnits{units, units * random.Int64N(2)}}
				book.AddOpen(c.Receipt, c.OpenUnits)
				open = append(open, c)
			}
			require.LessOrEqual(t, len(book.Open), MaxLedgerEntries)

			// These are the units that still count once all stamps up to the cut have left the window.
			for _, cut := range []int64{0, random.Int64N(10 * order)} {
				var exact, joined OpenUnits
				for _, c := range open {
					if c.Stamp > cut {
						exact.add(c.OpenUnits)
					}
				}
				for _, entry := range book.Open {
					if entry.Newest.Stamp > cut {
						joined.add(entry.OpenUnits)
					}
				}
				if joined.All < exact.All || joined.Refundable < exact.Refundable || cut == 0 && joined != exact {
					t.Fatalf("seed %d, order %d: %+v count after %d, but the ledger has %+v", seed, order, exact, cut, joined)
				}
			}
		}
		require.Greater(t, len(open), MaxLedgerEntries, "nothing was joined")
		for len(open) > 0 {
			closeOne()
		}
		assert.Empty(t, book.Open, "seed %d", seed)
	}
}

func TestJoinedRefundsOnlyRefundLess(t *testing.T) {
	const stamp int64 = 1 << 50
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 2))
		var book Ledger
		var all []Refund
		for order := int64(2); order <= 400; order += 2 { // The charges have the odd numbers.
			refund := Refund{After: order - 1 - 2*random.Int64N(order/2), Before: order, Sooner: 1000 * (1 + random.Int64N(20))}
			book.NoteRefund(Receipt{Stamp: 1000, Order: refund.After}, order, 0, stamp, stamp-refund.Sooner)
			all = append(all, refund)
			require.Len(t, book.Refunds, min(len(all), MaxLedgerEntries))

			for charge := int64(1); charge <= order+1; charge += 2 {
				exact := stamp
				for _, r := range all {
					if r.After < charge && charge < r.Before {
						exact -= r.Sooner
					}
				}
				got := book.Restored(Receipt{Stamp: stamp, Order: charge}, 0, 0)
				if got > exact || got < exact && (len(all) <= MaxLedgerEntries || charge > order) {
					t.Fatalf("seed %d, order %d: charge %d counts until %d, not %d", seed, order, charge, got, exact)
				}
			}
		}
	}
}

func TestRefundsOfManyOverlappingChargesNeverReturnMoreThanExactOnes(t *testing.T) {
	type charge struct {
		Receipt
		left int64 // in the exact queue, where a unit takes a second to drain
	}
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 3))
		l := Limit{Kind: TokenBucket, Quota: 1, Window: 1e9, Burst: 1e6}.Derive()
		var s State
		var book Ledger
		var queue, open []*charge
		now := int64(1.8e18)
		for order := int64(1); order <= 3000; order++ {
			drained := random.Int64N(1 + int64(seed%5))
			now += drained * 1e9
			for _, c := range queue {
				part := min(drained, c.left)
				c.left, drained = c.left-part, drained-part
			}
			queue = slices.DeleteFunc(queue, func(c *charge) bool { return c.left == 0 })
			if len(open) <= random.IntN(200) {
				var d Decision
				l.Decide(&d, &s, now, 10, 10, l.Burst)
				c := &charge{Receipt{Stamp: Pack(d.Receipt, l.Mark(&book, d.Receipt))}, 10}
				if random.Uint64N(2) < seed/10 {
					c.Order, c.At = order, now
				}
				queue, open = append(queue, c), append(open, c)
				continue
			}
			i := random.IntN(len(open))
			c, before := open[i], l.Used(&s, now)
			open = slices.Delete(open, i, i+1)
			l.Adjust(&s, &book, now, order, c.Receipt, -10)
			require.LessOrEqual(t, before-s.Used, c.left, "seed %d, order %d", seed, order)
			c.left -= before - s.Used
		}
		require.NotEmpty(t, book.Steps, "seed %d", seed)
	}
}

// A shared store's orders are its server's time, which can be set back.
func TestABareRefundAllowsForARefundOrResetWhoseOrderHasFallen(t *testing.T) {
	for _, isReset := range []bool{false, true} {
		l := Limit{Kind: TokenBucket, Quota: 1, Window: 1e9, Burst: 100}.Derive()
		var s State
		var book Ledger
		now, order := int64(1.8e18), int64(1e9)
		charge := func(units int64) (refund func()) {
			var d Decision
			l.Decide(&d, &s, now, units, units, l.Burst)
			require.True(t, d.Allowed)
			receipt := Receipt{Stamp: Pack(d.Receipt, l.Mark(&book, d.Receipt))}
			return func() {
				order += 10
				l.Adjust(&s, &book, now, order, receipt, -units)
			}
		}
		charge(1)
		for range MaxLedgerEntries + 1 {
			charge(1)()
		}
		order = 1
		first, later := charge(40), charge(40)
		if isReset {
			l.Reset(&s, &book, now, order)
			s = State{}
		} else {
			first()
			now += 41e9
		}
		charge(100)
		later()
		assert.EqualValues(t, 100, l.Used(&s, now), "reset: %v", isReset)
	}
}
