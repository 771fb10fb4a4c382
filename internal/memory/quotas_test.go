package memory

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

type testClock struct{ now int64 }

func (c *testClock) Now() time.Time { return time.Unix(0, c.now) }

func perMinute(kind algo.Kind, quota, burst int64) *algo.Limit {
	if !kind.IsBucket() {
		burst = quota
	}
	l := algo.Limit{Kind: kind, Quota: quota, Burst: burst, Window: int64(time.Minute)}.Derive()
	return &l
}

func bindTo(t *testing.T, table *Table, l *algo.Limit, clock store.Clock) store.Counter {
	c, err := table.Bind(&store.Spec{Limit: *l, ID: strconv.Itoa(int(l.Kind)), Clock: clock})
	require.NoError(t, err)
	return c
}

// Each op brings one of thousands of quotas. The table must decide as a map of states does, while its
// segments grow, split, are swept and lose keys.
func TestOpsWithTheirOwnQuotasAgreeWithAMap(t *testing.T) {
	const keys, steps = 6000, 40_000
	for kind := algo.TokenBucket; kind <= algo.SlidingCounter; kind++ {
		random, clock := rand.New(rand.NewPCG(uint64(kind), 1)), &testClock{now: int64(1000 * time.Hour)}
		table := New(DefaultBytes)
		limits := []*algo.Limit{perMinute(kind, 100, 100), perMinute(kind, 100, 7), perMinute(kind, algo.MaxQuota, algo.MaxQuota)}
		for quota := range int64(3000) {
			limits = append(limits, perMinute(kind, 1+quota, 1+random.Int64N(2*quota+1)))
		}
		counter := bindTo(t, table, limits[0], clock)
		states, swept := map[string]*algo.State{}, false
		for step := range steps {
			clock.now += random.Int64N(int64(2 * time.Millisecond))
			if step%15_000 == 14_999 {
				clock.now += int64(100 * time.Second)
			}
			key := strconv.Itoa(random.IntN(keys))
			if random.IntN(10) == 0 {
				require.NoError(t, counter.Reset(t.Context(), limits[0], key))
				delete(states, key)
				continue
			}
			limit := limits[random.IntN(len(limits))]
			if random.IntN(4) == 0 {
				limit = limits[random.IntN(3)]
			}
			cost := random.Int64N(limit.Burst/2 + 2)
			op := &store.Op{Counter: counter, Limit: limit, Key: key, Cost: cost, Need: cost}
			require.NoError(t, counter.Take(t.Context(), []*store.Op{op}, true))

			s := algo.State{Log: new(algo.Log)}
			if known := states[key]; known != nil {
				s = *known
			}
			var want algo.Decision
			if limit.Decide(&want, &s, clock.now, cost, cost, limit.Burst) {
				states[key] = &s
			}
			want.Receipt = algo.Pack(want.Receipt, op.FullReceipt().Unpacked().Mark) // The map keeps no ledgers.
			if !want.Allowed {                                                       // A refusal that is repeated has no receipt.
				want.Receipt = op.Receipt
			}
			if op.Decision != want {
				t.Fatalf("kind %d, step %d, cost %d of %+v: got %+v, want %+v", kind, step, cost, limit, op.Decision, want)
			}
			if step%1000 == 0 {
				held, _, _ := table.Stats()
				swept = swept || held < int64(len(states))
			}
		}
		assert.True(t, swept, "no key was swept")
		assert.Positive(t, table.directory.Load().depth, "no segment was split")
		assertAccountAddsUp(t, table)
	}
}

// assertAccountAddsUp compares the table's running sum of bytes with what its segments hold.
func assertAccountAddsUp(t *testing.T, table *Table) {
	var bytes int64
	for hash, more := uint64(0), true; more; more = hash != 0 {
		g := table.segmentOf(hash)
		bytes += segmentBytes + int64(len(g.slots)*slotBytes+len(g.sizes)*sizeBytes+cap(g.records)*recordBytes)
		for i := range g.records {
			bytes += g.records[i].log.Bytes()
		}
		for _, book := range g.ledgers {
			bytes += int64(book.bytes)
		}
		hash = g.end()
	}
	assert.Equal(t, bytes, table.bytes.Load())
}

func TestAnOpWithAnotherQuotaSharesItsCountersUsage(t *testing.T) {
	for kind := algo.TokenBucket; kind <= algo.SlidingCounter; kind++ {
		usual, larger := perMinute(kind, 10, 10), perMinute(kind, 30, 30)
		counter := bindTo(t, New(MinBytes), usual, &testClock{now: int64(time.Hour)})
		take := func(l *algo.Limit, cost int64) *store.Op {
			op := &store.Op{Counter: counter, Limit: l, Key: "k", Cost: cost, Need: cost}
			require.NoError(t, counter.Take(t.Context(), []*store.Op{op}, true))
			return op
		}
		assert.EqualValues(t, 4, take(usual, 6).Remaining, kind)
		charge := take(larger, 20)
		assert.Equal(t, []int64{30, 4}, []int64{charge.Decision.Limit, charge.Remaining}, kind)
		assert.False(t, take(usual, 1).Allowed, kind)
		require.NoError(t, counter.Adjust(t.Context(), store.Change{Limit: larger, Key: "k", Receipt: charge.FullReceipt(), Delta: -19}))
		assert.EqualValues(t, 3, take(usual, 0).Remaining, kind)
		assert.EqualValues(t, 23, take(larger, 0).Remaining, kind)
	}
}
