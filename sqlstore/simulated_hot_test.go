package sqlstore

import (
	"net/http"
	"slices"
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

// This file tests hot keys: prepaid units and repeated refusals.

const (
	large = 1_000_000
	// stale is how long a process may act on what the store has said of a hot key.
	stale = 100 * ms
)

// prepayable are the algorithms whose units can be prepaid.
var prepayable = map[string]constructor{
	"bucket": ratelimit.NewTokenBucket, "window": ratelimit.NewFixedWindow,
	"log": ratelimit.NewSlidingLog, "counter": ratelimit.NewSlidingCounter,
}

// hammer makes n calls, ten in a millisecond at most. It returns how many had to wait for the store.
func hammer(n int, call func()) (waited int) {
	for range n {
		start := time.Now()
		call()
		if time.Since(start) > 0 {
			waited++
		}
		time.Sleep(ms / 10)
	}
	return waited
}

func (l limit) hammer(n int) (waited int) { return hammer(n, func() { l.take(1) }) }

// isLocal reports whether a call is answered without a round trip.
func (l limit) isLocal(cost int64) bool { return hammer(1, func() { l.take(cost) }) == 0 }

// grants returns the ops with which a process has prepaid.
func grants(trips []trip) (ops []remote.Op) {
	for _, t := range trips {
		for _, call := range t.calls {
			if call.Verb == remote.Take && call.Ops[0].IsLenient {
				ops = append(ops, call.Ops[0])
			}
		}
	}
	return ops
}

func TestAHotKeyIsExactAndSeldomWaits(t *testing.T) {
	for name, construct := range prepayable {
		for _, cost := range []int64{1, 3} {
			simulateAs(t, name, func(s *simulation) {
				p := s.process(withHotKeys)
				l, used := p.limit(construct, large, year), int64(0)
				waited := hammer(2000, func() {
					d := l.take(cost)
					used += cost
					require.True(s, d.Allowed)
					require.EqualValues(s, large, d.Limit)
					require.InDelta(s, large-used, d.Remaining, 2, "a bucket's grants also pay for its refill")
					require.Greater(s, d.ResetAfter, time.Second)
				})
				assert.LessOrEqual(s, waited, 25, "the first 15 calls find it hot, and the first grants are small")
				assert.Less(s, len(p.sent()), 60)
				time.Sleep(stale)
				assert.Equal(s, used, l.stored(), "what was not used has gone back")
				assert.False(s, l.isLocal(cost))
			})
		}
	}
}

func TestAKeyIsHotOnlyWhileItIsBusy(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(withHotKeys)
		l := p.hourly(large)
		everySoOften := func(n int, gap time.Duration) []remote.Op {
			p.sent()
			for range n {
				l.take(1)
				time.Sleep(gap)
			}
			return grants(p.sent())
		}
		assert.Empty(s, everySoOften(100, 6*ms), "15 calls in 100 ms are too few")
		time.Sleep(time.Second - 700*ms)
		assert.Empty(s, everySoOften(15, 0))
		assert.Len(s, everySoOften(1, 0), 1)
		everySoOften(10, 30*ms)
		assert.Empty(s, everySoOften(20, 30*ms), "it has cooled down")
		assert.NotEmpty(s, everySoOften(100, 0))
		time.Sleep(3 * stale)
		assert.Empty(s, everySoOften(7, 0), "calls before a pause do not count")
	})
}

