package redisstore_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"runtime/pprof"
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

func awaitNoSenders(t *testing.T) {
	testutil.Await(t, "the store's goroutines to end", func() bool {
		var stacks strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return !strings.Contains(stacks.String(), "ratelimit/redisstore.") && !strings.Contains(stacks.String(), "internal/remote.")
	})
}

func awaitRecovery(t *testing.T, store *redisstore.Store, l ratelimit.Limiter) {
	testutil.Await(t, "recovery", func() bool {
		_, err := l.Take(ctx, "probe", 0)
		return err == nil && !store.Stats().Outage
	})
}

// logLines collects what the default logger writes during a test.
type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func captureLog(t *testing.T) *logLines {
	lines := new(logLines)
	log.SetOutput(lines)
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return lines
}

func (l *logLines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logLines) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func TestAStallIsAnsweredByTheOutageMode(t *testing.T) {
	for mode, want := range map[redisstore.OutageMode]map[int]int{
		redisstore.FallBack:   {http.StatusOK: 5, http.StatusTooManyRequests: 5},
		redisstore.FailOpen:   {http.StatusOK: 10},
		redisstore.FailClosed: {http.StatusServiceUnavailable: 10},
	} {
		server := redistest.Start(t)
		client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
		defer client.Close()
		store := redisstore.New(client, redisstore.WithOutage(mode))
		l := perYear(t, store, 5)
		awaitRecovery(t, store, l)
		lines, resume, start := captureLog(t), server.Stall(), time.Now()
		statuses := map[int]int{}
		for range 10 {
			w, events := limittest.Serve(ctx, limittest.Rule(l, "secret", 1))
			statuses[w.Code]++
			assert.LessOrEqual(t, strings.Count(w.Body.String(), "\n"), 1)
			assert.Equal(t, w.Code != http.StatusOK, w.Header().Get("Retry-After") != "")
			assert.Equal(t, ratelimit.StoreFailed, events[0].Outcome)
			assert.ErrorIs(t, events[0].Err, ratelimit.ErrUnavailable)
		}
		assert.Less(t, time.Since(start), 4*250*time.Millisecond, "only the first call waits")
		assert.Equal(t, want, statuses)
		assert.True(t, store.Stats().Outage)
		assert.ErrorIs(t, l.Reset(ctx, "secret"), ratelimit.ErrUnavailable)

		resume()
		awaitRecovery(t, store, l)
		assert.Equal(t, 1, lines.count("Redis is unavailable"))
		assert.Equal(t, 1, lines.count("Redis is back"))
		assert.Zero(t, lines.count("secret"))
		awaitNoSenders(t)
	}
}

func TestACallersOwnCancellationIsNoOutage(t *testing.T) {
	store := redisstore.New(redistest.Start(t).Client(), redisstore.WithTimeout(20*time.Second))
	l := perYear(t, store, 5)
	take(t, l, "k", 5)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	for range 100 {
		_, err := l.Take(cancelled, "k", 1)
		assert.ErrorIs(t, err, context.Canceled)
	}
	assert.False(t, take(t, l, "k", 1).Allowed)
	assert.False(t, store.Stats().Outage)
}

func TestImpatientCallersStillRevealAStall(t *testing.T) {
	server := redistest.Start(t)
	l := perYear(t, redisstore.New(server.Client()), 5)
	defer server.Stall()()
	testutil.Await(t, "the fallback to answer", func() bool {
		impatient, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		_, err := l.Take(impatient, "k", 1)
		return err == nil
	})
}

func TestARestartOrAFlushOfScriptsIsInvisible(t *testing.T) {
	server := redistest.Start(t)
	l := perYear(t, strict(server.Client()), 5)
	take(t, l, "k", 2)
	require.NoError(t, server.Admin.ScriptFlush(ctx).Err())
	assert.EqualValues(t, 2, take(t, l, "k", 1).Remaining)
	require.NoError(t, server.Admin.Save(ctx).Err())
	server.Restart()
	assert.EqualValues(t, 1, take(t, l, "k", 1).Remaining)
}

func TestAFullServerIsAnOutageUntilItHasRoom(t *testing.T) {
	server := redistest.Start(t)
	store := redisstore.New(server.Client(), redisstore.WithTimeout(20*time.Second))
	l, lines := perYear(t, store, 5), captureLog(t)
	require.NoError(t, server.Admin.ConfigSet(ctx, "maxmemory", "1").Err())
	assert.Equal(t, 5, passes(t, l, "k", 10))
	// A look needs no memory, and must not pass for recovery.
	for end := time.Now().Add(1200 * time.Millisecond); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		assert.Zero(t, take(t, l, "k", 0).Remaining)
	}
	assert.Equal(t, 1, lines.count("OOM"))
	require.NoError(t, server.Admin.ConfigSet(ctx, "maxmemory", "0").Err())
	awaitRecovery(t, store, l)
}

