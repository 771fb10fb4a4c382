package redisstore_test

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/http"
	"slices"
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

func limiter(t *testing.T, store ratelimit.Store, construct limittest.Constructor, quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	t.Helper()
	l, err := construct(quota, window, append([]ratelimit.Option{ratelimit.WithStore(store), ratelimit.WithName("api")}, opts...)...)
	require.NoError(t, err)
	return l
}

// perYear is a limit that does not refill while a test runs.
func perYear(t *testing.T, store ratelimit.Store, quota int64, opts ...ratelimit.Option) ratelimit.Limiter {
	return limiter(t, store, ratelimit.NewTokenBucket, quota, 365*24*time.Hour, opts...)
}

func take(t *testing.T, l ratelimit.Limiter, key string, cost int64) ratelimit.Decision {
	t.Helper()
	d, err := l.Take(ctx, key, cost)
	assert.NoError(t, err)
	return d
}

func passes(t *testing.T, l ratelimit.Limiter, key string, calls int) (passed int) {
	t.Helper()
	for range calls {
		if take(t, l, key, 1).Allowed {
			passed++
		}
	}
	return passed
}

// stateKeys returns the keys that hold usage and bans.
func stateKeys(server *redistest.Server) (keys []string) {
	for _, key := range server.Admin.Keys(ctx, "*").Val() {
		if !strings.Contains(key, "}reply:") {
			keys = append(keys, key)
		}
	}
	return keys
}

// tripCounter is a hook that counts a client's round trips with scripts, and can hold them up.
type tripCounter struct {
	trips atomic.Int64
	gate  sync.RWMutex
}

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" {
			c.trips.Add(1)
			c.gate.RLock()
			defer c.gate.RUnlock()
		}
		return next(ctx, cmd)
	}
}

func TestTwoClientsShareOneQuota(t *testing.T) {
	server := redistest.Start(t)
	for name, construct := range limittest.Algorithms {
		replicas := []ratelimit.Limiter{
			limiter(t, strict(server.Client()), construct, 100, 365*24*time.Hour),
			limiter(t, strict(server.Client()), construct, 100, 365*24*time.Hour),
		}
		var passed atomic.Int64
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() { passed.Add(int64(passes(t, replicas[i%2], "k", 1))) })
		}
		wg.Wait()
		assert.EqualValues(t, 100, passed.Load(), name)
		require.NoError(t, replicas[1].Reset(ctx, "k"))
		testutil.Await(t, "the other to stop repeating its refusal", func() bool { return take(t, replicas[0], "k", 1).Allowed })
	}
}

func TestTheServersClockTimesAWait(t *testing.T) {
	l := limiter(t, strict(redistest.Start(t).Client()), ratelimit.NewTokenBucket, 1, 200*time.Millisecond)
	q, err := ratelimit.NewQueue(l, time.Minute, 10)
	require.NoError(t, err)
	start := time.Now()
	assert.Equal(t, 3, passes(t, q, "k", 3))
	assert.GreaterOrEqual(t, time.Since(start), 400*time.Millisecond)
	if d := take(t, l, "k", 1); d.Allowed {
		assert.GreaterOrEqual(t, time.Since(start), 600*time.Millisecond)
	}
}

