package sqlstore

import (
	"context"
	"fmt"
	"math/rand/v2"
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

// This file tests that changes, bans and releases count once when an outage or a busy store is in their way.

// wrapper is a user's limiter that passes every call on.
type wrapper struct{ ratelimit.Limiter }

func (l limit) storedUsage() (used, pending int64) {
	l.t.Helper()
	usage, err := ratelimit.ReadUsage(l.t.Context(), l.elsewhere().Limiter, "k")
	require.NoError(l.t, err)
	return usage.Used, usage.Pending
}

func (l limit) estimating(cost int64) ratelimit.Rule {
	return limittest.Estimating(limittest.Rule(l.Limiter, "k", cost))
}

func isWriteBack(b *remote.Batch) bool { return !b.IsTrial && b.Calls[0].Ops[0].IsLate }

func TestASettleThroughAWrapperThatIsCalledAgainCountsOnce(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(failClosed)
		l := p.hourly(20)
		l.Limiter = wrapper{l.Limiter}
		settle := l.reserve(5)
		p.startOutage(l)
		require.Error(s, settle(9))
		require.NoError(s, settle(9))
		p.mend()
		assert.EqualValues(s, 9, l.stored())
	})
}

func TestAStreamThatIsSettledInAnOutageIsChargedAndReportedOnce(t *testing.T) {
	for _, cost := range []int64{4, 10, 50} {
		for _, calls := range []int{1, 2} {
			simulate(t, func(s *simulation) {
				p := s.process(failClosed)
				l := p.hourly(1000)
				events := limittest.Handle(func(ctx context.Context) {
					_, err := ratelimit.Spend(ctx, 30)
					require.NoError(s, err)
					p.startOutage(l)
					assert.ErrorIs(s, ratelimit.Settle(ctx, cost), ratelimit.ErrUnavailable)
					if calls > 1 {
						_ = ratelimit.Settle(ctx, cost+3) // The first call stands.
					}
				}, l.estimating(10))
				p.mend()
				used, pending := l.storedUsage()
				assert.Equal(s, []int64{cost, 0, cost}, []int64{used, pending, limittest.CostOf(events)})
			})
		}
	}
}

func TestASettleThatTheStoreTurnsAwayStillClosesTheChargeLater(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		limittest.Handle(func(ctx context.Context) {
			p.fail(errTurnsAway)
			require.Error(s, ratelimit.Settle(ctx, 3))
			p.fail(nil)
			require.NoError(s, ratelimit.Settle(ctx, 3))
		}, l.estimating(5))
		used, pending := l.storedUsage()
		assert.Equal(s, []int64{3, 0}, []int64{used, pending})
	})
}

func TestAChangeThatIsTurnedAwayBesideADeferredOneCountsOnce(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		settle := l.reserve(5)
		local, err := ratelimit.NewFixedWindow(5, time.Hour)
		require.NoError(s, err)
		serve(doNothing, limittest.Rule(l.Limiter, "other", 1), limittest.Rule(local, "k", 1)) // Its close is deferred.
		batches := 0
		p.set(func(l *link) {
			l.fault, l.isHit = errTurnsAway, func(*remote.Batch) bool {
				batches++
				return batches == 1
			}
		})
		require.NoError(s, settle(9))
		require.NoError(s, p.flushWithin(time.Second))
		assert.EqualValues(s, 9, l.stored())
	})
}

func TestABanOfAnOutageReachesTheStoreThoughItsWriteBackIsCutShort(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewFixedWindow, 1, time.Minute, ratelimit.WithBan(time.Hour))
		p.startOutage(l)
		l.take(1)
		l.take(1)
		p.set(func(l *link) { l.isHit = isWriteBack })
		time.Sleep(probed)
		p.mend()
		time.Sleep(2 * time.Minute)
		assert.False(s, l.elsewhere().take(1).Allowed)
	})
}

func TestALookInAnOutageLeavesNothingToWriteBack(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		p.startOutage(l)
		l.take(0)
		serve(doNothing, limittest.Rule(s.process().hourly(0).Limiter, "k", 1), limittest.Rule(l.Limiter, "k", 1))
		p.sent()
		p.mend()
		assert.Empty(s, costs(p.sent(), remote.Look))
	})
}

func TestLiftingABanKeepsTheRefundOfAnOutagesCharge(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10, ratelimit.WithBan(time.Hour))
		p.startOutage(l)
		settle := l.reserve(10)
		p.mend()
		l.take(1)
		require.NoError(s, ratelimit.LiftBan(s.Context(), l.Limiter, "k"))
		require.NoError(s, settle(4))
		assert.EqualValues(s, 4, l.stored())
	})
}

