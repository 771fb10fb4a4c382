package redisstore_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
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

// cutConn loses the next script on its way there, or its reply.
type cutConn struct {
	net.Conn
	cut    *atomic.Pointer[string]
	doomed bool
}

func (c *cutConn) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "evalsha") {
		if what := c.cut.Swap(nil); what != nil && *what == "request" {
			return 0, net.ErrClosed
		} else if what != nil {
			c.doomed = true
		}
	}
	return c.Conn.Write(p)
}

func (c *cutConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed {
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func TestASettleThatIsCalledAgainCountsOnce(t *testing.T) {
	for _, lost := range []string{"request", "reply"} {
		for cost, left := range map[int64]int64{10: 60, 50: 20} {
			var cut atomic.Pointer[string]
			client := redis.NewClient(&redis.Options{
				Addr: redistest.Start(t).Addr, MaxRetries: -1,
				Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
					conn, err := new(net.Dialer).DialContext(ctx, network, addr)
					return &cutConn{Conn: conn, cut: &cut}, err
				},
			})
			defer client.Close()
			store := strict(struct{ redis.UniversalClient }{client}) // On a plain client a lone call gets a second try.
			l := limiter(t, store, ratelimit.NewSlidingCounter, 100, 365*24*time.Hour)
			take(t, l, "k", 30)
			r, err := ratelimit.Reserve(ctx, l, "k", 30)
			require.NoError(t, err)
			cut.Store(&lost)
			require.ErrorIs(t, r.Settle(ctx, cost), ratelimit.ErrUnavailable)
			awaitRecovery(t, store, l)
			require.NoError(t, r.Settle(ctx, cost))
			assert.Equal(t, left, take(t, l, "k", 0).Remaining, "the %s was lost", lost)
		}
	}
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
