package sqlstore

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file tests what follows a write-back: refunds of its charges, and notices of what it has crossed.

func TestAReservationOfAnOutageIsRefundedAfterIt(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 100, 24*time.Hour)
			p.startOutage(l)
			limittest.SettleAfterAnOutage(s.T, l.Limiter, l.elsewhere().Limiter, p.mend)
		})
	}
}

func TestALogRefundsEachOfManyChargesOfAnOutage(t *testing.T) {
	for seed := range uint64(20) {
		simulate(t, func(s *simulation) {
			p, random := s.process(), rand.New(rand.NewPCG(seed, 0))
			l := p.limit(ratelimit.NewSlidingLog, 10_000, time.Hour)
			other, want := l.elsewhere(), int64(0)
			var refunds []func() error
			for range 3 {
				p.startOutage(l)
				for range 50 { // The journal joins some of them.
					time.Sleep(time.Duration(random.IntN(50)) * ms)
					switch random.IntN(4) {
					case 0:
						other.take(1)
						want++
					case 1:
						receipt := l.take(5).Receipt
						refunds = append(refunds, func() error { return l.Adjust(s.Context(), "k", receipt, -4) })
						want++
					default:
						settle := l.reserve(5)
						refunds = append(refunds, func() error { return settle(2) })
						want += 2
					}
				}
				p.mend()
			}
			for i, next := range random.Perm(len(refunds)) {
				if i == len(refunds)/2 {
					p.startOutage(l)
				}
				require.NoError(s, refunds[next]())
			}
			p.mend()
			assert.Equal(s, want, l.stored(), "seed %d", seed)
		})
	}
}

func TestAdjustRefundsInAnOutageAndAfterIt(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 100, 24*time.Hour)
			p.startOutage(l)
			for range 3 {
				require.NoError(s, l.Adjust(s.Context(), "k", l.take(100).Receipt, -100))
				require.EqualValues(s, 100, l.take(0).Remaining)
			}
			p.mend()
			p.startOutage(l)
			receipt := l.take(5).Receipt
			l.elsewhere().take(20)
			p.mend()
			require.NoError(s, l.Adjust(s.Context(), "k", receipt, -4))
			assert.EqualValues(s, 21, l.stored())
		})
	}
}

func TestAdjustAllowsForTheRefundsOfAnOutage(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 10, 10*time.Hour)
		p.startOutage(l)
		first, later := l.take(5).Receipt, l.take(5).Receipt
		require.NoError(s, l.Adjust(s.Context(), "k", first, -5))
		p.mend()
		time.Sleep(5*time.Hour + time.Second)
		require.True(s, l.take(10).Allowed)
		require.NoError(s, l.Adjust(s.Context(), "k", later, -5))
		assert.EqualValues(s, 10, l.stored())
	})
}

func TestAdjustInAnOutageDoesNotReachPastAnotherServersReset(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 10, 10*time.Hour)
		receipt := l.take(10).Receipt
		require.NoError(s, l.elsewhere().Reset(s.Context(), "k"))
		l.take(0)
		p.startOutage(l)
		l.take(5)
		require.True(s, l.take(5).Allowed)
		require.NoError(s, l.Adjust(s.Context(), "k", receipt, -10))
		assert.False(s, l.take(1).Allowed)
		p.mend()
		assert.EqualValues(s, 10, l.stored())
	})
}

func TestARefundWaitsUntilItsWriteBackIsConfirmed(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 100, 24*time.Hour)
			p.startOutage(l)
			settle := l.reserve(5)
			time.Sleep(ms)
			l.elsewhere().take(20)
			isWriteBack := func(b *remote.Batch) bool { return !b.IsTrial && b.Calls[0].Verb == remote.Adjust }
			p.set(func(l *link) { l.fault, l.isHit = errReplyLost, isWriteBack })
			time.Sleep(probed)
			require.EqualValues(s, 25, l.stored())
			require.NoError(s, settle(1))
			p.mend()
			assert.EqualValues(s, 21, l.stored())
		})
	}
}

