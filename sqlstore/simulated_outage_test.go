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
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file tests outages of a shared store: who decides meanwhile, and what is written back.

// startOutage cuts the link, and lets the process find that out.
func (p *process) startOutage(l limit) {
	p.fail(errCut)
	_, _ = l.Take(p.Context(), "another key", 0) // FailClosed gives an error.
	require.True(p, p.Stats().Outage)
}

func (p *process) flushWithin(patience time.Duration) error {
	ctx, cancel := context.WithTimeout(p.Context(), patience)
	defer cancel()
	return p.Flush(ctx)
}

func TestAnOutageGoesOnFromTheStoreAndWritesBack(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		for _, lead := range []time.Duration{0, 7 * time.Hour, -7 * time.Hour} {
			simulateAs(t, name+" "+lead.String(), func(s *simulation) {
				s.lead = lead
				p := s.process()
				l := p.limit(construct, 20, 24*time.Hour)
				settleEarlier := l.reserve(4)
				settleLater := l.reserve(3)
				require.NoError(s, settleEarlier(5))
				want := l.take(20)
				p.startOutage(l)
				got := l.take(20)
				assert.EqualValues(s, 12, got.Remaining)
				assert.InDelta(s, want.RetryAfter, got.RetryAfter, float64(3*ms))
				assert.Zero(s, got.RetryAfter%time.Microsecond)

				require.NoError(s, settleLater(4))
				require.NoError(s, l.reserve(5)(2))
				d := l.take(3)
				require.NoError(s, l.Adjust(s.Context(), "k", d.Receipt, -1))
				assert.EqualValues(s, 7, l.take(0).Remaining)
				assert.ErrorIs(s, p.flushWithin(time.Second), ratelimit.ErrUnavailable)
				p.mend()
				assert.EqualValues(s, 13, l.stored())

				p.startOutage(l)
				assert.EqualValues(s, 7, l.take(0).Remaining)
				p.mend()
				assert.EqualValues(s, 13, l.stored(), "nothing is written back twice")
			})
		}
	}
}

func TestAChangeCountsOnceHoweverItIsLost(t *testing.T) {
	for name, mode := range map[string]remote.Mode{"fall back": remote.FallBack, "open": remote.FailOpen, "closed": remote.FailClosed} {
		for _, fault := range []error{errCut, errSilent, errReplyLost, errLate, nil} {
			for _, cost := range []int64{2, 9} {
				simulateAs(t, name, func(s *simulation) {
					p := s.process(func(c *remote.Config) { c.Mode = mode })
					l := p.hourly(20)
					l.take(5)
					settle := l.reserve(5)
					p.fail(fault)
					if fault == nil {
						p.startOutage(l)
					}
					err := settle(cost)
					if mode == remote.FailClosed {
						assert.ErrorIs(s, err, ratelimit.ErrUnavailable)
						err = settle(cost)
					}
					require.NoError(s, err)
					if mode == remote.FallBack {
						assert.Equal(s, 15-max(cost, 5), l.take(0).Remaining, "an overrun counts at once, and a refund once the store has it")
					}
					assert.Error(s, p.flushWithin(10*ms))
					p.fail(nil)
					require.NoError(s, p.flushWithin(time.Second))
					assert.Equal(s, 5+cost, l.stored(), fault)
				})
			}
		}
	}
}

func TestATakeWhoseReplyIsLostCountsAsTheOutageModeSays(t *testing.T) {
	for mode, want := range map[remote.Mode]int64{remote.FallBack: 7, remote.FailOpen: 0, remote.FailClosed: 0} {
		simulate(t, func(s *simulation) {
			p := s.process(func(c *remote.Config) { c.Mode = mode })
			l := p.hourly(20)
			p.fail(errReplyLost)
			for _, cost := range []int64{3, 4} { // The second is never sent.
				s.meanwhile(func() {
					d, err := l.Take(s.Context(), "k", cost)
					assert.Equal(s, mode == remote.FailClosed, err != nil)
					assert.Equal(s, mode != remote.FailClosed, d.Allowed)
				})
			}
			s.wg.Wait()
			time.Sleep(time.Second)
			p.mend()
			assert.Equal(s, want, l.stored())
			assert.NoError(s, p.flushWithin(ms))
		})
	}
}

