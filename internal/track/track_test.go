package track

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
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

func TestASteadySamplerPicksFewOfASteadyStream(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var s SteadySampler
	weigh := func(period, events int64) (sum, picked int64) {
		for range events {
			if at := period << steadyPeriodBits; !s.Skips(at, random.Uint64()) {
				sum, picked = sum+s.Pick(at), picked+1
			}
		}
		return sum, picked
	}
	weigh(0, 30_000)
	for period := int64(1); period < 10; period++ {
		sum, picked := weigh(period, 30_000)
		assert.InEpsilon(t, 30_000, sum, 0.2)
		assert.Less(t, picked, int64(600))
	}
	weigh(10, 3)
	for _, period := range []int64{11, 12, 20} {
		sum, picked := weigh(period, 1000)
		assert.Equal(t, [2]int64{1000, 1000}, [2]int64{sum, picked}, "once the stream is light again")
	}
}

func TestOutcomesAreExactUpToABoundAndCountedInTheirMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, tracker := rand.New(rand.NewPCG(1, 2)), New()
		add := func(name string, n int) {
			for range n {
				tracker.AddOutcome(Limit{Name: name}, time.Now().UnixNano(), Admitted, random.Uint64())
			}
		}
		add("a", exactOutcomes-1)
		add("b", 2)
		time.Sleep(time.Minute)
		add("b", 3)
		add("a", 5*exactOutcomes)

		histories := tracker.Histories()
		a, b := histories[0].Minutes[Minutes-2:], histories[1].Minutes[Minutes-2:]
		assert.Equal(t, []int64{exactOutcomes - 1, 2, 3}, []int64{a[0].Counts[Admitted], b[0].Counts[Admitted], b[1].Counts[Admitted]})
		assert.InEpsilon(t, 5*exactOutcomes, a[1].Counts[Admitted], 0.02)
		assert.Equal(t, []bool{false, true, false}, []bool{a[0].IsEstimated, a[1].IsEstimated, b[1].IsEstimated})

		time.Sleep(time.Hour)
		add("a", 1)
		assert.EqualValues(t, 1, tracker.Histories()[0].Minutes[Minutes-1].Counts[Admitted], "the ring has come round")
	})
}

func TestANewLimitIsSafeForConcurrentUseWhenItsClockStartsAtZero(t *testing.T) {
	for range 10 {
		tracker := New()
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				for i := range 200 {
					tracker.AddOutcome(Limit{Name: strconv.Itoa(i)}, 0, Admitted, 0)
				}
			})
		}
		wg.Wait()
		assert.Len(t, tracker.Histories(), 200)
	}
}

func TestALimitsOwnClockDoesNotDateAClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker := New()
		for _, at := range []time.Duration{0, 0, time.Hour, -time.Hour} {
			time.Sleep(10 * time.Second)
			tracker.AddRequest(Heaviest, []Sighting{tracker.sightingOf("a")}, int64(at), 1)
			assert.WithinDuration(t, time.Now(), tracker.Clients(Heaviest)[0].LastSeen, time.Second)
		}
	})
}

func (t *Tracker) sightingOf(key string) Sighting {
	return Sighting{Limit: Limit{Name: "api"}, Client: ClientID(t.Hash(key)), Key: key}
}

func TestEveryHeavyClientIsListedAndNoneIsOverstated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(5) {
			const requests = 10_000
			tracker, truth := New(), make(map[ClientID]int64)
			zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.05, 2, 100_000)
			for range requests {
				s := tracker.sightingOf(fmt.Sprint(zipf.Uint64()))
				truth[s.Client]++
				tracker.AddRequest(Heaviest, []Sighting{s, s}, 0, 1)
			}
			shown := make(map[ClientID]int64)
			for _, c := range tracker.Clients(Heaviest) {
				shown[c.ID] = c.Requests
				require.LessOrEqual(t, c.Requests, truth[c.ID])
				require.True(t, c.IsEstimated || c.Requests == truth[c.ID])
			}
			for id, n := range truth {
				require.LessOrEqual(t, n-shown[id], int64(requests/maxEntries))
			}
		}
	})
}

func TestOneSampleMakesNoHeavyClient(t *testing.T) {
	tracker := New()
	tracker.AddRequest(Heaviest, []Sighting{tracker.sightingOf("once")}, 0, 4096)
	for range minSamples {
		tracker.AddRequest(Heaviest, []Sighting{tracker.sightingOf("often")}, 0, 8)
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
			tracker.AddRequest(Heaviest, []Sighting{s}, 0, 1)
			tracker.AddRequest(MostRefused, []Sighting{s}, 0, 1)
			tracker.AddBan(&s, 0, time.Hour)
			tracker.AddOutcome(Limit{Name: fmt.Sprint(i)}, 0, Admitted, 0)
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