func TestChargesAreSettledAcrossAnOutage(t *testing.T) {
	for _, mode := range []redisstore.OutageMode{redisstore.FallBack, redisstore.FailOpen} {
		server := redistest.Start(t)
		store := redisstore.New(server.Client(), redisstore.WithOutage(mode), redisstore.WithTimeout(20*time.Second))
		l := perYear(t, store, 10)
		reserve := func() *ratelimit.Reservation {
			r, err := ratelimit.Reserve(ctx, l, "k", 3)
			require.NoError(t, err)
			return r
		}
		before := reserve()
		require.NoError(t, server.Admin.ConfigSet(ctx, "maxmemory", "1").Err())
		during, refunded := reserve(), reserve()
		require.NoError(t, refunded.Settle(ctx, 0))
		require.NoError(t, before.Settle(ctx, 5))
		if mode == redisstore.FallBack {
			assert.EqualValues(t, 10-5-3, take(t, l, "k", 0).Remaining)
		}
		require.NoError(t, server.Admin.ConfigSet(ctx, "maxmemory", "0").Err())
		awaitRecovery(t, store, l)
		require.NoError(t, during.Settle(ctx, 0))
		assert.EqualValues(t, 10-5, take(t, l, "k", 0).Remaining)
	}
}

func TestAResentScriptChargesOnce(t *testing.T) {
	var armed atomic.Bool
	link := redistest.Start(t).Link(t)
	link.LoseReplies(func() bool { return armed.Swap(false) })
	client := link.Client()
	for name, construct := range limittest.Algorithms {
		l := limiter(t, strict(client), construct, 10, 365*24*time.Hour)
		take(t, l, "k", 4)
		armed.Store(true)
		r, err := ratelimit.Reserve(ctx, l, "k", 6)
		require.NoError(t, err)
		assert.True(t, r.Allowed, "%s: the first run's answer stands", name)
		assert.False(t, armed.Swap(true), "the reply was lost")
		require.NoError(t, r.Settle(ctx, 4))
		assert.False(t, armed.Load(), "the reply was lost")
		assert.EqualValues(t, 2, take(t, l, "k", 0).Remaining, name)
	}
}

// underLoad calls l from several goroutines while disturb runs, and returns how many calls passed.
func underLoad(t *testing.T, l ratelimit.Limiter, disturb func()) int64 {
	loadCtx, stop := context.WithTimeout(ctx, 2*time.Minute)
	var passed atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for ; loadCtx.Err() == nil; time.Sleep(time.Millisecond) {
				start := time.Now()
				passed.Add(int64(passes(t, l, "k", 1)))
				assert.Less(t, time.Since(start), 2*time.Second, "go-redis itself would wait longer")
			}
		})
	}
	defer wg.Wait()
	defer stop()
	disturb()
	return passed.Load()
}

func TestStopsAndStallsUnderLoad(t *testing.T) {
	server := redistest.Start(t)
	store := redisstore.New(server.Client())
	l := perYear(t, store, 50)
	outage := func() { testutil.Await(t, "an outage", func() bool { return store.Stats().Outage }) }
	passed := underLoad(t, l, func() {
		resume := server.Stall()
		outage()
		resume()
		awaitRecovery(t, store, l)
		server.Stop()
		outage()
		server.Restart()
		awaitRecovery(t, store, l)
	})
	assert.LessOrEqual(t, passed, int64(2*50), "one quota before Redis loses all, and one after")
	awaitNoSenders(t)
}

func TestFailoverUnderLoad(t *testing.T) {
	primary, replica, client := redistest.StartSentinel(t)
	store := redisstore.New(client)
	l := perYear(t, store, 50)
	take(t, perYear(t, strict(client), 50), "spent", 50)
	testutil.Await(t, "replication", func() bool { return len(stateKeys(replica)) > 0 })
	passed := underLoad(t, l, func() {
		primary.Stop()
		testutil.Await(t, "an outage", func() bool { return store.Stats().Outage })
		awaitRecovery(t, store, l)
	})
	assert.LessOrEqual(t, passed, int64(3*50))
	assert.False(t, take(t, perYear(t, strict(client), 50), "spent", 1).Allowed)
	awaitNoSenders(t)
}