func TestWhatIsNeverPrepaid(t *testing.T) {
	for name, call := range map[string]func(*process) func(){
		"a calendar quota": func(p *process) func() { return taking(p.limit(daily, large, 0), 1) },
		"units in flight":  func(p *process) func() { return taking(p.limit(inFlight, large, 0), 1) },
		"a leaky bucket":   func(p *process) func() { return taking(p.limit(limittest.Algorithms["leaky bucket"], large, year), 1) },
		"a look":           func(p *process) func() { return taking(p.hourly(large), 0) },
		"a small limit":    func(p *process) func() { return taking(p.hourly(4095), 1) },
		"an injected clock": func(p *process) func() {
			return taking(p.hourly(large, ratelimit.WithClock(ratelimittest.NewClock(limittest.Start))), 1)
		},
		"the last units of a limit": func(p *process) func() {
			l := p.hourly(large)
			l.take(large - 140)
			return taking(l, 1)
		},
		"a reservation": func(p *process) func() {
			l := p.hourly(large)
			return func() { l.reserve(1) }
		},
		"a limit that has been refunded by a bare receipt": func(p *process) func() {
			l := p.hourly(large)
			require.NoError(p, l.Adjust(p.Context(), "k", l.take(1).Receipt, -1))
			return taking(l, 1)
		},
		"two rules on one count": func(p *process) func() {
			rule := limittest.Rule(p.hourly(large).Limiter, "k", 1)
			return func() { serve(doNothing, rule, rule) }
		},
	} {
		simulateAs(t, name, func(s *simulation) {
			assert.Equal(s, 80, hammer(80, call(s.process(withHotKeys))))
		})
	}
}

func taking(l limit, cost int64) func() { return func() { l.take(cost) } }

func TestAGrantIsASmallShareOfTheLimit(t *testing.T) {
	for name, c := range map[string]struct {
		quota, used, most int64
		window            time.Duration
	}{
		"of the whole":      {102_400, 0, 100, time.Hour},
		"of what remains":   {large, large - 3200, 100, time.Hour},
		"of a short window": {20_000, 0, 200, time.Second},
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process(withHotKeys)
			l := p.limit(ratelimit.NewFixedWindow, c.quota, c.window)
			l.take(c.used)
			l.hammer(1500)
			largest := slices.MaxFunc(grants(p.sent()), func(a, b remote.Op) int { return int(a.Cost - b.Cost) })
			assert.LessOrEqual(s, largest.Cost, c.most)
			assert.Greater(s, largest.Cost, c.most*3/4)
		})
	}
}

func TestAFleetSpendsAllOfAHotQuotaAndNoMore(t *testing.T) {
	for name, construct := range prepayable {
		simulateAs(t, name, func(s *simulation) {
			const left = 900
			var admitted [3]int64
			for i := range admitted {
				l := s.process(withHotKeys).limit(construct, large, year)
				if i == 0 {
					l.take(large - left)
				}
				s.wg.Go(func() {
					hammer(600, func() {
						if l.take(1).Allowed {
							admitted[i]++
						}
					})
					time.Sleep(stale)
					for l.take(1).Allowed {
						admitted[i]++
					}
				})
			}
			s.wg.Wait()
			assert.EqualValues(s, left, admitted[0]+admitted[1]+admitted[2])
		})
	}
}

func TestAPrepaidUnitIsUsedInTheWindowThatPaidForIt(t *testing.T) {
	for name, construct := range map[string]constructor{"window": ratelimit.NewFixedWindow, "counter": ratelimit.NewSlidingCounter} {
		simulateAs(t, name, func(s *simulation) {
			s.lead = time.Minute - 50*ms
			l, start := s.process(withHotKeys).limit(construct, large, time.Minute), time.Now()
			l.hammer(200)
			require.True(s, l.isLocal(1))
			time.Sleep(50*ms - time.Since(start))
			assert.False(s, l.isLocal(1))
		})
	}
}

func TestALogCountsAPrepaidUnitForAWholeWindowAfterItsUse(t *testing.T) {
	simulate(t, func(s *simulation) {
		l := s.process(withHotKeys).limit(ratelimit.NewSlidingLog, large, time.Second)
		l.hammer(20)
		time.Sleep(30 * ms)
		require.True(s, l.isLocal(1))
		time.Sleep(time.Second - 2*ms)
		assert.Positive(s, l.stored())
	})
}

func TestAHotKeyIsNotServedFromAnotherSizesGrant(t *testing.T) {
	simulate(t, func(s *simulation) {
		l := s.process(withHotKeys).hourly(large)
		l.hammer(100)
		for quota, fits := range map[int64]bool{50: false, 2 * large: true} {
			resized, err := ratelimit.Resize(l.Limiter, quota)
			require.NoError(s, err)
			other := limit{Limiter: resized, t: s.T}
			assert.Equal(s, 1, hammer(1, func() { assert.Equal(s, fits, other.take(1).Allowed) }))
			assert.True(s, l.isLocal(1))
		}
	})
}

