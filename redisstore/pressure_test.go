package redisstore_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"log/slog"
	"net/http"
	"regexp"
	"runtime"
	"strconv"
	"strings"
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

// This file tests law 10: neither a busy process, a slow link nor an outage loosens a limit.

// longWindow is a window that restores nothing while a test runs.
const longWindow = 365 * 24 * time.Hour

var unlogged = ratelimit.WithLogger(slog.New(slog.DiscardHandler))

// scene is a store that reaches Redis through a link, and a witness that reaches it directly.
// No other scene shares their keys.
type scene struct {
	*testing.T
	algorithm string
	server    *redistest.Server
	prefix    redisstore.Option
	link      *redistest.Link
	store     *redisstore.Store
	witness   *redisstore.Store
}

func newScene(t *testing.T, server *redistest.Server, algorithm string) *scene {
	s := &scene{T: t, algorithm: algorithm, server: server, prefix: redisstore.WithPrefix(rand.Text()), link: server.Link(t)}
	s.witness = strict(s.directClient(), s.prefix, redisstore.WithoutHotKeys())
	s.open(s.link.Client())
	return s
}

func (s *scene) directClient() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.server.Addr})
	s.Cleanup(func() { client.Close() })
	return client
}

// open gives the scene a new store, which is flushed when the test ends.
func (s *scene) open(client *redis.Client, opts ...redisstore.Option) {
	store := redisstore.New(client, append(opts, s.prefix)...)
	s.store = store
	s.Cleanup(func() {
		s.link.Restore()
		flushStore(s.T, store)
	})
}

func flushStore(t *testing.T, store *redisstore.Store) {
	t.Helper()
	bounded, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	require.NoError(t, store.Flush(bounded))
}

// sideBySide runs a subtest for each case, all at once. They mostly wait, so the number of CPUs,
// which bounds t.Parallel, is too low a bound for them.
func sideBySide[T any](t *testing.T, cases map[string]T, test func(t *testing.T, name string, c T)) {
	var wg sync.WaitGroup
	for name, c := range cases {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, name, c) }) })
	}
	wg.Wait()
}

// inEachScene runs test in a scene for each algorithm.
func inEachScene(t *testing.T, test func(*scene)) {
	server := redistest.Start(t)
	sideBySide(t, limittest.Algorithms, func(t *testing.T, algorithm string, _ limittest.Constructor) {
		test(newScene(t, server, algorithm))
	})
}

// limiters returns one limit twice: on the store, and on the witness.
func (s *scene) limiters(quota int64, window time.Duration, opts ...ratelimit.Option) (l, inRedis ratelimit.Limiter) {
	construct := limittest.Algorithms[s.algorithm]
	opts = append(opts, unlogged)
	return limiter(s.T, s.store, construct, quota, window, opts...), limiter(s.T, s.witness, construct, quota, window, opts...)
}

func (s *scene) left(l ratelimit.Limiter, key string) int {
	s.Helper()
	return int(take(s.T, l, key, 0).Remaining)
}

func (s *scene) reserve(l ratelimit.Limiter, key string, estimate int64) *ratelimit.Reservation {
	s.Helper()
	r, err := ratelimit.Reserve(ctx, l, key, estimate)
	require.NoError(s, err)
	require.True(s, r.Allowed)
	return r
}

// cut cuts the link, and makes the store notice it through l.
func (s *scene) cut(l ratelimit.Limiter) {
	s.Helper()
	s.link.Cut()
	take(s.T, l, "another key", 0)
	require.True(s, s.store.Stats().Outage)
}

// restore ends the link's faults, and returns once the store has written what is pending.
func (s *scene) restore() {
	s.Helper()
	s.link.Restore()
	flushStore(s.T, s.store)
	testutil.Await(s, "the outage to end", func() bool { return !s.store.Stats().Outage })
	flushStore(s.T, s.store) // The units in flight are sent only then.
}

