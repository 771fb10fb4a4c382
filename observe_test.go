package ratelimit_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// observed returns a function that sends a request through rules, and returns its events.
func observed(rules ...ratelimit.Rule) func(...requestEdit) []ratelimit.Event {
	var events []ratelimit.Event
	observe := func(_ *http.Request, e ratelimit.Event) { events = append(events, e) }
	h := enforcing(rules, ratelimit.WithObserver(observe))
	return func(edits ...requestEdit) []ratelimit.Event {
		events = nil
		hit(h(silentHandler), edits...)
		return events
	}
}

func outcomesOf(events []ratelimit.Event) (outcomes []string) {
	for _, e := range events {
		outcomes = append(outcomes, e.Name+" "+string(e.Outcome))
	}
	return outcomes
}

func TestObserverSeesEachLimitsOutcome(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		send := observed(
			ratelimit.Rule{Limiter: g.fixed(9, time.Minute, ratelimit.WithName("site"))},
			ratelimit.Rule{Limiter: g.perMinute(1, ratelimit.WithName("user"))})
		events := send()
		require.Equal(t, []string{"site admitted", "user admitted"}, outcomesOf(events))
		assert.EqualValues(t, 8, events[0].Decision.Remaining)
		assert.EqualValues(t, 1, events[0].Store.Stats().Keys)
		assert.Equal(t, []string{"user refused"}, outcomesOf(send()))
	})
}

func TestObserverSeesWhatADryRunWouldRefuse(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		send := observed(ratelimit.Rule{Limiter: g.perMinute(2), DryRun: true})
		for _, want := range []ratelimit.Outcome{ratelimit.Admitted, ratelimit.Admitted,
			ratelimit.WouldRefuse} {
			events := send()
			require.Len(t, events, 1)
			assert.Equal(t, want, events[0].Outcome)
		}
	})
}

func TestObserverSeesWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, slow := newRig(t), ratelimit.WithName("slow")
		for _, l := range []ratelimit.Limiter{
			g.must(ratelimit.NewLeakyBucket(60, time.Minute, slow)),
			g.must(ratelimit.NewQueue(g.must(ratelimit.NewTokenBucket(1, time.Second, slow)), time.Minute, 5)),
		} {
			send := observed(
				ratelimit.Rule{Limiter: l},
				ratelimit.Rule{Limiter: g.must(ratelimit.NewLeakyBucket(30, time.Minute,
					ratelimit.WithName("trial"))), DryRun: true})
			assert.Equal(t, []string{"slow admitted", "trial admitted"}, outcomesOf(send()))
			events := send()
			require.Equal(t, []string{"slow delayed", "trial admitted"}, outcomesOf(events))
			assert.Equal(t, time.Second, events[0].Waited)
			assert.Zero(t, events[0].StoreTime)
		}
	})
}

func TestObserverSeesAFailedStore(t *testing.T) {
	captureSlog(t)
	failure, working := errors.New("out of order"), ratelimit.Rule{Limiter: newRig(t).fixed(9, time.Minute)}
	events := observed(working, ratelimit.Rule{Limiter: brokenLimiter{err: failure}})()
	require.Equal(t, []string{"custom store_failed"}, outcomesOf(events))
	assert.ErrorIs(t, events[0].Err, failure)
	assert.Nil(t, events[0].Store)

	events = observed(working, ratelimit.Rule{Limiter: brokenLimiter{err: failure}, DryRun: true})()
	assert.Equal(t, []string{"9-per-60s admitted", "custom store_failed"}, outcomesOf(events))

	events = observed(working, ratelimit.Rule{DryRun: true})()
	assert.Equal(t, []string{"9-per-60s admitted"}, outcomesOf(events), "a bad rule never reaches a store")

	gone, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Empty(t, observed(ratelimit.Rule{Limiter: brokenLimiter{err: gone.Err()}})(withContext(gone)),
		"a client that leaves is no fault of the store")
}

func TestObserverThatPanicsHoldsNothingInFlight(t *testing.T) {
	g := newRig(t)
	l := g.must(ratelimit.NewInFlight(1))
	h := ratelimit.Middleware(l,
		ratelimit.WithObserver(func(*http.Request, ratelimit.Event) { panic("observer") }))
	assert.PanicsWithValue(t, "observer", func() { hit(h(silentHandler)) })
	assert.EqualValues(t, 1, g.left(l, testClient))
}

