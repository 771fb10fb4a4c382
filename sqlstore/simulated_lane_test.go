package sqlstore

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file tests how calls travel to a shared store: batches, callers that leave, and the timeout.

func TestCallsThatWaitShareABatch(t *testing.T) {
	for name, c := range map[string]struct {
		calls, senders int
		sizes          []int
		underWay       int
	}{
		"a few wait for the batch ahead":  {24, 2, []int{1, 23}, 1},
		"more get a sender of their own":  {26, 2, []int{1, 24, 1}, 2},
		"unless the store takes only one": {26, 1, []int{1, 25}, 1},
		"a batch has a largest size":      {300, 1, []int{1, 128, 128, 43}, 1},
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process(func(config *remote.Config) { config.Senders = c.senders })
			l, senders := p.hourly(1000), map[string]bool{}
			for range 3 {
				for i := range int64(c.calls) {
					s.meanwhile(func() {
						d := l.takeKey(time.Now().String()+strconv.FormatInt(i, 10), i+1)
						assert.Equal(s, 999-i, d.Remaining, "each caller gets its own reply")
					})
				}
				s.wg.Wait()
				trips := p.sent()
				assert.Equal(s, c.sizes, sizes(trips))
				for _, trip := range trips {
					senders[trip.sender] = true
				}
			}
			assert.Equal(s, c.underWay, p.mostUnderWay)
			assert.Len(s, senders, c.underWay, "the store keeps a row for each sender, so they are used again")
		})
	}
}

// nearby returns a limit whose process has learned that its store is near.
func nearby(s *simulation) (*process, limit) {
	p := s.process()
	p.link.isBrief = true
	l := p.hourly(10)
	l.take(0)
	assert.Zero(s, p.sent()[0].brief, "the distance is not known yet")
	return p, l
}

func TestACallerSendsForItselfOnlyWhenThatIsQuick(t *testing.T) {
	simulate(t, func(s *simulation) {
		p, l := nearby(s)
		briefWithin := func(deadline time.Duration) time.Duration {
			ctx, cancel := context.WithTimeout(s.Context(), deadline)
			defer cancel()
			_, err := l.Take(ctx, "k", 0)
			require.NoError(s, err)
			return p.sent()[0].brief
		}
		assert.Equal(s, 50*ms, briefWithin(time.Second))
		assert.Zero(s, briefWithin(50*ms), "such a send cannot be interrupted")
		p.set(func(l *link) { l.roundTrip = 7 * ms })
		briefWithin(time.Second)
		assert.Zero(s, briefWithin(time.Second), "the store is far now")
	})
}

func TestACallThatArrivesDuringACallersOwnSendGoesNext(t *testing.T) {
	simulate(t, func(s *simulation) {
		p, l := nearby(s)
		for range 3 {
			s.meanwhile(func() { l.take(1) })
		}
		s.wg.Wait()
		time.Sleep(ms)
		assert.EqualValues(s, 6, l.take(1).Remaining)
		trips := p.sent()
		assert.Equal(s, []int{1, 2, 1}, sizes(trips))
		assert.Equal(s, trips[0].sender, trips[2].sender)
		assert.Positive(s, trips[2].brief)
	})
}

func TestACallersOwnSendThatTakesTooLongIsHandedOver(t *testing.T) {
	simulateAs(t, "a slow store charges once", func(s *simulation) {
		p, l := nearby(s)
		p.set(func(l *link) { l.roundTrip = 80 * ms })
		assert.EqualValues(s, 9, l.take(1).Remaining)
		assert.False(s, p.Stats().Outage)
		assert.EqualValues(s, 1, l.stored())
	})
	simulateAs(t, "a silent store costs one timeout in all", func(s *simulation) {
		p, l := nearby(s)
		p.fail(errSilent)
		start := time.Now()
		l.take(1)
		assert.Equal(s, timeout-10*ms, time.Since(start))
		assert.True(s, p.Stats().Outage)
	})
}