// saturate keeps two CPUs busy with 32 goroutines until stop is called, or for a minute.
func saturate() (stop func()) {
	var isStopped atomic.Bool
	var wg sync.WaitGroup
	cpus, deadline := runtime.GOMAXPROCS(2), time.Now().Add(time.Minute)
	for range 32 {
		wg.Go(func() {
			for block := make([]byte, 16<<10); !isStopped.Load() && time.Now().Before(deadline); {
				block[0] = sha256.Sum256(block)[0]
			}
		})
	}
	return func() {
		isStopped.Store(true)
		wg.Wait()
		runtime.GOMAXPROCS(cpus)
	}
}

func TestBusyCPUsAreNoOutage(t *testing.T) {
	const keys = 60
	server := redistest.Start(t)
	var limiters []ratelimit.Limiter
	spender, busy := strict(server.Client()), redisstore.New(server.Client())
	for _, construct := range limittest.Algorithms {
		spent := limiter(t, spender, construct, 5, longWindow)
		for key := range keys {
			take(t, spent, strconv.Itoa(key), 5)
		}
		limiters = append(limiters, limiter(t, busy, construct, 5, longWindow))
	}

	stop := saturate()
	var passed atomic.Int64
	var wg sync.WaitGroup
	for key := range keys {
		wg.Go(func() {
			for _, l := range limiters {
				passed.Add(int64(passes(t, l, strconv.Itoa(key), 1)))
			}
		})
	}
	wg.Wait()
	stop()
	assert.Zero(t, passed.Load())
	flushStore(t, busy)
}

func TestASlowFirstConnectionIsNoOutage(t *testing.T) {
	inEachScene(t, func(s *scene) {
		l, inRedis := s.limiters(5, longWindow)
		take(s.T, inRedis, "k", 5)
		s.link.Delay(130 * time.Millisecond)
		assert.False(s, take(s.T, l, "k", 1).Allowed)
		assert.False(s, s.store.Stats().Outage)
	})
}

func TestWaitingBehindOtherCallsIsNoOutage(t *testing.T) {
	const keys = 3000
	s := newScene(t, redistest.Start(t), "token bucket")
	s.open(s.link.Client(), redisstore.WithTimeout(500*time.Millisecond))
	l, inRedis := s.limiters(1, longWindow)
	tryAll := func(l ratelimit.Limiter) int {
		var passed atomic.Int64
		var wg sync.WaitGroup
		for key := range keys {
			wg.Go(func() { passed.Add(int64(passes(t, l, strconv.Itoa(key), 1))) })
		}
		wg.Wait()
		return int(passed.Load())
	}
	require.Equal(t, keys, tryAll(inRedis))
	s.link.Delay(130 * time.Millisecond)
	assert.Zero(t, tryAll(l))
}

func TestAnOutageGoesOnFromTheLastKnownState(t *testing.T) {
	t.Parallel()
	faults := map[string]func(*redistest.Link){"cut": (*redistest.Link).Cut, "black hole": (*redistest.Link).BlackHole}
	sideBySide(t, faults, func(t *testing.T, _ string, fail func(*redistest.Link)) {
		inEachScene(t, func(s *scene) {
			l, inRedis := s.limiters(100, longWindow)
			take(s.T, inRedis, "k", 96)
			take(s.T, l, "k", 1)
			take(s.T, inRedis, "refused", 98)
			take(s.T, l, "refused", 3)
			early := s.reserve(l, "early", 50)

			fail(s.link)
			assert.Equal(s, 3, passes(s.T, l, "k", 20))
			assert.Equal(s, 2, passes(s.T, l, "refused", 20), "a refusal also tells the state")
			assert.True(s, s.store.Stats().Outage)
			assert.Equal(s, 7, passes(s.T, l, "new", 7))
			assert.NoError(s, s.reserve(l, "overrun", 10).Settle(ctx, 60))
			assert.NoError(s, s.reserve(l, "refund", 60).Settle(ctx, 10))
			assert.NoError(s, early.Settle(ctx, 20))
			late := s.reserve(l, "late", 50)
			want := map[string]int{"k": 0, "refused": 0, "new": 93, "overrun": 40, "refund": 90, "early": 50, "late": 50}
			for key, left := range want {
				assert.Equal(s, left, s.left(l, key), "%s, during the outage", key)
			}

			s.restore()
			want["early"] = 80 // Only Redis knows how much of an earlier charge can still come back.
			for key, left := range want {
				assert.Equal(s, left, s.left(inRedis, key), "%s, in Redis", key)
			}
			assert.NoError(s, late.Settle(ctx, 20))
			s.restore()
			if s.algorithm == "leaky bucket" { // It cannot tell whether this is still its last slot.
				assert.Contains(s, []int{50, 80}, s.left(inRedis, "late"))
			} else {
				assert.Equal(s, 80, s.left(inRedis, "late"), "a charge that was written back can be refunded")
			}
		})
	})
}

