package ratelimit_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func tokens(quota int64, name string) (ratelimit.Limiter, ratelimit.Rule) {
	l := must(ratelimit.NewCalendarWindow(quota, ratelimit.Month, time.UTC,
		ratelimit.WithName(name), ratelimit.WithClock(ratelimittest.NewClock(limittest.Start))))
	return l, limittest.Estimating(limittest.Rule(l, "k", 10))
}

func usedOf(l ratelimit.Limiter) int64 {
	return must(ratelimit.ReadUsage(context.Background(), l, "k")).Used
}

func TestSpendingTokenByTokenSeldomAsksTheLimiter(t *testing.T) {
	for quota, mostTakes := range map[int64]int64{1e9: 15, 10_000: 45} {
		l, rule := tokens(quota, "tokens")
		counting := &countingLimiter{Limiter: l}
		rule.Limiter = counting
		limittest.Handle(func(ctx context.Context) {
			for range 10_000 {
				require.True(t, must(ratelimit.Spend(ctx, 1)).Allowed)
			}
		}, rule)
		assert.Less(t, counting.takes.Load(), mostTakes)
		assert.EqualValues(t, 10_000, usedOf(l))
	}
}

func TestSpendAllocatesNothingWhileTheRequestHoldsUnits(t *testing.T) {
	l, _ := tokens(1000, "tokens")
	limittest.Handle(func(ctx context.Context) {
		assert.Zero(t, testing.AllocsPerRun(100, func() { must(ratelimit.Spend(ctx, 1, "tokens")) }))
	}, limittest.Estimating(limittest.Rule(l, "k", 500)))
}

func TestSpendTellsAMisspeltNameFromALimitThatTheRequestIsFreeOf(t *testing.T) {
	l, rule := tokens(100, "output")
	tokens(100, "input")
	limittest.Handle(func(ctx context.Context) {
		assert.True(t, must(ratelimit.Spend(ctx, 1000, "INPUT")).Allowed)
		assert.False(t, must(ratelimit.Spend(ctx, 1000, "Output")).Allowed)
		// The names are kept as hashes, so a single one could pass for a known name.
		_, err := ratelimit.Spend(ctx, 1, "outptu", "uotput", "otuput")
		assert.ErrorContains(t, err, "no limit is named")
		assert.ErrorContains(t, ratelimit.Settle(ctx, 1, "outptu", "uotput", "otuput"), "no limit is named")
		_, err = ratelimit.Spend(ctx, -1)
		assert.ErrorContains(t, err, "negative")
	}, rule)
	assert.Zero(t, usedOf(l))
	assert.True(t, must(ratelimit.Spend(t.Context(), 5)).Allowed, "an exempt request")
}

func TestAForgottenEstimateIsLoggedOnce(t *testing.T) {
	_, input := tokens(1000, "input")
	_, output := tokens(1000, "output")
	forgotten := output
	forgotten.Estimate = false
	for name, c := range map[string]struct {
		requests [][]ratelimit.Rule
		limits   []string
		warnings int
	}{
		"the only rule":              {[][]ratelimit.Rule{{forgotten}, {forgotten}}, nil, 1},
		"the only rule, by name":     {[][]ratelimit.Rule{{forgotten}, {forgotten}}, []string{"output"}, 1},
		"beside an estimate":         {[][]ratelimit.Rule{{input, forgotten}}, []string{"OUTPUT"}, 1},
		"on a second route":          {[][]ratelimit.Rule{{output}, {forgotten}}, nil, 1},
		"on a second route, by name": {[][]ratelimit.Rule{{input, output}, {input, forgotten}}, []string{"Output"}, 1},
		"not forgotten":              {[][]ratelimit.Rule{{input, output}, {output}}, []string{"Output"}, 0},
	} {
		for _, call := range []func(context.Context){
			func(ctx context.Context) { assert.True(t, must(ratelimit.Spend(ctx, 1, c.limits...)).Allowed, name) },
			func(ctx context.Context) { assert.NoError(t, ratelimit.Settle(ctx, 1, c.limits...), name) },
		} {
			ratelimit.ForgetWarnings()
			logged := captureSlog(t)
			for _, rules := range c.requests {
				hit(enforcing(rules)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { call(r.Context()) })))
			}
			assert.Equal(t, c.warnings, strings.Count(logged.String(), "found no rule with Estimate"), name)
		}
	}
}

func TestWhatWasSpentIsTheCostAfterAPanic(t *testing.T) {
	l, rule := tokens(100, "tokens")
	var kept context.Context
	assert.Panics(t, func() {
		limittest.Handle(func(ctx context.Context) {
			kept = ctx
			must(ratelimit.Spend(ctx, 25))
			panic(http.ErrAbortHandler)
		}, rule)
	})
	_, err := ratelimit.Spend(kept, 1)
	assert.ErrorIs(t, err, ratelimit.ErrSettled)
	assert.Equal(t, int64(25), usedOf(l))
	assert.EqualValues(t, 75, must(l.Take(t.Context(), "k", 0)).Remaining)
}

func TestAHandlersGoroutinesSpendOneQuota(t *testing.T) {
	l, rule := tokens(500, "tokens")
	var passed atomic.Int64
	limittest.Handle(func(ctx context.Context) {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for must(ratelimit.Spend(ctx, 1)).Allowed {
					passed.Add(1)
				}
			})
		}
		wg.Wait()
	}, rule)
	assert.EqualValues(t, 500, passed.Load())
	assert.EqualValues(t, 500, usedOf(l))
}

func TestAStreamAtABucketsRateIsChargedWhole(t *testing.T) {
	clock := ratelimittest.NewClock(limittest.Start)
	l := must(ratelimit.NewTokenBucket(2, time.Second, ratelimit.WithClock(clock)))
	events := limittest.Handle(func(ctx context.Context) {
		for range 1000 {
			require.True(t, must(ratelimit.Spend(ctx, 2)).Allowed)
			require.False(t, must(ratelimit.Spend(ctx, 1)).Allowed)
			clock.Advance(time.Second)
		}
	}, limittest.Estimating(limittest.Rule(l, "k", 1)))
	assert.EqualValues(t, 2000, limittest.CostOf(events))
}

// doubling charges the limiter in it twice what it is asked.
type doubling struct{ ratelimit.Limiter }

func (l doubling) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	return l.Limiter.Take(ctx, key, 2*cost)
}

func (l doubling) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	return l.Limiter.Adjust(ctx, key, receipt, 2*delta)
}

func TestCostsAreInTheUnitsOfTheRule(t *testing.T) {
	l, rule := tokens(1000, "tokens")
	rule.Limiter = doubling{l}
	events := limittest.Handle(func(ctx context.Context) { must(ratelimit.Spend(ctx, 70)) }, rule)
	assert.EqualValues(t, 70, limittest.CostOf(events))
	assert.EqualValues(t, 140, usedOf(l))
}