func TestAChangeThatWaitsBehindALostBatchIsSentLater(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		settle := l.reserve(5)
		p.fail(errSilent)
		s.meanwhile(func() { l.take(0) })
		require.NoError(s, settle(1))
		p.mend()
		assert.EqualValues(s, 1, l.stored())
	})
}

func TestAnOldRefundThatMayHaveRunIsNotSentAgain(t *testing.T) {
	for cost, want := range map[int64]int64{1: 5, 8: 8} {
		simulate(t, func(s *simulation) {
			p := s.process(func(c *remote.Config) { c.Timeout = 10 * time.Minute }) // So there are few probes.
			l := p.limit(daily, 20, 0)
			settle := l.reserve(5)
			p.fail(errCut)
			require.NoError(s, settle(cost))
			p.fail(errSilent)
			time.Sleep(remote.ReplyKept/2 + time.Second)
			p.fail(nil)
			time.Sleep(10 * time.Minute)
			require.NoError(s, p.flushWithin(time.Second))
			assert.Equal(s, want, l.stored())
		})
	}
}

func TestNoCallOvertakesAWriteBack(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		p.startOutage(l)
		for i := range 300 {
			l.takeKey(strconv.Itoa(i), 20)
		}
		p.fail(nil)
		for p.Stats().Outage {
			time.Sleep(ms / 4)
		}
		for i := range 200 {
			s.meanwhile(func() { assert.False(s, l.takeKey(strconv.Itoa(i), 1).Allowed) })
		}
		s.wg.Wait()
		assert.Equal(s, 1, p.mostUnderWay)

		for range 30 {
			s.meanwhile(func() { l.take(0) })
		}
		s.wg.Wait()
		assert.Equal(s, 2, p.mostUnderWay, "afterwards both senders work again")
	})
}

func TestAWriteBackThatIsCutShortGoesOnLater(t *testing.T) {
	for _, fault := range []error{errCut, errReplyLost} {
		simulate(t, func(s *simulation) {
			p := s.process()
			l := p.hourly(20, ratelimit.WithBan(2*time.Hour))
			p.startOutage(l)
			settle := l.reserve(9)
			l.takeKey("banned", 20)
			l.takeKey("banned", 1)
			p.set(func(l *link) {
				l.fault, l.isHit = fault, func(b *remote.Batch) bool { return !b.IsTrial && !b.OnlyIfRun }
			})
			time.Sleep(time.Second + 100*ms)
			require.NoError(s, settle(4))
			p.mend()
			assert.EqualValues(s, 4, l.stored())
			assert.Greater(s, l.elsewhere().takeKey("banned", 1).RetryAfter, time.Hour)
		})
	}
}

func TestFailOpenAdmitsWhatCouldEverFitAndCountsNothing(t *testing.T) {
	for name, construct := range map[string]constructor{"window": ratelimit.NewFixedWindow, "log": ratelimit.NewSlidingLog, "in flight": inFlight} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process(failOpen)
			l := p.limit(construct, 10, time.Hour)
			l.take(8)
			p.startOutage(l)
			down, up, d := l.reserve(10), l.reserve(5), l.take(3)
			assert.Zero(s, d.Receipt)
			assert.Equal(s, ratelimit.Never, l.take(11).RetryAfter)
			assert.Equal(s, http.StatusTooManyRequests, serve(doNothing, limittest.Rule(l.Limiter, "a", 1), limittest.Rule(l.Limiter, "b", 11)))
			p.mend()
			require.NoError(s, down(0))
			require.NoError(s, up(6))
			require.NoError(s, l.Adjust(s.Context(), "k", d.Receipt, -3))
			assert.EqualValues(s, 8, l.stored())
		})
	}
}

func TestABanThatIsEarnedInAnOutageReachesTheStore(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 2, time.Minute, ratelimit.WithBan(time.Hour))
			p.startOutage(l)
			l.take(2)
			assert.Equal(s, time.Hour, l.take(1).RetryAfter)
			time.Sleep(10 * time.Second)
			p.mend()
			assert.InDelta(s, time.Hour-10*time.Second, l.elsewhere().take(1).RetryAfter, float64(probed+5*ms))

			p.startOutage(l)
			assert.Greater(s, l.take(1).RetryAfter, 59*time.Minute)
			require.NoError(s, ratelimit.LiftBan(s.Context(), l.elsewhere().Limiter, "k"))
			p.mend()
			assert.Less(s, l.take(1).RetryAfter, 2*time.Minute, "a ban is written back only by the outage that it began in")
		})
	}
}

