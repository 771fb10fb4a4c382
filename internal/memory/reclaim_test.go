package memory

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// With six segments, the eight fruitless visits before each eviction must not always end at the same two.
func TestSegmentsTakeTurnsAtLosingThrottledKeys(t *testing.T) {
	table := New(1 << 20)
	for _, hash := range []uint64{0, 0, 1 << 63, 0, 1 << 63} {
		table.split(table.segmentOf(hash))
	}
	clock := &testClock{now: int64(time.Hour)}
	counter := bindTo(t, table, perMinute(algo.FixedWindow, 1, 1), clock).(*Counter)
	for i := range 3000 {
		new(counter.At(&counter.plan.Limit)).TakeOne(new(algo.Decision), strconv.Itoa(i), 1, 1)
	}
	held := map[*segment]int{}
	for i := range uint64(8) {
		g := table.segmentOf(i << 61)
		g.resize() // Now it shrinks whenever it loses keys.
		held[g] = g.count
	}
	for range held {
		table.maxBytes = table.bytes.Load() - 1
		table.shrink(clock.now)
	}
	assert.Len(t, held, 6)
	for g, before := range held {
		assert.Less(t, g.count, before, "segment %x", g.prefix)
	}
}

func TestALongLogDoesNotLeaveOneCallToEvictForAll(t *testing.T) {
	table, clock := New(64<<20), &testClock{now: int64(time.Hour)}
	counter := bindTo(t, table, perMinute(algo.SlidingLog, 100, 100), clock).(*Counter)
	for range 100 {
		clock.now++
		new(counter.At(&counter.plan.Limit)).TakeOne(new(algo.Decision), "long", 1, 100)
	}
	for i := 0; table.longestClass() > 0; i++ {
		new(counter.At(&counter.plan.Limit)).TakeOne(new(algo.Decision), strconv.Itoa(i), 1, 100)
	}
	assert.Less(t, table.bytes.Load(), table.maxBytes)
	assert.Zero(t, table.evictions.Load(), "the log is coarse before the table is full")
}

func TestAKeyThatHasRecoveredLingersForAWhile(t *testing.T) {
	const keys = 5000
	table, clock, limit := New(DefaultBytes), &testClock{now: int64(1000 * time.Hour)}, perMinute(algo.TokenBucket, 6000, 10)
	counter := bindTo(t, table, limit, clock)
	for i := range keys {
		counter.TakeAlone(t.Context(), limit, strconv.Itoa(i), 1, false)
	}
	heldAfter := func(span time.Duration) int64 {
		for end := clock.now + int64(span); clock.now < end; clock.now += int64(10 * time.Millisecond) {
			counter.TakeAlone(t.Context(), limit, "0", 0, false)
		}
		held, _, _ := table.Stats()
		return held
	}
	require.EqualValues(t, keys, heldAfter(lingerFor))
	require.Zero(t, heldAfter(2*sweepEvery))
}
