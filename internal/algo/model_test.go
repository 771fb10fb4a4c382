package algo_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// model is an algorithm as its definition reads: it keeps every charge, works in fractions, and
// finds waits by search. Times are nanoseconds since the epoch.
type model struct {
	algorithm     string
	quota, window int64
	charges       []*modelCharge
}

type modelCharge struct{ at, units int64 }

// unitsIn returns what was charged from start to before end.
func (m *model) unitsIn(start, end int64) *big.Rat {
	sum := int64(0)
	for _, c := range m.charges {
		if start <= c.at && c.at < end {
			sum += c.units
		}
	}
	return big.NewRat(sum, 1)
}

func (m *model) usage(now int64) *big.Rat {
	start := now - now%m.window
	switch m.algorithm {
	case "fixed window":
		return m.unitsIn(start, now+1)
	case "sliding log":
		return m.unitsIn(now-m.window+1, now+1)
	case "sliding counter":
		previous := m.unitsIn(start-m.window, start)
		previous.Mul(previous, big.NewRat(start+m.window-now, m.window))
		return previous.Add(previous, m.unitsIn(start, now+1))
	}
	// A bucket holds the most that any stretch of time up to now has added beyond its refill.
	level := new(big.Rat)
	for _, c := range m.charges {
		refill := new(big.Rat).Mul(big.NewRat(now-c.at, m.window), big.NewRat(m.quota, 1))
		if excess := refill.Sub(m.unitsIn(c.at, now+1), refill); excess.Cmp(level) > 0 {
			level = excess
		}
	}
	return level
}

func (m *model) within(now, level int64) bool { return m.usage(now).Cmp(big.NewRat(level, 1)) <= 0 }

// least returns the smallest n from 0 to most that satisfies holds.
func least(most int64, holds func(int64) bool) int64 {
	low := int64(0)
	for low < most {
		if middle := low + (most-low)/2; holds(middle) {
			most = middle
		} else {
			low = middle + 1
		}
	}
	return low
}

func (m *model) until(now, level int64) time.Duration {
	return time.Duration(least(2*m.window, func(wait int64) bool { return m.within(now+wait, level) }))
}

func (m *model) fits(now, cost int64) bool { return cost <= m.quota && m.within(now, m.quota-cost) }

func (m *model) charge(now, cost int64) *modelCharge {
	if m.within(now, 0) {
		m.charges = nil
	}
	m.charges = append(m.charges, &modelCharge{now, cost})
	return m.charges[len(m.charges)-1]
}

func (m *model) take(now, cost int64) (d ratelimit.Decision, charge *modelCharge) {
	d = ratelimit.Decision{Limit: m.quota, Allowed: m.fits(now, cost)}
	if d.Allowed {
		if m.algorithm == "leaky bucket" && cost > 0 {
			d.Delay = m.until(now, 0)
		}
		charge = m.charge(now, cost)
	}
	d.Remaining = m.quota - least(m.quota, func(units int64) bool { return m.within(now, units) })
	switch {
	case cost > m.quota:
		d.RetryAfter, d.ResetAfter = ratelimit.Never, ratelimit.Never
	case !d.Allowed:
		d.RetryAfter = m.until(now, m.quota-cost)
		d.ResetAfter = d.RetryAfter
	case d.Remaining == 0:
		d.ResetAfter = m.until(now, m.quota-1)
	default:
		d.ResetAfter = m.until(now, 0)
	}
	return d, charge
}

func TestLawsAndCasesInMemory(t *testing.T) { limittest.Memory.Run(t) }

func TestAlgorithmsAgreeWithTheirModels(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		for seed := range uint64(12) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) { followModel(t, name, construct, seed) })
		}
	}
}

func followModel(t *testing.T, name string, construct limittest.Constructor, seed uint64) {
	random, clock, ctx := rand.New(rand.NewPCG(seed, 7)), ratelimittest.NewClock(limittest.Start), t.Context()
	m := &model{algorithm: name, quota: []int64{1, 4, 17, 1e12}[seed%4], window: []int64{5, 1_000_000_007, 366 * 86400e9}[seed%3]}
	l, err := construct(m.quota, time.Duration(m.window), ratelimit.WithClock(clock))
	require.NoError(t, err)
	gateModel := &model{algorithm: "sliding log", quota: 2, window: m.window}
	gate, err := ratelimit.NewSlidingLog(2, time.Duration(m.window), ratelimit.WithClock(clock))
	require.NoError(t, err)

	// The last reservation is settled to what a charge of the real cost would have left.
	var last *ratelimit.Reservation
	var lastCharge *modelCharge
	for step := range 120 {
		if random.IntN(2) == 0 {
			clock.Advance(time.Duration(random.Int64N(m.window/2 + 2)))
		}
		now, cost := clock.Now().UnixNano(), random.Int64N(m.quota+2)
		switch action := random.IntN(20); {
		case action == 0:
			require.NoError(t, l.Reset(ctx, "k"))
			m.charges, lastCharge = nil, nil
		case action < 5 && lastCharge != nil:
			if lastCharge.at == now && cost <= m.quota && m.fits(now, max(cost-lastCharge.units, 0)) {
				lastCharge.units = cost
			} else {
				lastCharge.units = random.Int64N(lastCharge.units + 1)
			}
			require.NoError(t, last.Settle(ctx, lastCharge.units))
			lastCharge = nil
		case action < 9 && (name != "leaky bucket" || m.within(now, 0)):
			w, _ := limittest.Serve(ctx, limittest.Rule(l, "k", cost), limittest.Rule(gate, "k", 1))
			both := m.fits(now, cost) && gateModel.fits(now, 1)
			require.Equal(t, both, w.Code == http.StatusOK, "step %d", step)
			if both {
				m.charge(now, cost)
				gateModel.charge(now, 1)
				lastCharge = nil
			}
		default:
			r, err := ratelimit.Reserve(ctx, l, "k", cost)
			require.NoError(t, err)
			want, charge := m.take(now, min(cost, m.quota)) // An estimate is capped.
			want.Receipt = r.Receipt
			require.Equal(t, want, r.Decision, "step %d, cost %d", step, cost)
			if r.Allowed {
				last, lastCharge = r, charge
			}
		}
	}
}

func TestTokenBucketAgreesWithXTimeRate(t *testing.T) {
	for seed := range uint64(20) {
		random, clock := rand.New(rand.NewPCG(seed, 9)), ratelimittest.NewClock(limittest.Start)
		// Eighths of a second and of a token are exact in floats.
		perSecond, burst := 1+random.IntN(9), 1+random.IntN(20)
		oracle := rate.NewLimiter(rate.Limit(perSecond), burst)
		l, err := ratelimit.NewTokenBucket(int64(perSecond), time.Second, ratelimit.WithBurst(int64(burst)), ratelimit.WithClock(clock))
		require.NoError(t, err)
		for step := range 500 {
			clock.Advance(time.Duration(random.IntN(6)) * time.Second / 8)
			cost := random.IntN(burst/2 + 2)
			d, err := l.Take(t.Context(), "k", int64(cost))
			require.NoError(t, err)
			require.Equal(t, oracle.AllowN(clock.Now(), cost), d.Allowed, "seed %d, step %d", seed, step)
			require.Equal(t, int64(oracle.TokensAt(clock.Now())), d.Remaining, "seed %d, step %d", seed, step)
		}
	}
}
