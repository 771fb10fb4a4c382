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
)

// This file tests hot keys whose requests vary, fail or are refunded, and callers that leave.

func TestAGrantGivesOutNoMoreThanItHolds(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(withHotKeys)
		l, calls := p.hourly(large), int64(0)
		hammer(1000, func() {
			calls++
			l.take(1 + calls%7)
		})
		require.NoError(s, p.flushWithin(time.Second))
		for _, change := range costs(p.sent(), remote.Adjust) {
			assert.LessOrEqual(s, change, int64(0), "every unit was charged before it was used")
		}
	})
}

func TestAChargeThatMayChangeIsNeverPrepaid(t *testing.T) {
	for name, call := range map[string]func(limit){
		"an estimate": func(l limit) { serve(doNothing, l.estimating(1)) },
		"a refund":    func(l limit) { serve(doNothing, limittest.FailuresOnly(limittest.Rule(l.Limiter, "k", 1))) },
		"a reservation in a queue": func(l limit) {
			q, err := ratelimit.NewQueue(l.Limiter, time.Minute, 10)
			require.NoError(l.t, err)
			limit{Limiter: q, t: l.t}.reserve(1)
		},
	} {
		simulateAs(t, name, func(s *simulation) {
			l := s.process(withHotKeys).hourly(large)
			l.hammer(100)
			assert.Equal(s, 1, hammer(1, func() { call(l) }))
			assert.True(s, l.isLocal(1))
		})
	}
}

func TestAPrepaidUnitComesBackWhicheverLimitStopsItsRequest(t *testing.T) {
	on := func(l limit) ratelimit.Rule { return limittest.Rule(l.Limiter, "k", 1) }
	for name, rules := range map[string]func(p *process, site ratelimit.Rule) []ratelimit.Rule{
		"an earlier rule": func(p *process, site ratelimit.Rule) []ratelimit.Rule {
			return []ratelimit.Rule{on(p.limit(daily, 0, 0)), site}
		},
		"a limit in memory": func(p *process, site ratelimit.Rule) []ratelimit.Rule {
			local, err := ratelimit.NewFixedWindow(0, time.Hour)
			require.NoError(p, err)
			return []ratelimit.Rule{site, on(limit{Limiter: local})}
		},
		"a limit in memory, beside a dry run": func(p *process, site ratelimit.Rule) []ratelimit.Rule {
			local, err := ratelimit.NewFixedWindow(0, time.Hour)
			require.NoError(p, err)
			dry := on(p.limit(daily, 5, 0))
			dry.DryRun = true
			return []ratelimit.Rule{site, dry, on(limit{Limiter: local})}
		},
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process(withHotKeys)
			site := p.hourly(large)
			site.hammer(100)
			assert.Equal(s, http.StatusTooManyRequests, serve(doNothing, rules(p, on(site))...))
			require.NoError(s, p.flushWithin(10*ms))
			used, pending := site.storedUsage()
			assert.Equal(s, []int64{100, 0}, []int64{used, pending})
			assert.Zero(s, p.limit(daily, 5, 0).stored())
		})
	}
}

// refundableLate are the algorithms whose prepaid units can be refunded once their grant is closed. A log
// has moved them to a new entry by then.
var refundableLate = map[string]constructor{
	"bucket": ratelimit.NewTokenBucket, "window": ratelimit.NewFixedWindow, "counter": ratelimit.NewSlidingCounter,
}

func TestAPrepaidUnitComesBackAfterItsGrantHasBeenClosed(t *testing.T) {
	for name, construct := range refundableLate {
		simulateAs(t, name, func(s *simulation) {
			site := s.process(withHotKeys).limit(construct, large, year)
			far := s.process(func(c *remote.Config) { c.Timeout = time.Minute })
			far.link.roundTrip = 8 * time.Second
			site.hammer(100)
			serve(doNothing, limittest.Rule(site.Limiter, "k", 1), limittest.Rule(far.limit(daily, 0, 0).Limiter, "k", 1))
			time.Sleep(stale)
			used, pending := site.storedUsage()
			assert.Equal(s, []int64{100, 0}, []int64{used, pending})
		})
	}
}

func TestAGrantThatWaitsForARequestGivesOutNothingAfterAReset(t *testing.T) {
	simulate(t, func(s *simulation) {
		site, far := s.process(withHotKeys).hourly(large), s.process()
		far.link.roundTrip = 50 * ms
		site.hammer(100)
		s.meanwhile(func() {
			serve(doNothing, limittest.Rule(site.Limiter, "k", 1), limittest.Rule(far.limit(daily, 5, 0).Limiter, "k", 1))
		})
		require.NoError(s, site.Reset(s.Context(), "k"))
		site.hammer(5)
		time.Sleep(time.Second)
		assert.EqualValues(s, 5, site.stored())
	})
}

