package redisstore_test

import (
	"context"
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
	"github.com/ratelimit/ratelimit/redisstore"
)

const (
	appPassword  = "correct-horse"
	mistakeEntry = "ERROR ratelimit: Redis cannot be used because of a mistake in the set-up"
)

func closedWithTest[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { client.Close() })
	return client
}

// patient returns a store that falls back, but does not take a busy test machine for an outage.
func patient(client redis.UniversalClient) *redisstore.Store {
	return redisstore.New(client, redisstore.WithTimeout(20*time.Second))
}

func checkSetUp(store *redisstore.Store) error {
	bounded, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	return store.Check(bounded)
}

// setAppUser gives the user "app" the usual rights, and then changes them by the rules.
func setAppUser(t *testing.T, server *redistest.Server, rules ...any) {
	usual := []any{
		"acl", "setuser", "app", "resetpass", "resetkeys", "-@all", "on", ">" + appPassword,
		"~ratelimit:*", "+@read", "+@write", "+@scripting", "+@connection",
	}
	require.NoError(t, server.Admin.Do(ctx, append(usual, rules...)...).Err())
}

func appClient(t *testing.T, server *redistest.Server) *redis.Client {
	return closedWithTest(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: appPassword}))
}

// assertThreeStoresShare has three new stores try each algorithm's limit of 5 five times.
func assertThreeStoresShare(t *testing.T, client func() redis.UniversalClient) {
	t.Helper()
	for name, construct := range limittest.Algorithms {
		passed := 0
		for range 3 {
			passed += passes(t, limiter(t, strict(client()), construct, 5, 365*24*time.Hour), "k", 5)
		}
		assert.Equal(t, 5, passed, name)
	}
}

func TestSetUpWithAClusterBehindOneAddress(t *testing.T) {
	t.Parallel()
	server := redistest.StartClusterOfOne(t)
	require.NoError(t, checkSetUp(strict(server.Client())))
	assertThreeStoresShare(t, func() redis.UniversalClient { return server.Client() })

	t.Run("the first request has rules on two keys", func(t *testing.T) {
		for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
			store := strict(server.Client())
			site, user := perYear(t, store, 5, ratelimit.WithName("site")), perYear(t, store, 2, ratelimit.WithName("user"))
			w, _ := limittest.Serve(ctx, limittest.Rule(site, "all", 1), limittest.Rule(user, "ann", 1))
			assert.Equal(t, want, w.Code)
		}
		assert.Equal(t, 3, passes(t, perYear(t, strict(server.Client()), 5, ratelimit.WithName("site")), "all", 5))
	})

	t.Run("the first calls come at once", func(t *testing.T) {
		l := perYear(t, strict(server.Client()), 5, ratelimit.WithName("crowd"))
		var passed atomic.Int64
		var wg sync.WaitGroup
		for i := range 300 {
			wg.Go(func() { passed.Add(int64(passes(t, l, strconv.Itoa(i%30), 1))) })
		}
		wg.Wait()
		assert.EqualValues(t, 30*5, passed.Load())
	})

	t.Run("the first thing sent is a write-back", func(t *testing.T) {
		setAppUser(t, server, "off")
		store := patient(appClient(t, server))
		assert.Equal(t, 3, passes(t, perYear(t, store, 5), "late", 3))
		setAppUser(t, server)
		flushStore(t, store)
		assert.Equal(t, 2, passes(t, perYear(t, strict(server.Client()), 5), "late", 5))
	})
}

func TestSetUpOnACluster(t *testing.T) {
	nodes, _ := redistest.StartCluster(t)

	t.Run("a plain client on one node is a mistake", func(t *testing.T) {
		for _, node := range nodes {
			assert.ErrorContains(t, checkSetUp(strict(node.Client())), "use redis.NewClusterClient")
		}
		lines, l := captureLog(t), perYear(t, patient(nodes[0].Client()), 5)
		for i := range 60 { // This lasts for more than two probes.
			take(t, l, strconv.Itoa(i), 1)
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(t, 1, lines.count(mistakeEntry))
		assert.Equal(t, 1, lines.count("use redis.NewClusterClient"))
	})

	newClient := func() redis.UniversalClient {
		return closedWithTest(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}, Username: "app", Password: appPassword}))
	}
	t.Run("a user who may not ask for the slots is a mistake", func(t *testing.T) {
		for _, node := range nodes {
			setAppUser(t, node)
		}
		assert.ErrorContains(t, checkSetUp(strict(newClient())), "+cluster|slots")
	})

	t.Run("the usual rights and the slots are enough", func(t *testing.T) {
		for _, node := range nodes {
			setAppUser(t, node, "+cluster|slots")
		}
		require.NoError(t, checkSetUp(strict(newClient())))
		assertThreeStoresShare(t, newClient)
	})

	t.Run("every node is checked", func(t *testing.T) {
		for _, node := range nodes {
			setAppUser(t, node, "+cluster|slots", "-@scripting")
			assert.ErrorContains(t, checkSetUp(strict(newClient())), "+@scripting")
			setAppUser(t, node, "+cluster|slots")
		}
	})
}

