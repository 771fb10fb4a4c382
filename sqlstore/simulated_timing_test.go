package sqlstore

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file tests what depends on timing: replies that cross, waits in an outage, and the start of one.

func TestAGrantThatWasOnItsWayWhenABanStartedAdmitsNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(withHotKeys)
		l := p.hourly(large, ratelimit.WithBan(time.Hour))
		l.hammer(15)
		s.meanwhile(taking(l, 1)) // Its reply makes the process ask for a grant.
		p.set(func(l *link) { l.roundTrip = 60 * ms })
		time.Sleep(40 * ms)
		require.Len(s, grants(p.sent()), 1)

		p.set(func(l *link) { l.roundTrip = ms })
		for range 24 { // So many get a sender of their own, and overtake the grant's reply.
			s.meanwhile(taking(l, large))
		}
		time.Sleep(30 * ms)
		assert.False(s, l.take(1).Allowed)
		require.NoError(s, p.flushWithin(time.Second))
		used, pending := l.storedUsage()
		assert.Equal(s, []int64{16, 0}, []int64{used, pending})
	})
}

func TestAPrepaidUnitIsOpenUntilAnotherStoreHasAgreed(t *testing.T) {
	simulate(t, func(s *simulation) {
		site, far := s.process(withHotKeys).hourly(large), s.process(func(c *remote.Config) { c.Timeout = time.Minute })
		far.link.roundTrip = time.Second
		site.hammer(100)
		s.meanwhile(func() {
			serve(doNothing, limittest.Rule(site.Limiter, "k", 1), limittest.Rule(far.limit(daily, 5, 0).Limiter, "k", 1))
		})
		time.Sleep(2 * stale)
		_, pending := site.storedUsage()
		assert.Positive(s, pending)
		time.Sleep(time.Second)
		used, pending := site.storedUsage()
		assert.Equal(s, []int64{101, 0}, []int64{used, pending})
	})
}

// The bucket refills a unit in 10 ms. So by the end of a grant's life, most of the grant has drained.
// Each run refunds another of its four units, when two of them are left.
func TestABucketCountsUnitsFromTheEndOfAGrantAndRefundsNoMoreThanAreLeft(t *testing.T) {
	var refunded int64
	for unit := range 4 {
		simulate(t, func(s *simulation) {
			p := s.process(withHotKeys)
			p.link.roundTrip = 2 * time.Microsecond
			l := p.limit(ratelimit.NewTokenBucket, 100, time.Second, ratelimit.WithBurst(large))
			hammer(15, taking(l, 0))
			l.take(1)
			time.Sleep(85 * ms)
			var receipts []int64
			require.Zero(s, hammer(4, func() { receipts = append(receipts, l.take(1).Receipt) }))
			require.NoError(s, p.flushWithin(time.Second))
			require.EqualValues(s, 4, l.stored())

			l.elsewhere().take(100)
			time.Sleep(20 * ms)
			require.EqualValues(s, 102, l.stored())
			l.adjust(receipts[unit], -1)
			refunded += 102 - l.stored()
		})
	}
	assert.EqualValues(t, 2, refunded)
}

func TestARepeatedRefusalStopsTheChargesBehindAPrepaidLimit(t *testing.T) {
	simulate(t, func(s *simulation) {
		var p *process
		var spent, site limit
		for tries, areHot := 0, false; !areHot; tries++ { // Two keys can collide in a process's table of hot keys.
			require.Less(s, tries, 10)
			p = s.process(withHotKeys)
			spent, site = p.hourly(0, ratelimit.WithName("spent")), p.hourly(large, ratelimit.WithName("site"+strconv.Itoa(tries)))
			hammer(100, func() {
				spent.take(1)
				site.take(1)
			})
			areHot = spent.isLocal(1) && site.isLocal(1)
		}
		user := p.limit(daily, 10, 0)
		assert.Equal(s, http.StatusTooManyRequests, serve(doNothing,
			limittest.Rule(spent.Limiter, "k", 1), limittest.Rule(site.Limiter, "k", 1), limittest.Rule(user.Limiter, "k", 1)))
		require.NoError(s, p.flushWithin(time.Second))
		assert.Equal(s, []int64{101, 0}, []int64{site.stored(), user.stored()})
	})
}

func TestAResetForACallerThatHasLeftAlreadyChangesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		_, l := nearby(s)
		l.take(3)
		ctx, cancel := context.WithCancel(s.Context())
		cancel()
		require.ErrorIs(s, l.Reset(ctx, "k"), context.Canceled)
		assert.EqualValues(s, 3, l.stored())
	})
}

// A unit takes a third of a second to come back, which is no whole number of the store's ticks.
func TestRetryAfterIsExactInAnOutage(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 3, time.Second)
		p.startOutage(l)
		l.take(3)
		time.Sleep(l.take(1).RetryAfter - time.Microsecond)
		assert.False(s, l.take(1).Allowed)
		time.Sleep(time.Microsecond)
		assert.True(s, l.take(1).Allowed)
	})
}

// ownClock is a user's clock that tells the system's time.
type ownClock struct{ sysclock.Clock }

func TestAQueueInAnOutageWaitsByItsLimitsOwnClock(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.lead = -30 * time.Second
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 1, time.Second, ratelimit.WithClock(ownClock{}))
		q, err := ratelimit.NewQueue(l.Limiter, time.Minute, 10)
		require.NoError(s, err)
		l.take(0)
		p.startOutage(l)
		l.take(1)
		start := time.Now()
		assert.True(s, limit{Limiter: q, t: s.T}.take(1).Allowed)
		assert.Equal(s, time.Second, time.Since(start))
	})
}

func TestAStoreGetsOneTimeoutHoweverItsCallIsSent(t *testing.T) {
	for name, c := range map[string]struct {
		edit     func(*link)
		took     time.Duration
		isOutage bool
	}{
		"a caller's own send that fails at once uses none of it": {func(l *link) {
			l.fault, l.isHit, l.roundTrip = errCut, func(b *remote.Batch) bool { return b.Brief > 0 }, timeout-20*ms
		}, timeout - 20*ms, false},
		"a new connection after that send does not restart it": {func(l *link) {
			l.fault, l.isHit = errSilent, func(b *remote.Batch) bool {
				if b.Brief == 0 {
					time.Sleep(95 * ms)
					b.NoteContact()
				}
				return true
			}
		}, timeout - 10*ms, true},
		"nor does the end of other work on the connections": {func(l *link) {
			end := time.Now().Add(95 * ms)
			l.fault, l.isBrief, l.turnover = errSilent, false, func() int64 { return min(max(int64(time.Until(end)), 0), 1) }
		}, timeout, true},
	} {
		simulateAs(t, name, func(s *simulation) {
			p, l := nearby(s)
			p.set(c.edit)
			start := time.Now()
			l.take(1)
			assert.Equal(s, c.took, time.Since(start))
			assert.Equal(s, c.isOutage, p.Stats().Outage)
		})
	}
}