func TestAnOutageBansOnlyForUsageThatIsSureToBeFinal(t *testing.T) {
	for name, c := range map[string]struct {
		before   func(limit)
		isBanned bool
	}{
		"final charges": {func(l limit) { l.take(5) }, true},
		"a refund has been seen": {func(l limit) {
			require.NoError(l.t, l.reserve(6)(5))
		}, false},
		"an open charge has been seen": {func(l limit) {
			rule := limittest.Rule(l.Limiter, "k", 5)
			rule.Estimate = true
			serve(doNothing, rule)
		}, false},
		"a refund, but all usage is the outage's": {func(l limit) { require.NoError(l.t, l.reserve(6)(0)) }, true},
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(ratelimit.NewFixedWindow, 10, time.Minute, ratelimit.WithBan(time.Hour))
			c.before(l)
			p.startOutage(l)
			l.take(5)
			assert.Equal(s, c.isBanned, l.take(6).RetryAfter == time.Hour)
		})
	}
}

func TestAnOutageRemembersAResetAndALiftedBan(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewFixedWindow, 2, time.Minute, ratelimit.WithBan(time.Hour))
		for _, key := range []string{"reset", "lifted", "banned"} {
			l.takeKey(key, 2)
			l.takeKey(key, 1)
		}
		require.NoError(s, l.Reset(s.Context(), "reset"))
		require.NoError(s, ratelimit.LiftBan(s.Context(), l.Limiter, "lifted"))
		p.startOutage(l)
		assert.ErrorIs(s, l.Reset(s.Context(), "banned"), ratelimit.ErrUnavailable)
		assert.True(s, l.takeKey("reset", 2).Allowed)
		assert.Less(s, l.takeKey("lifted", 1).RetryAfter, time.Minute)
		assert.Greater(s, l.takeKey("banned", 1).RetryAfter, time.Minute)
	})
}

func TestAnOutageKeepsToALimitsOwnClock(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.lead = 20 * time.Minute
		p, clock := s.process(), ratelimittest.NewClock(limittest.Start.Add(10*time.Minute))
		usual, own := p.hourly(1), p.hourly(1, ratelimit.WithName("own"), ratelimit.WithClock(clock))
		usual.take(1)
		own.take(1)
		p.startOutage(usual)
		assert.InDelta(s, 40*time.Minute, usual.take(1).RetryAfter, float64(5*ms))
		assert.Equal(s, 50*time.Minute, own.take(1).RetryAfter)
		stats := p.Stats()
		assert.EqualValues(s, 2, stats.Keys)
		assert.Positive(s, stats.Bytes)
	})
}

func TestAQueueWaitsByItsOwnClockWhateverTheStoresSays(t *testing.T) {
	for _, isDown := range []bool{false, true} {
		simulate(t, func(s *simulation) {
			s.lead = 20 * time.Minute
			p := s.process()
			l := p.hourly(1)
			l.take(1)
			if isDown {
				p.set(func(l *link) { l.fault = remote.ErrClosed }) // That spares the test 40 minutes of probes.
			}
			queue, err := ratelimit.NewQueue(l.Limiter, time.Hour, 1)
			require.NoError(s, err)
			start := time.Now()
			assert.True(s, limit{Limiter: queue, t: s.T}.take(1).Allowed)
			assert.InDelta(s, 40*time.Minute, time.Since(start), float64(5*ms))
			assert.Less(s, len(p.sent()), 5)
		})
	}
}

func TestEachServerHasItsOwnOutage(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(failClosed)
		p.link.isSharded = true
		l, keys := p.hourly(10), [2]string{}
		for i := range 10 {
			l.takeKey(strconv.Itoa(i), 0)
			keys[p.sent()[0].calls[0].Shard] = strconv.Itoa(i)
		}
		assert.Equal(s, http.StatusOK, serve(doNothing, limittest.Rule(l.Limiter, keys[0], 1), limittest.Rule(l.Limiter, keys[1], 1)))
		for _, trip := range p.sent() {
			assert.Len(s, trip.calls[0].Ops, 1, "keys on two servers share no call")
		}
		p.set(func(l *link) {
			l.fault, l.isHit = errCut, func(b *remote.Batch) bool {
				return b.TrialShard == 1 || !b.IsTrial && !b.OnlyIfRun && b.Calls[0].Shard == 1
			}
		})
		_, err := l.Take(s.Context(), keys[1], 1)
		assert.ErrorIs(s, err, ratelimit.ErrUnavailable)
		time.Sleep(time.Second)
		assert.True(s, l.takeKey(keys[0], 1).Allowed)
		assert.True(s, p.Stats().Outage)
		p.mend()
		assert.Len(s, p.logged(), 2)
	})
}