func TestAWriteBackAddsToWhatOthersHaveSpent(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		l, inRedis := s.limiters(100, longWindow)
		take(s.T, l, "k", 10)
		for _, left := range []int{65, 40, 15} {
			s.cut(l)
			assert.Equal(s, 5, passes(s.T, l, "k", 5))
			take(s.T, inRedis, "k", 20)

			// The store needs neither a call nor a Flush to write back.
			s.link.Restore()
			testutil.Await(s, "the write-back", func() bool { return s.left(inRedis, "k") <= left && !s.store.Stats().Outage })
			assert.Equal(s, left, s.left(l, "k"))
		}
		s.cut(l)
		take(s.T, inRedis, "k", 10)
		assert.Equal(s, 15, passes(s.T, l, "k", 20))
		s.restore()
		assert.Zero(s, s.left(inRedis, "k"), "what was admitted is written even if it does not fit")
	})
}

func TestTheFirstCallAfterAnOutageSeesWhatItAdmitted(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		l, _ := s.limiters(10, longWindow)
		s.cut(l)
		const keys = 300
		for key := range keys {
			take(s.T, l, strconv.Itoa(key), 10)
		}
		s.link.Delay(10 * time.Millisecond)
		s.link.Reconnect()
		calls := 0
		testutil.Await(s, "the outage to end", func() bool {
			hasEnded := !s.store.Stats().Outage
			calls++
			require.False(s, take(s.T, l, strconv.Itoa(calls*37%keys), 1).Allowed)
			return hasEnded
		})
	})
}

func TestAKnownBanHoldsDuringAnOutage(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		clock := ratelimittest.NewClock(limittest.Start)
		l, inRedis := s.limiters(5, time.Minute, ratelimit.WithBan(time.Hour), ratelimit.WithClock(clock))
		passes(s.T, l, "banned here", 6)
		passes(s.T, inRedis, "banned elsewhere", 6)
		passes(s.T, l, "banned elsewhere", 1)
		passes(s.T, l, "reset", 6)
		require.NoError(s, l.Reset(ctx, "reset"))

		s.cut(l)
		assert.Equal(s, 5, passes(s.T, l, "reset", 5))
		assert.Equal(s, 5, passes(s.T, l, "banned meanwhile", 6))
		clock.Advance(10 * time.Minute)
		for _, key := range []string{"banned here", "banned elsewhere", "banned meanwhile"} {
			assert.Equal(s, 50*time.Minute, take(s.T, l, key, 1).RetryAfter, key)
		}
		s.restore()
		assert.Equal(s, 50*time.Minute, take(s.T, inRedis, "banned meanwhile", 1).RetryAfter, "the end of an outage lifts no ban")

		take(s.T, l, "banned here", 1)
		s.cut(l)
		clock.Advance(50 * time.Minute)
		assert.True(s, take(s.T, l, "banned here", 1).Allowed, "the ban ends on time")
	})
}

