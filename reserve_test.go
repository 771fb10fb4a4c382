package ratelimit_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestAReservationIsSettledOnce(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		s := newBoundedStore(t, 0)
		l := s.limiter(construct, 1000, time.Minute)
		ctx, cancel := context.WithCancel(t.Context())
		r, err := ratelimit.Reserve(ctx, l, "k", 400)
		require.NoError(t, err)
		cancel()
		assert.ErrorContains(t, r.Settle(ctx, -1), "cost -1", name)

		var settled atomic.Int64
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if err := r.Settle(ctx, 100); err == nil {
					settled.Add(1)
				} else {
					assert.ErrorIs(t, err, ratelimit.ErrSettled)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, settled.Load(), name)

		refused, err := ratelimit.Reserve(t.Context(), l, "k", 901)
		require.NoError(t, err)
		assert.False(t, refused.Allowed, name)
		assert.NoError(t, refused.Settle(ctx, 0), name)
		assert.EqualValues(t, 900, s.take(l, "k", 0).Remaining, name)
	}
	_, err := ratelimit.Reserve(t.Context(), nil, "k", 1)
	assert.ErrorContains(t, err, "limiter is nil")
}

func TestUnitsInFlightStayUntilSettled(t *testing.T) {
	s := newBoundedStore(t, 0)
	l, err := ratelimit.NewInFlight(3, ratelimit.WithClock(s.clock))
	require.NoError(t, err)
	other, err := ratelimit.Reserve(t.Context(), l, "shared", 2)
	require.NoError(t, err)
	s.take(l, "shared", 1)
	require.NoError(t, other.Settle(t.Context(), 0))
	assert.EqualValues(t, 2, s.take(l, "shared", 0).Remaining, "each gives back only its own")

	for _, units := range []int64{3, 0} {
		r, err := ratelimit.Reserve(t.Context(), l, "k", units)
		require.NoError(t, err)
		s.clock.Advance(24 * time.Hour)
		assert.Equal(t, 3-units, s.take(l, "k", 0).Remaining)
		if units > 0 {
			assert.Equal(t, time.Second, s.take(l, "k", 1).RetryAfter)
		}
		require.NoError(t, r.Settle(t.Context(), 5))
		assert.EqualValues(t, 3, s.take(l, "k", 0).Remaining)
	}
}

func TestAReleaseFromBeforeAResetFreesNothing(t *testing.T) {
	l, ctx := must(ratelimit.NewInFlight(1)), t.Context()
	for _, through := range []ratelimit.Limiter{l, wrappedLimiter{l}, ownLimiter{l}} {
		a := must(ratelimit.Reserve(ctx, through, "k", 1))
		require.NoError(t, through.Reset(ctx, "k"))
		b := must(ratelimit.Reserve(ctx, through, "k", 1))
		require.NoError(t, a.Settle(ctx, 0))
		assert.True(t, b.Allowed)
		assert.False(t, must(through.Take(ctx, "k", 1)).Allowed)
		require.NoError(t, b.Settle(ctx, 0))
	}
}

func TestAResetThroughAFasterPlanIsRememberedLongEnough(t *testing.T) {
	s := newBoundedStore(t, 0)
	slow, fast := s.limiter(ratelimit.NewTokenBucket, 10, time.Hour), s.limiter(ratelimit.NewTokenBucket, 1e6, time.Hour)
	early := must(ratelimit.Reserve(t.Context(), slow, "k", 10))
	require.NoError(t, fast.Reset(t.Context(), "k"))
	s.take(slow, "k", 10)
	for i := range 3000 { // These calls sweep the store.
		s.clock.Advance(10 * time.Millisecond)
		s.take(slow, strconv.Itoa(i), 1)
	}
	require.NoError(t, early.Settle(t.Context(), 0))
	assert.Zero(t, s.take(slow, "k", 0).Remaining)
}
