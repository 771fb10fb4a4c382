package track

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASamplerIsExactWhenQuietAndCloseWhenBusy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var s Sampler
	weigh := func(period, events int64) (sum, picked int64) {
		for range events {
			if at := period << periodBits; !s.Skips(at, random.Uint64()) {
				sum, picked = sum+s.Pick(at), picked+1
			}
		}
		return sum, picked
	}
	var total int64
	for period := range int64(10) {
		sum, picked := weigh(2*period, 100_000)
		assert.InEpsilon(t, 100_000, sum, 0.2)
		assert.Less(t, picked, int64(3000))
		total += sum

		sum, picked = weigh(2*period+1, 1000)
		assert.Equal(t, [2]int64{1000, 1000}, [2]int64{sum, picked}, "right after a flood")
	}
	assert.InEpsilon(t, 1_000_000, total, 0.05)
}

func (t *Tracker) sightingOf(key string) Sighting {
	return Sighting{Limit: Limit{Name: "api"}, Client: t.ClientNamed(key), Key: key}
}

func TestEveryHeavyClientHasASeatAndNoneIsOverstated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(5) {
			const requests = 10_000
			tracker, truth := New(), make(map[ClientID]int64)
			zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.05, 2, 100_000)
			for range requests {
				s := tracker.sightingOf(fmt.Sprint(zipf.Uint64()))
				truth[s.Client]++
				tracker.AddRequest(Heaviest, []Sighting{s, s}, 1)
			}
			shown := make(map[ClientID]int64)
			for _, c := range tracker.Clients(Heaviest) {
				shown[c.ID] = c.Requests
				require.LessOrEqual(t, c.Requests, truth[c.ID])
				require.True(t, c.IsEstimated || c.Requests == truth[c.ID])
			}
			for id, n := range truth {
				require.LessOrEqual(t, n-shown[id], int64(requests/seats))
			}
		}
	})
}

func TestOneSampleMakesNoHeavyClient(t *testing.T) {
	tracker := New()
	tracker.AddRequest(Heaviest, []Sighting{tracker.sightingOf("once")}, 4096)
	for range minSamples {
		tracker.AddRequest(Heaviest, []Sighting{tracker.sightingOf("often")}, 8)
	}
	clients := tracker.Clients(Heaviest)
	assert.Equal(t, []int64{8 * minSamples, 1}, []int64{clients[0].Requests, clients[1].Requests})
	assert.True(t, clients[1].IsEstimated)
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsBoundedUnderAFloodOfKeysAndNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, tracker := liveBytes(), New()
		for i := range 8000 {
			time.Sleep(100 * time.Millisecond)
			header := fmt.Sprint(i, strings.Repeat("k", 16<<10))
			s := tracker.sightingOf(header[:MaxKeyBytes+i%2*(15<<10)])
			tracker.AddRequest(Heaviest, []Sighting{s}, 1)
			tracker.AddRequest(MostRefused, []Sighting{s}, 1)
			tracker.AddBan(s, time.Hour)
			tracker.AddOutcome(Limit{Name: fmt.Sprint(i)}, Admitted, 1)
		}
		assert.Less(t, liveBytes()-before, int64(10<<20))
		bans, hasLost := tracker.Bans()
		assert.Len(t, bans, MaxBans)
		assert.True(t, hasLost)
		assert.Len(t, tracker.Histories(), MaxLimits+1)

		time.Sleep(time.Hour)
		_, hasLost = tracker.Bans()
		assert.False(t, hasLost)
		assert.Empty(t, tracker.Sightings())
		assert.Empty(t, tracker.Histories())
	})
}
