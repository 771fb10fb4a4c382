package redisstore_test

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

var ctx = context.Background()

// strict returns a store that can neither hide a failure behind the fallback, nor take a busy test
// machine for an outage.
func strict(client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	return redisstore.New(client, append(opts, redisstore.WithOutage(redisstore.FailClosed), redisstore.WithTimeout(20*time.Second))...)
}

func backend(client redis.UniversalClient) limittest.Backend {
	store := strict(client)
	return limittest.Backend{Tick: time.Microsecond, NewStore: func(*testing.T) ratelimit.Store { return store }}
}

func TestStoresAgreeOnABusyBucket(t *testing.T) {
	shared := backend(redistest.Start(t).Client())
	for seed := range uint64(12) {
		want, got := limittest.Memory.BusyTrace(t, seed, 600), shared.BusyTrace(t, seed, 600)
		for i := range want {
			require.Equal(t, want[i], got[i], "seed %d, number %d", seed, i)
		}
	}
}

func TestStoresAgree(t *testing.T) {
	shared, constructors := backend(redistest.Start(t).Client()), maps.Clone(limittest.Algorithms)
	constructors["day"] = limittest.Calendar(t, ratelimit.Day, "Europe/Berlin")
	constructors["month"] = limittest.Calendar(t, ratelimit.Month, "America/Los_Angeles")
	for name, construct := range constructors {
		for seed := range uint64(30) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				want, got := limittest.Memory.Trace(t, construct, seed, 250), shared.Trace(t, construct, seed, 250)
				for i := range min(len(want), len(got)) {
					require.Equal(t, want[i], got[i])
				}
				require.Len(t, got, len(want))
			})
		}
	}
}

func TestStandaloneKeepsTheLaws(t *testing.T) { backend(redistest.Start(t).Client()).Run(t) }
