package ratelimit_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests waits and estimates through layers of queues, wrappers and dry runs.

type layer = func(ratelimit.Limiter) ratelimit.Limiter

// nestings are ways to put l in the queues that queue makes.
var nestings = map[string]func(l ratelimit.Limiter, queue layer) ratelimit.Limiter{
	"bare":             func(l ratelimit.Limiter, queue layer) ratelimit.Limiter { return queue(l) },
	"own limiter":      func(l ratelimit.Limiter, queue layer) ratelimit.Limiter { return queue(ownLimiter{l}) },
	"between wrappers": func(l ratelimit.Limiter, queue layer) ratelimit.Limiter { return wrapped(queue(wrapped(l))) },
	"own limiter in a wrapped queue": func(l ratelimit.Limiter, queue layer) ratelimit.Limiter {
		return wrapped(queue(ownLimiter{l}))
	},
	"own limiter in two queues": func(l ratelimit.Limiter, queue layer) ratelimit.Limiter {
		return queue(wrapped(queue(ownLimiter{l})))
	},
}

// decide is request for a caller that wants the decision of the first event.
func (tl *timeline) decide(ctx context.Context, rules ...ratelimit.Rule) *turn {
	return tl.arrive(func() (ratelimit.Decision, error) {
		_, events := limittest.Serve(ctx, rules...)
		return events[0].Decision, nil
	})
}

func TestARequestThatCannotMakeItBehindOthersIsRefusedAtOnce(t *testing.T) {
	const s = time.Second
	for name, nest := range nestings {
		for _, used := range []int64{5, 10} {
			inTimeline(t, name, func(tl *timeline) {
				l := tl.must(ratelimit.NewTokenBucket(10, 10*s))
				q := nest(l, func(l ratelimit.Limiter) ratelimit.Limiter { return tl.queue(l, time.Minute) })
				tl.take(l, used)
				tl.request(tl.Context(), limittest.Rule(q, "k", 10))
				ctx, cancel := context.WithTimeout(tl.Context(), 4*s)
				defer cancel()
				rule := limittest.Rule(q, "k", 1)
				rule.Headroom = 10
				hasty := tl.decide(ctx, rule)
				tl.expect(hasty, false, 0)
				assert.GreaterOrEqual(tl, hasty.RetryAfter, time.Duration(used)*s, "the first waiter goes no sooner")
			})
		}
	}
}

func TestAFullQueueForUnitsInFlightSaysOneSecondEvenIfSomeAreFree(t *testing.T) {
	for name, nest := range nestings {
		inTimeline(t, name, func(tl *timeline) {
			l := tl.must(ratelimit.NewInFlight(4))
			q := nest(l, func(l ratelimit.Limiter) ratelimit.Limiter { return tl.must(ratelimit.NewQueue(l, time.Minute, 1)) })
			tl.take(l, 2)
			tl.request(tl.Context(), limittest.Rule(q, "k", 4))
			crowdedOut := tl.decide(tl.Context(), limittest.Rule(q, "k", 1))
			tl.expect(crowdedOut, false, 0)
			assert.Equal(tl, time.Second, crowdedOut.RetryAfter)
		})
	}
}

func TestAFullQueueSaysNoLessThanTheWaitOfItsFirst(t *testing.T) {
	for name, nest := range nestings {
		inTimeline(t, name, func(tl *timeline) {
			l := tl.must(ratelimit.NewTokenBucket(10, 100*time.Second))
			q := nest(l, func(l ratelimit.Limiter) ratelimit.Limiter { return tl.must(ratelimit.NewQueue(l, time.Hour, 1)) })
			tl.take(l, 10)
			tl.request(tl.Context(), limittest.Rule(q, "k", 10))
			var seen ratelimit.Decision
			watched := takeFunc{q, func(ctx context.Context, key string, cost int64) (_ ratelimit.Decision, err error) {
				seen, err = q.Take(ctx, key, cost)
				return seen, err
			}}
			crowdedOut := tl.decide(tl.Context(), limittest.Rule(watched, "k", 1))
			tooLarge := tl.decide(tl.Context(), limittest.Rule(q, "k", 11))
			tl.expect(crowdedOut, false, 0)
			assert.GreaterOrEqual(tl, crowdedOut.RetryAfter, 100*time.Second)
			assert.Equal(tl, crowdedOut.RetryAfter, seen.RetryAfter, "a wrapper sees the same")
			assert.Equal(tl, ratelimit.Never, tooLarge.RetryAfter)
		})
	}
}

// lookingFirst is a wrapper that refuses by itself, with retryAfter, if a look shows too little room.
func lookingFirst(l ratelimit.Limiter, retryAfter time.Duration) ratelimit.Limiter {
	return takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		d, err := l.Take(ctx, key, 0)
		if err != nil || d.Remaining < cost {
			d.Allowed, d.RetryAfter = false, retryAfter
			return d, err
		}
		return l.Take(ctx, key, cost)
	}}
}

func TestAQueueWaitsForAWrapperThatLooksAndThenRefuses(t *testing.T) {
	for name, nest := range nestings {
		for _, retryAfter := range []time.Duration{time.Second, 0} {
			inTimeline(t, name+" "+retryAfter.String(), func(tl *timeline) {
				q := nest(lookingFirst(tl.drainedBucket(), retryAfter), func(l ratelimit.Limiter) ratelimit.Limiter { return tl.queue(l, time.Minute) })
				first, second, third := tl.take(q, 1), tl.request(tl.Context(), limittest.Rule(q, "k", 1)), tl.take(q, 1)
				for i, got := range []*turn{first, second, third} {
					tl.expect(got, true, time.Duration(i+1)*time.Second)
				}
			})
		}
	}
}

