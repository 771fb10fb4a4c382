package memory

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// A key is hammered, and between the bursts something else happens to it. Each answer must be that of a
// table which never publishes a refusal.
func TestARepeatedRefusalIsExact(t *testing.T) {
	for kind := algo.TokenBucket; kind <= algo.InFlight; kind++ {
		random, clock := rand.New(rand.NewPCG(uint64(kind), 2)), &testClock{now: int64(1000 * time.Hour)}
		sizes := []*algo.Limit{perMinute(kind, 3, 3), perMinute(kind, 6, 3), perMinute(kind, 3, 5)}
		hammered, plain := New(DefaultBytes), New(DefaultBytes)
		counters := []store.Counter{bindTo(t, hammered, sizes[0], clock), bindTo(t, plain, sizes[0], clock)}
		var charge store.Receipt
		repeated := 0
		take := func(size *algo.Limit, cost int64) {
			plain.first.refusal.withdraw()
			got, want := counters[0].TakeAlone(t.Context(), size, "key", cost, false), counters[1].TakeAlone(t.Context(), size, "key", cost, false)
			if want.Allowed {
				charge.Stamp = want.Receipt
			} else {
				got.Receipt = want.Receipt
			}
			if got.Order == 0 {
				repeated++
			}
			if got.Decision != want.Decision { // It keeps testify's reflection out of the loop.
				require.Equal(t, want.Decision, got.Decision, "kind %d", kind)
			}
		}
		for range 150 {
			for range publishEvery + 10 {
				take(sizes[0], 1)
				clock.now += random.Int64N(int64(time.Millisecond))
			}
			switch random.IntN(6) {
			case 0:
				for _, c := range counters {
					require.NoError(t, c.Reset(t.Context(), sizes[0], "key"))
				}
			case 1:
				change := store.Change{Limit: sizes[0], Key: "key", Receipt: charge, Delta: random.Int64N(5) - 2}
				for _, c := range counters {
					require.NoError(t, c.Adjust(t.Context(), change))
				}
			case 2:
				take(sizes[1+random.IntN(2)], 1)
			case 3:
				take(sizes[0], 2*random.Int64N(2))
			case 4:
				clock.now -= random.Int64N(int64(3 * time.Minute))
			case 5:
				if r := &hammered.first.refusal; r.order.Load() != 0 {
					clock.now = r.until.Load() - random.Int64N(2)
				}
			}
		}
		require.Equal(t, kind != algo.InFlight, repeated > 1000, "kind %d repeated %d", kind, repeated)
	}
}

// The clock is stopped, so each reset frees exactly one quota. Other goroutines hammer the key meanwhile,
// and new keys split its segment.
func TestARepeatedRefusalNeverOutlivesAReset(t *testing.T) {
	const quota, rounds = 3, 100
	table, limit := New(DefaultBytes), perMinute(algo.TokenBucket, quota, quota)
	counter := bindTo(t, table, limit, &testClock{now: int64(1000 * time.Hour)})
	var admitted atomic.Int64
	take := func() store.Answer {
		answer := counter.TakeAlone(t.Context(), limit, "key", 1, false)
		if answer.Allowed {
			admitted.Add(1)
		}
		return answer
	}
	takeUntilRepeated := func() {
		for calls := 0; take().Order != 0; calls++ {
			require.Less(t, calls, 10*publishEvery, "no refusal is published")
		}
	}

	takeUntilRepeated() // The key starts out spent, so that only the resets let calls in.
	admitted.Store(0)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var hammerers sync.WaitGroup
	for range 2 {
		hammerers.Go(func() {
			for ctx.Err() == nil {
				take()
				runtime.Gosched()
			}
		})
	}
	for round := range rounds {
		require.NoError(t, counter.Reset(t.Context(), limit, "key"))
		takeUntilRepeated()
		require.Zero(t, counter.TakeAlone(t.Context(), limit, "key", 0, false).Remaining, "round %d", round)
		takeUntilRepeated()
		for i := range 10 {
			counter.TakeAlone(t.Context(), limit, strconv.Itoa(10*round+i), 1, false)
		}
	}
	stop()
	hammerers.Wait()
	require.EqualValues(t, quota*rounds, admitted.Load())
	require.Greater(t, table.directory.Load().depth, uint8(3))
}

// When a refusal is published, other calls for the key are usually waiting for the lock already.
func TestACallThatChangesNothingLeavesARefusalPublished(t *testing.T) {
	table, limit := New(DefaultBytes), perMinute(algo.TokenBucket, 3, 3)
	counter := bindTo(t, table, limit, &testClock{now: int64(1000 * time.Hour)})
	for range publishEvery {
		counter.TakeAlone(t.Context(), limit, "key", 1, false)
	}
	for _, cost := range []int64{0, 2} {
		require.NotZero(t, counter.TakeAlone(t.Context(), limit, "key", cost, false).Order, "it takes the lock")
		require.Zero(t, counter.TakeAlone(t.Context(), limit, "key", 1, false).Order, "after a cost of %d", cost)
	}
}
