package limittest

// This file tests refunds that have only the Receipt of a Decision to go by.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// charge takes cost, which must fit, and returns a function that refunds units of it with Adjust.
func (f *fixture) charge(l ratelimit.Limiter, cost int64) (refund func(units int64)) {
	f.Helper()
	d := f.take(l, cost)
	require.True(f, d.Allowed)
	return func(units int64) { require.NoError(f, l.Adjust(f.Context(), "k", d.Receipt, -units)) }
}

func (f *fixture) left(l ratelimit.Limiter) int { return int(f.take(l, 0).Remaining) }

func (f *fixture) reset(l ratelimit.Limiter) { require.NoError(f, l.Reset(f.Context(), "k")) }

var receiptCases = map[string]func(*fixture){
	"Adjust gives nothing for units that an earlier refund has let the bucket refill": func(f *fixture) {
		l := f.limiter(token, 10, 10*second)
		first, later := f.charge(l, 5), f.charge(l, 5)
		first(5)
		f.at(5 * second)
		f.charge(l, 10)
		later(5)
		assert.Zero(f, f.left(l))
	},
	"Adjust gives nothing for refilled units after the clock has gone far back": func(f *fixture) {
		l := f.limiter(token, 10, 10*second)
		f.at(day)
		beforeStep := f.charge(l, 5)
		f.charge(l, 1)
		beforeStep(5)
		f.at(0)
		first, later := f.charge(l, 4), f.charge(l, 5)
		first(4)
		f.at(6 * second)
		f.charge(l, 10)
		later(5)
		assert.Zero(f, f.left(l))
	},
	"Adjust in parts gives no more than a bucket still counts": func(f *fixture) {
		for _, construct := range []Constructor{token, leaky} {
			f.at(0)
			l := f.limiter(construct, 10, 10*second, burst(10))
			refund := f.charge(l, 10)
			f.at(8 * second)
			refund(2)
			f.charge(l, 2)
			refund(2)
			assert.Equal(f, 8, f.left(l))
		}
	},
	"Adjust refunds a bucket in full in any order": func(f *fixture) {
		l, random := f.limiter(token, 7, 3*second), rand.New(rand.NewPCG(1, 1))
		for round := range 20 {
			f.clock.Advance(minute + f.tick*time.Duration(round))
			var refunds []func(int64)
			for range 30 {
				if len(refunds) < 7 && (len(refunds) == 0 || random.IntN(5) < 3) {
					refunds = append(refunds, f.charge(l, 1))
					continue
				}
				i := random.IntN(len(refunds))
				refunds[i](1)
				refunds = slices.Delete(refunds, i, i+1)
				require.Equal(f, 7-len(refunds), f.left(l), "round %d", round)
			}
		}
	},
	"a busy bucket keeps refunding in full, but nothing from before a reset": func(f *fixture) {
		f.clock.Advance(123 * f.tick)
		l, random := f.limiter(token, 100, hour), rand.New(rand.NewPCG(2, 2))
		beforeReset := f.charge(l, 40)
		f.reset(l)
		f.charge(l, 30)
		var running []func(int64)
		for range 700 {
			if running = append(running, f.charge(l, 1)); len(running) > 8 {
				i := random.IntN(len(running))
				running[i](1)
				running = slices.Delete(running, i, i+1)
			}
		}
		assert.Equal(f, 62, f.left(l))
		beforeReset(40)
		assert.Equal(f, 62, f.left(l))
	},
	"a bucket refunds nearly all while far more charges overlap than its ledger tells apart": func(f *fixture) {
		for name, charge := range map[string]func(ratelimit.Limiter) (refund func()){
			"Reserve": func(l ratelimit.Limiter) func() { settle := f.reserve(l, 1); return func() { settle(0) } },
			"Adjust":  func(l ratelimit.Limiter) func() { refund := f.charge(l, 1); return func() { refund(1) } },
		} {
			f.clock.Advance(day)
			l, random := f.limiter(token, 1000, 1000*second), rand.New(rand.NewPCG(3, 3))
			var running []func()
			for range 1200 {
				f.clock.Advance(20 * time.Millisecond)
				if running = append(running, charge(l)); len(running) > 300 {
					i := random.IntN(len(running))
					running[i]()
					running = slices.Delete(running, i, i+1)
				}
			}
			for _, refund := range running {
				refund()
			}
			assert.Equal(f, 976, f.left(l), "%s: exact refunds would leave 1,000, and the stores must agree on what is lost", name)
		}
	},
	"a window that has run out of marks refunds nothing from before a reset": func(f *fixture) {
		l := f.limiter(ratelimit.NewFixedWindow, 5, minute)
		var refund func(int64)
		for range 502 {
			refund = f.charge(l, 5)
			f.reset(l)
		}
		f.charge(l, 5)
		refund(5)
		assert.Zero(f, f.left(l))
	},
	"a refund leaves out what a faster plan has refilled": func(f *fixture) {
		slow := f.limiter(token, 10, hour)
		fast := f.resize(slow, 1000)
		for pause, want := range map[time.Duration]int{0: 10, 18 * second: 5, minute: 0} {
			leftAfter := func(refund func(int64), n int64) int {
				f.charge(fast, 1)
				f.clock.Advance(pause)
				f.charge(fast, int64(f.left(fast)))
				refund(n)
				defer f.clock.Advance(day)
				return f.left(fast)
			}
			assert.Equal(f, want, leftAfter(f.reserve(slow, 10), 0), "after %v", pause)
			assert.Equal(f, want, leftAfter(f.charge(slow, 10), 10), "after %v", pause)
		}
	},
	"a refund gives nothing for what a faster plan has refilled, after a slower one has followed": func(f *fixture) {
		slow := f.limiter(token, 10, hour, burst(11))
		fast := f.resize(slow, 1000, burst(11))
		settle := f.reserve(slow, 5)
		refund := f.charge(slow, 5)
		f.charge(fast, 1)
		f.clock.Advance(minute)
		f.charge(fast, 1)
		f.charge(slow, 10)
		settle(0)
		refund(5)
		assert.Zero(f, f.left(slow))
	},
	"Adjust refunds in full whichever plans have charged since, and under either plan": func(f *fixture) {
		slow := f.limiter(token, 70, hour, burst(100))
		plans := map[rune]ratelimit.Limiter{'s': slow, 'f': f.resize(slow, 1100, burst(100))}
		for _, charges := range []string{"ff", "fs", "sf", "fsf", "sfs", "sfsfs"} {
			for name, refunding := range plans {
				f.clock.Advance(day)
				first := f.take(plans[rune(charges[0])], 50)
				for _, later := range charges[1:] {
					f.charge(plans[later], 10)
				}
				require.NoError(f, refunding.Adjust(f.Context(), "k", first.Receipt, -50))
				assert.Equal(f, 110-10*len(charges), f.left(slow), "%s, refunded under %c", charges, name)
			}
		}
	},
	"a reservation outlasts more changes of plan than a ledger holds": func(f *fixture) {
		slow := f.limiter(token, 1, second, burst(200))
		fast := f.resize(slow, 2, burst(200))
		settle := f.reserve(slow, 100)
		for range 20 {
			f.charge(fast, 1)
			f.charge(slow, 1)
		}
		f.clock.Advance(10 * second)
		settle(0)
		assert.Equal(f, 150, f.left(slow), "the refund leaves out the 20 units that the faster plan could have refilled")
	},
	"Adjust on a faster plan than the charge's leaves what the other charges count on that plan": func(f *fixture) {
		slow := f.limiter(token, 10, hour)
		fast := f.resize(slow, 100, burst(10))
		for pause, want := range map[time.Duration]int{0: 4, 108 * second: 6, 4 * minute: 10} {
			f.clock.Advance(day)
			first := f.take(slow, 4)
			f.charge(slow, 6)
			f.clock.Advance(pause)
			require.NoError(f, fast.Adjust(f.Context(), "k", first.Receipt, -4))
			assert.Equal(f, want, f.left(fast), "after %v", pause)
		}
	},
	"a refund gives nothing once the bucket has been empty, though a slower plan has followed": func(f *fixture) {
		slow := f.limiter(token, 100, 100*second)
		fast := f.resize(slow, 1000)
		settle := f.reserve(slow, 100)
		f.charge(fast, 1)
		f.at(11 * second)
		f.charge(slow, 100)
		settle(0)
		assert.Zero(f, f.left(slow))

		f.at(day)
		slower := f.resize(slow, 50)
		f.charge(slow, 2)(1)
		first, later := f.charge(slow, 49), f.take(slow, 50)
		first(49)
		f.at(day + 51*second)
		f.charge(slower, 25)(1)
		f.charge(slower, 26)
		require.NoError(f, slower.Adjust(f.Context(), "k", later.Receipt, -50))
		assert.Zero(f, f.left(slower))
	},
	"refunding a charge of a faster plan does not bring that plan back": func(f *fixture) {
		fast := f.limiter(token, 1000, 100*second)
		slow := f.resize(fast, 100)
		for pause, want := range map[time.Duration]int{9 * second: 10, 50 * second: 50} {
			f.clock.Advance(day)
			settle := f.reserve(fast, 10)
			f.charge(slow, 90)
			f.clock.Advance(pause)
			settle(0)
			assert.Equal(f, want, f.left(slow))
			f.clock.Advance(second)
			assert.Equal(f, want+1, f.left(slow))
		}
	},
	"an overrun is charged in full under its own plan, and paid off at that rate": func(f *fixture) {
		slow := f.limiter(token, 100, 100*second)
		fast := f.resize(slow, 1000)
		beforeUpgrade := f.take(slow, 100)
		f.at(90 * second)
		require.NoError(f, fast.Adjust(f.Context(), "k", beforeUpgrade.Receipt, 800))
		assert.Equal(f, 200, f.left(fast))

		f.at(day)
		settle := f.reserve(fast, 10)
		f.charge(slow, 1)
		settle(1098)
		assert.Equal(f, 100*second, f.take(slow, 1).RetryAfter)
	},
	"a log's debt reads the same under a larger plan, and after a refund there": func(f *fixture) {
		l := f.limiter(ratelimit.NewSlidingLog, 50, 100*second)
		larger := f.resize(l, 100)
		first, second := f.take(l, 1), f.take(l, 2)
		require.NoError(f, l.Adjust(f.Context(), "k", first.Receipt, 60))
		f.clock.Advance(72 * time.Second)
		require.NoError(f, l.Adjust(f.Context(), "k", first.Receipt, 87))
		assert.EqualValues(f, 150, f.usageOf(larger, "k").Used)
		require.NoError(f, larger.Adjust(f.Context(), "k", second.Receipt, -1))
		assert.EqualValues(f, 149, f.usageOf(larger, "k").Used)
	},
}