// The charge lasts for 5 s by what the process knew, but in the store it is behind 50 other units.
func TestABucketRefundsAWriteBackForAsLongAsItCounts(t *testing.T) {
	for _, construct := range []constructor{ratelimit.NewTokenBucket, limittest.Algorithms["leaky bucket"]} {
		simulate(t, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 100, 100*time.Second)
			l.elsewhere().take(50)
			p.startOutage(l)
			settle := l.reserve(5)
			time.Sleep(2 * time.Second)
			p.mend()
			time.Sleep(10 * time.Second)
			require.EqualValues(s, 50-12+3, l.stored())
			require.NoError(s, settle(0))
			assert.EqualValues(s, 50-12, l.stored())
		})
	}
}

func TestAChargeThatEndedInTheOutageIsNotRefundedFromOthers(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 100, time.Hour)
			p.startOutage(l)
			settleOld := l.reserve(5)
			time.Sleep(2 * time.Hour)
			l.elsewhere().take(20)
			settleNew := l.reserve(7)
			p.mend()
			require.NoError(s, settleOld(0))
			assert.EqualValues(s, 27, l.stored())
			require.NoError(s, settleNew(0))
			assert.EqualValues(s, 20, l.stored())
		})
	}
}

func TestABucketDoesNotRefundAChargeThatAnEarlierRefundLetDrain(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(ratelimit.NewTokenBucket, 100, 100*time.Second)
		p.startOutage(l)
		settleFirst, settleSecond := l.reserve(50), l.reserve(5)
		require.NoError(s, settleFirst(0))
		l.take(60)
		time.Sleep(10 * time.Second)
		p.mend()
		before := l.stored()
		require.NoError(s, settleSecond(0))
		assert.Equal(s, before, l.stored())
	})
}

func TestAChargeThatWasNotWrittenBackIsNotRefunded(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.hourly(100)
		l.elsewhere().take(20)
		p.startOutage(l)
		for i := range 100_000 {
			l.takeKey(strconv.Itoa(i), 1)
		}
		settle := l.reserve(5)
		p.set(func(l *link) { l.roundTrip = 0 })
		p.mend()
		require.NoError(s, settle(0))
		assert.EqualValues(s, 20, l.stored())
	})
}

// notices sends a request for each cost, and counts the events that cross 80%.
func (l limit) notices(costs ...int64) (n int) {
	for _, cost := range costs {
		_, events := limittest.Serve(l.t.Context(), limittest.Rule(l.Limiter, "k", cost))
		n += limittest.Crossings(events, 0.8)
	}
	return n
}

func TestAThresholdThatAWriteBackCrossesIsReportedLate(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(daily, 100, 0)
		p.startOutage(l)
		limittest.CrossInAWriteBack(s.T, l.Limiter, l.elsewhere().Limiter, p.mend)
	})
}

func TestAThresholdAroundAnOutageIsReportedOnce(t *testing.T) {
	cases := map[string]func(p *process, l limit) (notices int){
		"the outage has reported it": func(p *process, l limit) int {
			p.startOutage(l)
			return l.notices(15, 20, 1)
		},
		"a take whose reply is lost crosses it": func(p *process, l limit) int {
			other := l.elsewhere()
			n := other.notices(29)
			p.fail(errReplyLost)
			return n + l.notices(1) + other.notices(5)
		},
		"an estimate from before the outage becomes final": func(p *process, l limit) int {
			return limittest.Crossings(limittest.Handle(func(context.Context) {
				assert.Zero(p, l.elsewhere().notices(25))
				p.startOutage(l)
			}, limittest.Estimating(limittest.Rule(l.Limiter, "k", 10))), 0.8)
		},
		"another server has reported it, and an estimate outlives the outage": func(p *process, l limit) int {
			n := l.elsewhere().notices(31)
			p.startOutage(l)
			return n + limittest.Crossings(limittest.Handle(func(context.Context) {
				p.mend()
			}, limittest.Estimating(limittest.Rule(l.Limiter, "k", 10))), 0.8)
		},
		"the write-back was in the last period": func(p *process, l limit) int {
			l.elsewhere().take(25)
			time.Sleep(24*time.Hour - time.Second)
			p.startOutage(l)
			assert.Zero(p, l.notices(10))
			p.mend()
			time.Sleep(time.Second)
			return l.elsewhere().notices(85)
		},
	}
	for name, run := range cases {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(daily, 100, 0)
			require.Zero(s, l.notices(50))
			n := run(p, l)
			p.mend()
			assert.Equal(s, 1, n+l.notices(1, 1))
		})
	}
}
