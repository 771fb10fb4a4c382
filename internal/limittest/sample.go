package limittest

// This file checks a store that has been given its sample of a ledger.

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// CheckLedgerSample reads a token bucket of 10 in 10 s. At Start it was charged 10, reset, and charged 3, 3 and an
// estimate of 2. Then the first 3 were refunded, and a plan twice as fast charged 1. Users have such ledgers, and
// such receipts: none of them may ever change.
func CheckLedgerSample(t *testing.T, store ratelimit.Store) {
	const key, beforeReset, second = "203.0.113.7", 1801440010000000000, -7421932030854775807
	clock := ratelimittest.NewClock(Start)
	l, err := ratelimit.NewTokenBucket(10, 10*time.Second, ratelimit.WithStore(store), ratelimit.WithName("history"), ratelimit.WithClock(clock))
	require.NoError(t, err)
	usage := func() (used, pending int64) {
		u, err := ratelimit.ReadUsage(t.Context(), l, key)
		require.NoError(t, err)
		return u.Used, u.Pending
	}
	used, pending := usage()
	assert.Equal(t, []int64{4, 2}, []int64{used, pending})

	clock.Advance(time.Second / 2)
	for _, refund := range []struct{ receipt, left int64 }{{beforeReset, 5}, {second, 3}} {
		require.NoError(t, l.Adjust(t.Context(), key, refund.receipt, -3))
		used, pending = usage()
		assert.Equal(t, refund.left, used+pending, refund.receipt)
	}
}