func TestAHotKeyLeavesTheHeadroom(t *testing.T) {
	simulate(t, func(s *simulation) {
		l := s.process(withHotKeys).hourly(large)
		rule := limittest.Rule(l.Limiter, "k", 1)
		rule.Headroom = 50
		l.take(large/2 - 5000)
		for range 30 {
			limittest.Serve(s.Context(), rule)
		}
		assert.Zero(s, hammer(1, func() {
			_, events := limittest.Serve(s.Context(), rule)
			assert.EqualValues(s, large/2, events[0].Decision.Limit)
			assert.EqualValues(s, 5000-31, events[0].Decision.Remaining)
		}))
		l.hammer(5000 - 31)
		assert.Equal(s, http.StatusTooManyRequests, serve(doNothing, rule))
	})
}

func TestARefusedRequestGivesItsPrepaidUnitBack(t *testing.T) {
	for _, isShared := range []bool{true, false} {
		simulate(t, func(s *simulation) {
			p := s.process(withHotKeys)
			site, user := p.hourly(large), p.limit(daily, 30, 0)
			if !isShared {
				user = s.process().limit(daily, 30, 0)
			}
			site.hammer(100)
			hammer(60, func() { serve(doNothing, limittest.Rule(site.Limiter, "k", 1), limittest.Rule(user.Limiter, "k", 1)) })
			assert.EqualValues(s, large-131, site.take(1).Remaining)
			require.NoError(s, p.flushWithin(10*ms))
			assert.EqualValues(s, 131, site.stored())
		})
	}
}

func TestAGrantStaysOpenForARequestThatIsNotDecidedYet(t *testing.T) {
	for roundTrip, want := range map[time.Duration]int64{2 * stale: 100, 8 * time.Second: 101} {
		simulate(t, func(s *simulation) {
			site := s.process(withHotKeys).hourly(large)
			far := s.process(func(c *remote.Config) { c.Timeout = time.Minute })
			far.link.roundTrip = roundTrip
			site.hammer(100)
			s.meanwhile(func() {
				serve(doNothing, limittest.Rule(site.Limiter, "k", 1), limittest.Rule(far.limit(daily, 0, 0).Limiter, "k", 1))
			})
			time.Sleep(min(roundTrip+2*ms, 6*time.Second))
			assert.Equal(s, want, site.stored(), "after 5 s the unit counts as used")
			s.wg.Wait()
		})
	}
}

func TestARequestThatIsRefusedAfterItsGrantHasEndedGivesItsUnitBack(t *testing.T) {
	for name, construct := range prepayable {
		simulateAs(t, name, func(s *simulation) {
			site := s.process(withHotKeys).limit(construct, large, year)
			far := s.process(func(c *remote.Config) { c.Timeout = time.Minute })
			far.link.roundTrip = 8 * time.Second
			site.hammer(100)
			serve(doNothing, limittest.Rule(site.Limiter, "k", 1), limittest.Rule(far.limit(daily, 0, 0).Limiter, "k", 1))
			time.Sleep(time.Second)
			assert.EqualValues(s, 100, site.stored())
		})
	}
}

func TestAResetOrABanEndsPrepaidUnits(t *testing.T) {
	simulateAs(t, "a reset", func(s *simulation) {
		l := s.process(withHotKeys).hourly(large)
		for _, calls := range []int{16, 100} { // After 16, the first grant is still on its way.
			l.hammer(calls)
			require.NoError(s, l.Reset(s.Context(), "k"))
			l.hammer(5)
			time.Sleep(time.Second)
			assert.EqualValues(s, 5, l.stored())
			require.NoError(s, l.Reset(s.Context(), "k"))
		}
	})
	simulateAs(t, "a ban", func(s *simulation) {
		l := s.process(withHotKeys).hourly(large, ratelimit.WithBan(2*time.Hour))
		l.hammer(100)
		assert.Equal(s, 2*time.Hour, l.take(large).RetryAfter)
		assert.False(s, l.take(1).Allowed)
	})
	simulateAs(t, "but not a refusal without a ban", func(s *simulation) {
		l := s.process(withHotKeys).hourly(large)
		l.hammer(100)
		assert.False(s, l.take(large).Allowed)
		assert.True(s, l.isLocal(1))
	})
}

