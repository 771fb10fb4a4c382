package limittest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file holds the cases of quotas that are billed: resizing, anchors, spending, usage and crossings.

func (f *fixture) monthly(quota int64, opts ...ratelimit.Option) ratelimit.Limiter {
	return f.limiter(Calendar(f.T, ratelimit.Month, "Europe/Berlin"), quota, 0, opts...)
}

func (f *fixture) resize(l ratelimit.Limiter, quota int64, opts ...ratelimit.Option) ratelimit.Limiter {
	f.Helper()
	resized, err := ratelimit.Resize(l, quota, opts...)
	require.NoError(f, err)
	return resized
}

func (f *fixture) usage(l ratelimit.Limiter) ratelimit.Usage {
	f.Helper()
	return f.usageOf(l, "k")
}

func (f *fixture) usageOf(l ratelimit.Limiter, key string) ratelimit.Usage {
	f.Helper()
	u, err := ratelimit.ReadUsage(f.Context(), l, key)
	require.NoError(f, err)
	return u
}

func (f *fixture) date(text string) time.Time {
	t, err := time.Parse("2006-01-02 15:04 -07", text)
	require.NoError(f, err)
	return t
}

// Handle sends one request through rules to handler, and returns what the observer saw.
func Handle(handler func(context.Context), rules ...ratelimit.Rule) (events []ratelimit.Event) {
	enforce := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules },
		ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) { events = append(events, e) }))
	enforce(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { handler(r.Context()) })).
		ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	return events
}

// spends returns how many of n calls of Spend pass before the first refusal.
func (f *fixture) spends(ctx context.Context, n int, cost int64, limits ...string) int {
	for i := range n {
		d, err := ratelimit.Spend(ctx, cost, limits...)
		if !assert.NoError(f, err) || !d.Allowed {
			return i
		}
	}
	return n
}

// CostOf adds up the costs of events.
func CostOf(events []ratelimit.Event) (cost int64) {
	for _, e := range events {
		cost += e.Cost
	}
	return cost
}

// Crossings counts the events that have crossed share.
func Crossings(events []ratelimit.Event, share float64) (n int) {
	for _, e := range events {
		if e.Crossed(share) {
			n++
		}
	}
	return n
}

