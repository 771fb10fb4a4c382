package limittest

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// This file holds the cases of reading the usage of a key that is in debt.

var debtCases = map[string]func(*fixture){
	"usage shows a debt of several quotas, and falls as that is paid off": func(f *fixture) {
		for name, wanted := range map[string][]int64{
			"token bucket": {55, 45, 35, 25, 15, 5, 0},
			"fixed window": {55, 45, 35, 25, 15, 5, 0},
			"sliding log":  {55, 44, 34, 24, 14, 4, 0}, // The estimate leaves with the first quota.
		} {
			l := f.limiter(Algorithms[name], 10, minute)
			f.reserve(l, 1)(55)
			for _, used := range wanted {
				assert.Equal(f, ratelimit.Usage{Limit: 10, Used: used, Over: max(used-10, 0)}, withoutPeriod(f.usage(l)), name)
				f.clock.Advance(minute)
			}
		}
	},
	"a log's usage is the sum of debts that follow each other": func(f *fixture) {
		type charge struct {
			leaves time.Time
			units  int64
		}
		for seed := range uint64(60) {
			random, quota := rand.New(rand.NewPCG(seed, 0)), []int64{4, 10, 1e11}[seed%3]
			l := f.limiter(log, quota, minute)
			require.NoError(f, l.Reset(f.Context(), "k"))
			var charges []charge
			var running []func(int64)
			for range 4 {
				running = append(running, f.reserve(l, 1))
				charges = append(charges, charge{f.clock.Now().Add(minute), 1})
			}
			for step := range 12 {
				if leaves := f.clock.Now().Add(minute); step < len(running) {
					overrun := random.Int64N(5)*quota + []int64{1, quota / 2, quota}[random.IntN(3)]
					running[step](1 + overrun)
					if last := charges[len(charges)-1].leaves; last.After(leaves) {
						leaves = last
					}
					for ; overrun > 0; overrun, leaves = overrun-quota, leaves.Add(minute) {
						charges = append(charges, charge{leaves, min(overrun, quota)})
					}
				}
				var used int64
				for _, c := range charges {
					if c.leaves.After(f.clock.Now()) {
						used += c.units
					}
				}
				require.Equal(f, used, f.usage(l).Used, "seed %d, step %d", seed, step)
				f.clock.Advance([]time.Duration{0, 0, f.tick, minute - f.tick, minute, 150 * second}[random.IntN(6)])
			}
		}
	},
	"a log's debt reads the same on each plan that it blocks": func(f *fixture) {
		l := f.limiter(log, 10, minute)
		f.reserve(l, 1)(55)
		for _, quota := range []int64{0, 3, 14} {
			assert.EqualValues(f, 55, f.usage(f.resize(l, quota)).Used, quota)
		}
		large := f.resize(l, 100)
		assert.Equal(f, 100-f.take(large, 0).Remaining, f.usage(large).Used)
	},
	"a log's debt is final beside a pending charge, and outlasts a step of the clock": func(f *fixture) {
		l := f.limiter(log, 10, minute)
		running := Begin(Estimating(Rule(l, "k", 2)))
		f.reserve(l, 1)(55)
		assert.Equal(f, ratelimit.Usage{Limit: 10, Used: 55, Over: 45, Pending: 2}, f.usage(l))
		running.End(http.StatusOK)
		for _, back := range []time.Duration{second, hour} {
			f.clock.Advance(-back)
			assert.EqualValues(f, 57, f.usage(l).Used, back)
		}
		f.clock.Advance(minute)
		assert.EqualValues(f, 44, f.usage(l).Used)
	},
	"a log's debt crosses each share that it reaches": func(f *fixture) {
		events := Handle(func(ctx context.Context) {
			assert.NoError(f, ratelimit.Settle(ctx, 55))
		}, Estimating(Rule(f.limiter(log, 10, minute), "k", 1)))
		assert.Equal(f, []int{1, 0}, []int{Crossings(events, 5.5), Crossings(events, 5.6)})
	},
	"a log's debt stops growing": func(f *fixture) {
		l := f.limiter(log, 1e12, second)
		for _, settle := range []func(int64){f.reserve(l, 1), f.reserve(l, 1)} {
			settle(math.MaxInt64)
			assert.Equal(f, int64(1e15), f.usage(l).Used)
		}
	},
}
