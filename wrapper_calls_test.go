package ratelimit_test

import (
	"context"
	"net/http"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests users' limiters that do more than pass a call on.

// afterEachLook returns an opaque limiter that lets another caller act between a look and the next call.
func afterEachLook(l ratelimit.Limiter, act func()) ratelimit.Limiter {
	return takeFunc{ownLimiter{l}, func(_ context.Context, key string, cost int64) (ratelimit.Decision, error) {
		if cost == 0 {
			defer act()
		}
		return l.Take(context.Background(), key, cost)
	}}
}

func TestAnOwnLimiterThatChangesAfterALookIsChargedNothing(t *testing.T) {
	t.Run("another caller uses up all but the headroom", func(t *testing.T) {
		g := newRig(t)
		l := g.fixed(10, time.Minute)
		racing := afterEachLook(l, func() { must(l.Take(t.Context(), testClient, 5)) })
		assert.Zero(t, passing(enforcingOne(ratelimit.Rule{Limiter: racing, Headroom: 50})(silentHandler), 1))
		assert.EqualValues(t, 5, g.left(l, testClient))
	})
	t.Run("room comes free for a request that another limit refuses", func(t *testing.T) {
		g := newRig(t)
		l := g.fixed(1, time.Minute)
		must(l.Take(t.Context(), testClient, 1))
		racing := afterEachLook(l, func() { g.at(time.Minute) })
		assert.Zero(t, passing(enforcing([]ratelimit.Rule{{Limiter: ownLimiter{g.fixed(0, time.Hour)}}, {Limiter: racing}})(silentHandler), 1))
		assert.EqualValues(t, 1, g.left(l, testClient))
	})
}

func TestAnOwnLimitersErrorOnALookEndsTheRequest(t *testing.T) {
	captureSlog(t)
	g := newRig(t)
	l := g.fixed(10, time.Minute)
	blind := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		if cost == 0 {
			return ratelimit.Decision{}, errFlaky
		}
		return l.Take(ctx, key, cost)
	}}
	assert.Equal(t, http.StatusInternalServerError, hit(enforcingOne(ratelimit.Rule{Limiter: blind, Headroom: 50})(silentHandler)).Code)
	assert.EqualValues(t, 10, g.left(l, testClient))
}

func TestAWrapperThatLooksFirstKeepsTheFeatures(t *testing.T) {
	g := newRig(t)
	l := g.fixed(10, time.Minute)
	var seen []int64
	looking := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		look := must(l.Take(ctx, key, 0))
		require.True(t, look.Allowed)
		seen = append(seen, look.Remaining)
		return l.Take(ctx, key, cost)
	}}
	limittest.Handle(func(context.Context) { assert.EqualValues(t, 4, usageNow(l).Pending) }, spendingOn(looking, 4))
	low := limittest.Rule(looking, "k", 2)
	low.Headroom = 50
	assert.Zero(t, passing(enforcingOne(low)(silentHandler), 1))
	assert.Equal(t, []int64{10, 6, 6}, seen, "its own look is a plain one")
}

func TestAWrapperThatChangesTheLimitStillLeavesHeadroom(t *testing.T) {
	g := newRig(t)
	l := g.fixed(100, time.Minute)
	small := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		d, err := l.Take(ctx, key, cost)
		d.Limit, d.Remaining = 10, max(10-usageNow(l).Used, 0)
		return d, err
	}}
	low := limittest.Rule(small, "k", 1)
	low.Headroom = 50
	assert.Equal(t, 5, passing(enforcingOne(low)(silentHandler), 20))
}

func TestAWrapperThatBuildsItsOwnDecisionStillReleasesUnitsInFlight(t *testing.T) {
	l := must(ratelimit.NewInFlight(1))
	terse := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		d, err := l.Take(ctx, key, cost)
		return ratelimit.Decision{Allowed: d.Allowed, Limit: d.Limit, RetryAfter: d.RetryAfter, Receipt: d.Receipt}, err
	}}
	assert.Equal(t, 3, passing(ratelimit.Middleware(terse)(silentHandler), 3))
}

func TestAWrappersOtherChargesAreFinal(t *testing.T) {
	g := newRig(t)
	site, l, audit := g.fixed(10, time.Minute), g.fixed(10, time.Minute), g.fixed(10, time.Minute)
	all := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		must(site.Take(ctx, "all", cost))
		defer func() { must(audit.Take(ctx, key, cost)) }()
		return l.Take(ctx, key, cost)
	}}
	limittest.Handle(func(context.Context) {
		assert.Zero(t, must(ratelimit.ReadUsage(t.Context(), site, "all")).Pending)
		assert.EqualValues(t, 4, usageNow(l).Pending)
		assert.Zero(t, usageNow(audit).Pending)
	}, spendingOn(all, 4))
}

