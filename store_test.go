package ratelimit_test

import (
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// boundedStore is a memory store with a fake clock.
type boundedStore struct {
	*testing.T
	ratelimit.Store
	clock *ratelimittest.Clock
}

func newBoundedStore(t *testing.T, maxBytes int64) boundedStore {
	store, err := ratelimit.NewMemoryStore(maxBytes)
	require.NoError(t, err)
	return boundedStore{t, store, ratelimittest.NewClock(limittest.Start)}
}

func (s boundedStore) limiter(construct limittest.Constructor, quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	l, err := construct(quota, window, append(opts, ratelimit.WithStore(s.Store), ratelimit.WithName("n"), ratelimit.WithClock(s.clock))...)
	require.NoError(s, err)
	return l
}

func (s boundedStore) take(l ratelimit.Limiter, key string, cost int64) ratelimit.Decision {
	d, err := l.Take(s.Context(), key, cost)
	if err != nil {
		s.Fatal(err)
	}
	return d
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFloodStaysInBoundsAndFreesNoThrottledKey(t *testing.T) {
	const maxBytes, throttledKeys = 512 << 10, 200
	for name, construct := range limittest.Algorithms {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			s := newBoundedStore(t, maxBytes)
			l := s.limiter(construct, 10, time.Hour)
			for i := range throttledKeys {
				s.take(l, "spent"+strconv.Itoa(i), 10)
				s.take(l, "busy"+strconv.Itoa(i), 7)
			}
			for i := range 60_000 {
				s.clock.Advance(time.Microsecond)
				for range 1 + i%2 { // a second entry takes a log out of its slot
					s.clock.Advance(1)
					if !s.take(l, strconv.Itoa(i), 1).Allowed {
						t.Fatalf("new key %d was refused", i)
					}
				}
			}
			assert.LessOrEqual(t, liveHeap()-before, int64(maxBytes))
			stats := s.Stats()
			assert.LessOrEqual(t, stats.Bytes, int64(maxBytes))
			assert.Greater(t, stats.Bytes, int64(maxBytes/2))
			assert.GreaterOrEqual(t, stats.Keys+stats.Evictions, int64(60_000+2*throttledKeys))
			for i := range throttledKeys {
				assert.Zero(t, s.take(l, "spent"+strconv.Itoa(i), 0).Remaining)
				assert.EqualValues(t, 3, s.take(l, "busy"+strconv.Itoa(i), 0).Remaining)
			}
		})
	}
}

func TestFloodOfBansAndUnitsInFlightStaysInBounds(t *testing.T) {
	const maxBytes = 128 << 10
	s := newBoundedStore(t, maxBytes)
	banning := s.limiter(ratelimit.NewFixedWindow, 1, time.Minute, ratelimit.WithBan(time.Hour))
	inFlight := s.limiter(func(limit int64, _ time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		return ratelimit.NewInFlight(limit, opts...)
	}, 2, 0)
	s.take(inFlight, "held", 1)
	for i := range 20_000 {
		key := strconv.Itoa(i)
		require.True(t, s.take(banning, key, 1).Allowed)
		require.Equal(t, time.Hour, s.take(banning, key, 1).RetryAfter)
	}
	assert.EqualValues(t, 1, s.take(inFlight, "held", 0).Remaining)
	for i := range 20_000 {
		require.True(t, s.take(inFlight, strconv.Itoa(i), 1).Allowed)
	}
	assert.LessOrEqual(t, s.Stats().Bytes, int64(maxBytes))
}

func TestFloodOfOneLimitSparesALongerQuota(t *testing.T) {
	s := newBoundedStore(t, 128<<10)
	monthly, brief := s.limiter(ratelimit.NewFixedWindow, 1000, 30*24*time.Hour), s.limiter(ratelimit.NewTokenBucket, 5, time.Minute)
	s.take(monthly, "customer", 100)
	for i := range 20_000 {
		s.take(brief, strconv.Itoa(i), 1)
	}
	assert.EqualValues(t, 900, s.take(monthly, "customer", 0).Remaining)
}

func TestALogTooLongForItsStoreOnlyRefusesMore(t *testing.T) {
	const maxBytes, quota = 64 << 10, 20_000
	s := newBoundedStore(t, maxBytes)
	l := s.limiter(ratelimit.NewSlidingLog, quota, time.Hour)
	for range quota {
		s.clock.Advance(time.Millisecond)
		require.True(t, s.take(l, "k", 1).Allowed)
	}
	assert.False(t, s.take(l, "k", 1).Allowed)
	assert.LessOrEqual(t, s.Stats().Bytes, int64(maxBytes))
	s.clock.Advance(time.Hour - 10*time.Second)
	assert.LessOrEqual(t, s.take(l, "k", 0).Remaining, int64(quota/2))
	s.clock.Advance(10 * time.Second)
	assert.EqualValues(t, quota, s.take(l, "k", 0).Remaining)
}

func TestExpiredStateIsReclaimedDuringCalls(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		s := newBoundedStore(t, 0)
		l := s.limiter(construct, 10, time.Minute)
		for i := range 40_000 {
			s.clock.Advance(1)
			s.take(l, strconv.Itoa(i/2), 1)
		}
		full := s.Stats()
		assert.EqualValues(t, 20_000, full.Keys, name)
		s.clock.Advance(2 * time.Minute)
		for range 200 {
			s.take(l, "k", 0)
		}
		assert.Less(t, s.Stats().Bytes, full.Bytes/10, name)
		assert.Zero(t, s.Stats().Evictions, name)
	}
}