func TestABanOnTheServersClockHoldsDuringAnOutage(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		l, _ := s.limiters(5, longWindow, ratelimit.WithBan(time.Hour))
		take(s.T, l, "k", 3)
		take(s.T, l, "k", 3)
		s.cut(l)
		assert.InDelta(s, time.Hour, take(s.T, l, "k", 1).RetryAfter, float64(time.Minute))
	})
}

func TestALostReplyCountsOnce(t *testing.T) {
	t.Parallel()
	// In each story the key goes from 90 to the given number, and loseReply arms the link.
	type story struct {
		left int
		tell func(s *scene, l ratelimit.Limiter, r *ratelimit.Reservation, loseReply func())
	}
	stories := map[string]story{
		"take": {83, func(s *scene, l ratelimit.Limiter, _ *ratelimit.Reservation, loseReply func()) {
			loseReply()
			assert.True(s, take(s.T, l, "k", 7).Allowed)
		}},
		"take that is refunded": {88, func(s *scene, l ratelimit.Limiter, _ *ratelimit.Reservation, loseReply func()) {
			loseReply()
			assert.NoError(s, s.reserve(l, "k", 7).Settle(ctx, 2))
		}},
		"overrun": {70, func(s *scene, _ ratelimit.Limiter, r *ratelimit.Reservation, loseReply func()) {
			loseReply()
			assert.NoError(s, r.Settle(ctx, 25))
		}},
		"refund": {92, func(s *scene, _ ratelimit.Limiter, r *ratelimit.Reservation, loseReply func()) {
			loseReply()
			assert.NoError(s, r.Settle(ctx, 3))
		}},
		"write-back": {63, func(s *scene, l ratelimit.Limiter, r *ratelimit.Reservation, loseReply func()) {
			s.cut(l)
			assert.Equal(s, 7, passes(s.T, l, "k", 7))
			assert.NoError(s, r.Settle(ctx, 25))
			loseReply()
			s.link.Reconnect()
		}},
	}
	for aftermath, cutsLink := range map[string]bool{"go-redis resends": false, "the link stays down": true} {
		server := redistest.Start(t)
		for name, story := range stories {
			t.Run(aftermath+"/"+name, func(t *testing.T) {
				sideBySide(t, limittest.Algorithms, func(t *testing.T, algorithm string, _ limittest.Constructor) {
					s := newScene(t, server, algorithm)
					l, inRedis := s.limiters(100, longWindow)
					take(t, l, "k", 5)
					var isLost atomic.Bool
					story.tell(s, l, s.reserve(l, "k", 5), func() {
						s.link.LoseReplies(func() bool {
							if s.left(inRedis, "k") == 90 || isLost.Swap(true) {
								return false
							}
							if cutsLink {
								s.link.Cut()
							}
							return true
						})
					})
					testutil.Await(t, "the reply to be lost", isLost.Load)
					if cutsLink {
						s.cut(l)
					}
					inProcess := story.left
					if cutsLink { // The refund of a charge from before the outage waits for Redis.
						inProcess = min(inProcess, 90)
					}
					assert.Equal(t, inProcess, s.left(l, "k"), "in the process")
					s.restore()
					assert.Equal(t, story.left, s.left(inRedis, "k"), "in Redis")
				})
			})
		}
	}
}