// leaving starts a take whose caller leaves after a quarter of a round trip.
func leaving(s *simulation, l limit, cost int64) {
	s.meanwhile(func() {
		ctx, cancel := context.WithTimeout(s.Context(), ms/4)
		defer cancel()
		start := time.Now()
		_, err := l.Take(ctx, "k", cost)
		assert.ErrorIs(s, err, context.DeadlineExceeded)
		assert.Equal(s, ms/4, time.Since(start))
	})
}

func TestACallerThatLeavesIsChargedNothing(t *testing.T) {
	for name, construct := range map[string]constructor{"window": ratelimit.NewFixedWindow, "calendar": daily, "in flight": inFlight} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 10, time.Hour)
			l.take(1)
			p.sent()
			leaving(s, l, 2) // This one is sent,
			leaving(s, l, 3) // and this one is not.
			s.wg.Wait()
			require.NoError(s, p.Flush(s.Context()))
			assert.EqualValues(s, 1, l.stored())
			trips := p.sent()
			assert.Equal(s, []int{1, 1}, sizes(trips))
			assert.Equal(s, []int64{-2}, costs(trips, remote.Adjust))

			leaving(s, l, 10)
			s.wg.Wait()
			require.NoError(s, p.Flush(s.Context()))
			assert.Empty(s, costs(p.sent(), remote.Adjust), "a refusal has nothing to give back")

			p.fail(errCut)
			assert.EqualValues(s, 1, 10-l.take(0).Remaining, "an outage starts from the same count")
		})
	}
}

func TestACallerThatLeavesTakesNoOtherCallWithIt(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(100)
		s.meanwhile(func() { l.take(1) })
		leaving(s, l, 2)
		s.meanwhile(func() { assert.EqualValues(s, 95, l.take(4).Remaining) })
		s.wg.Wait()
		assert.Equal(s, []int64{1, 4}, costs(p.sent(), remote.Take))
	})
}

func TestACallerThatHasLeftAlreadySendsNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		ctx, cancel := context.WithCancel(s.Context())
		cancel()
		_, err := l.Take(ctx, "k", 1)
		assert.ErrorIs(s, err, context.Canceled)
		assert.ErrorIs(s, l.Reset(ctx, "k"), context.Canceled)
		assert.Empty(s, p.sent())
	})
}

func TestACallerThatLeavesStillSeesTheCrossingOfACalendarQuota(t *testing.T) {
	for name, c := range map[string]struct {
		construct constructor
		cost      int64
		estimate  bool
		stays     bool
	}{
		"a calendar quota": {daily, 9, false, true},
		"an estimate":      {daily, 9, true, false},
		"a look":           {daily, 0, false, false},
		"another window":   {ratelimit.NewFixedWindow, 9, false, false},
	} {
		simulateAs(t, name, func(s *simulation) {
			rule := limittest.Rule(s.process().limit(c.construct, 10, time.Hour).Limiter, "k", c.cost)
			rule.Estimate = c.estimate
			ctx, cancel := context.WithTimeout(s.Context(), ms/4)
			defer cancel()
			start := time.Now()
			_, events := limittest.Serve(ctx, rule)
			assert.Equal(s, c.stays, time.Since(start) == ms)
			assert.Equal(s, c.stays, len(events) == 1 && events[0].Crossed(0.8))
		})
	}
}

// serve sends a request through rules, and returns its status.
func serve(handler http.HandlerFunc, rules ...ratelimit.Rule) int {
	w := httptest.NewRecorder()
	ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })(handler).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Code
}

func doNothing(http.ResponseWriter, *http.Request) {}

func TestClosingAChargeHoldsNoRequestUp(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		p.link.isBrief = true
		shared := p.hourly(100)
		local, err := ratelimit.NewTokenBucket(100, time.Hour)
		require.NoError(s, err)
		request := func() {
			start := time.Now()
			serve(doNothing, limittest.Rule(shared.Limiter, "k", 1), limittest.Rule(local, "k", 1))
			assert.Equal(s, ms, time.Since(start))
			p.sent()
		}
		for range 2 {
			request()
			time.Sleep(19 * ms)
			assert.Empty(s, p.sent(), "it waits for a call to travel with")
			time.Sleep(3 * ms)
			assert.Equal(s, []int64{0}, costs(p.sent(), remote.Adjust), "but not for long")
		}
		request()
		usage, err := ratelimit.ReadUsage(s.Context(), shared.Limiter, "k")
		require.NoError(s, err)
		assert.EqualValues(s, 3, usage.Used, "it goes ahead of the next call")

		request()
		require.NoError(s, p.Flush(s.Context()))
		assert.Equal(s, []int64{0}, costs(p.sent(), remote.Adjust), "Flush sends it")
	})
}

