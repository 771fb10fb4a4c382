package redisstore_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/ratelimittest"
	"github.com/ratelimit/ratelimit/redisstore"
)

const (
	logWindow      = time.Hour
	logHeaderBytes = 50
	logEntryBytes  = 16
)

// twinLogs is one key's sliding log, both in Redis and in memory, on one clock.
type twinLogs struct {
	*testing.T
	server         *redistest.Server
	clock          *ratelimittest.Clock
	quota          int64
	shared, memory ratelimit.Limiter
}

func newTwinLogs(t *testing.T, quota int64) *twinLogs {
	g := &twinLogs{T: t, server: redistest.Start(t), clock: ratelimittest.NewClock(limittest.Start), quota: quota}
	g.shared = limiter(t, strict(g.server.Client()), ratelimit.NewSlidingLog, quota, logWindow, ratelimit.WithClock(g.clock))
	var err error
	g.memory, err = ratelimit.NewSlidingLog(quota, logWindow, ratelimit.WithClock(g.clock))
	require.NoError(t, err)
	return g
}

// take requires the same decision from both logs.
func (g *twinLogs) take(cost int64) ratelimit.Decision {
	g.Helper()
	want := take(g.T, g.memory, "k", cost)
	require.Equal(g, want, take(g.T, g.shared, "k", cost))
	return want
}

// fill adds entries that are a millisecond apart, and returns their receipts.
func (g *twinLogs) fill(entries int, cost int64) (receipts []int64) {
	for range entries {
		g.clock.Advance(time.Millisecond)
		receipts = append(receipts, g.take(cost).Receipt)
	}
	return receipts
}

func (g *twinLogs) adjust(receipt, delta int64) {
	assert.NoError(g, g.memory.Adjust(ctx, "k", receipt, delta))
	assert.NoError(g, g.shared.Adjust(ctx, "k", receipt, delta))
}

func (g *twinLogs) key() string {
	keys := slices.DeleteFunc(stateKeys(g.server), func(key string) bool { return strings.HasSuffix(key, ":ledger") })
	require.Len(g, keys, 1)
	return keys[0]
}

func (g *twinLogs) value() []byte { return []byte(g.server.Admin.Get(ctx, g.key()).Val()) }

func doubleAt(value []byte, offset int) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64(value[offset:]))
}

func appendDoubles(value []byte, numbers ...float64) []byte {
	for _, n := range numbers {
		value = binary.LittleEndian.AppendUint64(value, math.Float64bits(n))
	}
	return value
}

// releasedServer runs the first release's script on the log in Redis.
type releasedServer struct {
	*twinLogs
	script   *redis.Script
	key      string
	sequence float64
}

const releasedLook, releasedTake, releasedAdjust = 0, 1, 2

func (g *twinLogs) released() *releasedServer {
	source, err := os.ReadFile("testdata/released_log.lua")
	require.NoError(g, err)
	return &releasedServer{twinLogs: g, script: redis.NewScript(string(source)), key: g.key()}
}

// run returns the units that were in use before the call.
func (s *releasedServer) run(verb byte, capacity, need, cost int64) (used int64) {
	const slidingLog, hasClock = 4, 2
	s.sequence++
	window := float64(logWindow.Microseconds())
	input := append(appendDoubles(nil, s.sequence, 30e6), 0, verb, 1, 0, 0, 0, slidingLog, hasClock)
	input = appendDoubles(input, float64(s.quota), window, window, float64(capacity), float64(need), float64(cost), float64(s.clock.Now().UnixMicro()))
	reply, err := s.script.Run(ctx, s.server.Admin, []string{"{}reply:released", s.key}, input).Text()
	require.NoError(s, err)
	record := []byte(reply[16:])
	require.EqualValues(s, 1, record[0], "the released script found fault %d", record[1])
	return int64(doubleAt(record, 10))
}

func (s *releasedServer) used() int64 { return s.run(releasedLook, s.quota, 0, 0) }

func TestThousandsOfReservationsOnALogAreSettledAtOnce(t *testing.T) {
	const reservations, quota = 2000, 10_000_000
	clock := ratelimittest.NewClock(limittest.Start)
	store := redisstore.New(redistest.Start(t).Client(), redisstore.WithOutage(redisstore.FailClosed))
	l := limiter(t, store, ratelimit.NewSlidingLog, quota, logWindow, ratelimit.WithClock(clock))
	var wg sync.WaitGroup
	start := make(chan struct{})
	for range reservations {
		clock.Advance(time.Millisecond)
		r, err := ratelimit.Reserve(ctx, l, "k", 4000)
		require.NoError(t, err)
		wg.Go(func() {
			<-start
			assert.NoError(t, r.Settle(ctx, 100))
		})
	}
	close(start)
	wg.Wait()
	assert.False(t, store.Stats().Outage)
	assert.EqualValues(t, 200_000, quota-take(t, l, "k", 0).Remaining)
}