func TestAStallCostsOneTimeoutAndCountsOnce(t *testing.T) {
	for algorithm := range limittest.Algorithms {
		s := newScene(t, redistest.Start(t), algorithm)
		l, inRedis := s.limiters(100, longWindow)
		take(t, l, "k", 50)
		resume := s.server.Stall()
		var waits []time.Duration
		for range 10 { // The calls span several of the store's attempts to reach Redis.
			start := time.Now()
			assert.True(t, take(t, l, "k", 1).Allowed)
			if wait := time.Since(start); wait > 200*time.Millisecond {
				waits = append(waits, wait)
			}
			time.Sleep(30 * time.Millisecond)
		}
		resume()
		t.Log(algorithm, waits)
		require.Len(t, waits, 1, algorithm)
		assert.Less(t, waits[0], time.Second, algorithm)

		// The server now runs the call that timed out.
		s.restore()
		assert.Equal(t, 40, s.left(inRedis, "k"), algorithm)
	}
}

func TestOnlyWhatStillCountsIsWrittenBack(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		clock := ratelimittest.NewClock(limittest.Start)
		l, inRedis := s.limiters(60, time.Minute, ratelimit.WithClock(clock))
		inMemory := limiter(s.T, limittest.Memory.NewStore(s.T), limittest.Algorithms[s.algorithm], 60, time.Minute, ratelimit.WithClock(clock))
		s.cut(l)
		for _, step := range []struct {
			key   string
			cost  int64
			pause time.Duration
		}{
			{"over", 60, 0}, {"again", 60, 150 * time.Second},
			{"partly", 30, 20 * time.Second}, {"partly", 20, 20 * time.Second},
			{"again", 25, 10 * time.Second},
		} {
			assert.True(s, take(s.T, l, step.key, step.cost).Allowed)
			take(s.T, inMemory, step.key, step.cost)
			clock.Advance(step.pause)
		}
		s.restore()
		assert.Equal(s, 60, s.left(inRedis, "over"))
		for range 12 {
			for _, key := range []string{"partly", "again"} {
				assert.Equal(s, s.left(inMemory, key), s.left(inRedis, key), "%s at %v", key, clock.Now().Sub(limittest.Start))
			}
			clock.Advance(10 * time.Second)
		}
	})
}

func TestFlushWaitsThroughAnOutage(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		l, inRedis := s.limiters(100, longWindow)
		s.link.Cut()
		require.NoError(s, s.store.Flush(ctx), "with nothing pending, Flush needs no server")
		take(s.T, l, "k", 7)
		brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		assert.ErrorIs(s, s.store.Flush(brief), context.DeadlineExceeded)

		time.AfterFunc(100*time.Millisecond, s.link.Restore)
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				flushStore(s.T, s.store)
				assert.Equal(s, 93, s.left(inRedis, "k"))
			})
		}
		wg.Wait()
		take(s.T, l, "k", 1)
		s.restore()
		assert.Equal(s, 92, s.left(inRedis, "k"), "the store works after a Flush")
	})
}

func TestARequestThatAnOutageRefusesIsNotWrittenBack(t *testing.T) {
	t.Parallel()
	s := newScene(t, redistest.Start(t), "sliding log")
	l, inRedis := s.limiters(10, longWindow)
	take(t, l, "spent", 10)
	s.link.Cut()
	w, _ := limittest.Serve(ctx, limittest.Rule(l, "k", 1), limittest.Rule(l, "spent", 1))
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	for _, status := range []int{http.StatusOK, http.StatusUnauthorized, http.StatusOK} {
		running := limittest.Begin(limittest.FailuresOnly(limittest.Rule(l, "login", 1)))
		require.NotNil(t, running)
		running.End(status)
	}
	s.restore()
	assert.Equal(t, 10, s.left(inRedis, "k"))
	assert.Equal(t, 9, s.left(inRedis, "login"))
}

func TestACancelledCallersChargeIsGivenBack(t *testing.T) {
	t.Parallel()
	inEachScene(t, func(s *scene) {
		s.open(s.link.Client(), redisstore.WithTimeout(20*time.Second))
		l, inRedis := s.limiters(100, longWindow)
		take(s.T, l, "k", 10)
		impatient, cancel := context.WithCancel(ctx)
		defer cancel()
		s.link.Delay(200 * time.Millisecond)
		s.link.LoseReplies(func() bool { // The caller leaves while the reply is on its way.
			cancel()
			return false
		})
		left := 90
		if _, err := l.Take(impatient, "k", 7); err == nil {
			left -= 7
		} else {
			assert.ErrorIs(s, err, context.Canceled)
		}
		s.restore()
		assert.Equal(s, left, s.left(inRedis, "k"))
	})
}

