package ratelimit_test

import (
	"bytes"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests a memory store that is full, or that holds very many limits.

func (s boundedStore) named(name string, construct limittest.Constructor, quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	l, err := construct(quota, window, append(opts, ratelimit.WithStore(s.Store), ratelimit.WithName(name), ratelimit.WithClock(s.clock))...)
	require.NoError(s, err)
	return l
}

// takeEach charges cost to the keys 0 to n-1, and counts the calls that pass.
func (s boundedStore) takeEach(l ratelimit.Limiter, n int, cost int64) (passed int) {
	for i := range n {
		if s.take(l, strconv.Itoa(i), cost).Allowed {
			passed++
		}
	}
	return passed
}

// keysWith counts the keys from 0 to n-1 that have so much remaining.
func (s boundedStore) keysWith(l ratelimit.Limiter, n int, remaining int64) (keys int) {
	for i := range n {
		if s.take(l, strconv.Itoa(i), 0).Remaining == remaining {
			keys++
		}
	}
	return keys
}

func (s boundedStore) reserve(l ratelimit.Limiter, key string, estimate int64) (refund func()) {
	r, err := ratelimit.Reserve(s.Context(), l, key, estimate)
	if err != nil || !r.Allowed {
		s.Fatalf("a reservation of %d for key %s gave %+v, error %v", estimate, key, r, err)
	}
	return func() {
		if err := r.Settle(s.Context(), 0); err != nil {
			s.Fatal(err)
		}
	}
}

// sweep lets 5 s pass, with calls enough for the store to visit all of its keys several times.
func (s boundedStore) sweep(l ratelimit.Limiter) {
	for range 250 {
		s.clock.Advance(20 * time.Millisecond)
		s.take(l, "sweep", 0)
	}
}

// assertWithin checks the store's own account, and the growth of the heap since it was heapBefore.
func (s boundedStore) assertWithin(maxBytes, heapBefore int64) {
	s.Helper()
	assert.LessOrEqual(s, liveHeap()-heapBefore, maxBytes, "the heap")
	assert.LessOrEqual(s, s.Stats().Bytes, maxBytes, "Stats")
}

func TestFullStoreKeepsEveryLongLog(t *testing.T) {
	const maxBytes = 4 << 20
	before := liveHeap()
	s := newBoundedStore(t, maxBytes)
	l := s.limiter(ratelimit.NewSlidingLog, 2000, 24*time.Hour)
	passed := 0
	for range 3000 {
		passed += s.takeEach(l, 300, 1)
		s.clock.Advance(time.Second)
	}
	assert.Equal(t, 600_000, passed)
	s.assertWithin(maxBytes, before)
	assert.Zero(t, s.Stats().Evictions)

	// Exact logs would have a unit back for each second from here.
	s.clock.Advance(24*time.Hour - 3000*time.Second)
	var latest time.Duration
	for i := range 300 {
		latest = max(latest, s.take(l, strconv.Itoa(i), 1).RetryAfter)
	}
	t.Logf("the first unit comes back up to %v late", latest)
	assert.LessOrEqual(t, latest, 30*time.Second)
}

func TestCoarseLogsAdmitNoMoreAndAreLateByAFifthOfTheWindowAtMost(t *testing.T) {
	const quota, window, step = 200, 1000 * time.Second, 4 * time.Second
	for _, keys := range []int{30, 120} { // With 120, every log has to be as coarse as it can get.
		s := newBoundedStore(t, 64<<10)
		l := s.limiter(ratelimit.NewSlidingLog, quota, window)
		admitted := make([][]time.Duration, keys)
		var latest time.Duration
		for now := time.Duration(0); now < 3*window; now += step {
			for key, times := range admitted {
				var wait time.Duration // that of an exact log with the same admissions
				if len(times) >= quota {
					wait = max(times[len(times)-quota]+window-now, 0)
				}
				d := s.take(l, strconv.Itoa(key), 1)
				if d.RetryAfter < wait {
					t.Fatalf("at %v key %d must wait %v, but got %+v", now, key, wait, d)
				}
				latest = max(latest, d.RetryAfter-wait)
				if d.Allowed {
					admitted[key] = append(times, now)
				}
			}
			s.clock.Advance(step)
		}
		t.Logf("%d keys are up to %v late in a window of %v", keys, latest, window)
		assert.Positive(t, latest, "no log was made coarser")
		assert.LessOrEqual(t, latest, window/5)
		assert.Zero(t, s.Stats().Evictions)
	}
}

func TestCoarseLogTakesRefunds(t *testing.T) {
	const quota = 10_000
	s := newBoundedStore(t, 64<<10)
	l := s.limiter(ratelimit.NewSlidingLog, quota, time.Hour)
	var refunds []func()
	for i := range quota {
		s.clock.Advance(time.Millisecond)
		if refund := s.reserve(l, "k", 1); i%37 == 0 {
			refunds = append(refunds, refund)
		}
	}
	for i, refund := range refunds {
		refund()
		require.EqualValues(t, i+1, s.take(l, "k", 0).Remaining)
	}
}

func TestFloodOfNewKeysLeavesMonthlyCountsIntact(t *testing.T) {
	const maxBytes = 2 << 20
	newMonthly := limittest.Calendar(t, ratelimit.Month, "UTC")
	before := liveHeap()
	s := newBoundedStore(t, maxBytes)
	monthly, hourly := s.named("monthly", newMonthly, 5000, 0), s.named("hourly", ratelimit.NewTokenBucket, 1, time.Hour)
	s.takeEach(monthly, 500, 40)
	assert.Equal(t, 400_000, s.takeEach(hourly, 400_000, 1))
	assert.Equal(t, 500, s.keysWith(monthly, 500, 4960))
	s.assertWithin(maxBytes, before)
	assert.Positive(t, s.Stats().Evictions)
}

func TestFloodSparesALimitThatTakesLessRoom(t *testing.T) {
	const maxBytes, floodKeys = 256 << 10, 20_000
	// The flood's keys are throttled or banned, so each has more to lose than a key of the small limit.
	flood := func(t *testing.T, small, large limittest.Constructor, smallKeys, calls int, opts ...ratelimit.Option) {
		before := liveHeap()
		s := newBoundedStore(t, maxBytes)
		spared, flooded := s.named("small", small, 5000, time.Hour), s.named("large", large, 1, time.Hour, opts...)
		s.takeEach(spared, smallKeys, 40)
		for i := range floodKeys * calls {
			s.take(flooded, strconv.Itoa(i/calls), 1)
		}
		assert.Equal(t, smallKeys, s.keysWith(spared, smallKeys, 4960))
		s.assertWithin(maxBytes, before)
		assert.Positive(t, s.Stats().Evictions)
	}
	for name, construct := range limittest.Algorithms {
		t.Run("of "+name, func(t *testing.T) { flood(t, ratelimit.NewFixedWindow, construct, 100, 1) })
		t.Run("beside "+name, func(t *testing.T) { flood(t, construct, ratelimit.NewTokenBucket, 100, 1) })
	}
	t.Run("of bans", func(t *testing.T) {
		flood(t, ratelimit.NewFixedWindow, ratelimit.NewTokenBucket, 100, 2, ratelimit.WithBan(24*time.Hour))
	})
	for _, smallKeys := range []int{1, 1000, 2000} { // The store has room for about 7,000.
		t.Run("beside "+strconv.Itoa(smallKeys)+" keys", func(t *testing.T) {
			flood(t, ratelimit.NewFixedWindow, ratelimit.NewTokenBucket, smallKeys, 1)
		})
	}
}

func TestFloodSparesTheBansAndThrottledKeysOfASmallLimit(t *testing.T) {
	s := newBoundedStore(t, 256<<10)
	login := s.named("login", ratelimit.NewSlidingLog, 1, time.Minute, ratelimit.WithBan(10*time.Minute))
	s.takeEach(login, 200, 1)
	s.takeEach(login, 100, 1)
	s.takeEach(s.named("flooded", ratelimit.NewTokenBucket, 1, 24*time.Hour), 20_000, 1)
	assert.Equal(t, 200, s.keysWith(login, 200, 0))
	s.clock.Advance(time.Minute)
	assert.Equal(t, 100, s.takeEach(login, 200, 1), "the others are still banned")
}

func TestThousandsOfQuotasTakeUnder64BytesAKey(t *testing.T) {
	const quotas, keysEach = 5000, 40
	for name, construct := range limittest.Algorithms {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			s := newBoundedStore(t, 0)
			limiters := make([]ratelimit.Limiter, quotas)
			for i := range limiters {
				limiters[i] = s.limiter(construct, int64(100+i), time.Hour)
			}
			for i := range quotas * keysEach {
				s.take(limiters[i/keysEach], strconv.Itoa(i), int64(1+i%keysEach))
			}
			heap, stats := float64(liveHeap()-before), s.Stats()
			require.EqualValues(t, quotas*keysEach, stats.Keys)
			t.Logf("%.1f B a key on the heap, and %.1f B by Stats", heap/float64(stats.Keys), float64(stats.Bytes)/float64(stats.Keys))
			assert.Less(t, heap/float64(stats.Keys), 64.0)
			assert.Less(t, stats.Bytes, 64*stats.Keys)
			for i := 0; i < quotas*keysEach; i += 7 {
				if got, want := s.take(limiters[i/keysEach], strconv.Itoa(i), 0).Remaining, int64(99+i/keysEach-i%keysEach); got != want {
					t.Fatalf("key %d has %d left, not %d", i, got, want)
				}
			}
			runtime.KeepAlive(limiters)
		})
	}
}