var receiptCasesForEachAlgorithm = map[string]func(*fixture, Constructor){
	"Adjust tells the charges on both sides of a reset apart": func(f *fixture, construct Constructor) {
		for _, pause := range []time.Duration{0, f.tick, second} {
			f.clock.Advance(hour + 7*f.tick)
			l := f.limiter(construct, 5, minute)
			refunds := []func(int64){f.charge(l, 5)}
			for range 3 {
				f.clock.Advance(pause)
				f.reset(l)
				refunds = append(refunds, f.charge(l, 5))
			}
			for _, refund := range refunds[:3] {
				refund(5)
				assert.Zero(f, f.left(l), "with pauses of %v", pause)
			}
			refunds[3](5)
			assert.Equal(f, 5, f.left(l), "with pauses of %v", pause)
		}
	},
	"Adjust refunds a charge after a reset at the start of 1970": func(f *fixture, construct Constructor) {
		f.clock = ratelimittest.NewClock(time.Unix(0, 0))
		l := f.limiter(construct, 5, minute)
		before := f.charge(l, 5)
		f.reset(l)
		after := f.charge(l, 5)
		before(5)
		assert.Zero(f, f.left(l))
		after(5)
		assert.Equal(f, 5, f.left(l))
	},
	"Adjust does not reach past a reset that followed a step back": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 5, minute)
		f.at(2 * second)
		refund := f.charge(l, 5)
		f.at(second)
		f.reset(l)
		f.at(2 * second)
		f.charge(l, 5)
		refund(5)
		assert.Zero(f, f.left(l))
	},
	"a reservation that is made while the clock is behind a reset is refunded": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 5, minute)
		f.at(2 * second)
		f.charge(l, 5)
		f.reset(l)
		f.at(second)
		f.reserve(l, 5)(0)
		assert.Equal(f, 5, f.left(l))
	},
	"Adjust in any order admits no more than the limit": func(f *fixture, construct Constructor) {
		for seed := range uint64(3) {
			f.checkKeptUnits(construct, seed)
		}
	},
	"Adjust refunds a charge in parts": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 7, 3*second)
		refund := f.charge(l, 7)
		for i := range 7 {
			refund(1)
			assert.Equal(f, i+1, f.left(l))
		}
	},
	"Adjust refunds what a reservation does": func(f *fixture, construct Constructor) {
		for seed := range uint64(12) {
			f.compareWithReserve(construct, seed)
		}
	},
}

