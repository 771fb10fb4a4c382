package redisstore_test

import (
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

func TestChargesThatAreOpenOnAnotherServer(t *testing.T) {
	server := redistest.Start(t)
	var servers [2]ratelimit.Limiter
	for i := range servers {
		servers[i] = limiter(t, strict(server.Client()), ratelimit.NewSlidingLog, 5, time.Minute, ratelimit.WithBan(time.Hour))
	}
	on := func(i int) []ratelimit.Rule {
		return []ratelimit.Rule{limittest.FailuresOnly(limittest.Rule(servers[i%2], "k", 1))}
	}
	assert.Equal(t, 25, limittest.AtOnce(25, 5, http.StatusOK, on))
	assert.Empty(t, stateKeys(server), "nothing is left behind")

	running := limittest.Begin(limittest.FailuresOnly(limittest.Rule(servers[0], "k", 5)))
	assert.Equal(t, time.Second, take(t, servers[1], "k", 1).RetryAfter)
	for _, key := range stateKeys(server) {
		assert.InDelta(t, 5*time.Minute, server.Admin.PTTL(ctx, key).Val(), float64(5*time.Minute), "a dead server leaves nothing for long")
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		w, _ := limittest.Serve(ctx, on(1)...)
		assert.Equal(t, "3600", w.Header().Get("Retry-After"))
	})
	running.End(http.StatusUnauthorized)
	waiting.Wait()
}

func TestChargesThatAnotherStoreRefusesStartNoBan(t *testing.T) {
	server, hook := redistest.Start(t), new(tripCounter)
	client := server.Client()
	client.AddHook(hook)
	store := strict(client)
	shared := perYear(t, store, 10, ratelimit.WithBan(time.Hour))
	inFlight, err := ratelimit.NewInFlight(2)
	require.NoError(t, err)
	rules := []ratelimit.Rule{limittest.Rule(inFlight, "k", 1), limittest.Rule(shared, "k", 1)}

	hook.gate.Lock() // All twenty find room in flight before Redis has answered any.
	time.AfterFunc(100*time.Millisecond, hook.gate.Unlock)
	results := make(chan *limittest.Running)
	for range 20 {
		go func() { results <- limittest.Begin(rules...) }()
	}
	var running []*limittest.Running
	for range 20 {
		if r := <-results; r != nil {
			running = append(running, r)
		}
	}
	require.Len(t, running, 2)
	for _, r := range running {
		r.End(http.StatusOK)
	}
	for range 8 {
		w, _ := limittest.Serve(ctx, rules...)
		require.Equal(t, http.StatusOK, w.Code)
	}
	require.NoError(t, store.Flush(ctx))
	take(t, shared, "k", 1)
	assert.InDelta(t, time.Hour, take(t, shared, "k", 0).RetryAfter, float64(time.Minute), "agreed charges are final")
}

func TestABanIsRememberedWhileItsOverrunLasts(t *testing.T) {
	l := perYear(t, strict(redistest.Start(t).Client()), 1, ratelimit.WithBan(100*time.Millisecond))
	passes(t, l, "k", 2)
	time.Sleep(150 * time.Millisecond)
	assert.False(t, take(t, l, "k", 1).Allowed)
	assert.True(t, take(t, l, "k", 0).Allowed, "no second ban has started")
}

func TestASettleThatIsCalledAgainCountsOnce(t *testing.T) {
	server := redistest.Start(t)
	sideBySide(t, map[string]func(*redistest.Link){
		"the request is lost": (*redistest.Link).Cut,
		"the reply is lost":   func(link *redistest.Link) { link.LoseReplies(func() bool { return true }) },
	}, func(t *testing.T, _ string, lose func(*redistest.Link)) {
		for cost, left := range map[int64]int{10: 60, 50: 20} {
			s := newScene(t, server, "sliding counter")
			s.open(s.link.ClientWithoutRetries(), redisstore.WithOutage(redisstore.FailClosed))
			l, inRedis := s.limiters(100, longWindow)
			take(t, l, "k", 30)
			r := s.reserve(l, "k", 30)
			lose(s.link)
			require.ErrorIs(t, r.Settle(ctx, cost), ratelimit.ErrUnavailable)
			s.restore()
			require.NoError(t, r.Settle(ctx, cost))
			assert.Equal(t, left, s.left(inRedis, "k"))
		}
	})
}

func TestABareReceiptFromAnOutageRefundsOnlyItsOwnCharge(t *testing.T) {
	for _, mode := range []redisstore.OutageMode{redisstore.FallBack, redisstore.FailOpen} {
		server, lines := redistest.Start(t), new(logLines)
		store := redisstore.New(server.Client(), redisstore.WithOutage(mode), redisstore.WithTimeout(20*time.Second))
		l := perYear(t, store, 10, ratelimit.WithLogger(slog.New(slog.NewTextHandler(lines, nil))))
		take(t, l, "k", 5)
		require.NoError(t, server.Admin.ConfigSet(ctx, "maxmemory", "1").Err())
		d := take(t, l, "k", 3)
		require.NoError(t, server.Admin.ConfigSet(ctx, "maxmemory", "0").Err())
		awaitRecovery(t, store, l)
		require.NoError(t, l.Adjust(ctx, "k", d.Receipt, -3))
		assert.EqualValues(t, 5, take(t, l, "k", 0).Remaining)
		assert.Equal(t, 2, lines.count("Redis is"), "the chosen logger hears of the outage")
	}
}
