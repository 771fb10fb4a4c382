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