func TestAHotKeyIsCountedExactlyThroughAnOutage(t *testing.T) {
	for name, construct := range prepayable {
		for _, fault := range []error{errCut, errSilent, errReplyLost} {
			simulateAs(t, name, func(s *simulation) {
				p := s.process(withHotKeys)
				l := p.limit(construct, large, year)
				l.hammer(100)
				p.fail(fault)
				l.hammer(600)
				p.mend()
				assert.Less(s, l.hammer(300), 30, "it is prepaid again")
				require.NoError(s, p.flushWithin(time.Second))
				assert.EqualValues(s, 1000, l.stored())
			})
		}
	}
}

func TestAStoreThatIsTooFarIsSeldomAskedForGrants(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process(withHotKeys)
		p.link.roundTrip = stale
		l := p.hourly(large)
		for range 400 {
			s.wg.Go(taking(l, 1))
			time.Sleep(5 * ms)
		}
		s.wg.Wait()
		assert.LessOrEqual(s, len(grants(p.sent())), 10, "each round trip is followed by a pause")
		require.NoError(s, p.flushWithin(time.Second))
		assert.EqualValues(s, 400, l.stored())
	})
}

// refusing returns a spent limit whose refusal the process has just begun to repeat.
func refusing(s *simulation, window time.Duration) (l limit, settle func(int64) error) {
	l = s.process(withHotKeys).limit(ratelimit.NewFixedWindow, 10, window)
	settle = l.reserve(10)
	assert.Equal(s, 14+64, l.hammer(14+64), "a short burst gets exact answers")
	return l, settle
}

func TestARepeatedRefusalIsExactAndShort(t *testing.T) {
	simulateAs(t, "it counts down", func(s *simulation) {
		end := time.Now().Add(time.Hour)
		l, _ := refusing(s, time.Hour)
		time.Sleep(50 * ms)
		assert.Zero(s, hammer(1, func() {
			d := l.take(1)
			assert.Equal(s, time.Until(end)+ms/2, d.RetryAfter)
			assert.Equal(s, d.RetryAfter, d.ResetAfter)
		}))
		time.Sleep(49 * ms)
		assert.False(s, l.isLocal(1))
	})
	simulateAs(t, "it ends with its wait", func(s *simulation) {
		l, _ := refusing(s, 120*ms)
		time.Sleep(l.take(1).RetryAfter)
		assert.True(s, l.take(1).Allowed)
	})
	simulateAs(t, "never stays never", func(s *simulation) {
		l := s.process(withHotKeys).hourly(0)
		assert.Less(s, hammer(200, func() { assert.Equal(s, ratelimit.Never, l.take(1).RetryAfter) }), 100)
	})
	simulateAs(t, "it is only for the same question", func(s *simulation) {
		l, _ := refusing(s, time.Hour)
		assert.False(s, l.isLocal(0))
		assert.True(s, l.isLocal(1))
		larger, err := ratelimit.Resize(l.Limiter, 11)
		require.NoError(s, err)
		assert.True(s, limit{Limiter: larger, t: s.T}.take(1).Allowed)
		rule := limittest.Rule(l.Limiter, "k", 1)
		rule.Headroom = 100
		assert.Equal(s, 1, hammer(1, func() { serve(doNothing, rule) }))
		l.take(1)
		assert.Equal(s, ratelimit.Never, l.take(11).RetryAfter)
	})
	simulateAs(t, "a refund ends it", func(s *simulation) {
		l, settle := refusing(s, time.Hour)
		require.NoError(s, settle(9))
		assert.True(s, l.take(1).Allowed)
	})
	simulateAs(t, "a reset ends it", func(s *simulation) {
		l, _ := refusing(s, time.Hour)
		require.NoError(s, l.Reset(s.Context(), "k"))
		assert.True(s, l.take(1).Allowed)
	})
	simulateAs(t, "a key that has cooled down starts over", func(s *simulation) {
		l, _ := refusing(s, time.Hour)
		time.Sleep(time.Second)
		assert.Equal(s, 64, l.hammer(70))
	})
	simulateAs(t, "it stops the request's other charges", func(s *simulation) {
		p := s.process(withHotKeys)
		spent, other := p.hourly(0), p.limit(daily, 10, 0)
		spent.hammer(100)
		serve(doNothing, limittest.Rule(spent.Limiter, "k", 1), limittest.Rule(other.Limiter, "k", 1))
		assert.Zero(s, other.stored())
	})
}