func TestARefundReadsLittleOfALongLog(t *testing.T) {
	const entries, quota = 200_000, 10_000_000
	g := newTwinLogs(t, quota)
	g.take(1)
	now := float64(g.clock.Now().UnixMicro())
	value := appendDoubles([]byte{1, 4}, now, 0, quota, 0, entries, 0)
	for i := 1.0; i <= entries; i++ {
		value = appendDoubles(value, now-entries+i, 10*i)
	}
	require.NoError(t, g.server.Admin.Set(ctx, g.key(), value, time.Hour).Err())

	for i, later := range []int64{entries / 2, entries/2 - 100, entries - 50, 1000, 10} {
		require.NoError(t, g.server.Admin.ConfigResetStat(ctx).Err())
		require.NoError(t, g.shared.Adjust(ctx, "k", (int64(now)-later)*1000, -7))
		_, stats, _ := strings.Cut(g.server.Admin.Info(ctx, "commandstats").Val(), "cmdstat_getrange:calls=")
		calls, _, _ := strings.Cut(stats, ",")
		reads, err := strconv.Atoi(calls)
		require.NoError(t, err)
		assert.Less(t, reads, 30, "%d later entries", later)
		assert.EqualValues(t, 10*entries-7*(i+1), quota-take(t, g.shared, "k", 0).Remaining)
	}
}

func TestLongLogsAgreeWithMemory(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			const quota = 5000
			g, random := newTwinLogs(t, quota), rand.New(rand.NewPCG(seed, 7))
			receipts := g.fill(400, 8)
			for range 2500 {
				switch action := random.IntN(1000); {
				case action < 2:
					g.clock.Advance([]time.Duration{-2 * logWindow, -time.Minute, logWindow / 3}[random.IntN(3)])
				case action < 4: // The newest entries go, so the refunds before them come to the end of the log.
					for _, receipt := range slices.Backward(receipts[len(receipts)-150:]) {
						g.adjust(receipt, -quota)
					}
				case action < 600:
					g.clock.Advance(time.Duration(random.IntN(12)) * time.Second)
					if d := g.take(1 + random.Int64N(15)); d.Allowed {
						receipts = append(receipts, d.Receipt)
					}
				case action < 610:
					g.adjust(0, random.Int64N(100))
				case action < 700: // It is refused, and must wait for an entry anywhere in the log.
					g.take(min(g.take(0).Remaining+1+random.Int64N(quota), quota))
				default: // These travel in one batch.
					var wg sync.WaitGroup
					for range 1 + random.IntN(3) {
						receipt := receipts[len(receipts)-1-random.IntN(min(len(receipts), 700))]
						delta := -1 - random.Int64N(int64(3+5*seed))
						wg.Go(func() { g.adjust(receipt, delta) })
					}
					wg.Wait()
					g.take(0)
				}
			}
		})
	}
}

func TestALogWhoseChargesAllComeBackIsDeleted(t *testing.T) {
	for seed := range uint64(3) {
		g := newTwinLogs(t, 5000)
		receipts := g.fill(400, 10)
		rand.New(rand.NewPCG(seed, 7)).Shuffle(int(seed)*200, func(i, j int) { receipts[i], receipts[j] = receipts[j], receipts[i] })
		for _, receipt := range receipts {
			g.adjust(receipt, -10)
			g.take(0)
		}
		assert.Empty(t, stateKeys(g.server))
	}
}

func TestEmptiedEntriesDoNotPileUp(t *testing.T) {
	const running = 100
	g := newTwinLogs(t, 5000)
	g.take(1)
	receipts := g.fill(running, 10)
	for i := range 1000 {
		g.adjust(receipts[i], -10)
		receipts = append(receipts, g.fill(1, 10)...)
	}
	assert.Less(t, len(g.value()), 3*running*logEntryBytes)
}