func TestSetUpWithTheUsualRights(t *testing.T) {
	server := redistest.Start(t)
	setAppUser(t, server)
	client := appClient(t, server)
	require.Error(t, client.Time(ctx).Err())
	require.NoError(t, checkSetUp(strict(client)))
	assertThreeStoresShare(t, func() redis.UniversalClient { return client })

	for name, construct := range limittest.Algorithms {
		l := limiter(t, strict(client), construct, 100, 365*24*time.Hour)
		r, err := ratelimit.Reserve(ctx, l, "refund", 60)
		require.NoError(t, err)
		require.NoError(t, r.Settle(ctx, 10))
		assert.EqualValues(t, 89, take(t, l, "refund", 1).Remaining, name)

		// A user who may ask for the time is told the same wait.
		wait := take(t, l, "refund", 100).RetryAfter
		same := limiter(t, strict(server.Admin), construct, 100, 365*24*time.Hour)
		assert.InDelta(t, take(t, same, "refund", 100).RetryAfter, wait, float64(5*time.Second), name)
	}

	q, err := ratelimit.NewQueue(limiter(t, strict(client), ratelimit.NewTokenBucket, 1, 50*time.Millisecond), time.Minute, 10)
	require.NoError(t, err)
	start := time.Now()
	assert.Equal(t, 3, passes(t, q, "wait", 3))
	assert.GreaterOrEqual(t, time.Since(start), 99*time.Millisecond, "the clock has whole milliseconds")
	for _, key := range server.Admin.Keys(ctx, "*clock").Val() {
		assert.LessOrEqual(t, server.Admin.PTTL(ctx, key).Val(), time.Second)
	}
}

func TestSetUpMistakesAreNamedAndCanBeMended(t *testing.T) {
	const rights = "+@read +@write +@scripting +@connection, and the keys ~ratelimit:*"
	server := redistest.Start(t)
	for name, c := range map[string]struct {
		rules      []any
		cause, fix string
	}{
		"a wrong password":    {[]any{"resetpass", ">another"}, "WRONGPASS", "Username and Password"},
		"no scripts":          {[]any{"-@scripting"}, "evalsha", rights},
		"no reads":            {[]any{"-@read", "+time"}, "", rights},
		"no writes":           {[]any{"-@write", "+@scripting", "+time"}, "", rights},
		"a wrong key pattern": {[]any{"resetkeys", "~other:*"}, "key", rights},
	} {
		t.Run(name, func(t *testing.T) {
			setAppUser(t, server, c.rules...)
			lines, store := captureLog(t), patient(appClient(t, server))
			err := checkSetUp(store)
			assert.ErrorIs(t, err, ratelimit.ErrUnavailable)
			assert.ErrorContains(t, err, c.cause)
			require.ErrorContains(t, err, c.fix)
			assert.NotContains(t, err.Error(), appPassword)

			l := perYear(t, store, 5)
			assert.Equal(t, 3, passes(t, l, name, 3))
			setAppUser(t, server)
			flushStore(t, store)
			assert.NoError(t, checkSetUp(store))
			assert.Equal(t, 2, passes(t, perYear(t, strict(server.Admin), 5), name, 5), "what was admitted is written back")
			testutil.Await(t, "the log to tell of the recovery", func() bool { return lines.count("Redis is back") > 0 })
			assert.Equal(t, 1, lines.count(mistakeEntry))
			assert.Equal(t, 1, lines.count(c.fix))
			assert.Zero(t, lines.count("Redis is unavailable"))
			assert.Zero(t, lines.count(appPassword))
		})
	}
}

