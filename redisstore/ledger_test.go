package redisstore_test

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file tests a ledger that was written while the server's clock was ahead, as after a failover.

// postponeOrders adds an hour to the orders of a ledger that has only refunds of bare receipts, and steps.
func postponeOrders(ledger []byte) {
	const headerBytes, refundCountAt, refundBytes, stepBytes = 36, 27, 56, 16
	postpone := func(number []byte) {
		order := math.Float64frombits(binary.LittleEndian.Uint64(number))
		binary.LittleEndian.PutUint64(number, math.Float64bits(order+float64(time.Hour.Microseconds())))
	}
	rest := ledger[headerBytes:]
	for range ledger[refundCountAt] {
		postpone(rest[8:])
		rest = rest[refundBytes:]
	}
	for ; len(rest) > 0; rest = rest[stepBytes:] {
		postpone(rest)
	}
}

func TestAdjustAllowsForARefundOrResetAfterTheServersClockHasGoneBack(t *testing.T) {
	for _, isReset := range []bool{false, true} {
		client, clock := redistest.Start(t).Client(), ratelimittest.NewClock(limittest.Start)
		l := limiter(t, strict(client), ratelimit.NewTokenBucket, 100, 100*time.Second, ratelimit.WithClock(clock))
		charge := func(units int64) (refund func()) {
			d := take(t, l, "k", units)
			require.True(t, d.Allowed)
			return func() { require.NoError(t, l.Adjust(t.Context(), "k", d.Receipt, -units)) }
		}
		charge(1)
		for range 40 {
			charge(1)()
		}
		keys := client.Keys(t.Context(), "*:ledger").Val()
		require.Len(t, keys, 1)
		ledger := []byte(client.Get(t.Context(), keys[0]).Val())
		postponeOrders(ledger)
		require.NoError(t, client.Set(t.Context(), keys[0], ledger, time.Hour).Err())

		first, later := charge(40), charge(40)
		if isReset {
			require.NoError(t, l.Reset(t.Context(), "k"))
		} else {
			first()
			clock.Advance(41 * time.Second)
		}
		charge(100)
		later()
		assert.Zero(t, take(t, l, "k", 0).Remaining, "reset: %v", isReset)
	}
}