var quotaCases = map[string]func(*fixture){
	"periods start on the anchor's day, or on a shorter month's last": func(f *fixture) {
		anchor := ratelimit.WithAnchor(f.date("2026-01-31 09:00 +00"))
		made, resized := f.monthly(2, anchor), f.resize(f.monthly(9), 2, anchor)
		starts := []string{"2027-02-28 10:00 +01", "2027-03-31 10:00 +02", "2027-04-30 10:00 +02", "2027-05-31 10:00 +02"}
		require.Equal(f, 2, f.passes(made, 3))
		for i, start := range starts[:3] {
			f.goTo(f.date(start).Add(-f.tick))
			assert.Equal(f, f.tick, f.take(resized, 1).RetryAfter, start)
			f.goTo(f.date(start))
			assert.Equal(f, 2, f.passes(resized, 1)+f.passes(made, 2), start)
			u := f.usage(resized)
			assert.True(f, u.Start.Equal(f.date(start)) && u.End.Equal(f.date(starts[i+1])), u)
		}
	},
	"each anchor has its own count, ban and reset": func(f *fixture) {
		l := f.monthly(3, ratelimit.WithBan(hour))
		on := func(date string) ratelimit.Limiter { return f.resize(l, 3, ratelimit.WithAnchor(f.date(date))) }
		require.Equal(f, 3, f.passes(on("2026-05-09 12:00 +02"), 4))
		assert.Equal(f, Start.Add(hour), f.usage(on("2020-12-09 12:00 +01")).BannedUntil.UTC(), "the same day and time")
		assert.Equal(f, 1, f.passes(on("2026-05-09 12:01 +02"), 1))
		assert.Equal(f, 2, f.passes(l, 2))
		assert.EqualValues(f, 2, f.usage(on("2026-07-01 00:00 +02")).Used, "the usual start is no other anchor")
		require.NoError(f, on("2026-05-09 12:00 +02").Reset(f.Context(), "k"))
		assert.Equal(f, 3, f.passes(on("2026-05-09 12:00 +02"), 3))
		assert.EqualValues(f, 2, f.usage(l).Used)
		assert.EqualValues(f, 3, f.usage(f.resize(on("2026-05-09 12:00 +02"), 7)).Used, "the anchor stays")
	},
	"an overrun is overage, and the next month starts whole": func(f *fixture) {
		for quota, cost := range map[int64]int64{1000: 5000, 1: 1e9} {
			l := f.monthly(quota)
			f.reserve(l, 1)(cost)
			u := f.usage(l)
			assert.Equal(f, []int64{quota, cost, cost - quota}, []int64{u.Limit, u.Used, u.Over})
			assert.Equal(f, u.End.Sub(f.clock.Now()), f.take(l, 1).RetryAfter)
			f.goTo(u.End)
			assert.Equal(f, quota, f.take(l, 0).Remaining)
		}
	},
	"named limits are spent and settled apart, and all or none": func(f *fixture) {
		in, out := f.name+"in", f.name+"out"
		input, output := f.monthly(100, ratelimit.WithName(in)), f.monthly(50, ratelimit.WithName(out))
		Handle(func(ctx context.Context) {
			assert.Equal(f, 5, f.spends(ctx, 9, 10))
			assert.Equal(f, 2, f.spends(ctx, 2, 10, in))
			assert.NoError(f, ratelimit.Settle(ctx, 7, out))
			_, err := ratelimit.Spend(ctx, 1, out)
			assert.ErrorIs(f, err, ratelimit.ErrSettled)
			assert.Equal(f, 1, f.spends(ctx, 1, 3, in))
		}, Estimating(Rule(input, "k", 5)), Estimating(Rule(output, "k", 5)))
		assert.EqualValues(f, 73, f.usage(input).Used)
		assert.EqualValues(f, 7, f.usage(output).Used)
	},
	"a stream that has spent the quota itself is told the real wait": func(f *fixture) {
		l := f.monthly(1000)
		Handle(func(ctx context.Context) {
			other := Begin(Estimating(Rule(l, "k", 100)))
			assert.Equal(f, 30, f.spends(ctx, 99, 30))
			d, _ := ratelimit.Spend(ctx, 30)
			assert.Equal(f, time.Second, d.RetryAfter, "another request holds the rest")
			other.End(http.StatusOK)
			d, _ = ratelimit.Spend(ctx, 30)
			assert.Equal(f, f.usage(l).End.Sub(Start), d.RetryAfter)
		}, Estimating(Rule(l, "k", 100)))
	},
	"a Spend that comes too late for one limit leaves the others' estimates": func(f *fixture) {
		a, b, c := f.monthly(100), f.monthly(100, ratelimit.WithName(f.name+"b")), f.monthly(100, ratelimit.WithName(f.name+"c"))
		Handle(func(ctx context.Context) {
			assert.NoError(f, ratelimit.Settle(ctx, 1, f.name+"b"))
			_, err := ratelimit.Spend(ctx, 1)
			assert.ErrorIs(f, err, ratelimit.ErrSettled)
		}, Estimating(Rule(a, "k", 5)), Estimating(Rule(b, "k", 5)), Estimating(Rule(c, "k", 5)))
		assert.EqualValues(f, 10, f.usage(a).Used+f.usage(c).Used)
	},
	"open charges of the last period are not pending in this one": func(f *fixture) {
		l := f.monthly(1000)
		var running []*Running
		for i := range 201 { // A store has to join them.
			if i == 1 {
				f.goTo(f.usage(l).End)
				f.take(l, 500)
			}
			running = append(running, Begin(Estimating(Rule(l, "k", 1))))
		}
		assert.Equal(f, ratelimit.Usage{Limit: 1000, Used: 500, Pending: 200}, withoutPeriod(f.usage(l)))
		for _, r := range running {
			r.End(http.StatusOK)
		}
	},
	"streams on one key spend the quota and no more": func(f *fixture) {
		l := f.monthly(2000)
		var streams sync.WaitGroup
		spent, crossings := make([]int, 4), make([]int, 4)
		for i := range spent {
			streams.Go(func() {
				events := Handle(func(ctx context.Context) { spent[i] = f.spends(ctx, 3000, 1) }, Estimating(Rule(l, "k", 10)))
				crossings[i] = Crossings(events, 0.8)
			})
		}
		streams.Wait()
		assert.Equal(f, 2000, spent[0]+spent[1]+spent[2]+spent[3])
		assert.Equal(f, 1, crossings[0]+crossings[1]+crossings[2]+crossings[3])
		assert.EqualValues(f, 2000, f.usage(l).Used)
	},
	"a charge that waits for another store crosses once": func(f *fixture) {
		l := f.monthly(10)
		other := struct{ ratelimit.Limiter }{Memory.fixture(f.T).limiter(token, 100, hour)}
		for i := range 10 {
			crossings := Crossings(Handle(func(context.Context) {}, Rule(l, "k", 1), Rule(other, "k", 1)), 0.7)
			assert.Equal(f, i == 6, crossings == 1, i)
		}
	},
}