// storeGoroutines returns the stacks of the goroutines that run a store's code, by their ids.
func storeGoroutines() map[string]string {
	inStore := regexp.MustCompile(`ratelimit/(redisstore|internal/remote|internal/engine)\.`)
	dump, stacks := make([]byte, 4<<20), map[string]string{}
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if inStore.MatchString(stack) {
			stacks[strings.Fields(stack)[1]] = stack
		}
	}
	return stacks
}

func TestAnIdleStoreHoldsNoGoroutine(t *testing.T) {
	others := storeGoroutines()
	awaitIdle := func(after string) {
		testutil.Await(t, "the store's goroutines to end after "+after, func() bool {
			for id := range storeGoroutines() {
				if others[id] == "" {
					return false
				}
			}
			return true
		})
	}
	s := newScene(t, redistest.Start(t), "token bucket")
	l, inRedis := s.limiters(10_000, longWindow)
	passes(t, l, "hot", 500)
	awaitIdle("a hot key")

	require.NoError(t, s.reserve(inFlightOn(t, s.store, 1), "k", 1).Settle(ctx, 0))
	awaitIdle("a unit in flight")

	s.cut(l)
	take(t, l, "k", 1)
	s.link.Restore()
	testutil.Await(t, "the write-back", func() bool { return s.left(inRedis, "k") < 10_000 })
	awaitIdle("an outage")
}

// spend returns a limiter on the scene's store, whose key "k" another server has spent.
func (s *scene) spend() ratelimit.Limiter {
	l, inRedis := s.limiters(5, longWindow)
	require.True(s, take(s.T, inRedis, "k", 5).Allowed)
	return l
}

func TestWaitingBehindTheApplicationsCommandsIsNoOutage(t *testing.T) {
	t.Parallel()
	s := newScene(t, redistest.Start(t), "sliding log")
	client := redis.NewClient(&redis.Options{Addr: s.link.Addr, PoolSize: 2})
	t.Cleanup(func() { client.Close() })
	s.open(client)
	l := s.spend()
	require.NoError(t, s.store.Check(ctx))
	s.link.Delay(20 * time.Millisecond)
	var application sync.WaitGroup
	for range 100 {
		application.Go(func() { assert.NoError(t, client.Ping(ctx).Err()) })
	}
	testutil.Await(t, "the pool to be crowded", func() bool { return client.PoolStats().PendingRequests > 60 })
	assert.False(t, take(t, l, "k", 1).Allowed)
	application.Wait()
}

func TestACutThatEndsWithinTheTimeoutIsNoOutage(t *testing.T) {
	t.Parallel()
	s := newScene(t, redistest.Start(t), "fixed window")
	s.open(s.link.ClientWithoutRetries(), redisstore.WithTimeout(10*time.Second))
	l := s.spend()
	s.link.Cut()
	time.AfterFunc(300*time.Millisecond, s.link.Restore)
	assert.False(t, take(t, l, "k", 1).Allowed)
}

func TestCheckFindsEachCommandThatAUserLacks(t *testing.T) {
	server := redistest.Start(t)
	for _, command := range []string{"get", "mget", "psetex", "del", "getrange", "setrange", "pexpire", "pttl"} {
		require.NoError(t, server.Admin.Do(ctx, "acl", "setuser", command, "on", ">secret", "~*", "+@all", "-"+command).Err())
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: command, Password: "secret"})
		assert.ErrorContains(t, redisstore.New(client).Check(ctx), "give the Redis user", command)
		client.Close()
	}
}