func TestARefusalThatCanEndAtAnyMomentIsNotRepeated(t *testing.T) {
	simulateAs(t, "units in flight", func(s *simulation) {
		l := s.process(withHotKeys).limit(inFlight, 1, 0)
		assert.Equal(s, 100, l.hammer(100))
	})
	simulateAs(t, "an open charge", func(s *simulation) {
		l := s.process(withHotKeys).hourly(1)
		rule := limittest.Rule(l.elsewhere().Limiter, "k", 1)
		rule.Estimate = true
		serve(func(http.ResponseWriter, *http.Request) { assert.Equal(s, 100, l.hammer(100)) }, rule)
	})
}

func TestTheStoreCountsPrepaidUnitsForAtLeastAsLongAsOthers(t *testing.T) {
	for name, construct := range map[string]constructor{"bucket": ratelimit.NewTokenBucket, "log": ratelimit.NewSlidingLog} {
		for _, gap := range []time.Duration{ms / 10, 5 * ms} {
			simulateAs(t, name, func(s *simulation) {
				const cost = 20
				quota, window, opts := int64(large), 60*ms, []ratelimit.Option(nil)
				if name == "bucket" {
					quota, window, opts = 10_000, time.Second, []ratelimit.Option{ratelimit.WithBurst(large)}
				}
				p, witness := s.process(withHotKeys), s.process()
				p.link.roundTrip, witness.link.roundTrip = 2*time.Microsecond, 0
				l, seen := p.limit(construct, quota, window, opts...), witness.limit(construct, quota, window, opts...)
				inMemory, err := construct(quota, window, opts...)
				require.NoError(s, err)
				exact := limit{Limiter: inMemory, t: s.T}
				for i := range 330 {
					if i < 300 {
						l.take(cost)
						exact.take(cost)
					}
					for _, pause := range []time.Duration{0, gap + 7*time.Microsecond} {
						time.Sleep(pause)
						require.LessOrEqual(s, seen.take(0).Remaining, exact.take(0).Remaining+1, i)
					}
				}
				assert.NotEmpty(s, grants(p.sent()))
				time.Sleep(stale)
				assert.InDelta(s, exact.take(0).Remaining, seen.take(0).Remaining, 1000, "but not much longer")
			})
		}
	}
}

func TestAPrepaidDecisionIsLikeAnyOther(t *testing.T) {
	for name, construct := range prepayable {
		simulateAs(t, name, func(s *simulation) {
			s.lead = 20 * time.Minute
			p := s.process(withHotKeys)
			l := p.limit(construct, large, year)
			l.hammer(200)
			time.Sleep(10 * ms)
			var d ratelimit.Decision
			require.Zero(s, hammer(1, func() { d = l.take(3) }))
			if name == "window" {
				assert.InDelta(s, l.elsewhere().take(0).ResetAfter, d.ResetAfter, float64(2*ms))
			}
			usage, err := ratelimit.ReadUsage(s.Context(), l.elsewhere().Limiter, "k")
			require.NoError(s, err)
			assert.Positive(s, usage.Pending, "a grant is an open charge, and so starts no ban")

			require.NoError(s, l.Adjust(s.Context(), "k", d.Receipt, -2))
			time.Sleep(5 * ms)
			assert.EqualValues(s, 201, l.stored(), "a refund by its receipt ends the grants")
		})
	}
}