func TestEveryKeyIsHashedAndExpiresWithItsState(t *testing.T) {
	server := redistest.Start(t)
	store := strict(server.Client(), redisstore.WithPrefix("shop:"))
	constructors := map[string]limittest.Constructor{"day": limittest.Calendar(t, ratelimit.Day, "Asia/Kolkata")}
	for name, construct := range limittest.Algorithms {
		constructors[name] = construct
	}
	for name, construct := range constructors {
		require.NoError(t, server.Admin.FlushAll(ctx).Err())
		l := limiter(t, store, construct, 1000, 100*24*time.Hour)
		take(t, l, "secret", 0)
		take(t, l, "secret", 1001)
		assert.Zero(t, server.Admin.DBSize(ctx).Val(), "%s: looks and refusals store nothing", name)

		checkTTL := func() {
			keys := stateKeys(server)
			require.Len(t, keys, 1, name)
			needed := take(t, l, "secret", 1000).RetryAfter
			assert.InDelta(t, needed, server.Admin.PTTL(ctx, keys[0]).Val(), float64(2*time.Second), name)
		}
		passes(t, l, "secret", 100) // long enough for a log to be written in pieces
		checkTTL()
		r, err := ratelimit.Reserve(ctx, l, "secret", 900)
		require.NoError(t, err)
		checkTTL()
		require.NoError(t, r.Settle(ctx, 2400))
		checkTTL()
		for _, key := range server.Admin.Keys(ctx, "*").Val() {
			assert.True(t, strings.HasPrefix(key, "shop:{"), key)
			assert.NotContains(t, key+server.Admin.Get(ctx, key).Val(), "secret")
			assert.Positive(t, server.Admin.PTTL(ctx, key).Val(), key)
			if strings.Contains(key, "}reply:") {
				assert.LessOrEqual(t, server.Admin.PTTL(ctx, key).Val(), time.Hour)
			}
		}
		assert.True(t, take(t, limiter(t, store, construct, 1, time.Microsecond), "brief", 1).Allowed, "%s: no TTL is 0", name)
	}

	require.NoError(t, server.Admin.FlushAll(ctx).Err())
	clock := ratelimit.WithClock(ratelimittest.NewClock(limittest.Start))
	passes(t, limiter(t, store, ratelimit.NewTokenBucket, 1, time.Millisecond, clock, ratelimit.WithBan(time.Second)), "k", 2)
	require.Len(t, stateKeys(server), 2)
	for _, key := range server.Admin.Keys(ctx, "*").Val() {
		assert.Greater(t, server.Admin.PTTL(ctx, key).Val(), 59*time.Minute, key)
	}
}

func TestALogDropsTheEntriesThatHaveLeft(t *testing.T) {
	server, clock := redistest.Start(t), ratelimittest.NewClock(limittest.Start)
	l := limiter(t, strict(server.Client()), ratelimit.NewSlidingLog, 100, 100*time.Second, ratelimit.WithClock(clock))
	for range 1000 {
		clock.Advance(time.Second)
		require.True(t, take(t, l, "k", 1).Allowed)
	}
	assert.LessOrEqual(t, server.Admin.StrLen(ctx, stateKeys(server)[0]).Val(), int64(50+2*101*16))
}

func TestALogAtItsLongestStopsGrowing(t *testing.T) {
	const entries = 1 << 20
	server, clock := redistest.Start(t), ratelimittest.NewClock(limittest.Start)
	l := limiter(t, strict(server.Client()), ratelimit.NewSlidingLog, 2*entries, time.Hour, ratelimit.WithClock(clock))
	take(t, l, "k", 1)
	key, now := stateKeys(server)[0], float64(clock.Now().UnixMicro())

	// One unit each microsecond up to now, with a running total that has just wrapped to 0.
	numbers := []float64{now, 0, 2 * entries, 0, entries, 1<<52 - entries}
	for ago := float64(entries - 1); ago >= 0; ago-- {
		numbers = append(numbers, now-ago, math.Mod(1<<52-ago, 1<<52))
	}
	value, err := binary.Append([]byte{1, 4}, binary.LittleEndian, numbers)
	require.NoError(t, err)
	require.NoError(t, server.Admin.Set(ctx, key, value, time.Hour).Err())
	clock.Advance(time.Second)
	assert.EqualValues(t, entries-1, take(t, l, "k", 1).Remaining)
	assert.EqualValues(t, len(value), server.Admin.StrLen(ctx, key).Val())
}

func TestARequestIsOneRoundTrip(t *testing.T) {
	client, hook := redistest.Start(t).Client(), new(tripCounter)
	client.AddHook(hook)
	store := strict(client)
	local, err := ratelimit.NewFixedWindow(2, 365*24*time.Hour)
	require.NoError(t, err)
	rules := []ratelimit.Rule{limittest.Rule(local, "k", 1)}
	for name, construct := range limittest.Algorithms {
		rules = append(rules, limittest.Rule(limiter(t, store, construct, 1e6, time.Second, ratelimit.WithBan(time.Hour)), name, 1))
	}
	shared := perYear(t, store, 10)
	rules = append(rules, limittest.Rule(shared, "k", 1))
	rules[1].DryRun = true
	for i, want := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
		w, _ := limittest.Serve(ctx, rules...)
		assert.Equal(t, want, w.Code)
		assert.EqualValues(t, i+1, hook.trips.Load())
	}
	assert.EqualValues(t, 8, take(t, shared, "k", 0).Remaining, "the refusal in memory charged nothing")

	take(t, shared, "k", 8)
	w, _ := limittest.Serve(ctx, limittest.Rule(local, "other", 1), limittest.Rule(shared, "k", 1))
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.EqualValues(t, 2, take(t, local, "other", 0).Remaining, "the refusal in Redis charged nothing")
}