func TestAStoreTakesMoreNamesThanItHasIDs(t *testing.T) {
	const names = 4300
	s := newBoundedStore(t, 0)
	kinds := []limittest.Constructor{ratelimit.NewTokenBucket, ratelimit.NewFixedWindow, ratelimit.NewSlidingLog, ratelimit.NewSlidingCounter}
	limiters := make([]ratelimit.Limiter, names)
	for i := range limiters {
		var opts []ratelimit.Option
		if i%100 == 99 {
			opts = append(opts, ratelimit.WithBan(30*24*time.Hour))
		}
		limiters[i] = s.named(strconv.Itoa(i), kinds[i%len(kinds)], int64(10+i), time.Duration(1+i%5)*24*time.Hour, opts...)
		s.takeEach(limiters[i], 2, int64(1+i))
	}
	s.sweep(limiters[0])
	for i, l := range limiters {
		require.EqualValues(t, 9, s.take(l, "0", 0).Remaining, "name %d", i)
		require.False(t, s.take(l, "1", int64(10+i)).Allowed, "name %d", i)
	}
	s.clock.Advance(11 * 24 * time.Hour)
	s.sweep(limiters[0])
	assert.EqualValues(t, names/100, s.Stats().Keys, "only the bans are left")
	for i, l := range limiters {
		require.Equal(t, i%100 != 99, s.take(l, "1", 1).Allowed, "name %d", i)
	}
}

