package sqlstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file tests what the store counts after an outage: the order of changes, and the totals of units in flight.

func TestATokenBucketDoesNotRefundAnOutagesChargeThatHasDrained(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 10, 10*time.Minute)
		settleEarlier := l.reserve(5)
		p.startOutage(l)
		settleLater := l.reserve(5)
		require.NoError(s, settleEarlier(0)) // So the later charge drains in 5 minutes, and not in 10.
		p.mend()
		assert.EqualValues(s, 5, l.stored())

		time.Sleep(6 * time.Minute)
		require.True(s, l.take(10).Allowed)
		require.NoError(s, settleLater(0))
		assert.EqualValues(s, 10, l.stored(), "the refund must not come off a newer charge")
	})
}

// The ledger applies a refund to every later charge. So the outage's charge must be written back before the
// refund, or it would be moved forward twice, and seem to have drained.
func TestATokenBucketRefundsAnOutagesChargeInFullAfterARefundAheadOfIt(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 20, 20*time.Minute)
		settleEarlier := l.reserve(5)
		p.startOutage(l)
		l.elsewhere().take(5)
		settleLater := l.reserve(5)
		require.NoError(s, settleEarlier(0))
		p.mend()

		time.Sleep(4 * time.Minute)
		require.EqualValues(s, 6, l.stored())
		require.NoError(s, settleLater(0))
		assert.EqualValues(s, 1, l.stored())
	})
}

func TestALeakyBucketTakesBackASlotThatWasTheLastWhenItWasRefunded(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewLeakyBucket, 10, 10*time.Minute, ratelimit.WithBurst(10))
		settle := l.reserve(5)
		p.startOutage(l)
		require.NoError(s, settle(0))
		require.True(s, l.take(3).Allowed)
		p.mend()
		assert.EqualValues(s, 3, l.stored())
	})
}

// totals returns the totals of units in flight that the batches have carried, by shard.
func totals(trips []trip) map[int][]int64 {
	byShard := map[int][]int64{}
	for _, t := range trips {
		for _, call := range t.calls {
			if call.Verb == remote.Renew && call.Ops[0].IsLate && !t.isAsking {
				byShard[call.Shard] = append(byShard[call.Shard], call.Ops[0].Cost)
			}
		}
	}
	return byShard
}

func TestAServerThatComesBackIsToldOnlyOfItsOwnUnitsInFlight(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		p.link.isSharded = true
		l, keys := p.limit(inFlight, 10, 0), [2]string{}
		for i := range 10 {
			l.takeKey(strconv.Itoa(i), 0)
			keys[p.sent()[0].calls[0].Shard] = strconv.Itoa(i)
		}
		released, err := ratelimit.Reserve(s.Context(), l.Limiter, keys[0], 4)
		require.NoError(s, err)
		l.takeKey(keys[1], 2)
		p.fail(errCut)
		l.takeKey(keys[0], 0)
		l.takeKey(keys[1], 1)
		require.NoError(s, released.Settle(s.Context(), 0))

		p.set(func(l *link) { l.isHit = func(b *remote.Batch) bool { return b.IsTrial && b.TrialShard == 0 } })
		time.Sleep(probed)
		assert.Equal(s, map[int][]int64{1: {3}}, totals(p.sent()))
		assert.ErrorIs(s, p.flushWithin(time.Second), ratelimit.ErrUnavailable, "the other server has not had its release")
		p.mend()
		assert.Equal(s, map[int][]int64{0: {0}}, totals(p.sent()))
	})
}

func TestUnitsThatOneOutageTookAreReleasedAfterTheNext(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 10, 0)
		p.startOutage(l)
		settle := l.reserve(4)
		p.mend()
		require.EqualValues(s, 4, l.stored())
		p.startOutage(l)
		require.NoError(s, settle(0))
		p.mend()
		assert.Zero(s, l.stored())
	})
}

func TestATotalThatIsLostIsSentAgainThoughTheLastUnitWasReleasedMeanwhile(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 10, 0)
		settleEarlier := l.reserve(4)
		p.startOutage(l)
		settleLater := l.reserve(1)
		require.NoError(s, settleEarlier(0))
		p.set(func(l *link) {
			l.fault, l.isHit = errSilent, func(b *remote.Batch) bool { return !b.IsTrial && !b.OnlyIfRun }
		})
		time.Sleep(probed)
		require.False(s, p.Stats().Outage, "the total is on its way")
		require.NoError(s, settleLater(0))
		require.True(s, p.Stats().Outage)
		p.mend()
		assert.Zero(s, l.stored())
	})
}

func TestARefusedTakeAddsNothingToTheTotalInFlight(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 10, 0)
		l.reserve(6)
		require.False(s, l.take(5).Allowed)
		p.startOutage(l)
		assert.EqualValues(s, 4, l.take(0).Remaining)
		p.mend()
		assert.EqualValues(s, 6, l.stored())
	})
}