func TestWaitingCallsTravelTogetherAndFailAlone(t *testing.T) {
	server, hook := redistest.Start(t), new(tripCounter)
	client := server.Client()
	client.AddHook(hook)
	l := perYear(t, strict(client), 1000)
	take(t, l, "foreign", 1)
	require.NoError(t, server.Admin.Set(ctx, stateKeys(server)[0], "text", 0).Err())

	hook.gate.Lock()
	var started, ended sync.WaitGroup
	for i := range 100 {
		started.Add(1)
		ended.Go(func() {
			started.Done()
			if i%10 != 0 {
				assert.True(t, take(t, l, "k", 1).Allowed)
				return
			}
			_, err := l.Take(ctx, "foreign", 1)
			assert.ErrorContains(t, err, "foreign value")
		})
	}
	started.Wait()
	impatient, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_, err := l.Take(impatient, "other", 1)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	hook.gate.Unlock()
	ended.Wait()
	assert.Less(t, hook.trips.Load(), int64(20))
	assert.EqualValues(t, 910, take(t, l, "k", 0).Remaining)
	awaitNoSenders(t)
}

func TestABadValueIsOneKeysError(t *testing.T) {
	server := redistest.Start(t)
	store := redisstore.New(server.Client(), redisstore.WithTimeout(20*time.Second))
	withNumber := func(offset int, n float64) func(string) string {
		return func(value string) string {
			return value[:offset] + string(binary.LittleEndian.AppendUint64(nil, math.Float64bits(n))) + value[offset+8:]
		}
	}
	for name, construct := range limittest.Algorithms {
		l := limiter(t, store, construct, 5, 365*24*time.Hour)
		for damage, c := range map[string]struct {
			spoil func(string) string
			cause string
		}{
			"text":      {func(string) string { return "42" }, "damaged or foreign"},
			"cut short": {func(v string) string { return v[:len(v)-3] }, "damaged or foreign"},
			"kind":      {func(v string) string { return v[:1] + "\x09" + v[2:] }, "damaged or foreign"},
			"NaN":       {withNumber(2, math.NaN()), "damaged or foreign"},
			"huge":      {withNumber(2, 1e300), "damaged or foreign"},
			"negative":  {withNumber(10, -1), "damaged or foreign"},
			"fraction":  {withNumber(26, 0.5), "damaged or foreign"},
			"version":   {func(v string) string { return "\x02" + v[1:] }, "newer format"},
			"list":      {nil, "another Redis type"},
		} {
			require.NoError(t, server.Admin.FlushAll(ctx).Err())
			take(t, l, "bad", 1)
			key := stateKeys(server)[0]
			if c.spoil == nil {
				require.NoError(t, errors.Join(server.Admin.Del(ctx, key).Err(), server.Admin.RPush(ctx, key, "x").Err()))
			} else {
				require.NoError(t, server.Admin.Set(ctx, key, c.spoil(server.Admin.Get(ctx, key).Val()), 0).Err())
			}
			_, err := l.Take(ctx, "bad", 1)
			assert.ErrorContains(t, err, c.cause, "%s, %s", name, damage)
			assert.ErrorContains(t, l.Adjust(ctx, "bad", 0, 1), c.cause, "%s, %s", name, damage)

			bad, good := limittest.Rule(l, "bad", 1), limittest.Rule(l, "good", 1)
			w, _ := limittest.Serve(ctx, good, bad)
			assert.Equal(t, http.StatusInternalServerError, w.Code)
			bad.DryRun = true
			w, _ = limittest.Serve(ctx, good, bad)
			assert.Equal(t, "4", w.Header().Get("RateLimit-Remaining"), "%s, %s", name, damage)
			assert.False(t, store.Stats().Outage)
			require.NoError(t, l.Reset(ctx, "bad"))
			assert.True(t, take(t, l, "bad", 1).Allowed)
		}
	}
}