func TestAnOutageIsLoggedOnceAndProbedFourTimesASecond(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		expectLog := func(text string) {
			time.Sleep(time.Second + ms)
			lines := p.logged()
			require.Len(s, lines, 1)
			assert.Contains(s, lines[0], text)
		}
		p.startOutage(l)
		p.sent()
		expectLog("the store is unavailable")
		assert.Len(s, p.sent(), 4)
		p.fail(&remote.Mistake{Cause: errCut, Fix: "plug it in"})
		expectLog("plug it in")
		p.fail(nil)
		expectLog("the store is back")
	})
}

func TestAClosedClientIsNotProbed(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		p.fail(remote.ErrClosed)
		p.hourly(10).take(1)
		time.Sleep(time.Second)
		assert.Len(s, p.sent(), 1)
		err := p.flushWithin(time.Second)
		assert.ErrorIs(s, err, remote.ErrClosed)
		assert.NotErrorIs(s, err, context.DeadlineExceeded)
	})
}

func TestUnitsInFlightAreRenewedForAsLongAsTheyAreHeld(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 10, 0)
		for range 2 {
			first, second := l.reserve(2), l.reserve(3)
			require.NoError(s, first(0))
			p.sent()
			time.Sleep(time.Minute)
			assert.Len(s, costs(p.sent(), remote.Renew), 7)
			assert.EqualValues(s, 3, l.stored())
			require.NoError(s, second(0))
			p.sent()
			time.Sleep(time.Minute)
			assert.Empty(s, p.sent())
		}
	})
}

func TestAnOutageTellsTheStoreTheSumOfUnitsInFlight(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 10, 0)
		p.set(readOnly)
		other := l.elsewhere().reserve(4)
		first, second := l.reserve(1), l.reserve(2)
		require.NoError(s, other(0))
		p.startOutage(l)
		third := l.reserve(7)
		assert.False(s, l.take(1).Allowed)
		require.NoError(s, first(0))
		assert.EqualValues(s, 1, l.take(0).Remaining)
		assert.NoError(s, p.flushWithin(probed), "units that are still held need no flush")
		p.mend()
		assert.EqualValues(s, 9, l.stored())
		require.NoError(s, third(0))
		assert.EqualValues(s, 2, l.stored())

		p.startOutage(l)
		require.NoError(s, second(0))
		assert.Error(s, p.flushWithin(time.Second))
		p.fail(nil)
		require.NoError(s, p.flushWithin(time.Second))
		assert.Zero(s, l.stored())

		p.startOutage(l)
		assert.NoError(s, p.flushWithin(probed), "the store has had the release")
	})
}

func TestAnOutageGoesOnFromALook(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		l.elsewhere().take(7)
		l.take(0)
		p.startOutage(l)
		assert.EqualValues(s, 3, l.take(0).Remaining)
		_, err := ratelimit.ReadUsage(s.Context(), l.Limiter, "k")
		assert.ErrorIs(s, err, ratelimit.ErrUnavailable, "a bill must not rest on that")
	})
}

func TestARefundOfAnEarlierChargeLeavesTheOutagesChargesAlone(t *testing.T) {
	for _, isBare := range []bool{false, true} {
		simulate(t, func(s *simulation) {
			p := s.process()
			l := p.limit(ratelimit.NewSlidingLog, 10, time.Hour)
			r, err := ratelimit.Reserve(s.Context(), l.Limiter, "k", 5)
			require.NoError(s, err)
			time.Sleep(30 * time.Minute)
			p.startOutage(l)
			l.take(3)
			if isBare {
				require.NoError(s, l.Adjust(s.Context(), "k", r.Receipt, -5))
			} else {
				require.NoError(s, r.Settle(s.Context(), 0))
			}
			assert.EqualValues(s, 2, l.take(0).Remaining, "only the store knows what is left of the charge")
			p.mend()
			assert.EqualValues(s, 3, l.stored())
			time.Sleep(45 * time.Minute)
			assert.EqualValues(s, 3, l.stored())
		})
	}
}