func TestFirstEvictionIsLoggedOnce(t *testing.T) {
	byDefault := captureSlog(t)
	var logged bytes.Buffer
	s := newBoundedStore(t, 64<<10)
	l := s.limiter(ratelimit.NewTokenBucket, 5, time.Hour, ratelimit.WithLogger(slog.New(slog.NewTextHandler(&logged, nil))))
	s.named("without a logger", ratelimit.NewTokenBucket, 5, time.Hour)
	for i := 0; s.Stats().Evictions == 0; i++ {
		require.Empty(t, logged.String())
		require.Less(t, i, 10_000)
		s.take(l, "secret"+strconv.Itoa(i), 1)
	}
	first := logged.String()
	assert.Equal(t, 1, strings.Count(first, "\n"))
	assert.Contains(t, first, `level=WARN msg="ratelimit: a memory store is full`)
	assert.NotContains(t, first, "secret")
	s.takeEach(l, 10_000, 1)
	s.sweep(l)
	assert.Equal(t, first, logged.String())
	assert.Empty(t, byDefault.String())
}

func TestEndedBanIsKeptWhileItsOverrunLasts(t *testing.T) {
	const keys = 1000
	for name, construct := range limittest.Algorithms {
		t.Run(name, func(t *testing.T) {
			s := newBoundedStore(t, 0)
			l := s.limiter(construct, 1, 15*time.Minute, ratelimit.WithBan(10*time.Minute))
			s.takeEach(l, keys, 1)
			s.takeEach(l, keys, 1)
			s.clock.Advance(11 * time.Minute)
			s.sweep(l)
			require.EqualValues(t, 2*keys, s.Stats().Keys)

			s.clock.Advance(s.take(l, "0", 1).RetryAfter - time.Second)
			for i := range keys {
				require.Equal(t, time.Second, s.take(l, strconv.Itoa(i), 1).RetryAfter, "a second ban")
			}
			s.sweep(l)
			assert.Zero(t, s.Stats().Keys)
		})
	}
}

// ledgerMakers each leave the store with more to remember about a key than its count.
var ledgerMakers = map[string]func(s boundedStore, l ratelimit.Limiter, key string){
	"resets": func(s boundedStore, l ratelimit.Limiter, key string) {
		s.take(l, key, 1)
		if err := l.Reset(s.Context(), key); err != nil {
			s.Fatal(err)
		}
	},
	"resets of keys that come back": func(s boundedStore, l ratelimit.Limiter, key string) {
		s.take(l, key, 1)
		if err := l.Reset(s.Context(), key); err != nil {
			s.Fatal(err)
		}
		s.take(l, key, 10)
	},
	"reordered refunds": func(s boundedStore, l ratelimit.Limiter, key string) {
		refund := s.reserve(l, key, 5)
		s.take(l, key, 5)
		refund()
	},
}