// Totals wrap at 2^52, and a released server takes their difference for the usage.
func TestHugeRefundsDoNotHideUsageFromReleasedServers(t *testing.T) {
	const quota, huge = 1e12, 1 << 49
	g := newTwinLogs(t, quota)
	g.take(1)
	key, old, now := g.key(), g.released(), float64(g.clock.Now().UnixMicro())
	value := appendDoubles([]byte{1, 4}, now, 0, quota, 0, 400, 0)
	total := 0.0
	for i := range 400 {
		total++
		if i >= 200 && i < 203 {
			total += huge
		}
		value = appendDoubles(value, now-399+float64(i), total)
	}
	require.NoError(t, g.server.Admin.Set(ctx, key, value, time.Hour).Err())
	for i := int64(200); i < 203; i++ {
		require.NoError(t, g.shared.Adjust(ctx, "k", (int64(now)-399+i)*1000, -huge))
		assert.LessOrEqual(t, old.used(), 400+(202-i)*huge+1<<50)
	}
	assert.Equal(t, int64(quota-400), take(t, g.shared, "k", 0).Remaining)
}

func TestReleasedServersShareALogWithRefunds(t *testing.T) {
	const quota = 1_000_000
	for seed := range uint64(3) {
		g, random := newTwinLogs(t, quota), rand.New(rand.NewPCG(seed, 9))
		receipts := g.fill(400, 100)
		old := g.released()
		for range 1500 {
			g.clock.Advance(time.Duration(random.IntN(2)) * 6 * time.Second)
			receipt, units := receipts[len(receipts)-1-random.IntN(400)], 1+random.Int64N(120)
			switch action := random.IntN(100); {
			case action < 2:
				old.run(releasedTake, quota, units, units)
				receipts = append(receipts, take(t, g.memory, "k", units).Receipt)
			case action < 4:
				// A caller refunds no more than its charge still holds, which the log in memory knows.
				before := take(t, g.memory, "k", 0).Remaining
				require.NoError(t, g.memory.Adjust(ctx, "k", receipt, -units))
				if units = take(t, g.memory, "k", 0).Remaining - before; units > 0 {
					old.run(releasedAdjust, 2*quota, receipt/1000, -units)
				}
			case action < 50:
				take(t, g.shared, "k", units)
				receipts = append(receipts, take(t, g.memory, "k", units).Receipt)
			default:
				before := take(t, g.memory, "k", 0).Remaining
				require.NoError(t, g.memory.Adjust(ctx, "k", receipt, -units))
				require.NoError(t, g.shared.Adjust(ctx, "k", receipt, before-take(t, g.memory, "k", 0).Remaining))
			}
			exact, used := quota-take(t, g.memory, "k", 0).Remaining, quota-take(t, g.shared, "k", 0).Remaining
			require.GreaterOrEqual(t, used, exact)
			require.GreaterOrEqual(t, old.used(), used)
		}

		// A window after the released server's last write, no refund is missing.
		for range 100 {
			g.clock.Advance(37 * time.Second)
			take(t, g.memory, "k", 1)
			take(t, g.shared, "k", 1)
		}
		assert.Equal(t, quota-g.take(0).Remaining, old.used())
	}
}

func TestARefundIsNotMadeAgainAfterAReleasedServerHasMadeIt(t *testing.T) {
	g := newTwinLogs(t, 5000)
	receipts := g.fill(400, 10)
	old := g.released()
	g.adjust(receipts[200], -6)
	require.EqualValues(t, 4000, old.used(), "the refund is in the trailer")
	old.run(releasedAdjust, 10_000, receipts[200]/1000, -9)
	assert.EqualValues(t, 5000-3991, take(t, g.shared, "k", 0).Remaining)

	// The log comes back to the time and the total that the trailer was written for.
	take(t, g.shared, "k", 9)
	assert.EqualValues(t, 1000, take(t, g.shared, "k", 0).Remaining)
}

func TestADamagedTrailerGrantsNothing(t *testing.T) {
	g := newTwinLogs(t, 5000)
	receipts := g.fill(600, 5)
	g.adjust(receipts[200], -3)
	g.adjust(receipts[400], -3)
	key, sound := g.key(), g.value()
	require.Greater(t, len(sound), logHeaderBytes+600*logEntryBytes)
	g.clock.Advance(logWindow - 300*time.Millisecond) // The first of the two has left.
	want := g.take(0).Remaining
	for offset := logHeaderBytes + 600*logEntryBytes; offset < len(sound); offset += 8 {
		values := [][]byte{sound[:offset+3]}
		for _, n := range []float64{math.NaN(), -1e9, 0.25, 1e300} {
			values = append(values, append(appendDoubles(slices.Clone(sound[:offset]), n), sound[offset+8:]...))
		}
		for _, value := range values {
			require.NoError(t, g.server.Admin.Set(ctx, key, value, time.Hour).Err())
			if d, err := g.shared.Take(ctx, "k", 0); err != nil {
				assert.ErrorContains(t, err, "damaged")
			} else {
				assert.LessOrEqual(t, d.Remaining, want)
			}
		}
	}
}
