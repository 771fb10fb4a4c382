package limittest

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// This file holds the cases that every shared store must pass at the end of an outage.

// OutliveAnOutage starts two logins on l, which is in an outage, and lets them succeed after restore has
// ended it. They must earn no ban, and cost nothing. The limit is 4 with a ban, and other is the same limit
// in a process that reaches the store.
func OutliveAnOutage(t *testing.T, l, other ratelimit.Limiter, restore func()) {
	usage := func() ratelimit.Usage {
		u, err := ratelimit.ReadUsage(t.Context(), other, "k")
		require.NoError(t, err)
		return withoutPeriod(u)
	}
	take := func() ratelimit.Decision {
		d, err := other.Take(t.Context(), "k", 1)
		require.NoError(t, err)
		return d
	}
	take()
	login := Rule(l, "k", 1)
	login.Refund = ratelimit.UnlessFailed
	first, second := Begin(login), Begin(login)
	take() // A log now has an entry that is newer than both.
	restore()

	d := take()
	assert.False(t, d.Allowed)
	assert.LessOrEqual(t, d.RetryAfter, time.Second)
	assert.Equal(t, ratelimit.Usage{Limit: 4, Used: 2, Pending: 2}, usage())
	second.End(http.StatusOK)
	first.End(http.StatusOK)
	assert.Equal(t, ratelimit.Usage{Limit: 4, Used: 2}, usage())
}

// SettleAfterAnOutage reserves units on l, which is in an outage, and settles them for less after restore has
// ended it. The limit is 100 in a long window, and other is the same limit in a process that reaches the store.
func SettleAfterAnOutage(t *testing.T, l, other ratelimit.Limiter, restore func()) {
	reserve := func(l ratelimit.Limiter, estimate int64) *ratelimit.Reservation {
		r, err := ratelimit.Reserve(t.Context(), l, "k", estimate)
		require.NoError(t, err)
		require.True(t, r.Allowed)
		return r
	}
	used := func() int64 { return 100 - reserve(other, 0).Remaining }
	first, second := reserve(l, 5), reserve(l, 7)
	reserve(other, 20) // A log now has an entry that is newer than both, and a bucket has units ahead of them.
	restore()

	require.EqualValues(t, 32, used())
	require.NoError(t, second.Settle(t.Context(), 0))
	assert.EqualValues(t, 25, used())
	require.NoError(t, first.Settle(t.Context(), 2))
	assert.EqualValues(t, 22, used())
}

// CrossInAWriteBack charges l, which is in an outage, so that its write-back crosses 80%. The next request must
// report that. The limit is a calendar quota of 100, and other is the same limit in a process that reaches the store.
func CrossInAWriteBack(t *testing.T, l, other ratelimit.Limiter, restore func()) {
	notices := func(l ratelimit.Limiter, cost int64) int {
		_, events := Serve(t.Context(), Rule(l, "k", cost))
		assert.Zero(t, Crossings(events, 0.95))
		return Crossings(events, 0.8)
	}
	require.Zero(t, notices(other, 75)+notices(l, 10))
	restore()

	usage, err := ratelimit.ReadUsage(t.Context(), l, "k")
	require.NoError(t, err)
	assert.EqualValues(t, 85, usage.Used)
	assert.Zero(t, notices(other, 1)+notices(l, 50), "a refused request reports nothing")
	assert.Equal(t, 1, notices(l, 1))
	assert.Zero(t, notices(l, 1))
}
