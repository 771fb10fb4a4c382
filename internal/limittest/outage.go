package limittest

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// This file holds a case that every shared store must pass at the end of an outage.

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