func TestAResetWakesAWaiterWhoseKeyChangesBetweenTwoQueues(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewFixedWindow(1, time.Minute))
		inner := tl.queue(ownLimiter{l}, time.Hour)
		outer := tl.queue(takeFunc{tenantReset{inner}, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			return inner.Take(ctx, "tenant/"+key, cost)
		}}, time.Hour)
		tl.take(outer, 1)
		waiter := tl.take(outer, 1)
		require.NoError(tl, outer.Reset(tl.Context(), "k"))
		tl.expect(waiter, true, 0)
	})
}

// tenantReset is a wrapper that resets a tenant's key.
type tenantReset struct{ ratelimit.Limiter }

func (l tenantReset) Reset(ctx context.Context, key string) error {
	return l.Limiter.Reset(ctx, "tenant/"+key)
}

func TestAWrappersTimeoutBoundsTheWholeWaitAndNotEachAttempt(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		q := tl.inFlight(1, time.Minute, 10)
		tl.take(q, 1)
		hasty := takeFunc{q, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			return q.Take(ctx, key, cost)
		}}
		tl.expect(tl.request(tl.Context(), limittest.Rule(hasty, "k", 1)), false, 3*time.Second-1)
	})
}

func TestAWrapperThatAdmitsEverythingDoesNotWaitBehindOthers(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		q := tl.queue(tl.must(ratelimit.NewTokenBucket(10, 10*time.Second)), time.Minute)
		tl.take(q, 2)
		tl.take(q, 10)
		rule := limittest.Rule(admittingAll(q), "k", 1)
		rule.Headroom = 10
		tl.expect(tl.request(tl.Context(), rule), true, 0)
	})
}

func admittingAll(l ratelimit.Limiter) ratelimit.Limiter {
	return takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		d, err := l.Take(ctx, key, cost)
		d.Allowed, d.RetryAfter = true, 0
		return d, err
	}}
}

func TestAWrappersRefusalIsThatOfTheFirstLimitThatRefuses(t *testing.T) {
	g := newRig(t)
	plan, overruns := g.fixed(1, time.Minute, ratelimit.WithName("plan")), g.fixed(10, time.Minute, ratelimit.WithName("overruns"))
	must(plan.Take(t.Context(), "k", 1))
	counting := takeFunc{plan, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		defer func() { must(overruns.Take(ctx, key, 1)) }()
		return plan.Take(ctx, key, cost)
	}}
	_, events := limittest.Serve(t.Context(), limittest.Rule(counting, "k", 1))
	require.Len(t, events, 1)
	assert.Equal(t, "plan", events[0].Name)
}

func TestAnEstimateStaysOpenOnTheRequestsKeyBehindAnotherLimitAndAQueue(t *testing.T) {
	g := newRig(t)
	site, user := g.fixed(10, time.Minute), g.fixed(10, time.Minute)
	queued := must(ratelimit.NewQueue(wrapped(user), time.Minute, 10))
	both := takeFunc{queued, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
		must(site.Take(ctx, "all", cost))
		return queued.Take(ctx, key, cost)
	}}
	limittest.Handle(func(context.Context) { assert.EqualValues(t, 4, usageNow(user).Pending) }, spendingOn(both, 4))
}

func TestACallThatAWrapperMakesFreeTakesNoRoomFromAnotherRule(t *testing.T) {
	l := newRig(t).fixed(10, time.Minute)
	must(l.Take(t.Context(), "k", 8))
	free := takeFunc{l, func(ctx context.Context, key string, _ int64) (ratelimit.Decision, error) {
		return l.Take(ctx, key, 0)
	}}
	rules := []ratelimit.Rule{limittest.Rule(free, "k", 5), limittest.Rule(wrapped(l), "k", 2)}
	w, _ := limittest.Serve(t.Context(), rules...)
	assert.Equal(t, http.StatusOK, w.Code)
}

func TestALateSettlementThroughAWrapperReportsItsOwnCrossing(t *testing.T) {
	l := newRig(t).fixed(10, time.Minute)
	detached := adjustFunc{l, ownLimiter{l}.Adjust}
	var last ratelimit.Event
	var kept context.Context
	limit := enforcingOne(spendingOn(detached, 2), ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) { last = e }))
	hit(limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { kept = r.Context() })))
	require.True(t, last.Crossed(0.2))
	require.NoError(t, ratelimit.Settle(kept, 9))
	assert.True(t, last.Crossed(0.8))
}

func TestSpendingThroughASlowWrapperTellsTheTimeToTheWindowsEnd(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewFixedWindow(1000, time.Minute))
		slow := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			time.Sleep(time.Second)
			return l.Take(ctx, key, cost)
		}}
		limittest.Handle(func(ctx context.Context) {
			for range 3 {
				d := must(ratelimit.Spend(ctx, 1))
				assert.Equal(tl, time.Minute-time.Since(tl.start), d.ResetAfter)
			}
		}, spendingOn(slow, 1))
	})
}

func TestADryRunsEstimateLeavesRoomForAnotherDryRun(t *testing.T) {
	l := newRig(t).fixed(10, time.Minute)
	fixed, estimated := limittest.Rule(l, "k", 3), spendingOn(l, 100)
	fixed.DryRun, estimated.DryRun = true, true
	_, events := limittest.Serve(t.Context(), fixed, estimated)
	assert.EqualValues(t, 10, limittest.CostOf(events))
}