func TestFloodOfLedgersStaysInBoundsAndIsReclaimed(t *testing.T) {
	const maxBytes = 512 << 10
	for name, makeLedger := range ledgerMakers {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			s := newBoundedStore(t, maxBytes)
			l := s.limiter(ratelimit.NewTokenBucket, 10, time.Hour)
			empty, most := s.Stats().Bytes, int64(0)
			for i := range 30_000 {
				makeLedger(s, l, strconv.Itoa(i))
				most = max(most, s.Stats().Bytes)
				if i%1000 == 999 {
					s.assertWithin(maxBytes, before)
				}
			}
			assert.LessOrEqual(t, most, int64(maxBytes))
			assert.Greater(t, most, int64(maxBytes/2))

			s.clock.Advance(76 * time.Minute) // A history lasts a quarter longer than its charges.
			s.sweep(l)
			t.Logf("%d B when empty, and %d B afterwards", empty, s.Stats().Bytes)
			assert.Less(t, s.Stats().Bytes, empty+2048)
			s.assertWithin(32<<10, before)
		})
	}
}

func TestChangingEveryKeysQuotaCostsAFullStoreNoKey(t *testing.T) {
	const maxBytes, keys = 1 << 20, 10_000
	s := newBoundedStore(t, maxBytes)
	slow := s.limiter(ratelimit.NewTokenBucket, 10, time.Hour)
	fast, err := ratelimit.Resize(slow, 20)
	require.NoError(t, err)
	for _, l := range []ratelimit.Limiter{slow, fast} {
		for i := range keys {
			s.take(l, strconv.Itoa(i), 5)
		}
	}
	assert.LessOrEqual(t, s.Stats().Bytes, int64(maxBytes))
	assert.Zero(t, s.Stats().Evictions)
	assert.EqualValues(t, keys, s.Stats().Keys)
}

func TestAReservationGetsNoRefilledUnitsBackAfterAFullStoreHasDroppedItsHistory(t *testing.T) {
	s := newBoundedStore(t, 1<<20)
	slow := s.limiter(ratelimit.NewTokenBucket, 10, time.Hour)
	fast := must(ratelimit.Resize(slow, 1000))
	refunds := make([]func(), 8000)
	for i := range refunds {
		refunds[i] = s.reserve(slow, strconv.Itoa(i), 10)
		s.take(fast, strconv.Itoa(i), 990)
	}
	s.clock.Advance(time.Minute)
	for i, refund := range refunds {
		before := s.take(fast, strconv.Itoa(i), 0).Remaining
		refund()
		require.Equal(t, before, s.take(fast, strconv.Itoa(i), 0).Remaining)
	}
}

func TestFloodOfLedgersSparesALimitThatTakesLessRoom(t *testing.T) {
	for name, makeLedger := range ledgerMakers {
		for _, maxBytes := range []int64{256 << 10, 1 << 20} { // Only the larger has several segments.
			t.Run(name+"/"+strconv.FormatInt(maxBytes, 10), func(t *testing.T) {
				s, keys := newBoundedStore(t, maxBytes), int(maxBytes/128) // The keys take a quarter of it.
				small, flooded := s.named("small", ratelimit.NewFixedWindow, 5000, time.Hour), s.limiter(ratelimit.NewTokenBucket, 10, time.Hour)
				for i := range 4 * keys {
					if i%4 == 0 {
						s.take(small, strconv.Itoa(i/4), 40)
					}
					makeLedger(s, flooded, strconv.Itoa(i))
				}
				assert.Equal(t, keys, s.keysWith(small, keys, 4960))
				assert.LessOrEqual(t, s.Stats().Bytes, maxBytes)
			})
		}
	}
}

func TestFloodSparesTheResetOfASmallLimit(t *testing.T) {
	s := newBoundedStore(t, 64<<10)
	small, flooded := s.named("small", ratelimit.NewFixedWindow, 5, time.Hour), s.limiter(ratelimit.NewTokenBucket, 10, time.Hour)
	refund := s.reserve(small, "k", 5)
	require.NoError(t, small.Reset(t.Context(), "k"))
	for i := range 5000 {
		ledgerMakers["resets"](s, flooded, strconv.Itoa(i))
	}
	s.take(small, "k", 5)
	refund()
	assert.Zero(t, s.take(small, "k", 0).Remaining)
}

func TestFullStoreTakesNewKeysWhenItsLargestLimitHasNone(t *testing.T) {
	const maxBytes = 64 << 10
	s := newBoundedStore(t, maxBytes)
	onlyResets := s.limiter(ratelimit.NewTokenBucket, 10, time.Hour)
	for i := range 30 {
		ledgerMakers["resets"](s, onlyResets, strconv.Itoa(i))
	}
	for i := range 100 {
		require.Equal(t, 50, s.takeEach(s.named(strconv.Itoa(i), ratelimit.NewFixedWindow, 5, time.Hour), 50, 1))
	}
	assert.LessOrEqual(t, s.Stats().Bytes, int64(maxBytes))
}