func TestSetUpMistakesOfTheClientAreNamed(t *testing.T) {
	open, locked := redistest.Start(t), redistest.Start(t)
	require.NoError(t, locked.Admin.ConfigSet(ctx, "requirepass", appPassword).Err())
	bare := redistest.Start(t, `rename-command AUTH ""`, `rename-command HELLO ""`, `rename-command EVALSHA ""`)
	for name, c := range map[string]struct {
		client redis.UniversalClient
		fix    string
	}{
		"no password":           {redis.NewClient(&redis.Options{Addr: locked.Addr}), "Username and Password"},
		"a server with no AUTH": {redis.NewClient(&redis.Options{Addr: bare.Addr, Password: appPassword}), "give the client none"},
		"no scripts":            {redis.NewClient(&redis.Options{Addr: bare.Addr}), "allow EVAL and EVALSHA"},
		"no such DB":            {redis.NewClient(&redis.Options{Addr: open.Addr, DB: 99}), "a DB that the server has"},
		"no cluster":            {redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{open.Addr}}), "use redis.NewClient"},
	} {
		t.Run(name, func(t *testing.T) {
			lines, store := captureLog(t), patient(closedWithTest(t, c.client))
			err := checkSetUp(store)
			require.ErrorContains(t, err, c.fix)
			assert.NotContains(t, err.Error(), appPassword)
			assert.Equal(t, 5, passes(t, perYear(t, store, 5), "k", 6))
			testutil.Await(t, "the log entry", func() bool { return lines.count("ratelimit: ") > 0 })
			assert.Equal(t, 1, lines.count(mistakeEntry))
			assert.Zero(t, lines.count(appPassword))
		})
	}
}

// testRing is three servers, and a ring of them whose heartbeat drops a shard within half a second.
type testRing struct {
	*redis.Ring
	servers []*redistest.Server
}

const ringKeys = 60

func startRing(t *testing.T) testRing {
	r := testRing{servers: []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}}
	r.Ring = r.newClient(t)
	return r
}

func (r testRing) newClient(t *testing.T) *redis.Ring {
	return closedWithTest(t, redis.NewRing(&redis.RingOptions{
		Addrs: r.addrs(3), HeartbeatFrequency: 10 * time.Millisecond, ContextTimeoutEnabled: true,
		HeartbeatFn: func(ctx context.Context, shard *redis.Client) bool {
			ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			return shard.Ping(ctx).Err() == nil
		},
	}))
}

func (r testRing) addrs(shards int) map[string]string {
	addrs := make(map[string]string)
	for i, server := range r.servers[:shards] {
		addrs["shard"+strconv.Itoa(i)] = server.Addr
	}
	return addrs
}

func (r testRing) keyCounts() (counts []int) {
	for _, server := range r.servers {
		isLedger := func(key string) bool { return strings.HasSuffix(key, ":ledger") }
		counts = append(counts, len(slices.DeleteFunc(stateKeys(server), isLedger)))
	}
	return counts
}

// passesOfEachKey tries all keys at once, so that their calls travel together.
func passesOfEachKey(t *testing.T, l ratelimit.Limiter, calls int) int {
	var passed atomic.Int64
	var wg sync.WaitGroup
	for i := range ringKeys {
		wg.Go(func() { passed.Add(int64(passes(t, l, strconv.Itoa(i), calls))) })
	}
	wg.Wait()
	return int(passed.Load())
}

func TestSetUpWithARing(t *testing.T) {
	t.Parallel()
	ring := startRing(t)
	require.NoError(t, checkSetUp(strict(ring.Ring)))
	assertThreeStoresShare(t, func() redis.UniversalClient { return ring.Ring })
	for _, server := range ring.servers {
		require.NoError(t, server.Admin.Do(ctx, "acl", "setuser", "default", "-@scripting").Err())
		assert.ErrorContains(t, checkSetUp(strict(ring.Ring)), "+@scripting", "every shard is checked")
		require.NoError(t, server.Admin.Do(ctx, "acl", "setuser", "default", "+@all").Err())
	}
}