func TestLooksAndLongKeysCostNoMemory(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		s := newBoundedStore(t, 0)
		l, empty := s.limiter(construct, 10, time.Minute), s.Stats()
		assert.Less(t, empty.Bytes, int64(1024), name)
		for range 100 {
			assert.EqualValues(t, 10, s.take(l, "k", 0).Remaining, name)
			s.take(l, "k", 11)
		}
		assert.Equal(t, empty, s.Stats(), name)
		s.take(l, strings.Repeat("k", 1<<20), 1)
		assert.Equal(t, empty.Bytes, s.Stats().Bytes, name)
	}
}

func TestCountsSurviveSplitsUnderParallelLoad(t *testing.T) {
	const keys, workers = 5000, 4
	s := newBoundedStore(t, 0)
	one, other := s.limiter(ratelimit.NewTokenBucket, 3, time.Hour), s.limiter(ratelimit.NewSlidingLog, 3, time.Hour)
	var alone, joint atomic.Int64
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for i := range keys {
				key := strconv.Itoa(i)
				if s.take(one, "alone"+key, 1).Allowed {
					alone.Add(1)
				}
				rules := []ratelimit.Rule{limittest.Rule(one, key, 1), limittest.Rule(other, key, 1)}
				rules[0], rules[worker%2] = rules[worker%2], rules[0]
				if w, _ := limittest.Serve(t.Context(), rules...); w.Code == 200 {
					joint.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 3*keys, alone.Load())
	assert.EqualValues(t, 3*keys, joint.Load())
	assert.EqualValues(t, 3*keys, s.Stats().Keys)
}

func TestAStoreTakesMorePlansThanItHasIDs(t *testing.T) {
	s := newBoundedStore(t, 0)
	for quota := int64(1); quota <= 600; quota++ {
		for name, construct := range limittest.Algorithms {
			d := s.take(s.limiter(construct, quota, time.Hour), "k", 1)
			require.True(t, d.Allowed && d.Remaining == 0, "%s: %+v", name, d)
		}
	}
}

func TestConstructorsNameTheBadValue(t *testing.T) {
	s := newBoundedStore(t, 0)
	s.limiter(ratelimit.NewTokenBucket, 1, time.Second)
	failure := func(_ any, err error) error { return err }
	bucket := func(opts ...ratelimit.Option) error {
		return failure(ratelimit.NewTokenBucket(1, 24*time.Hour, opts...))
	}
	for want, err := range map[string]error{
		"quota -1":              failure(ratelimit.NewFixedWindow(-1, time.Second)),
		"quota 1000000000001":   failure(ratelimit.NewSlidingLog(1e12+1, time.Second)),
		"quota -3":              failure(ratelimit.NewInFlight(-3)),
		"window 0s":             failure(ratelimit.NewLeakyBucket(1, 0)),
		"window -1s":            failure(ratelimit.NewSlidingCounter(1, -time.Second)),
		"1ns and 366 days":      failure(ratelimit.NewTokenBucket(1, 1000*24*time.Hour)),
		"only the token and":    failure(ratelimit.NewFixedWindow(1, time.Second, ratelimit.WithBurst(2))),
		`period "week"`:         failure(ratelimit.NewCalendarWindow(1, "week", time.UTC)),
		"zone is nil":           failure(ratelimit.NewCalendarWindow(1, ratelimit.Day, nil)),
		"store of 100 bytes":    failure(ratelimit.NewMemoryStore(100)),
		"burst 0":               bucket(ratelimit.WithBurst(0)),
		"burst 922337203685477": bucket(ratelimit.WithBurst(math.MaxInt64)),
		"over 100 years":        bucket(ratelimit.WithBurst(36526)),
		"ban -1s":               bucket(ratelimit.WithBan(-time.Second)),
		"clock is nil":          bucket(ratelimit.WithClock(nil)),
		"store is nil":          bucket(ratelimit.WithStore(nil)),
		"option is nil":         bucket(nil),
		`holds '\r'`:            bucket(ratelimit.WithName("a\r\nb")),
		"has 0 bytes":           bucket(ratelimit.WithName("")),
		"has 129 bytes":         bucket(ratelimit.WithName(strings.Repeat("n", 129))),
		"requires WithName":     bucket(ratelimit.WithStore(s.Store)),
		"must share a clock":    bucket(ratelimit.WithStore(s.Store), ratelimit.WithName("other")),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.NoError(t, bucket(ratelimit.WithBurst(36525)))
}

func TestTakeDoesNotAllocate(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		for _, opts := range [][]ratelimit.Option{nil, {ratelimit.WithBan(time.Nanosecond)}} {
			s := newBoundedStore(t, 0)
			l := s.limiter(construct, 50, time.Second, opts...)
			call := func() {
				s.clock.Advance(10 * time.Millisecond)
				s.take(l, "k", 1)
			}
			for range 500 {
				call()
			}
			assert.Zero(t, testing.AllocsPerRun(1, func() {
				for range 500 {
					call()
				}
			}), name)
		}
	}
}