// checkKeptUnits refunds many more charges than a ledger tells apart, in parts and in any order. The units
// that are kept since the last reset must then all fit a limiter that never refunds.
func (f *fixture) checkKeptUnits(construct Constructor, seed uint64) {
	const quota, window = 97, 13 * second
	type charge struct {
		bareCharge
		at time.Time
	}
	l, random, key := f.limiter(construct, quota, window), rand.New(rand.NewPCG(seed, 4)), fmt.Sprint(seed)
	var charges []*charge
	sinceReset := 0
	check := func() {
		clock := ratelimittest.NewClock(Start)
		twin, err := construct(quota, window, ratelimit.WithClock(clock))
		require.NoError(f, err)
		for i, c := range charges[sinceReset:] {
			clock.Advance(c.at.Sub(clock.Now()))
			require.True(f, c.units == 0 || f.takeKey(twin, key, c.units).Allowed, "seed %d, charge %d", seed, sinceReset+i)
		}
	}
	for range 700 {
		switch action := random.IntN(300); {
		case action == 0:
			require.NoError(f, l.Reset(f.Context(), key))
			sinceReset = len(charges)
		case action < 40:
			f.clock.Advance(time.Duration(random.Int64N(int64(window) >> (2 + 2*seed))).Truncate(f.tick))
		case action < 170 && len(charges) > 0:
			c := charges[max(len(charges)-1-random.IntN(1+random.IntN(60)), 0)]
			units := min(c.units, 1+random.Int64N(12))
			require.NoError(f, l.Adjust(f.Context(), key, c.receipt, -units))
			c.units -= units
		default:
			cost := 1 + random.Int64N(12)
			if random.IntN(10) == 0 {
				cost = f.takeKey(l, key, 0).Remaining
			}
			if d := f.takeKey(l, key, cost); d.Allowed {
				charges = append(charges, &charge{bareCharge{key, d.Receipt, cost}, f.clock.Now()})
				check()
			}
		}
	}
}