func TestACallThatTheStoreTurnsAwayIsSentThreeTimes(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		settle := l.reserve(5)
		p.sent()
		p.fail(errTurnsAway)
		_, err := l.Take(s.Context(), "k", 1)
		assert.ErrorContains(s, err, "turning a call away")
		assert.Len(s, p.sent(), 3)
		assert.ErrorContains(s, settle(2), "turning a call away")

		s.meanwhile(func() { assert.EqualValues(s, 4, l.take(1).Remaining) })
		p.fail(nil)
		s.wg.Wait()
	})
}

func TestOtherWorkOnTheConnectionsPutsTheTimeoutOff(t *testing.T) {
	for name, c := range map[string]struct {
		turnover func() int64
		took     time.Duration
	}{
		"work that goes on, up to a bound": {func() int64 { return time.Now().UnixNano() }, 30*time.Second + timeout - 20*ms},
		"work that is stuck too":           {func() int64 { return 1 }, timeout},
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			p.set(func(l *link) { l.fault, l.turnover = errSilent, c.turnover })
			start := time.Now()
			p.hourly(10).take(1)
			assert.Equal(s, c.took, time.Since(start))
		})
	}
}

func TestATimeoutNamesTheLastTrouble(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(failClosed)
		p.set(func(l *link) {
			l.fault, l.isHit = errSilent, func(b *remote.Batch) bool {
				b.NoteTrouble(errors.New("connection refused"))
				return true
			}
		})
		_, err := p.hourly(10).Take(s.Context(), "k", 1)
		assert.ErrorContains(s, err, "no answer within 250ms: connection refused")
		assert.NotErrorIs(s, err, context.Canceled)
		p.sent()
		assert.Zero(s, p.underWay, "the send is cancelled")
	})
}

func TestCheckReportsTheFirstFailure(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		both := func() []int { return []int{0, 1} }
		require.NoError(s, p.remote.Check(s.Context(), both, both))
		assert.Len(s, p.sent(), 4)

		p.set(func(l *link) { l.fault, l.isHit = errCut, func(b *remote.Batch) bool { return b.TrialShard == 1 } })
		assert.ErrorIs(s, p.remote.Check(s.Context(), both, both), ratelimit.ErrUnavailable)
		assert.Len(s, p.sent(), 2)

		p.fail(errSilent)
		start := time.Now()
		assert.ErrorIs(s, p.remote.Check(s.Context(), both), ratelimit.ErrUnavailable)
		assert.Equal(s, 5*time.Second, time.Since(start))
	})
}

func TestOnlyTheFirstConnectionPutsTheTimeoutOff(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		p.set(func(l *link) {
			l.fault, l.isHit = errSilent, func(b *remote.Batch) bool {
				for range 2 {
					time.Sleep(95 * ms)
					b.NoteContact()
				}
				return true
			}
		})
		start := time.Now()
		p.hourly(10).take(1)
		assert.Equal(s, 100*ms+timeout-10*ms, time.Since(start))
	})
}

func TestARequestIsSplitWhenTheStoreTurnsOutToBeSharded(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		var rules []ratelimit.Rule
		for i := range 10 {
			rules = append(rules, limittest.Rule(l.Limiter, strconv.Itoa(i), 1))
		}
		p.fail(errTurnsAway)
		s.meanwhile(func() { assert.Equal(s, http.StatusOK, serve(doNothing, rules...)) })
		p.set(func(l *link) { l.fault, l.isSharded = nil, true })
		s.wg.Wait()
		for _, trip := range p.sent()[1:] {
			assert.Less(s, len(trip.calls[0].Ops), 10)
		}
		assert.EqualValues(s, 9, l.takeKey("9", 0).Remaining)
	})
}