var quotaCasesForEachAlgorithm = map[string]func(*fixture, Constructor){
	"a resized limiter is the one that a constructor makes": func(f *fixture, construct Constructor) {
		small := f.limiter(construct, 3, hour)
		large, made := f.resize(small, 8), f.limiter(construct, 8, hour)
		if f.isLeaky(construct) { // Its default burst is smaller.
			large = f.resize(small, 8, ratelimit.WithBurst(8))
		}
		require.Equal(f, 3, f.passes(small, 4))
		require.Equal(f, 5, f.passes(large, 6))
		for range 5 {
			assert.Equal(f, f.take(made, 2), f.take(large, 2))
			f.clock.Advance(time.Minute)
		}
		assert.Equal(f, ratelimit.Never, f.take(f.resize(large, 0), 1).RetryAfter)
	},
	"spending stops at the quota, and what is spent is the cost": func(f *fixture, construct Constructor) {
		plain := f.limiter(construct, 1000, day, ratelimit.WithBan(hour))
		for _, l := range []ratelimit.Limiter{plain, struct{ ratelimit.Limiter }{plain}} {
			events := Handle(func(ctx context.Context) {
				assert.Equal(f, 2, f.spends(ctx, 2, 30))
				d, _ := ratelimit.Spend(ctx, 30)
				assert.EqualValues(f, 910, d.Remaining)
				assert.Equal(f, 30, f.spends(ctx, 100, 30))
				u := f.usage(l)
				assert.True(f, u.Used == 0 && u.Pending >= 990, u)
			}, Estimating(Rule(l, "k", 100)))
			assert.Equal(f, ratelimit.Usage{Limit: 1000, Used: 990}, withoutPeriod(f.usage(l)))
			cost, crossings := CostOf(events), Crossings(events, 0.8)
			assert.EqualValues(f, 990, cost)
			assert.Equal(f, 1, crossings)
			require.NoError(f, l.Reset(f.Context(), "k"))
		}
	},
	"Settle replaces what was spent, and a refund gives all back": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 1000, day)
		for _, cost := range []int64{0, 45, 300} {
			Handle(func(ctx context.Context) {
				assert.Equal(f, 200, f.spends(ctx, 200, 1))
				assert.NoError(f, ratelimit.Settle(ctx, cost))
			}, Estimating(Rule(l, "k", 5)))
			assert.Equal(f, cost, f.usage(l).Used)
			require.NoError(f, l.Reset(f.Context(), "k"))
		}
		Handle(func(ctx context.Context) { f.spends(ctx, 200, 1) }, FailuresOnly(Estimating(Rule(l, "k", 5))))
		assert.Equal(f, ratelimit.Usage{Limit: 1000}, withoutPeriod(f.usage(l)))
	},
	"a stream that pauses saves nothing up": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 1000, time.Minute)
		events := Handle(func(ctx context.Context) {
			assert.Equal(f, 130, f.spends(ctx, 130, 1))
			f.clock.Advance(2 * time.Minute)
			assert.Equal(f, 1000, f.spends(ctx, 2000, 1))
		}, Estimating(Rule(l, "k", 1)))
		cost := CostOf(events)
		assert.EqualValues(f, 1130, cost)
	},
	"what a slow stream has spent can be taken back": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 1000, day, ratelimit.WithName(f.name+"slow"))
		events := Handle(func(ctx context.Context) {
			f.spends(ctx, 130, 1)
			f.clock.Advance(20 * time.Minute)
			f.spends(ctx, 130, 1)
		}, FailuresOnly(Estimating(Rule(struct{ ratelimit.Limiter }{l}, "k", 1))))
		cost := CostOf(events)
		assert.Zero(f, cost)
		assert.LessOrEqual(f, f.usage(l).Used, int64(1), "a bucket can keep a part of a unit")
	},
	"spending keeps to headroom, and a dry run refuses nothing": func(f *fixture, construct Constructor) {
		l, tried := f.limiter(construct, 100, day), f.limiter(construct, 10, day, ratelimit.WithName(f.name+"tried"))
		low, dry := Estimating(Rule(l, "k", 1)), Estimating(Rule(tried, "k", 1))
		low.Headroom, dry.DryRun = 40, true
		Handle(func(ctx context.Context) { assert.Equal(f, 60, f.spends(ctx, 100, 1)) }, low, dry)
		assert.EqualValues(f, 60, f.usage(l).Used)
		assert.Zero(f, f.take(tried, 0).Remaining)
	},
	"a lifted ban keeps the usage, and is not earned again by it": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 2, time.Minute, ratelimit.WithBan(day))
		for range 2 {
			require.Equal(f, 2, f.passes(l, 3))
			require.Equal(f, day, f.usage(l).BannedUntil.Sub(f.clock.Now()))
			require.NoError(f, ratelimit.LiftBan(f.Context(), struct{ ratelimit.Limiter }{l}, "k"))
			assert.Zero(f, f.passes(l, 2))
			assert.Equal(f, ratelimit.Usage{Limit: 2, Used: 2}, withoutPeriod(f.usage(l)))
			f.clock.Advance(2 * time.Minute)
		}
	},
	"an estimate crosses nothing until it is settled": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 100, day)
		crosses := func(estimate, cost int64) bool {
			crossings := Crossings(Handle(func(ctx context.Context) {
				assert.NoError(f, ratelimit.Settle(ctx, cost))
			}, Estimating(Rule(l, "k", estimate))), 0.8)
			return crossings > 0
		}
		assert.False(f, crosses(90, 79))
		if f.isLeaky(construct) {
			return // Any further request would wait for its slot.
		}
		running := Begin(Estimating(Rule(l, "k", 10)))
		_, events := Serve(f.Context(), Rule(l, "k", 1))
		assert.True(f, events[0].Crossed(0.8) && !events[0].Crossed(0.79) && !events[0].Crossed(0.81))
		running.End(http.StatusOK)
		assert.False(f, crosses(1, 1))
	},
}