// compareWithReserve makes the same seeded calls on two keys. One is refunded only through reservations,
// and the other mostly with Adjust. A unit drains in whole seconds, so no rounding tells the two apart.
func (f *fixture) compareWithReserve(construct Constructor, seed uint64) {
	const quota = 12
	l, random, ctx := f.limiter(construct, quota, quota*second), rand.New(rand.NewPCG(seed, 3)), f.Context()
	reserved, mixed := fmt.Sprint("reserved", seed), fmt.Sprint("mixed", seed)
	var refunds []func()
	for step := range 100 {
		switch action := random.IntN(20); {
		case action < 4:
			f.clock.Advance(time.Duration(random.Uint64N(1+seed%4)) * second)
		case action < 5:
			require.NoError(f, l.Reset(ctx, reserved))
			require.NoError(f, l.Reset(ctx, mixed))
		case action < 11 && len(refunds) > 0:
			i := max(len(refunds)-1-random.IntN(5), 0)
			refunds[i]()
			refunds = slices.Delete(refunds, i, i+1)
		default:
			cost := 1 + random.Int64N(5)
			kept := random.Int64N(cost) * random.Int64N(2)
			reserve := func(key string) func() {
				r, err := ratelimit.Reserve(ctx, l, key, cost)
				require.NoError(f, err)
				return func() { require.NoError(f, r.Settle(ctx, kept)) }
			}
			settle := reserve(reserved)
			refund := func() {}
			if random.IntN(4) == 0 {
				refund = reserve(mixed)
			} else if d := f.takeKey(l, mixed, cost); d.Allowed {
				refund = func() { require.NoError(f, l.Adjust(ctx, mixed, d.Receipt, kept-cost)) }
			}
			refunds = append(refunds, func() { settle(); refund() })
		}
		want, got := f.takeKey(l, reserved, 0), f.takeKey(l, mixed, 0)
		want.Receipt, got.Receipt = 0, 0
		require.Equal(f, want, got, "seed %d, step %d", seed, step)
	}
}