func TestKeysStayApartUnderASecret(t *testing.T) {
	simulate(t, func(s *simulation) {
		secret := []byte("sixteen bytes long")
		p := s.process(func(c *remote.Config) { c.Secret = secret })
		l := p.hourly(1)
		assert.True(s, l.takeKey("ann", 1).Allowed)
		assert.True(s, l.takeKey("bob", 1).Allowed)
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte("ann"))
		assert.Equal(s, remote.Digest(mac.Sum(nil)), p.sent()[0].calls[0].Ops[0].Digest)
	})
}

func TestAWindowIsAWholeNumberOfTheStoresTicks(t *testing.T) {
	simulate(t, func(s *simulation) {
		usage, err := ratelimit.ReadUsage(s.Context(), s.process().limit(ratelimit.NewFixedWindow, 1, time.Second+1).Limiter, "k")
		require.NoError(s, err)
		assert.Equal(s, time.Second+time.Microsecond, usage.End.Sub(usage.Start))
	})
}

func TestAnOutageModeMustBeKnown(t *testing.T) {
	for _, mode := range []remote.Mode{-1, 3} {
		assert.ErrorContains(t, (&remote.Config{Timeout: timeout, Mode: mode}).Validate(), "is unknown")
	}
}

func TestNoUnitInMemoryIsHeldDuringARoundTrip(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		inMemory, err := ratelimit.NewFixedWindow(1, time.Hour)
		require.NoError(s, err)
		local := limit{Limiter: inMemory, t: s.T}
		s.meanwhile(func() {
			serve(doNothing, limittest.Rule(inMemory, "k", 1), limittest.Rule(p.hourly(10).Limiter, "k", 1))
		})
		assert.EqualValues(s, 1, local.take(0).Remaining)
		s.wg.Wait()
		assert.Zero(s, local.take(0).Remaining)
		assert.Len(s, p.sent(), 1)
	})
}

func TestAWaiterPollsOnlyForChargesThatMayEndElsewhere(t *testing.T) {
	for name, c := range map[string]struct {
		construct constructor
		isOpen    bool
		took      time.Duration
		mostTrips int
	}{
		"units in flight": {inFlight, false, 200 * ms, 12},
		"an estimate":     {ratelimit.NewFixedWindow, true, 200 * ms, 12},
		"a final charge":  {ratelimit.NewFixedWindow, false, time.Second, 3},
	} {
		simulateAs(t, name, func(s *simulation) {
			p, start := s.process(), time.Now()
			l := p.limit(c.construct, 1, time.Second)
			rule := limittest.Rule(l.elsewhere().Limiter, "k", 1)
			rule.Estimate = c.isOpen
			s.meanwhile(func() {
				serve(func(_ http.ResponseWriter, r *http.Request) {
					time.Sleep(200 * ms)
					assert.NoError(s, ratelimit.Settle(r.Context(), 0))
				}, rule)
			})
			time.Sleep(2 * ms)
			queue, err := ratelimit.NewQueue(l.Limiter, time.Minute, 1)
			require.NoError(s, err)
			assert.True(s, limit{Limiter: queue, t: s.T}.take(1).Allowed)
			assert.InDelta(s, c.took, time.Since(start), float64(30*ms))
			assert.LessOrEqual(s, len(p.sent()), c.mostTrips)
			s.wg.Wait()
		})
	}
}

func TestATopUpLapsesWithTheStoresWindow(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.lead = 90 * time.Minute
		l := s.process().hourly(1000)
		limittest.Handle(func(ctx context.Context) {
			for _, cost := range []int64{11, 1, 5} {
				_, err := ratelimit.Spend(ctx, cost)
				require.NoError(s, err)
				time.Sleep(20 * time.Minute)
			}
		}, limittest.Estimating(limittest.Rule(l.Limiter, "k", 10)))
		assert.EqualValues(s, 5, l.stored())
	})
}
