package redisstore_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// This file tests limits on units in flight that several servers share.

func inFlightOn(t *testing.T, store ratelimit.Store, limit int64) ratelimit.Limiter {
	t.Helper()
	l, err := ratelimit.NewInFlight(limit, ratelimit.WithStore(store), ratelimit.WithName("work"), unlogged)
	require.NoError(t, err)
	return l
}

func inFlightScene(t *testing.T) *scene { return newScene(t, redistest.Start(t), "in flight") }

// inFlightServers returns one limit on each of n new stores.
func (s *scene) inFlightServers(n int, limit int64) (limiters []ratelimit.Limiter) {
	for range n {
		limiters = append(limiters, inFlightOn(s.T, strict(s.directClient(), s.prefix), limit))
	}
	return limiters
}

func TestServersShareUnitsInFlight(t *testing.T) {
	t.Parallel()
	s := inFlightScene(t)
	servers := s.inFlightServers(3, 5)
	for range 3 {
		results := make(chan *limittest.Running)
		for i := range 30 {
			go func() { results <- limittest.Begin(limittest.Rule(servers[i%3], "k", 1)) }()
		}
		var running []*limittest.Running
		for range 30 {
			if r := <-results; r != nil {
				running = append(running, r)
			}
		}
		assert.Len(t, running, 5)
		assert.Equal(t, time.Second, take(t, servers[0], "k", 1).RetryAfter)
		assert.Equal(t, 5, s.left(servers[0], "another key"))
		for _, r := range running {
			r.End(http.StatusOK)
		}
		require.Equal(t, 5, s.left(inFlightOn(t, s.witness, 5), "k"))
	}
}

func TestQueuesWaitForUnitsInFlightOnOtherServers(t *testing.T) {
	t.Parallel()
	s := inFlightScene(t)
	var running atomic.Int64
	var wg sync.WaitGroup
	for _, l := range s.inFlightServers(3, 2) {
		queue, err := ratelimit.NewQueue(l, time.Minute, 10)
		require.NoError(t, err)
		for range 10 {
			wg.Go(func() {
				r := limittest.Begin(limittest.Rule(queue, "k", 1))
				if assert.NotNil(t, r) {
					assert.LessOrEqual(t, running.Add(1), int64(2))
					time.Sleep(10 * time.Millisecond)
					running.Add(-1)
					r.End(http.StatusOK)
				}
			})
		}
	}
	wg.Wait()
	assert.Equal(t, 2, s.left(inFlightOn(t, s.witness, 2), "k"))
}

func TestAReleaseAfterAResetFreesNoOtherUnit(t *testing.T) {
	t.Parallel()
	s := inFlightScene(t)
	servers := s.inFlightServers(3, 1)
	for _, next := range servers[:2] {
		before := s.reserve(servers[0], "k", 1)
		require.NoError(t, servers[2].Reset(ctx, "k"))
		after := s.reserve(next, "k", 1)
		require.NoError(t, before.Settle(ctx, 0))
		assert.Zero(t, s.left(servers[2], "k"))
		require.NoError(t, after.Settle(ctx, 0))
		assert.Equal(t, 1, s.left(servers[2], "k"))
	}
}

func TestARefusedRequestHoldsNoUnitInFlight(t *testing.T) {
	t.Parallel()
	s := inFlightScene(t)
	work, rate := inFlightOn(t, s.witness, 1), perYear(t, s.witness, 2)
	rules := []ratelimit.Rule{limittest.Rule(work, "all", 1), limittest.Rule(rate, "user", 1)}
	for range 2 {
		running := limittest.Begin(rules...)
		require.NotNil(t, running)
		require.Nil(t, limittest.Begin(rules...))
		running.End(http.StatusOK)
	}
	require.Nil(t, limittest.Begin(rules...))
	assert.Equal(t, 1, s.left(work, "all"))
}

