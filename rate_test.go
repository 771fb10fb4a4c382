package ratelimit_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestFromRate(t *testing.T) {
	s := newBoundedStore(t, 0)
	adapt := func(bucket *rate.Limiter) ratelimit.Limiter {
		l, err := ratelimit.FromRate(bucket, ratelimit.WithClock(s.clock))
		require.NoError(t, err)
		return l
	}
	settle := func(l ratelimit.Limiter, estimate int64, after time.Duration, cost int64) {
		r, err := ratelimit.Reserve(t.Context(), l, "k", estimate)
		require.NoError(t, err)
		require.True(t, r.Allowed)
		s.clock.Advance(after)
		s.take(l, "k", int64(after/time.Second)) // what has refilled meanwhile
		require.NoError(t, r.Settle(t.Context(), cost))
	}

	t.Run("all keys and the owner share the bucket", func(t *testing.T) {
		bucket := rate.NewLimiter(2, 4)
		l := adapt(bucket)
		bucket.AllowN(s.clock.Now(), 1)
		assert.Equal(t, time.Second, s.take(l, "a", 1).ResetAfter)
		assert.Equal(t, 500*time.Millisecond, s.take(l, "b", 2).ResetAfter)
		assert.Equal(t, 1500*time.Millisecond, s.take(l, "c", 3).RetryAfter)
		assert.Equal(t, ratelimit.Never, s.take(l, "c", math.MaxInt64).RetryAfter)
		_, err := l.Take(t.Context(), "k", -1)
		assert.ErrorContains(t, err, "cost -1")
	})
	t.Run("time going back mints nothing", func(t *testing.T) {
		l := adapt(rate.NewLimiter(1, 10))
		s.take(l, "k", 9)
		s.clock.Advance(-5 * time.Second)
		assert.True(t, s.take(l, "k", 1).Allowed)
		assert.Equal(t, 6*time.Second, s.take(l, "k", 1).RetryAfter)
		s.clock.Advance(5 * time.Second)
		assert.False(t, s.take(l, "k", 1).Allowed)
	})
	t.Run("settling and resetting", func(t *testing.T) {
		l := adapt(rate.NewLimiter(1, 10))
		settle(l, 8, 0, 3)
		assert.EqualValues(t, 7, s.take(l, "k", 0).Remaining)
		settle(l, 1, 0, 32)
		assert.Equal(t, 26*time.Second, s.take(l, "k", 1).RetryAfter)
		require.NoError(t, l.Reset(t.Context(), "k"))
		assert.EqualValues(t, 10, s.take(l, "k", 0).Remaining)
		settle(l, 10, 10*time.Second, 0)
		assert.Zero(t, s.take(l, "k", 0).Remaining)
	})
	t.Run("a refund gives back only its own units", func(t *testing.T) {
		for _, forget := range []func(ratelimit.Limiter, *ratelimit.Reservation) error{
			func(l ratelimit.Limiter, _ *ratelimit.Reservation) error { return l.Reset(t.Context(), "k") },
			func(_ ratelimit.Limiter, large *ratelimit.Reservation) error { return large.Settle(t.Context(), 0) },
		} {
			l := adapt(rate.NewLimiter(1, 10))
			large, small := must(ratelimit.Reserve(t.Context(), l, "k", 9)), must(ratelimit.Reserve(t.Context(), l, "k", 1))
			require.NoError(t, forget(l, large))
			s.clock.Advance(time.Second)
			require.True(t, s.take(l, "k", 10).Allowed)
			require.NoError(t, small.Settle(t.Context(), 0))
			assert.False(t, s.take(l, "k", 1).Allowed)
		}
	})
	t.Run("right passwords all get in", func(t *testing.T) {
		rules := []ratelimit.Rule{limittest.FailuresOnly(limittest.Rule(adapt(rate.NewLimiter(0.01, 5)), "k", 1))}
		assert.Equal(t, 25, limittest.AtOnce(25, 5, 200, func(int) []ratelimit.Rule { return rules }))
	})
	t.Run("no limit, and no refill", func(t *testing.T) {
		assert.True(t, s.take(adapt(rate.NewLimiter(rate.Inf, 0)), "k", 1e15).Allowed)
		l := adapt(rate.NewLimiter(0, 1))
		assert.True(t, s.take(l, "k", 1).Allowed)
		assert.Equal(t, ratelimit.Never, s.take(l, "k", 1).RetryAfter)
	})
	_, err := ratelimit.FromRate(nil)
	assert.ErrorContains(t, err, "limiter is nil")
}