func TestPrepaidUnitsAreRefundedAfterTheirGrantsHaveEnded(t *testing.T) {
	for name, construct := range prepayable {
		for _, pause := range []time.Duration{0, time.Second} {
			simulateAs(t, name, func(s *simulation) {
				l := s.process(withHotKeys).limit(construct, large, year)
				var receipts []int64
				waited := hammer(400, func() { receipts = append(receipts, l.take(3).Receipt) })
				require.Less(s, waited, 100, "most were prepaid")
				time.Sleep(pause)
				for i := len(receipts) - 1; i >= 0; i -= 25 { // They are few enough for a bucket's ledger to tell apart.
					require.NoError(s, l.Adjust(s.Context(), "k", receipts[i], -2))
				}
				time.Sleep(time.Second)
				assert.EqualValues(s, 400*3-16*2, l.stored())
			})
		}
	}
}

// The bucket refills a unit in 10 ms. The unit was prepaid in a batch, and stands behind those before it.
func TestAPrepaidUnitIsRefundedForAsLongAsItsBucketCountsIt(t *testing.T) {
	for wait, refunded := range map[time.Duration]int64{2 * time.Second: 1, 5 * time.Second: 0} {
		simulate(t, func(s *simulation) {
			l := s.process(withHotKeys).limit(ratelimit.NewTokenBucket, 100, time.Second, ratelimit.WithBurst(large))
			l.hammer(400)
			var d ratelimit.Decision
			require.Zero(s, hammer(1, func() { d = l.take(1) }))
			time.Sleep(wait)
			l.elsewhere().take(1000)
			before, start := l.stored(), time.Now()
			require.NoError(s, l.Adjust(s.Context(), "k", d.Receipt, -1))
			time.Sleep(time.Until(start.Add(time.Second)))
			assert.InDelta(s, before-100-refunded, l.stored(), 0.5)
		})
	}
}

func TestAHotKeyLearnsThatOthersHaveSpentItsQuota(t *testing.T) {
	for left, hasGrant := range map[int64]bool{0: false, 1000: false, large / 2: true} {
		simulate(t, func(s *simulation) {
			p := s.process(withHotKeys)
			l := p.hourly(large)
			l.hammer(1000)
			other := l.elsewhere()
			other.take(other.take(0).Remaining - left)
			p.sent()
			for len(grants(p.sent())) == 0 {
				l.hammer(1)
			}
			time.Sleep(2 * ms)
			assert.Equal(s, hasGrant, l.isLocal(1), "a grant is only a small share of what is left")
			assert.Less(s, l.take(1).Remaining, left+1000)
			l.hammer(10)
			if !hasGrant {
				assert.Empty(s, grants(p.sent()), "it does not ask again at once")
			}
		})
	}
}

func TestHotKeysAreIndependent(t *testing.T) {
	simulateAs(t, "of other keys and limits", func(s *simulation) {
		p := s.process(withHotKeys)
		p.link.roundTrip = 0
		l, other := p.hourly(1), p.hourly(large, ratelimit.WithName("other"))
		for i := range 60 {
			for range 90 {
				l.takeKey("spent "+strconv.Itoa(i), 1)
			}
		}
		for i := range 500 { // Some of these meet a hot key in its slot.
			require.True(s, l.takeKey(strconv.Itoa(i), 1).Allowed)
		}
		p.sent()
		other.takeKey("spent 1", 1)
		assert.Len(s, p.sent(), 1)
	})
	simulateAs(t, "of keys that were hot before", func(s *simulation) {
		p := s.process(withHotKeys)
		l := p.hourly(large)
		for i := range 200 {
			time.Sleep(time.Until(time.Now().Truncate(stale).Add(3 * stale)))
			require.Less(s, hammer(22, func() { l.takeKey(strconv.Itoa(i), 1) }), 22)
		}
	})
}
