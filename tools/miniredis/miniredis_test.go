// Package miniredis_test runs the Redis store on miniredis, which users have in their own tests.
package miniredis_test

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/modeltest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// newStore returns a store that cannot hide a failure behind the fallback.
func newStore(t *testing.T, server *miniredis.Miniredis) *redisstore.Store {
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { client.Close() })
	return redisstore.New(client, redisstore.WithOutage(redisstore.FailClosed), redisstore.WithTimeout(20*time.Second))
}

func TestStoresShareALimitOnTheServersClock(t *testing.T) {
	server := miniredis.RunT(t)
	require.NoError(t, newStore(t, server).Check(t.Context()))
	for name, construct := range limittest.Algorithms {
		passes := func() (passed int) {
			l, err := construct(5, time.Hour, ratelimit.WithStore(newStore(t, server)), ratelimit.WithName("api"))
			require.NoError(t, err)
			for range 3 {
				d, err := l.Take(t.Context(), "k", 1)
				require.NoError(t, err, name)
				if d.Allowed {
					passed++
				}
			}
			return passed
		}
		server.SetTime(limittest.Start)
		assert.Equal(t, 5, passes()+passes(), name)
		server.SetTime(limittest.Start.Add(2 * time.Hour))
		assert.Equal(t, 3, passes(), name)
	}
}

func TestDecisionsAgreeWithMemory(t *testing.T) {
	store := newStore(t, miniredis.RunT(t))
	backend := limittest.Backend{Tick: time.Microsecond, NewStore: func(*testing.T) ratelimit.Store { return store }}
	for name, construct := range limittest.Algorithms {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, limittest.Memory.Trace(t, construct, 1, 60), backend.Trace(t, construct, 1, 60))
		})
	}
}

// Its Lua is another implementation, which has compiled some expressions wrongly.
func TestEveryPartOfTheScriptRuns(t *testing.T) {
	store := newStore(t, miniredis.RunT(t))
	modeltest.Backend{
		Servers:  func(*testing.T) []ratelimit.Store { return []ratelimit.Store{store} },
		IsRemote: true,
		Tick:     time.Microsecond,
		Seeds:    6,
	}.Run(t)
}

// A real server's clock cannot be set, so this is tested here.
func TestARefundAllowsForARefundOrResetMadeWhileTheServersClockWasBehind(t *testing.T) {
	server, ctx := miniredis.RunT(t), t.Context()
	store := newStore(t, server)
	at := func(seconds time.Duration) { server.SetTime(limittest.Start.Add(seconds * time.Second)) }
	reserve := func(l ratelimit.Limiter, key string, cost int64) (refund func()) {
		r, err := ratelimit.Reserve(ctx, l, key, cost)
		require.NoError(t, err)
		require.True(t, r.Allowed)
		return func() { require.NoError(t, r.Settle(ctx, 0)) }
	}
	left := func(l ratelimit.Limiter, key string) int64 {
		d, err := l.Take(ctx, key, 0)
		require.NoError(t, err)
		return d.Remaining
	}
	for name, construct := range limittest.Algorithms {
		l, err := construct(60, time.Minute, ratelimit.WithStore(store), ratelimit.WithName("api"))
		require.NoError(t, err)
		at(10)
		refund := reserve(l, "reset", 60)
		at(5)
		require.NoError(t, l.Reset(ctx, "reset"))
		at(10)
		reserve(l, "reset", 60)
		refund()
		assert.Zero(t, left(l, "reset"), name)
	}

	l, err := ratelimit.NewTokenBucket(60, time.Minute, ratelimit.WithStore(store), ratelimit.WithName("api"))
	require.NoError(t, err)
	at(10)
	first, later := reserve(l, "refund", 30), reserve(l, "refund", 30)
	at(5)
	first()
	at(40)
	reserve(l, "refund", 60)
	later()
	assert.Zero(t, left(l, "refund"))
}