func TestARingsShardHasItsOwnOutage(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*testing.T, *redistest.Server) (resume func()){
		"stalled": func(_ *testing.T, s *redistest.Server) func() { return s.Stall() },
		"stopped": func(t *testing.T, s *redistest.Server) func() {
			require.NoError(t, s.Admin.Save(ctx).Err())
			s.Stop()
			return s.Restart
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ring := startRing(t)
			newStore := func() *redisstore.Store {
				return redisstore.New(ring.Ring, redisstore.WithTimeout(time.Second), redisstore.WithoutHotKeys())
			}
			store, unused := newStore(), newStore()
			l := perYear(t, store, 5)
			require.Equal(t, 3*ringKeys, passesOfEachKey(t, l, 3))
			counts := ring.keyCounts()

			resume := interrupt(t, ring.servers[0])
			testutil.Await(t, "the ring to drop the shard", func() bool { return ring.Len() == 2 })
			var wg sync.WaitGroup
			wg.Go(func() { passesOfEachKey(t, perYear(t, unused, 1, ratelimit.WithName("unused")), 1) })
			assert.Equal(t, 2*ringKeys, passesOfEachKey(t, l, 3))
			wg.Wait()
			decidedHere := 0
			for i := range ringKeys {
				if _, events := limittest.Serve(ctx, limittest.Rule(l, strconv.Itoa(i), 1)); events[0].Outcome == ratelimit.StoreFailed {
					decidedHere++
				}
			}
			assert.Equal(t, counts[0], decidedHere, "the other shards stay in use")

			resume()
			flushStore(t, store)
			flushStore(t, unused)
			assert.False(t, store.Stats().Outage)
			assert.Equal(t, []int{2 * counts[0], 2 * counts[1], 2 * counts[2]}, ring.keyCounts(), "no key has moved")
			testutil.Await(t, "the ring to take the shard back", func() bool { return ring.Len() == 3 })
			assert.Zero(t, passesOfEachKey(t, perYear(t, strict(ring.Ring), 5), 1), "all is written back")
		})
	}
}

func TestARingsNewAddressesAreFollowedAtOnce(t *testing.T) {
	t.Parallel()
	ring := startRing(t)
	ring.SetAddrs(ring.addrs(2))
	l := perYear(t, strict(ring.Ring, redisstore.WithoutHotKeys()), 1)
	require.Equal(t, ringKeys, passesOfEachKey(t, l, 2))

	ring.SetAddrs(ring.addrs(3))
	moved := passesOfEachKey(t, l, 2)
	assert.Positive(t, moved)
	assert.Equal(t, moved, ring.keyCounts()[2], "a key that moves starts from nothing")
	assert.Zero(t, passesOfEachKey(t, perYear(t, strict(ring.Ring), 1), 1), "a new store agrees on the shards")

	ring.SetAddrs(ring.addrs(2))
	assert.Zero(t, passesOfEachKey(t, l, 1), "the keys are back where they were spent, with no outage")

	ring.SetAddrs(nil)
	for i := range ringKeys {
		_, err := l.Take(ctx, strconv.Itoa(i), 1)
		assert.ErrorIs(t, err, ratelimit.ErrUnavailable)
	}
	ring.SetAddrs(ring.addrs(2))
	for i := range ringKeys {
		testutil.Await(t, "recovery", func() bool {
			_, err := l.Take(ctx, strconv.Itoa(i), 1)
			return err == nil
		})
	}
}

func TestOnlyEqualSecretsShareALimit(t *testing.T) {
	server := redistest.Start(t)
	passesWith := func(opts ...redisstore.Option) int {
		return passes(t, perYear(t, strict(server.Admin, opts...), 5), "ann", 3)
	}
	secret := []byte("sixteen bytes, 1")
	assert.Equal(t, 3, passesWith())
	assert.Equal(t, 3, passesWith(redisstore.WithSecret(secret)))
	assert.Equal(t, 2, passesWith(redisstore.WithSecret(slices.Clone(secret))))
	assert.Equal(t, 3, passesWith(redisstore.WithSecret([]byte("sixteen bytes, 2"))))
	assert.Len(t, stateKeys(server), 3)

	for _, short := range [][]byte{nil, {}, secret[:15]} {
		err := checkSetUp(strict(server.Admin, redisstore.WithSecret(short)))
		require.ErrorContains(t, err, "needs at least 16")
		assert.NotContains(t, err.Error(), "sixteen")
	}
}