func (f *fixture) isLeaky(construct Constructor) bool {
	l := f.limiter(construct, 2, hour, ratelimit.WithName(f.name+"probe"))
	f.take(l, 1)
	return f.take(l, 1).Delay > 0
}

func withoutPeriod(u ratelimit.Usage) ratelimit.Usage {
	u.Start, u.End = time.Time{}, time.Time{}
	return u
}

// ThreeServersCross has three servers take keys from 79% to 81% of a quota at once, by plain charges, by
// estimates and by streams. It checks that each key's crossing of 80% is seen once.
func ThreeServersCross(t *testing.T, newServer func() ratelimit.Store) {
	var servers [3]ratelimit.Limiter
	for i := range servers {
		var err error
		servers[i], err = ratelimit.NewCalendarWindow(900, ratelimit.Month, time.UTC,
			ratelimit.WithStore(newServer()), ratelimit.WithName("crossed"), ratelimit.WithClock(ratelimittest.NewClock(Start)))
		require.NoError(t, err)
	}
	for round := range 10 {
		key := strconv.Itoa(round)
		Serve(t.Context(), Rule(servers[0], key, 711))
		var crossings atomic.Int64
		var wg sync.WaitGroup
		for i := range 9 {
			wg.Go(func() {
				rule, handler := Rule(servers[i%3], key, 2), func(context.Context) {}
				switch (i/3 + round) % 3 {
				case 1:
					rule, handler = Estimating(Rule(servers[i%3], key, 15)), func(ctx context.Context) { assert.NoError(t, ratelimit.Settle(ctx, 2)) }
				case 2:
					rule, handler = Estimating(Rule(servers[i%3], key, 1)), func(ctx context.Context) { (&fixture{T: t}).spends(ctx, 2, 1) }
				}
				crossed := Crossings(Handle(handler, rule), 0.8)
				crossings.Add(int64(crossed))
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, crossings.Load(), key)
	}
}
