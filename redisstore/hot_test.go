package redisstore_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/ratelimittest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// This file tests prepaid units and remembered refusals.

// prepaidAlgorithms leaves out the leaky bucket, whose callers each need a slot of their own.
var prepaidAlgorithms = []string{"token bucket", "fixed window", "sliding log", "sliding counter"}

// oneByOne runs test in a scene for each of the algorithms. These tests need the CPUs, so only
// one runs at a time, and a slow server is not taken for an outage.
func oneByOne(t *testing.T, algorithms []string, test func(*scene)) {
	server := redistest.Start(t)
	for _, algorithm := range algorithms {
		t.Run(algorithm, func(t *testing.T) {
			s := newScene(t, server, algorithm)
			s.open(s.directClient(), redisstore.WithTimeout(20*time.Second))
			test(s)
		})
	}
}

// fleet returns one limit on each of n new stores.
func (s *scene) fleet(n int, quota int64, window time.Duration) (limiters []ratelimit.Limiter) {
	for range n {
		s.open(s.directClient(), redisstore.WithTimeout(20*time.Second))
		l, _ := s.limiters(quota, window)
		limiters = append(limiters, l)
	}
	return limiters
}

// hammer spreads calls on the key "k" over 16 callers for each limiter, and returns how many pass.
func hammer(t *testing.T, calls int, limiters ...ratelimit.Limiter) int {
	var started, passed atomic.Int64
	var wg sync.WaitGroup
	for i := range 16 * len(limiters) {
		wg.Go(func() {
			for started.Add(1) <= int64(calls) {
				d, err := limiters[i%len(limiters)].Take(ctx, "k", 1)
				if err != nil {
					t.Error(err)
					return
				}
				if d.Allowed {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(passed.Load())
}

var readsProcessed = regexp.MustCompile(`total_reads_processed:(\d+)`)

// roundTripsDuring returns how often the servers read from a client while work runs. A pipeline is
// one read. The count includes one read for each server's statistics.
func roundTripsDuring(t *testing.T, work func(), servers ...*redistest.Server) int {
	total := func() (n int) {
		for _, server := range servers {
			match := readsProcessed.FindStringSubmatch(server.Admin.Info(ctx, "stats").Val())
			require.NotNil(t, match)
			reads, err := strconv.Atoi(match[1])
			require.NoError(t, err)
			n += reads
		}
		return n
	}
	before := total()
	work()
	return total() - before
}

// inOneOfTenTries fails unless a measure is at most bound once. A busy machine can spoil a try,
// by holding the caller up until its key is no longer hot.
func inOneOfTenTries(t *testing.T, what string, bound int, measure func() int) {
	t.Helper()
	var results []int
	for range 10 {
		result := measure()
		if result <= bound {
			t.Logf("%s: %d", what, result)
			return
		}
		results = append(results, result)
	}
	t.Errorf("%s: got %v, want at most %d", what, results, bound)
}

func TestAFleetSpendsAHotQuotaAndNoMore(t *testing.T) {
	oneByOne(t, append([]string{"leaky bucket"}, prepaidAlgorithms...), func(s *scene) {
		thousand := 1000
		if s.algorithm == "leaky bucket" { // Each of its calls goes to Redis.
			thousand = 100
		}
		quota := int64(60 * thousand)
		servers := s.fleet(4, quota, longWindow)
		_, inRedis := s.limiters(quota, longWindow)
		require.Equal(s, 20*thousand, hammer(s.T, 20*thousand, servers...))
		testutil.Await(s, "the leftovers to come back", func() bool { return s.left(inRedis, "k") >= 40*thousand })
		assert.Equal(s, 40*thousand, s.left(inRedis, "k"))

		passed := 20*thousand + hammer(s.T, 48*thousand, servers...)
		s.Logf("%d of %d passed", passed, quota)
		assert.LessOrEqual(s, passed, int(quota))
		assert.GreaterOrEqual(s, passed, int(quota*99/100))
	})
}

func TestLeftoversComeBack(t *testing.T) {
	oneByOne(t, prepaidAlgorithms, func(s *scene) {
		l, inRedis := s.limiters(100_000, longWindow)
		left := 100_000
		inOneOfTenTries(s.T, "milliseconds until they are back", 500, func() int {
			left -= hammer(s.T, 1000, l)
			start := time.Now()
			testutil.Await(s, "the leftovers to come back", func() bool { return s.left(inRedis, "k") >= left })
			return int(time.Since(start).Milliseconds())
		})
		left -= hammer(s.T, 1000, l)
		flushStore(s.T, s.store)
		assert.Equal(s, left, s.left(inRedis, "k"), "Flush gives them back at once")
	})
}

// admissions holds when each admitted call started and when it ended, in Unix nanoseconds. The
// decision lies between the two, however long the caller was held up.
type admissions struct{ starts, ends []int64 }

// within returns how many calls at least were admitted at from or later, and before to.
func (a *admissions) within(from, to int64) int {
	startedEarlier, _ := slices.BinarySearch(a.starts, from)
	ended, _ := slices.BinarySearch(a.ends, to)
	return ended - startedEarlier
}

// peak returns the most units that the algorithm would have seen in use at one time.
func (a *admissions) peak(algorithm string, quota int, window time.Duration) (most int) {
	slices.Sort(a.starts)
	slices.Sort(a.ends)
	span := int64(window)
	for i, start := range a.starts {
		switch algorithm {
		case "token bucket":
			for j := i; j < len(a.ends); j += 10 {
				refilled := int((a.ends[j]-start)*int64(quota)/span) + 1
				most = max(most, j+1-i-refilled)
			}
		case "sliding log":
			most = max(most, a.within(start, start+span-int64(time.Microsecond)))
		default:
			boundary := start - start%span
			most = max(most, a.within(boundary, boundary+span))
		}
	}
	return most
}

// A unit that is used some time after its charge must not make room for another too early. So the
// key gets hot, rests with its prepaid units, and is then spent for more than a window.
func TestAHotKeyKeepsToShortWindows(t *testing.T) {
	t.Parallel()
	oneByOne(t, prepaidAlgorithms, func(s *scene) {
		for quota, window := range map[int]time.Duration{500: 100 * time.Millisecond, 2000: 500 * time.Millisecond} {
			var mu sync.Mutex
			var seen admissions
			servers := s.fleet(2, int64(quota), window)
			spend := func(callsEach int, length time.Duration) {
				var wg sync.WaitGroup
				deadline := time.Now().Add(length)
				for i := range 8 {
					wg.Go(func() {
						for call := 0; call < callsEach && time.Now().Before(deadline); call++ {
							start := time.Now()
							if passes(s.T, servers[i%2], "k", 1) == 0 {
								time.Sleep(200 * time.Microsecond)
								continue
							}
							end := time.Now()
							mu.Lock()
							seen.starts, seen.ends = append(seen.starts, start.UnixNano()), append(seen.ends, end.UnixNano())
							mu.Unlock()
						}
					})
				}
				wg.Wait()
			}
			spend(quota/32, window)
			time.Sleep(50 * time.Millisecond)
			spend(10*quota, window+150*time.Millisecond)
			peak := seen.peak(s.algorithm, quota, window)
			s.Logf("%d in %v: %d passed, with a peak of %d", quota, window, len(seen.starts), peak)
			assert.LessOrEqual(s, peak, quota)
		}
	})
}

func TestAHotKeyTakesFewRoundTrips(t *testing.T) {
	oneByOne(t, prepaidAlgorithms, func(s *scene) {
		const calls = 3000
		roomy, _ := s.limiters(1e6, longWindow)
		inOneOfTenTries(s.T, "round trips for 3,000 admissions", calls/20, func() int {
			return roundTripsDuring(s.T, func() { assert.Equal(s, calls, passes(s.T, roomy, "roomy", calls)) }, s.server)
		})
		spent, inRedis := s.limiters(5, longWindow)
		take(s.T, spent, "spent", 5)
		inOneOfTenTries(s.T, "round trips for 3,000 refusals", calls/20, func() int {
			return roundTripsDuring(s.T, func() { assert.Zero(s, passes(s.T, spent, "spent", calls)) }, s.server)
		})
		assert.InDelta(s, take(s.T, inRedis, "spent", 1).RetryAfter, take(s.T, spent, "spent", 1).RetryAfter, float64(5*time.Second))
	})
}

func TestARememberedRefusalEnds(t *testing.T) {
	oneByOne(t, prepaidAlgorithms, func(s *scene) {
		l, inRedis := s.limiters(5, longWindow)
		r := s.reserve(l, "k", 5)
		require.Zero(s, hammer(s.T, 500, l))
		require.NoError(s, r.Settle(ctx, 4))
		assert.Equal(s, 1, hammer(s.T, 500, l), "a refund in this process counts at once")

		require.NoError(s, l.Reset(ctx, "k"))
		assert.True(s, take(s.T, l, "k", 3).Allowed, "a reset in this process counts at once")
		for range 200 {
			require.False(s, take(s.T, l, "k", 3).Allowed)
		}
		assert.Equal(s, 2, hammer(s.T, 500, l), "the refusal of a larger cost says nothing about a smaller")

		require.NoError(s, inRedis.Reset(ctx, "k"))
		time.Sleep(110 * time.Millisecond)
		assert.True(s, take(s.T, l, "k", 1).Allowed, "a reset elsewhere counts after 100 ms")
	})
}

func TestLeftoversFromBeforeAResetAreNotGivenBack(t *testing.T) {
	oneByOne(t, prepaidAlgorithms, func(s *scene) {
		l, inRedis := s.limiters(100_000, longWindow)
		for _, resetter := range []ratelimit.Limiter{l, inRedis} {
			hammer(s.T, 1000, l)
			require.NoError(s, resetter.Reset(ctx, "k"))
			take(s.T, inRedis, "k", 50_000)
			flushStore(s.T, s.store)
			if s.algorithm == "sliding log" && resetter == inRedis { // It logs a batch's used units when the batch ends.
				assert.LessOrEqual(s, s.left(inRedis, "k"), 50_000)
			} else {
				assert.Equal(s, 50_000, s.left(inRedis, "k"))
			}
		}
	})
}

func TestAHotKeyHonoursABan(t *testing.T) {
	oneByOne(t, prepaidAlgorithms, func(s *scene) {
		l, inRedis := s.limiters(100_000, longWindow, ratelimit.WithBan(time.Hour))
		require.Equal(s, 1000, hammer(s.T, 1000, l))
		require.False(s, take(s.T, l, "k", 100_000).Allowed)
		assert.Zero(s, hammer(s.T, 500, l), "a ban that this process has seen holds at once")

		require.NoError(s, l.Reset(ctx, "k"))
		require.Equal(s, 1000, hammer(s.T, 1000, l))
		require.False(s, take(s.T, inRedis, "k", 100_000).Allowed)
		time.Sleep(110 * time.Millisecond)
		assert.Zero(s, hammer(s.T, 500, l), "a ban from elsewhere holds after 100 ms")

		require.NoError(s, l.Reset(ctx, "k"))
		left := 100_000 - hammer(s.T, 1000, l)
		take(s.T, inRedis, "k", int64(left))
		flushStore(s.T, s.store)
		assert.True(s, take(s.T, inRedis, "k", 0).Allowed, "units that are only prepaid start no ban")
	})
}

func TestAHotKeyLosesNothingInAnOutage(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		l, inRedis := s.limiters(100_000, longWindow)
		take(s.T, l, "k", 95_000)
		left := 5000 - hammer(s.T, 1000, l)
		s.link.Cut()
		left -= hammer(s.T, 1000, l)
		s.restore()
		assert.Equal(s, 3000, left)
		assert.Equal(s, left, s.left(inRedis, "k"))

		left -= hammer(s.T, 1000, l)
		s.link.Cut()
		assert.LessOrEqual(s, hammer(s.T, 3000, l), left)
	})
}

func TestASiteCapAndAUsersLimitTakeOneRoundTrip(t *testing.T) {
	test := func(t *testing.T, client redis.UniversalClient, servers ...*redistest.Server) {
		const requests, siteQuota = 200, 100_000
		store := strict(client)
		site, perUser := perYear(t, store, siteQuota, ratelimit.WithName("site")), perYear(t, store, 1)
		serve := func(user, want int) {
			w, _ := limittest.Serve(ctx, limittest.Rule(site, "all", 1), limittest.Rule(perUser, fmt.Sprint("user", user), 1))
			require.Equal(t, want, w.Code)
		}
		users := 0
		inOneOfTenTries(t, "round trips for 200 requests", requests*5/4, func() int {
			return roundTripsDuring(t, func() {
				for range requests {
					serve(users, http.StatusOK)
					users++
				}
			}, servers...)
		})
		for user := range requests {
			serve(user, http.StatusTooManyRequests)
			serve(0, http.StatusTooManyRequests)
		}
		flushStore(t, store)
		inRedis := perYear(t, strict(client), siteQuota, ratelimit.WithName("site"))
		require.EqualValues(t, siteQuota-users, take(t, inRedis, "all", 0).Remaining, "a refused user takes nothing from the cap")

		take(t, inRedis, "all", int64(siteQuota-users))
		for range requests {
			serve(users, http.StatusTooManyRequests)
		}
		assert.True(t, take(t, perUser, fmt.Sprint("user", users), 1).Allowed, "a spent cap takes nothing from the user")
	}
	t.Run("standalone", func(t *testing.T) {
		server := redistest.Start(t)
		test(t, server.Client(), server)
	})
	t.Run("cluster", func(t *testing.T) {
		nodes, client := redistest.StartCluster(t)
		test(t, client, nodes...)
	})
}

func TestOtherKeysStayExact(t *testing.T) {
	const quota = 100_000
	server := redistest.Start(t)
	// isExact fails unless Redis has each charge, and no more, by the time that its call returns.
	isExact := func(t *testing.T, l, inRedis ratelimit.Limiter, key string, calls int64) {
		for i := range calls {
			require.Equal(t, quota-1-i, take(t, l, key, 1).Remaining)
			require.Equal(t, quota-1-i, take(t, inRedis, key, 0).Remaining)
		}
	}
	t.Run("a cold key beside a hot one", func(t *testing.T) {
		oneByOne(t, prepaidAlgorithms, func(s *scene) {
			l, inRedis := s.limiters(quota, longWindow)
			hammer(s.T, 1000, l)
			for key := range 20 {
				isExact(s.T, l, inRedis, strconv.Itoa(key), 5)
			}
		})
	})
	for name, c := range map[string]struct {
		construct limittest.Constructor
		store     []redisstore.Option
		limiter   []ratelimit.Option
	}{
		"WithoutHotKeys": {construct: ratelimit.NewTokenBucket, store: []redisstore.Option{redisstore.WithoutHotKeys()}},
		"a leaky bucket": {construct: limittest.Algorithms["leaky bucket"]},
		"a calendar":     {construct: limittest.Calendar(t, ratelimit.Month, "UTC")},
		"an injected clock": {
			construct: ratelimit.NewFixedWindow,
			limiter:   []ratelimit.Option{ratelimit.WithClock(ratelimittest.NewClock(limittest.Start))},
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := limiter(t, strict(server.Client(), c.store...), c.construct, quota, longWindow, c.limiter...)
			inRedis := limiter(t, strict(server.Client(), redisstore.WithoutHotKeys()), c.construct, quota, longWindow, c.limiter...)
			isExact(t, l, inRedis, name, 150)
		})
	}
	t.Run("WithoutHotKeys remembers no refusal", func(t *testing.T) {
		l := perYear(t, strict(server.Client(), redisstore.WithoutHotKeys()), 1)
		assert.GreaterOrEqual(t, roundTripsDuring(t, func() { passes(t, l, "k", 300) }, server), 300)
	})
}
