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

func TestJoinedOpenChargesBecomeFinalWithTheLastOfThem(t *testing.T) {
	var book Ledger
	for order := range int64(MaxLedgerEntries + 1) {
		book.AddOpen(Receipt{Order: 1 + order*order}, OpenUnits{All: 1})
		book.KeepOpen(1+order*order, 100-order)
	}
	require.Len(t, book.Open, MaxLedgerEntries)
	assert.Equal(t, OpenCharges{1, Receipt{Order: 2}, OpenUnits{All: 2}, 100}, book.Open[0])
}

func TestAReopenedChargeJoinsTheNextOneOrComesLast(t *testing.T) {
	book := Ledger{History: History{Era: 3}}
	book.AddOpen(Receipt{Order: 20}, OpenUnits{All: 1})
	book.Reopen(Receipt{Order: 10}, OpenUnits{2, 2})
	book.Reopen(Receipt{Order: 30, Era: 99}, OpenUnits{All: 4})
	assert.Equal(t, []OpenCharges{{10, Receipt{Order: 20}, OpenUnits{3, 2}, 0}, {30, Receipt{Order: 30, Era: 3}, OpenUnits{All: 4}, 0}}, book.Open)
}
