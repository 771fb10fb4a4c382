package redisstore_test

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func loadSample(t *testing.T, server *redistest.Server, name string) {
	sample, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	for line := range strings.Lines(string(sample)) {
		fields := strings.Fields(line)
		value, err := hex.DecodeString(fields[1])
		require.NoError(t, err)
		require.NoError(t, server.Admin.Set(ctx, fields[0], value, time.Hour).Err())
	}
}

func TestALedgerOfVersion1IsRead(t *testing.T) {
	server := redistest.Start(t)
	loadSample(t, server, "format1.ledger.txt")
	limittest.CheckLedgerSample(t, strict(server.Client()))
}

func TestADamagedLedgerHarmsNoKey(t *testing.T) {
	server := redistest.Start(t)
	store, clock := strict(server.Client()), ratelimittest.NewClock(limittest.Start)
	l := limiter(t, store, ratelimit.NewTokenBucket, 10, 10*time.Second, ratelimit.WithClock(clock), ratelimit.WithName("history"))
	loadSample(t, server, "format1.ledger.txt")
	key := server.Admin.Keys(ctx, "*:ledger").Val()[0]
	sound := server.Admin.Get(ctx, key).Val()
	const firstNumberAt, receipt = 6, -7421932030854775807
	for at := firstNumberAt; at < len(sound); at += 8 {
		for _, number := range []float64{math.NaN(), math.Inf(1), 1e300, -1e300, 0.5, 0, -1, 1 << 55, -1 << 55} {
			loadSample(t, server, "format1.ledger.txt")
			damaged := []byte(sound)
			binary.LittleEndian.PutUint64(damaged[at:], math.Float64bits(number))
			require.NoError(t, server.Admin.Set(ctx, key, damaged, time.Hour).Err())
			take(t, l, "203.0.113.7", 10)
			require.NoError(t, l.Adjust(ctx, "203.0.113.7", receipt, -3), "%v at byte %d", number, at)
			require.True(t, take(t, l, "203.0.113.7", 1).Allowed, "%v at byte %d", number, at)
			require.NoError(t, l.Reset(ctx, "203.0.113.7"), "%v at byte %d", number, at)
		}
	}
}

// The sample has, for each limit of 10 a minute, 3 units taken at 0 s, 2 at 50 s and 4 at 65 s, and
// a ban of an hour from 65 s. Users have such keys in Redis: it must never change.
func TestFormatVersion1IsRead(t *testing.T) {
	server, clock := redistest.Start(t), ratelimittest.NewClock(limittest.Start.Add(65*time.Second))
	store := strict(server.Client())
	on := func(construct limittest.Constructor, opts ...ratelimit.Option) ratelimit.Limiter {
		return limiter(t, store, construct, 10, time.Minute, append(opts, ratelimit.WithClock(clock))...)
	}
	cases := []struct {
		limiter   ratelimit.Limiter
		remaining int64
		reset     time.Duration
	}{
		{on(limittest.Algorithms["token bucket"]), 6, 24 * time.Second},
		{on(limittest.Algorithms["leaky bucket"]), 6, 24 * time.Second},
		{on(ratelimit.NewFixedWindow), 6, 55 * time.Second},
		{on(ratelimit.NewSlidingLog), 4, time.Minute},
		{on(ratelimit.NewSlidingCounter), 1, 115 * time.Second},
		{on(limittest.Calendar(t, ratelimit.Month, "Europe/Berlin")), 1, 28*24*time.Hour - time.Hour - 65*time.Second},
		{on(ratelimit.NewFixedWindow, ratelimit.WithName("login"), ratelimit.WithBan(time.Hour)), 0, time.Hour},
	}
	loadSample(t, server, "format1.txt")
	for i, c := range cases {
		d := take(t, c.limiter, "203.0.113.7", 0)
		assert.Equal(t, c.remaining, d.Remaining, i)
		assert.Equal(t, c.reset, d.ResetAfter, i)
	}
}