// adjustFunc is a wrapper that replaces Adjust.
type adjustFunc struct {
	ratelimit.Limiter
	adjust func(ctx context.Context, key string, receipt, delta int64) error
}

func (l adjustFunc) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	return l.adjust(ctx, key, receipt, delta)
}

func TestAWrapperMayAdjustOtherChargesWhileItSettles(t *testing.T) {
	g := newRig(t)
	store := must(ratelimit.NewMemoryStore(0))
	l := g.bucket(100, time.Hour, ratelimit.WithName("l"), ratelimit.WithStore(store))
	other := g.bucket(100, time.Hour, ratelimit.WithName("other"), ratelimit.WithStore(store))
	var kept context.Context
	busy := adjustFunc{l, func(ctx context.Context, key string, receipt, delta int64) error {
		kept = ctx
		require.NoError(t, other.Adjust(ctx, key, receipt, 1))
		require.NoError(t, l.Adjust(ctx, "another key", receipt, 2))
		require.NoError(t, l.Adjust(ctx, key, receipt+1, 4))
		assert.EqualValues(t, 10, usageNow(l).Pending, "none of those was the request's charge")
		require.NoError(t, l.Adjust(ctx, key, receipt, delta))
		return l.Adjust(ctx, key, receipt, 8)
	}}
	limittest.Handle(func(ctx context.Context) { require.NoError(t, ratelimit.Settle(ctx, 30)) }, spendingOn(busy, 10))
	require.NoError(t, l.Adjust(kept, "k", 0, 16))
	assert.Equal(t, []int64{99, 98, 100 - 30 - 4 - 8 - 16}, []int64{g.left(other, "k"), g.left(l, "another key"), g.left(l, "k")})
}

func TestAQueueAroundAnOwnLimiter(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, wrap := range map[string]func(ratelimit.Limiter) ratelimit.Limiter{"bare": unwrapped, "wrapped": wrapped} {
		queued := func(tl *timeline, l ratelimit.Limiter) ratelimit.Limiter {
			return wrap(tl.queue(ownLimiter{l}, time.Minute))
		}
		request := func(tl *timeline, l ratelimit.Limiter, cost int64) *turn {
			return tl.request(tl.Context(), limittest.Rule(l, "k", cost))
		}
		inTimeline(t, name+"/keeps the order, and lets a look through", func(tl *timeline) {
			q := queued(tl, tl.must(ratelimit.NewTokenBucket(5, 5*s)))
			tl.take(q, 3)
			large, small, look := request(tl, q, 5), request(tl, q, 1), request(tl, q, 0)
			tl.expect(large, true, 3*s)
			tl.expect(small, true, 4*s)
			tl.expect(look, true, 0)
		})
		inTimeline(t, name+"/is woken by a settlement, an adjustment and a reset", func(tl *timeline) {
			q := queued(tl, tl.must(ratelimit.NewFixedWindow(2, 30*s)))
			job, d := must(ratelimit.Reserve(tl.Context(), q, "k", 1)), tl.take(q, 1)
			first, second, third := request(tl, q, 1), request(tl, q, 1), request(tl, q, 1)
			tl.sleepUntil(100 * ms)
			require.NoError(tl, job.Settle(tl.Context(), 0))
			tl.sleepUntil(200 * ms)
			require.NoError(tl, q.Adjust(tl.Context(), "k", d.Receipt, -1))
			tl.sleepUntil(300 * ms)
			require.NoError(tl, q.Reset(tl.Context(), "k"))
			tl.expect(first, true, 100*ms)
			tl.expect(second, true, 200*ms)
			tl.expect(third, true, 300*ms)
		})
	}
	inTimeline(t, "refuses at once what can never fit", func(tl *timeline) {
		q := tl.queue(ownLimiter{tl.drainedBucket()}, time.Minute)
		tl.take(q, 1)
		tooLarge := tl.take(q, 2)
		tl.expect(tooLarge, false, 0)
		assert.Equal(tl, ratelimit.Never, tooLarge.RetryAfter)
	})
	inTimeline(t, "has a line for each key that a wrapper passes on", func(tl *timeline) {
		q := tl.queue(ownLimiter{tl.must(ratelimit.NewTokenBucket(5, 5*s))}, time.Minute)
		oneKey := takeFunc{q, func(ctx context.Context, _ string, cost int64) (ratelimit.Decision, error) {
			return q.Take(ctx, "k", cost)
		}}
		tl.take(q, 3)
		large, small := tl.request(tl.Context(), limittest.Rule(oneKey, "a", 5)), tl.request(tl.Context(), limittest.Rule(oneKey, "b", 1))
		tl.expect(large, true, 3*s)
		tl.expect(small, true, 4*s)
	})
	inTimeline(t, "follows the queue's clock", func(tl *timeline) {
		clock := stoppedClock()
		l := ownLimiter{tl.must(ratelimit.NewFixedWindow(1, time.Minute, ratelimit.WithClock(clock)))}
		q := tl.must(ratelimit.NewQueue(l, time.Hour, 10, ratelimit.WithClock(clock)))
		tl.take(q, 1)
		bare, through := tl.take(q, 1), tl.request(tl.Context(), limittest.Rule(wrappedLimiter{q}, "k", 1))
		for range 2 {
			clock.Advance(time.Minute)
			time.Sleep(ms)
		}
		tl.expect(bare, true, 0)
		tl.expect(through, true, ms)
	})
	inTimeline(t, "passes on its error, and lets the next waiter try", func(tl *timeline) {
		l := tl.drainedBucket()
		q := tl.queue(takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			if time.Since(tl.start) > 0 {
				return ratelimit.Decision{}, errFlaky
			}
			return l.Take(ctx, key, cost)
		}}, time.Minute)
		first, second := tl.take(q, 1), tl.take(q, 1)
		tl.wg.Wait()
		assert.Equal(tl, []turn{{err: errFlaky, at: s}, {err: errFlaky, at: s}}, []turn{*first, *second})
	})
}