func TestAResetThatFailsKeepsTheRefundOfAnOutagesCharge(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		p.startOutage(l)
		settle := l.reserve(10)
		p.mend()
		p.fail(errCut)
		require.Error(s, l.Reset(s.Context(), "k"))
		p.mend()
		require.NoError(s, settle(4))
		assert.EqualValues(s, 4, l.stored())
	})
}

// With one process, an outage hides nothing. So the store must end up with the usage of a limiter in memory.
func TestAnOutageOfTheOnlyProcessEndsWithTheUsageOfALimiterInMemory(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		for seed := range uint64(40) {
			simulateAs(t, name, func(s *simulation) {
				p, random := s.process(), rand.New(rand.NewPCG(seed, 0))
				p.link.roundTrip = 0
				l := p.limit(construct, 100, 100*time.Second)
				local, err := construct(100, 100*time.Second)
				require.NoError(s, err)
				twins := []limit{l, {Limiter: local, t: s.T}}
				var settlements [][]func(int64) error
				settleOne := func() {
					i, cost := random.IntN(len(settlements)), random.Int64N(5)
					for _, settle := range settlements[i] {
						require.NoError(s, settle(cost))
					}
					settlements = append(settlements[:i], settlements[i+1:]...)
				}
				p.startOutage(l)
				for range 6 {
					estimate := 5 + random.Int64N(10)
					settlements = append(settlements, []func(int64) error{twins[0].reserve(estimate), twins[1].reserve(estimate)})
					time.Sleep(time.Duration(random.Int64N(1+int64(seed))) * time.Second)
					if random.IntN(3) == 0 {
						settleOne()
					}
				}
				p.mend()
				for len(settlements) > 0 {
					settleOne()
					require.Equal(s, 100-twins[1].take(0).Remaining, l.stored(), "seed %d", seed)
				}
			})
		}
	}
}

func TestASlidingCounterRefundsAnOutagesChargeInTheNextWindow(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingCounter, 100, time.Hour)
		p.startOutage(l)
		settle := l.reserve(50)
		p.mend()
		time.Sleep(61 * time.Minute)
		l.take(0) // A reply lets the process drop what has expired.
		require.NoError(s, settle(0))
		assert.Zero(s, l.stored())
	})
}

func TestAChargeOfAnEarlierOutageIsNotRefundedFromALaterOne(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(100)
		p.startOutage(l)
		settleOld := l.reserve(5)
		p.mend()
		require.NoError(s, l.Reset(s.Context(), "k"))
		p.startOutage(l)
		settleNew := l.reserve(7)
		p.mend()
		require.NoError(s, settleOld(0))
		assert.EqualValues(s, 7, l.stored())
		require.NoError(s, settleNew(0))
		assert.Zero(s, l.stored())
	})
}

func TestAnOutageDoesNotBanForASlidingCountersEarlierWindow(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingCounter, 10, time.Minute, ratelimit.WithBan(time.Hour))
		time.Sleep(59 * time.Second)
		running := limittest.Begin(l.estimating(10))
		time.Sleep(2 * time.Second)
		p.startOutage(l)
		assert.Less(s, l.take(5).RetryAfter, time.Minute)
		running.End(http.StatusOK)
	})
}

func TestAnOpenChargeIsReopenedOnceAndOnlyWhileItCounts(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 100, time.Minute)
			p.startOutage(l)
			expired := limittest.Begin(l.estimating(5))
			time.Sleep(2 * time.Minute)
			running := limittest.Begin(l.estimating(7))
			l.take(20)
			p.sent()
			p.mend()
			p.startOutage(l)
			p.mend()
			var reopened []int64
			for _, trip := range p.sent() {
				for _, call := range trip.calls {
					if op := call.Ops[0]; op.Closes.All > 0 {
						reopened = append(reopened, op.Closes.All)
					}
				}
			}
			assert.Equal(s, []int64{7}, reopened)
			expired.End(http.StatusOK)
			running.End(http.StatusOK)
		})
	}
}

func TestAReleaseInALongOutageReachesTheStore(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 5, 0)
		release := l.reserve(3)
		p.startOutage(l)
		require.NoError(s, release(0))
		time.Sleep(10 * time.Second)
		p.mend()
		assert.Zero(s, l.stored())
	})
}

func TestAnOutageCountsTheUnitsInFlightThatAResetHasLeftRunning(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 5, 0)
		release := l.reserve(3)
		require.NoError(s, l.Reset(s.Context(), "k"))
		p.startOutage(l)
		assert.EqualValues(s, 2, l.take(0).Remaining)
		require.NoError(s, release(0))
	})
}