func TestAnObserverThatPanicsAtASettlementHearsOfNoFalseChange(t *testing.T) {
	for name, c := range map[string]struct {
		handle func(context.Context)
		isFree bool
		want   int64
	}{
		"a refund":               {func(context.Context) {}, true, 0},
		"a settlement":           {func(ctx context.Context) { _ = ratelimit.Settle(ctx, 3) }, false, 3},
		"a refund of a top-up":   {func(ctx context.Context) { must(ratelimit.Spend(ctx, 5)) }, true, 0},
		"the end after a top-up": {func(ctx context.Context) { must(ratelimit.Spend(ctx, 5)) }, false, 5},
	} {
		t.Run(name, func(t *testing.T) {
			l := newRig(t).fixed(100, time.Minute)
			rule := spendingOn(l, 1)
			rule.Refund = func(int) bool { return c.isFree }
			heard, hasPanicked := int64(0), false
			limit := enforcingOne(rule, ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) {
				heard += e.Cost
				if e.Outcome == ratelimit.Settled && !hasPanicked {
					hasPanicked = true
					panic("observer")
				}
			}))
			h := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { c.handle(r.Context()) }))
			assert.PanicsWithValue(t, "observer", func() { hit(h) })
			assert.Equal(t, c.want, heard)
			assert.Equal(t, c.want, usedOf(l))
			assert.Zero(t, usageNow(l).Pending)
		})
	}
}

func TestAddedUnitsAreDatedToThePeriodThatTheyAreChargedTo(t *testing.T) {
	for name, add := range map[string]func(context.Context) error{
		"Settle": func(ctx context.Context) error { return ratelimit.Settle(ctx, 900) },
		"Spend":  func(ctx context.Context) error { _, err := ratelimit.Spend(ctx, 900); return err },
	} {
		clock := ratelimittest.NewClock(time.Date(2030, time.January, 31, 23, 59, 0, 0, time.UTC))
		monthly := must(ratelimit.NewCalendarWindow(1000, ratelimit.Month, time.UTC, ratelimit.WithClock(clock)))
		billed := map[time.Month]int64{}
		limit := enforcingOne(ratelimit.Rule{Limiter: monthly, Key: ratelimit.KeyForAll, Estimate: true},
			ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) { billed[e.At.UTC().Month()] += e.Cost }))
		hit(limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			clock.Advance(2 * time.Minute)
			assert.NoError(t, add(r.Context()))
		})))
		february := must(ratelimit.ReadUsage(t.Context(), monthly, must(ratelimit.KeyForAll(nil)))).Used
		assert.Equal(t, map[time.Month]int64{time.January: 900 - february, time.February: february}, billed, name)
		assert.GreaterOrEqual(t, february, int64(899), name)
	}
}

func TestAnObserverHearsOfAnEventThoughAnEarlierOnePanics(t *testing.T) {
	heard := 0
	limit := ratelimit.Middleware(must(ratelimit.NewFixedWindow(1, time.Hour)),
		ratelimit.WithObserver(func(*http.Request, ratelimit.Event) { panic("first") }),
		ratelimit.WithObserver(func(*http.Request, ratelimit.Event) { heard++ }))
	assert.PanicsWithValue(t, "first", func() { hit(limit(silentHandler)) })
	assert.Equal(t, 1, heard)
}

func TestEachObserverHearsOfARefundWithTheTimeOfItsCharge(t *testing.T) {
	start := time.Date(2030, time.January, 31, 23, 59, 0, 0, time.UTC)
	clock := ratelimittest.NewClock(start)
	monthly := must(ratelimit.NewCalendarWindow(10_000, ratelimit.Month, time.UTC, ratelimit.WithClock(clock)))
	billed := map[string]int64{}
	billing := func(name string) ratelimit.MiddlewareOption {
		return ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) { billed[name+e.At.UTC().Format(" Jan 15:04")] += e.Cost })
	}
	limit := enforcingOne(ratelimit.Rule{Limiter: monthly, Cost: costing(4000), Estimate: true}, billing("first"), ratelimit.WithObserver(nil), billing("second"))
	hit(limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		clock.Advance(2 * time.Minute)
		assert.NoError(t, ratelimit.Settle(r.Context(), 50))
	})))
	assert.Equal(t, map[string]int64{"first Jan 23:59": 50, "second Jan 23:59": 50}, billed)
}