func TestARefundInAnOutageReachesThePreviousWindow(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingCounter, 100, time.Hour)
		time.Sleep(time.Hour - time.Second)
		p.startOutage(l)
		settle := l.reserve(50)
		time.Sleep(2 * time.Second)
		l.take(7)
		require.NoError(s, settle(20))
		p.mend()
		assert.EqualValues(s, 27, l.stored())
	})
}

func TestARefundAfterAnOutageFindsItsCharge(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 10, 24*time.Hour)
			p.startOutage(l)
			settle := l.reserve(5)
			p.mend()
			require.NoError(s, settle(2))
			assert.EqualValues(s, 2, l.stored())
		})
	}
}

func TestAChargeIsOpenInAnOutageToo(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		p.startOutage(l)
		serve(func(http.ResponseWriter, *http.Request) {
			assert.Equal(s, time.Second, l.take(10).RetryAfter)
		}, limittest.Estimating(limittest.Rule(l.Limiter, "k", 5)))
		assert.Greater(s, l.take(10).RetryAfter, time.Minute)
		p.mend()
		assert.Equal(s, []int64{5}, costs(p.sent(), remote.Adjust), "the store has no open charge to close")
	})
}

func TestALateReplyCountsOnceAndStartsNoExtraSender(t *testing.T) {
	for name, construct := range map[string]constructor{"window": ratelimit.NewFixedWindow, "in flight": inFlight} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process(func(c *remote.Config) { c.Senders = 1 })
			l := p.limit(construct, 10, time.Hour)
			p.fail(errLate)
			settle := l.reserve(4)
			p.mend()
			assert.EqualValues(s, 4, l.stored())
			require.NoError(s, settle(0))
			p.startOutage(l)
			assert.EqualValues(s, 10, l.take(0).Remaining)
			p.mend()
			assert.Equal(s, 1, p.mostUnderWay)
		})
	}
}

func TestAnOutageKeepsABoundedNumberOfChanges(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(failOpen)
		l := p.hourly(10)
		p.startOutage(l)
		p.logged()
		for range 100_003 {
			require.NoError(s, l.Adjust(s.Context(), "k", 0, 1))
		}
		assert.EqualValues(s, 3, p.Stats().Evictions)
		lines := p.logged()
		require.Len(s, lines, 1)
		assert.Contains(s, lines[0], "will not be written back")
	})
}

func TestAnObserverHearsOfAnOutageBehindAWrapper(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		p.fail(errCut)
		_, events := limittest.Serve(s.Context(), limittest.Rule(p.hourly(10), "k", 1)) // A limit wraps its limiter.
		require.Len(s, events, 2)
		assert.Equal(s, ratelimit.StoreFailed, events[0].Outcome)
	})
}

// readOnly makes the store answer only the questions about lost batches, so that none of those stays pending.
func readOnly(l *link) { l.isHit = func(b *remote.Batch) bool { return !b.OnlyIfRun } }

func TestFlushWaitsForWhatAnOutageHasAdmitted(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		p.set(readOnly)
		l := p.hourly(10)
		p.startOutage(l)
		require.NoError(s, p.flushWithin(probed))
		l.take(1)
		assert.ErrorIs(s, p.flushWithin(time.Second), ratelimit.ErrUnavailable)
	})
}

func TestAnOutageLeavesTheUnitsInFlightOfOtherProcessesAlone(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 10, 0)
		l.elsewhere().reserve(4)
		l.reserve(1)
		p.startOutage(l)
		p.mend()
		assert.EqualValues(s, 5, l.stored())
	})
}

func TestAReleaseIsSentAgainIfItsWriteBackIsLost(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 10, 0)
		settle := l.reserve(4)
		p.startOutage(l)
		require.NoError(s, settle(0))
		p.set(func(l *link) { l.isHit = func(b *remote.Batch) bool { return !b.IsTrial && !b.OnlyIfRun } })
		time.Sleep(time.Second + 100*ms)
		p.mend()
		assert.Zero(s, l.stored())
	})
}

func TestAnOutageDoesNotBanForALogThatItKnowsOnlyRoughly(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingLog, 2, time.Minute, ratelimit.WithBan(time.Hour))
		for range 2 {
			l.take(1)
			time.Sleep(40 * time.Second)
		}
		p.startOutage(l)
		assert.Less(s, l.take(1).RetryAfter, time.Minute)
	})
}
