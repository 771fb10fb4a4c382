package ratelimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func TestAdjustOnARateLimiterGivesBackOnlyItsOwnUnits(t *testing.T) {
	s := newBoundedStore(t, 0)
	for _, perSecond := range []int64{0, 1, 3, 7} {
		l := must(ratelimit.FromRate(rate.NewLimiter(rate.Limit(perSecond), 30), ratelimit.WithClock(s.clock)))
		refund := func(d ratelimit.Decision, units int64) int64 {
			require.NoError(t, l.Adjust(t.Context(), "k", d.Receipt, -units))
			return s.take(l, "k", 0).Remaining
		}
		beforeReset := s.take(l, "k", 30)
		s.clock.Advance(time.Millisecond)
		require.NoError(t, l.Reset(t.Context(), "k"))
		first, later := s.take(l, "k", 30-perSecond), s.take(l, "k", perSecond)
		assert.Zero(t, refund(beforeReset, 30), perSecond)
		assert.Equal(t, 30-perSecond, refund(first, 30-perSecond), perSecond)
		s.clock.Advance(time.Second)
		require.True(t, s.take(l, "k", 30).Allowed)
		assert.Zero(t, refund(later, perSecond), perSecond)
	}
}

func TestARefundOnARateLimiterAllowsForSetLimit(t *testing.T) {
	for _, c := range []struct {
		limit rate.Limit
		pause time.Duration
		given int64
	}{{10, 0, 50}, {10, 2 * time.Second, 30}, {10, 6 * time.Second, 0}, {0.5, 0, 50}, {0, 0, 50}} {
		clock := ratelimittest.NewClock(time.Unix(1.8e9, 0))
		inner := rate.NewLimiter(1, 100)
		l, err := ratelimit.FromRate(inner, ratelimit.WithClock(clock))
		require.NoError(t, err)
		left := func(cost int64) int64 {
			d, err := l.Take(t.Context(), "", cost)
			require.NoError(t, err)
			return d.Remaining
		}
		r, err := ratelimit.Reserve(t.Context(), l, "", 50)
		require.NoError(t, err)
		inner.SetLimitAt(clock.Now(), c.limit)
		clock.Advance(c.pause)
		require.Zero(t, left(left(0)))
		require.NoError(t, r.Settle(t.Context(), 0))
		assert.Equal(t, c.given, left(0), "%+v", c)
	}
}