func TestADryRunNeverWaitsInAWrappersSecondQueue(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		first, second := tl.must(ratelimit.NewFixedWindow(5, time.Hour)), tl.queue(tl.drainedBucket(), time.Minute)
		rule := limittest.Rule(takeFunc{first, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			must(first.Take(ctx, key, cost))
			return second.Take(ctx, key, cost)
		}}, "k", 1)
		rule.DryRun = true
		tl.expect(tl.request(tl.Context(), rule), true, 0)
		rule.DryRun = false
		tl.expect(tl.request(tl.Context(), rule), true, time.Second)
	})
}

func TestTheOutermostQueueSetsTheTerms(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		inner := wrappedLimiter{tl.queue(tl.drainedBucket(), time.Minute)}
		tl.expect(tl.take(tl.queue(inner, time.Millisecond), 1), false, 0)
	})
}

func TestReadUsageAndLiftBanPassOnALimitersError(t *testing.T) {
	broken := brokenLimiter{err: errFlaky}
	_, err := ratelimit.ReadUsage(t.Context(), broken, "k")
	assert.ErrorIs(t, err, errFlaky)
	assert.ErrorIs(t, ratelimit.LiftBan(t.Context(), broken, "k"), errFlaky)
}

func TestAnOwnLimiterHasAUsageAndNoBanToLift(t *testing.T) {
	l := ownLimiter{newRig(t).fixed(10, time.Minute)}
	must(l.Take(t.Context(), "k", 4))
	assert.Equal(t, ratelimit.Usage{Limit: 10, Used: 4}, usageNow(l))
	assert.NoError(t, ratelimit.LiftBan(t.Context(), l, "k"))
}

func TestAWrapperSeesTheValuesOfTheRequestsContext(t *testing.T) {
	type tenant struct{}
	var seen any
	l := newRig(t).fixed(10, time.Minute)
	hit(ratelimit.Middleware(takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		seen = ctx.Value(tenant{})
		return l.Take(ctx, key, cost)
	}})(silentHandler), withContext(context.WithValue(t.Context(), tenant{}, "acme")))
	assert.Equal(t, "acme", seen)
}

func TestAnOwnLimiterIsNamedCustom(t *testing.T) {
	l := newRig(t).fixed(100, time.Minute)
	limittest.Handle(func(ctx context.Context) { require.NoError(t, ratelimit.Settle(ctx, 3, "custom")) }, spendingOn(ownLimiter{l}, 10))
	assert.EqualValues(t, 3, usageNow(l).Used)
	limittest.Handle(func(ctx context.Context) { assert.NoError(t, ratelimit.Settle(ctx, 3, "custom")) }, spendingOn(l, 10))
}

func TestAWrappedQueueSetsTheTermsOfATransportsBudget(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		budget := wrappedLimiter{tl.queue(tl.must(ratelimit.NewTokenBucket(1, time.Second)), time.Millisecond)}
		transport := &ratelimit.Transport{Limiter: budget, Base: http.NewFileTransportFS(fstest.MapFS{})}
		client := &http.Client{Transport: transport}
		for _, isAdmitted := range []bool{true, false} {
			resp, err := client.Get("http://api.test/")
			assert.Equal(tl, isAdmitted, err == nil)
			if err == nil {
				resp.Body.Close()
			}
		}
	})
}
