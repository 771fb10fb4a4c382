package ratelimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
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