func TestAHotKeysRemainingLeavesOutTheHeadroom(t *testing.T) {
	simulate(t, func(s *simulation) {
		low, used := limittest.Rule(s.process(withHotKeys).hourly(large).Limiter, "k", 1), int64(0)
		low.Headroom = 50
		hammer(100, func() {
			used++
			_, events := limittest.Serve(s.Context(), low)
			require.Equal(s, large/2-used, events[0].Decision.Remaining)
		})
	})
}

func TestAnObservedCallerLeavesAtOnceIfNoThresholdCanBeMissed(t *testing.T) {
	for name, c := range map[string]struct {
		construct            constructor
		isEstimate, isQueued bool
	}{
		"a limit that is no calendar quota": {construct: ratelimit.NewFixedWindow},
		"an estimate":                       {construct: daily, isEstimate: true},
		"a call that has not been sent":     {construct: daily, isQueued: true},
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(c.construct, 20, time.Hour)
			require.NoError(s, l.reserve(1)(0))
			p.set(func(l *link) { l.roundTrip = 100 * ms })
			if c.isQueued {
				s.meanwhile(func() { l.take(0) })
			}
			ctx, cancel := context.WithTimeout(s.Context(), 10*ms)
			defer cancel()
			rule, start := limittest.Rule(l.Limiter, "k", 1), time.Now()
			rule.Estimate = c.isEstimate
			limittest.Serve(ctx, rule)
			assert.Equal(s, 10*ms, time.Since(start))
			time.Sleep(time.Second)
			assert.Zero(s, l.stored())
		})
	}
}

func TestACallerThatLeavesTakesNoOtherBatchWithIt(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(func(c *remote.Config) { c.Senders = 1 })
		l := p.hourly(20)
		for i := range 1 + 128 { // One is under way, and the others fill a batch.
			s.meanwhile(func() { l.takeKey(strconv.Itoa(i), 1) })
		}
		ctx, cancel := context.WithTimeout(s.Context(), ms/10)
		defer cancel()
		_, err := l.Take(ctx, "k", 1)
		require.ErrorIs(s, err, context.DeadlineExceeded)
		s.wg.Wait()
		assert.Equal(s, []int{1, 128}, sizes(p.sent()))
	})
}

func TestAPrepaidUnitComesBackIfTheStoreFailsADryRunBesideIt(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(withHotKeys)
		site, dry := p.hourly(large), limittest.Rule(p.limit(daily, 5, 0).Limiter, "k", 1)
		dry.DryRun = true
		site.hammer(100)
		p.fail(errTurnsAway)
		require.Equal(s, http.StatusInternalServerError, serve(doNothing, limittest.Rule(site.Limiter, "k", 1), dry))
		p.fail(nil)
		require.NoError(s, p.flushWithin(time.Second))
		assert.EqualValues(s, 100, site.stored())
	})
}

func TestATakeThatIsTurnedAwayIsNotSentAgainForACallerThatHasLeft(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		p.fail(errTurnsAway)
		ctx, cancel := context.WithTimeout(s.Context(), ms/10)
		defer cancel()
		_, err := l.Take(ctx, "k", 1)
		require.ErrorIs(s, err, context.DeadlineExceeded)
		p.fail(nil)
		require.NoError(s, p.flushWithin(time.Second))
		assert.Zero(s, l.stored())
	})
}

func TestARepeatedRefusalDoesNotHideALongerWaitInAnotherStore(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(withHotKeys)
		hot := p.limit(ratelimit.NewFixedWindow, 1, time.Minute)
		other := s.process().limit(daily, 1, 0)
		other.take(1)
		hot.hammer(200)
		w, _ := limittest.Serve(s.Context(), limittest.Rule(hot.Limiter, "k", 1), limittest.Rule(other.Limiter, "k", 1))
		assert.Equal(s, "86400", w.Header().Get("Retry-After"))
	})
}

func TestACallerThatSendsForItselfCanLeaveSoonHoweverLongTheTimeout(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(func(c *remote.Config) { c.Timeout = 30 * time.Second })
		p.link.isBrief = true
		l := p.hourly(20)
		l.take(1)
		p.sent()
		p.fail(errSilent)
		ctx, cancel := context.WithTimeout(s.Context(), 100*ms)
		defer cancel()
		start := time.Now()
		_, err := l.Take(ctx, "k", 1)
		require.ErrorIs(s, err, context.DeadlineExceeded)
		assert.Equal(s, 100*ms, time.Since(start))
	})
}

func TestARefusalOfAnOutageIsNotRepeatedAfterIt(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(withHotKeys)
		l := p.hourly(10)
		l.take(10)
		require.NoError(s, l.elsewhere().Reset(s.Context(), "k"))
		p.startOutage(l)
		p.fail(nil)
		for p.Stats().Outage {
			require.False(s, l.take(1).Allowed)
			time.Sleep(ms * 7 / 10)
		}
		assert.True(s, l.take(1).Allowed)
	})
}