func TestAWriteBackThatTheStoreTurnsAwayIsSentAgain(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(10)
		p.startOutage(l)
		l.take(3)
		p.set(func(l *link) {
			l.fault, l.isHit = errTurnsAway, func(b *remote.Batch) bool { return !b.IsTrial && !b.OnlyIfRun }
		})
		time.Sleep(probed)
		require.Zero(s, l.stored())
		p.mend()
		assert.EqualValues(s, 3, l.stored())
	})
}

func TestALoweredEstimateEarnsNoBanInAnOutage(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewSlidingLog, 10, time.Minute, ratelimit.WithBan(time.Hour))
		p.startOutage(l)
		l.take(1)
		r, err := ratelimit.Reserve(s.Context(), l.Limiter, "k", 100)
		require.NoError(s, err)
		assert.False(s, r.Allowed)
		p.mend()
		assert.True(s, l.take(1).Allowed)
	})
}

func TestATotalInFlightThatTheStoreTurnsAwayIsSentAgain(t *testing.T) {
	for _, held := range []int64{0, 3} {
		simulate(t, func(s *simulation) {
			p := s.process()
			l := p.limit(inFlight, 10, 0)
			settle := l.reserve(4)
			p.startOutage(l)
			require.NoError(s, settle(0))
			l.take(held)
			p.set(func(l *link) {
				l.fault, l.isHit = errTurnsAway, func(b *remote.Batch) bool { return !b.IsTrial && !b.OnlyIfRun }
			})
			time.Sleep(probed)
			p.mend()
			assert.Equal(s, held, l.stored())
			time.Sleep(time.Minute)
			assert.Equal(s, held, l.stored())
		})
	}
}

// The other process charges later, but its units are ahead of the write-back. Its refund lets those drain sooner.
func TestATokenBucketDoesNotRefundAWriteBackThatAnotherProcessLetDrain(t *testing.T) {
	for _, isOpen := range []bool{false, true} {
		simulate(t, func(s *simulation) {
			p := s.process()
			l := p.limit(ratelimit.NewTokenBucket, 100, 100*time.Minute)
			other := l.elsewhere()
			meanwhile := func() {
				time.Sleep(ms)
				settleOther := other.reserve(50)
				p.mend()
				require.NoError(s, settleOther(0))
				time.Sleep(10 * time.Minute)
				require.True(s, other.take(100).Allowed)
			}
			p.startOutage(l)
			if isOpen {
				limittest.Handle(func(ctx context.Context) {
					meanwhile()
					require.NoError(s, ratelimit.Settle(ctx, 0))
				}, limittest.Estimating(limittest.Rule(l.Limiter, "k", 5)))
			} else {
				settle := l.reserve(5)
				meanwhile()
				require.NoError(s, settle(0))
			}
			assert.EqualValues(s, 100, l.stored(), "the refund must not come off a newer charge")
		})
	}
}

// The reference is a list of charges that drains from its front, at one unit a minute. A refund can be smaller
// only if the other process refunds too.
func TestATokenBucketRefundsWhatIsLeftOfEachWriteBack(t *testing.T) {
	type charge struct {
		left   int64
		settle func(int64) error
	}
	for seed := range uint64(50) {
		simulate(t, func(s *simulation) {
			p, other, random := s.process(), s.process(), rand.New(rand.NewPCG(seed, 0))
			l, elsewhere := p.limit(ratelimit.NewTokenBucket, 1000, 1000*time.Minute), other.limit(ratelimit.NewTokenBucket, 1000, 1000*time.Minute)
			reserve := func(l limit) *charge {
				time.Sleep(ms)
				units := 1 + random.Int64N(9)
				return &charge{units, l.reserve(units)}
			}
			var bucket, unsettled []*charge
			bothRefund := seed%2 == 0
			for range 3 {
				p.startOutage(l)
				late := []*charge{reserve(l), reserve(l), reserve(l)}
				added := append([]*charge{reserve(elsewhere), reserve(elsewhere)}, late...)
				p.mend()
				added = append(added, reserve(elsewhere))
				bucket = append(bucket, added...)
				if !bothRefund {
					added = late
				}
				unsettled = append(unsettled, added...)
				for range 3 {
					minutes := random.Int64N(6)
					time.Sleep(time.Duration(minutes) * time.Minute)
					for _, c := range bucket {
						drained := min(c.left, minutes)
						c.left, minutes = c.left-drained, minutes-drained
					}
					i := random.IntN(len(unsettled))
					require.NoError(s, unsettled[i].settle(0))
					unsettled[i].left = 0
					unsettled = slices.Delete(unsettled, i, i+1)
					want := int64(0)
					for _, c := range bucket {
						want += c.left
					}
					if bothRefund {
						require.GreaterOrEqual(s, l.stored(), want, "seed %d", seed)
					} else {
						require.Equal(s, want, l.stored(), "seed %d", seed)
					}
				}
			}
		})
	}
}