func TestAnOutageReportsAThresholdOnce(t *testing.T) {
	for name, cross := range map[string]func(limit) int{
		"that a settlement crosses": func(l limit) int {
			return limittest.Crossings(limittest.Handle(func(ctx context.Context) {
				require.NoError(l.t, ratelimit.Settle(ctx, 35))
			}, l.estimating(10)), 0.8)
		},
		"that is crossed after a refused request": func(l limit) int { return l.notices(60, 35) },
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(daily, 100, 0)
			require.Zero(s, l.notices(50))
			p.startOutage(l)
			n := cross(l)
			p.mend()
			assert.Equal(s, 1, n+l.notices(1, 1))
		})
	}
}

// The process last saw 85 units, so its own decisions in the outage cross nothing.
func TestAThresholdIsReportedIfAWriteBackCrossesItAfterAReset(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(daily, 100, 0)
		require.Equal(s, 1, l.notices(85))
		other := l.elsewhere()
		require.NoError(s, other.Reset(s.Context(), "k"))
		other.take(75)
		p.startOutage(l)
		require.Zero(s, l.notices(10))
		p.mend()
		assert.Equal(s, 1, l.notices(1, 1))
	})
}

func TestFailOpenReportsTheCostOfWhatItAdmits(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(failOpen)
		l := p.hourly(10)
		p.startOutage(l)
		dry := limittest.Rule(l.Limiter, "dry", 11)
		dry.DryRun = true
		_, events := limittest.Serve(s.Context(), limittest.Rule(l.Limiter, "k", 3), dry)
		assert.EqualValues(s, 3, limittest.CostOf(events))
		_, events = limittest.Serve(s.Context(), limittest.Rule(l.Limiter, "k", 11), limittest.Rule(l.Limiter, "other", 3))
		assert.Zero(s, limittest.CostOf(events))
	})
}

func TestAnOverrunThatWaitsOutAnOutageCountsInTheWindowOfItsArrival(t *testing.T) {
	simulate(t, func(s *simulation) {
		p, clock := s.process(failClosed), ratelimittest.NewClock(limittest.Start)
		l := p.hourly(20, ratelimit.WithClock(clock))
		settle := l.reserve(5)
		p.startOutage(l)
		require.Error(s, settle(9))
		clock.Advance(time.Hour)
		p.mend()
		assert.EqualValues(s, 4, l.stored())
	})
}

func TestAWriteBackDrainsAtTheRateOfTheKeysLatestPlan(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		fast := p.limit(ratelimit.NewTokenBucket, 100_000, time.Hour)
		slow := p.limit(ratelimit.NewTokenBucket, 100, time.Hour)
		p.startOutage(fast)
		fast.take(1)
		slow.take(50)
		p.mend()
		time.Sleep(10 * time.Second)
		assert.EqualValues(s, 51, slow.stored())
	})
}

func TestAChangeUnderASmallerPlanDoesNotShrinkAWriteBack(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		for _, quota := range []int64{0, 1} {
			for _, isTaken := range []bool{true, false} {
				simulateAs(t, fmt.Sprint(name, " ", quota, " ", isTaken), func(s *simulation) {
					p := s.process()
					l := p.limit(construct, 100, time.Hour)
					small := p.limit(construct, quota, time.Hour)
					use := func(key string) {
						if isTaken {
							l.takeKey(key, 50)
						} else {
							require.NoError(s, small.Adjust(s.Context(), key, 0, 1))
							require.NoError(s, l.Adjust(s.Context(), key, 0, 50))
						}
						require.NoError(s, small.Adjust(s.Context(), key, 0, 1))
					}
					use("without an outage")
					p.startOutage(l)
					use("k")
					p.mend()
					assert.GreaterOrEqual(s, l.stored(), int64(50))
					assert.Equal(s, 100-l.takeKey("without an outage", 0).Remaining, l.stored())
					time.Sleep(10 * time.Minute)
					assert.Equal(s, 100-l.takeKey("without an outage", 0).Remaining, l.stored(), "later")
				})
			}
		}
	}
}

func TestABanUnderASmallerPlanDoesNotShrinkAWriteBack(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingLog, 100, time.Hour, ratelimit.WithBan(time.Minute))
		small := p.limit(ratelimit.NewSlidingLog, 1, time.Hour, ratelimit.WithBan(time.Minute))
		p.startOutage(l)
		l.take(50)
		require.False(s, small.take(1).Allowed)
		require.False(s, l.take(1).Allowed, "the key is banned")
		p.mend()
		time.Sleep(2 * time.Minute)
		assert.EqualValues(s, 50, l.stored())
	})
}

func TestALogsRefundFromBeforeAnOutageLeavesItsWriteBackAlone(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingLog, 100, time.Hour)
		receipt := l.take(5).Receipt
		time.Sleep(30 * time.Minute)
		p.startOutage(l)
		l.take(7)
		p.mend()
		require.NoError(s, l.Adjust(s.Context(), "k", receipt, -5))
		time.Sleep(31 * time.Minute)
		assert.EqualValues(s, 7, l.stored())
	})
}

