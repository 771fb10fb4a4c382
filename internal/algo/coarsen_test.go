package algo

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// However often a log is made coarser, a unit leaves no earlier than it would have, and at most one
// cell later. A store coarsens only rings of 32 entries or more, where a cell is a fifth of the window at most.
func TestCoarsenMovesUnitsLaterByOneCellAtMost(t *testing.T) {
	const window = 1_000_000
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 3))
		l := Limit{Kind: SlidingLog, Quota: MaxQuota, Burst: MaxQuota, Window: window}.Derive()
		exact, coarse := State{Log: new(Log)}, State{Log: new(Log)}
		ring := 32 << (seed % 3)
		cell := int64(2 * window / (ring/2*3/4 - 2))
		now := random.Int64N(1<<40) - 1<<39
		// The exact log drops nothing, so that it can be asked about any time.
		endless := Limit{Kind: SlidingLog, Quota: MaxQuota, Burst: MaxQuota, Window: 1000 * window}.Derive()
		var d Decision
		for range 1000 {
			now += 1 + random.Int64N(1<<random.IntN(16))
			cost := 1 + random.Int64N(5)
			endless.Decide(&d, &exact, now, cost, cost, MaxQuota)
			l.Decide(&d, &coarse, now, cost, cost, MaxQuota)
			if len(coarse.Log.ring) >= ring && random.IntN(4) == 0 {
				before := coarse.Log.Bytes()
				coarse.Log.Coarsen()
				require.Equal(t, before/2, coarse.Log.Bytes())
			}
			for _, cut := range []int64{now - window, now - random.Int64N(window), now} {
				least, got, most := exact.Log.unitsAfter(cut), coarse.Log.unitsAfter(cut), exact.Log.unitsAfter(cut-cell)
				if got < least || got > most || cut == now && got != 0 {
					t.Fatalf("seed %d: %d units are later than %d ago, not %d to %d", seed, got, now-cut, least, most)
				}
			}
		}
		require.True(t, coarse.Log.coarse, "nothing was joined with seed %d", seed)
	}
}

func TestCoarseLogRefundsEachChargeInFull(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 4))
		l := Limit{Kind: SlidingLog, Quota: MaxQuota, Burst: MaxQuota, Window: 1 << 30}.Derive()
		s := State{Log: new(Log)}
		var stamps, costs []int64
		var now, used int64
		for range 200 {
			now += 1 + random.Int64N(1000)
			cost := 1 + random.Int64N(5)
			var d Decision
			l.Decide(&d, &s, now, cost, cost, MaxQuota)
			stamps, costs, used = append(stamps, d.Receipt), append(costs, cost), used+cost
			if len(s.Log.ring) >= 32 {
				s.Log.Coarsen()
			}
		}
		for _, i := range random.Perm(len(stamps)) {
			l.Adjust(&s, new(Ledger), now, 1, Receipt{Stamp: stamps[i]}, -costs[i])
			used -= costs[i]
			require.Equal(t, used, l.Used(&s, now), "seed %d", seed)
		}
	}
}