func TestCluster(t *testing.T) {
	nodes, client := redistest.StartCluster(t)
	t.Run("keeps the laws", backend(client).Run)

	t.Run("one caller has one slot, and callers spread", func(t *testing.T) {
		for _, node := range nodes {
			require.NoError(t, node.Admin.FlushAll(ctx).Err())
			require.NoError(t, node.Admin.ScriptFlush(ctx).Err())
		}
		store := strict(client)
		one, other := perYear(t, store, 1), perYear(t, store, 5, ratelimit.WithName("other"), ratelimit.WithBan(time.Hour))
		keys := []string{"{a}", "}", ""}
		for i := range 1000 {
			keys = append(keys, "user"+strconv.Itoa(i))
		}
		var wg sync.WaitGroup
		for _, key := range keys {
			wg.Go(func() {
				for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
					w, _ := limittest.Serve(ctx, limittest.Rule(one, key, 1), limittest.Rule(other, key, 1))
					assert.Equal(t, want, w.Code)
				}
			})
		}
		wg.Wait()
		assert.Equal(t, 1, passes(t, one, "", 2))
		for _, node := range nodes {
			assert.InDelta(t, 2*len(keys)/3, len(stateKeys(node)), 150)
		}
	})

	t.Run("a slot's move is waited out", func(t *testing.T) {
		for _, node := range nodes {
			require.NoError(t, node.Admin.FlushAll(ctx).Err())
		}
		l := perYear(t, strict(client), 5, ratelimit.WithBan(time.Hour)) // the ban's key is missing
		take(t, l, "k", 1)
		at := slices.IndexFunc(nodes, func(n *redistest.Server) bool { return len(stateKeys(n)) > 0 })
		from, to := nodes[at].Admin, nodes[(at+1)%3].Admin
		slot := from.ClusterKeySlot(ctx, stateKeys(nodes[at])[0]).Val()
		fromID, toID := from.ClusterMyID(ctx).Val(), to.ClusterMyID(ctx).Val()
		require.NoError(t, to.Do(ctx, "cluster", "setslot", slot, "importing", fromID).Err())
		require.NoError(t, from.Do(ctx, "cluster", "setslot", slot, "migrating", toID).Err())

		var wg sync.WaitGroup
		wg.Go(func() { assert.EqualValues(t, 3, take(t, l, "k", 1).Remaining) })
		time.Sleep(time.Second) // longer than go-redis retries by itself
		host, port, _ := net.SplitHostPort(to.Options().Addr)
		for _, key := range from.ClusterGetKeysInSlot(ctx, int(slot), 10).Val() {
			require.NoError(t, from.Migrate(ctx, host, port, key, 0, 10*time.Second).Err())
		}
		for _, node := range []*redis.Client{to, from} {
			require.NoError(t, node.Do(ctx, "cluster", "setslot", slot, "node", toID).Err())
		}
		wg.Wait()
	})

	t.Run("one node's outage leaves the others in use", func(t *testing.T) {
		store := redisstore.New(client, redisstore.WithTimeout(time.Second))
		l := perYear(t, store, 1, ratelimit.WithName("outage"))
		admitted := func() (n int) {
			for i := range 90 {
				n += passes(t, l, strconv.Itoa(i), 1)
			}
			return n
		}
		require.Equal(t, 90, admitted())
		resume := nodes[0].Stall()
		assert.Zero(t, admitted())
		fromMemory := 0
		for i := range 90 {
			if _, events := limittest.Serve(ctx, limittest.Rule(l, strconv.Itoa(i), 1)); events[0].Outcome == ratelimit.StoreFailed {
				fromMemory++
			}
		}
		assert.InDelta(t, 30, fromMemory, 15, "only the stalled node's keys are decided here")
		assert.True(t, store.Stats().Outage)
		resume()
		testutil.Await(t, "recovery", func() bool { return admitted() == 0 && !store.Stats().Outage })
	})
}

func TestBadOptionsAreErrorsOfTheLimiter(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr})
	defer client.Close()
	for want, store := range map[string]*redisstore.Store{
		"client is nil": redisstore.New(nil),
		"holds a brace": redisstore.New(client, redisstore.WithPrefix("{}")),
		"timeout 0s":    redisstore.New(client, redisstore.WithTimeout(0)),
		"mode 7":        redisstore.New(client, redisstore.WithOutage(7)),
		"has 5 bytes":   redisstore.New(client, redisstore.WithSecret([]byte("short"))),
		"has 0 bytes":   redisstore.New(client, redisstore.WithSecret(nil)),
	} {
		_, err := ratelimit.NewInFlight(1, ratelimit.WithName("n"), ratelimit.WithStore(store))
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, store.Check(ctx), want)
	}
}