func TestALogsRefundWaitsForAllOfItsWriteBack(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingLog, 100, time.Hour)
		p.startOutage(l)
		l.take(3)
		time.Sleep(10 * time.Minute)
		settle := l.reserve(7)
		p.set(func(l *link) { l.fault, l.isHit = errReplyLost, isWriteBack })
		time.Sleep(probed)
		require.NoError(s, settle(0))
		p.mend()
		assert.EqualValues(s, 3, l.stored())
	})
}

func TestAServerThatComesBackIsToldOnlyOfItsOwnOpenCharges(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		p.link.isSharded = true
		l := p.hourly(10)
		p.fail(errCut)
		var running []*limittest.Running
		for i := range 10 {
			running = append(running, limittest.Begin(limittest.Estimating(limittest.Rule(l.Limiter, strconv.Itoa(i), 1))))
		}
		p.sent()
		p.set(func(l *link) { l.isHit = func(b *remote.Batch) bool { return b.IsTrial && b.TrialShard == 0 } })
		time.Sleep(probed)
		shards := map[int]bool{}
		for _, trip := range p.sent() {
			for _, call := range trip.calls {
				shards[call.Shard] = shards[call.Shard] || !trip.isAsking
			}
		}
		assert.Equal(s, map[int]bool{0: false, 1: true}, shards)
		for _, r := range running {
			r.End(http.StatusOK)
		}
	})
}

func TestATopUpLapsesWithTheWindowOfAStoreWhoseClockIsBehind(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.lead = -30 * time.Minute
		l := s.process().hourly(1000)
		limittest.Handle(func(ctx context.Context) {
			for _, cost := range []int64{11, 5} {
				_, err := ratelimit.Spend(ctx, cost)
				require.NoError(s, err)
				time.Sleep(40 * time.Minute)
			}
		}, l.estimating(10))
		assert.EqualValues(s, 5, l.stored())
	})
}

func TestARefundFindsAWriteBackThatTookMinutesToArrive(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 100, year)
		p.startOutage(l)
		settle := l.reserve(5)
		p.set(func(l *link) { l.isHit = isWriteBack })
		time.Sleep(2 * time.Minute)
		p.mend()
		require.NoError(s, settle(1))
		assert.EqualValues(s, 1, l.stored())
	})
}

func TestABucketRemembersEachRefundThatLetAnOutagesChargeDrain(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 100, 100*time.Second)
		p.startOutage(l)
		settleFirst, settleSecond, settleThird := l.reserve(50), l.reserve(5), l.reserve(5)
		require.NoError(s, settleFirst(0))
		require.NoError(s, settleThird(0))
		l.take(60)
		time.Sleep(10 * time.Second)
		p.mend()
		before := l.stored()
		require.NoError(s, settleSecond(0))
		assert.Equal(s, before, l.stored())
	})
}

func TestAThresholdThatOnlyAWriteBackCrossesIsReported(t *testing.T) {
	simulateAs(t, "after an outage that spans two periods", func(s *simulation) {
		p := s.process()
		l := p.limit(daily, 100, 0)
		time.Sleep(24*time.Hour - time.Second)
		p.startOutage(l)
		require.Zero(s, l.notices(10))
		time.Sleep(2 * time.Second)
		l.elsewhere().take(75)
		require.Zero(s, l.notices(10))
		p.mend()
		assert.Equal(s, 1, l.notices(1, 1))
	})
	simulateAs(t, "beside an estimate that came back", func(s *simulation) {
		p := s.process()
		l := p.limit(daily, 100, 0)
		require.Zero(s, l.notices(50))
		l.elsewhere().take(20)
		p.startOutage(l)
		limittest.Handle(func(ctx context.Context) {
			require.Zero(s, l.notices(15))
			require.NoError(s, ratelimit.Settle(ctx, 0))
		}, l.estimating(20))
		p.mend()
		assert.Equal(s, 1, l.notices(1, 1))
	})
}

func TestAnOutageGoesOnFromWhatARefusedRequestHasSeen(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		l.elsewhere().take(15)
		serve(doNothing, limittest.Rule(s.process().hourly(0).Limiter, "other", 1), limittest.Rule(l.Limiter, "k", 1))
		p.startOutage(l)
		assert.EqualValues(s, 5, l.take(0).Remaining)
	})
}

func TestALongRequestsChargeStaysOpenUnlessItsProcessDies(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(20)
		limittest.Handle(func(context.Context) {
			time.Sleep(3 * remote.OpenFor)
			used, pending := l.storedUsage()
			assert.Equal(s, []int64{0, 5}, []int64{used, pending})

			p.startOutage(l)
			time.Sleep(remote.OpenFor)
			used, pending = l.storedUsage()
			assert.Equal(s, []int64{5, 0}, []int64{used, pending})
			p.mend()
		}, l.estimating(5))
	})
}