func TestAnOutageCountsOnlyItsOwnUnitsInFlight(t *testing.T) {
	t.Parallel()
	s := inFlightScene(t)
	l, inRedis := inFlightOn(t, s.store, 5), inFlightOn(t, s.witness, 5)
	other, ended, kept := s.reserve(inRedis, "k", 1), s.reserve(l, "k", 2), s.reserve(l, "k", 1)
	s.cut(l)
	assert.Equal(t, 2, s.left(l, "k"))
	require.NoError(t, ended.Settle(ctx, 0))
	assert.Equal(t, 4, s.left(l, "k"))
	require.NoError(t, s.reserve(l, "k", 4).Settle(ctx, 0))
	during := s.reserve(l, "k", 1)

	s.restore()
	assert.Equal(t, 2, s.left(inRedis, "k"), "Redis learns what has started and what has ended")
	for _, r := range []*ratelimit.Reservation{other, kept, during} {
		require.NoError(t, r.Settle(ctx, 0))
	}
	s.restore()
	assert.Equal(t, 5, s.left(inRedis, "k"))
}

func TestALostReplyHoldsAUnitInFlightOnce(t *testing.T) {
	t.Parallel()
	s := inFlightScene(t)
	s.open(s.link.ClientWithoutRetries())
	l, inRedis := inFlightOn(t, s.store, 5), inFlightOn(t, s.witness, 5)
	first := s.reserve(l, "k", 2)
	s.link.LoseReplies(func() bool { return true })
	second := s.reserve(l, "k", 1)
	s.restore()
	assert.Equal(t, 2, s.left(inRedis, "k"))

	s.link.LoseReplies(func() bool { return true })
	require.NoError(t, second.Settle(ctx, 0))
	s.restore()
	assert.Equal(t, 3, s.left(inRedis, "k"))
	require.NoError(t, first.Settle(ctx, 0))
}

func TestOnlyALiveServersLeasesAreRenewed(t *testing.T) {
	if testing.Short() {
		t.Skip("a lease lasts 25 s")
	}
	const lease = 25 * time.Second
	s := inFlightScene(t)
	s.open(s.link.ClientWithoutRetries(), redisstore.WithTimeout(5*time.Second))
	servers, inRedis := s.inFlightServers(2, 5), inFlightOn(t, s.witness, 5)
	live, reset := s.reserve(servers[0], "k", 2), s.reserve(servers[0], "reset", 5)
	require.NoError(t, servers[1].Reset(ctx, "reset"))
	killed := s.reserve(inFlightOn(t, s.store, 5), "k", 3)

	// Redis cannot tell a server that was killed from one that it never hears from again.
	s.link.Cut()
	start := time.Now()
	queue, err := ratelimit.NewQueue(servers[1], time.Minute, 1)
	require.NoError(t, err)
	var heir *ratelimit.Reservation
	var cameBack time.Time
	var waiting sync.WaitGroup
	waiting.Go(func() {
		heir, err = ratelimit.Reserve(ctx, queue, "k", 3)
		cameBack = time.Now()
	})

	// The test pauses only here, so that the leases age while the other tests run.
	t.Parallel()
	waiting.Wait()
	require.NoError(t, err)
	require.True(t, heir.Allowed)
	t.Logf("the units came back after %v", cameBack.Sub(start))
	assert.WithinRange(t, cameBack, start.Add(lease/2), start.Add(30*time.Second))

	time.Sleep(time.Until(start.Add(lease + time.Second)))
	assert.Zero(t, s.left(inRedis, "k"), "the live server's units outlast their first lease")
	assert.Equal(t, 5, s.left(inRedis, "reset"), "a renewal does not undo a reset")

	require.NoError(t, killed.Settle(ctx, 0))
	s.restore()
	assert.Zero(t, s.left(inRedis, "k"), "the release of an expired lease frees nothing")
	for _, r := range []*ratelimit.Reservation{live, reset, heir} {
		require.NoError(t, r.Settle(ctx, 0))
	}
	assert.Equal(t, 5, s.left(inRedis, "k"))
}
