package limittest

import (
	"context"
	"math"
	"net/http"
	"time"
	_ "time/tzdata" // the cases name zones that a machine may not have

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
	day    = 24 * hour
)

var (
	token, leaky   = ratelimit.NewTokenBucket, ratelimit.NewLeakyBucket
	fixed          = ratelimit.NewFixedWindow
	log, counter   = ratelimit.NewSlidingLog, ratelimit.NewSlidingCounter
	burst, withBan = ratelimit.WithBurst, ratelimit.WithBan
)

var cases = map[string]func(*fixture){
	"a bucket refills up to its burst": func(f *fixture) {
		l := f.limiter(token, 1, second, burst(5))
		assert.Equal(f, 5, f.passes(l, 7))
		f.at(2 * second)
		assert.Equal(f, 2, f.passes(l, 3))
		f.at(10 * second)
		assert.Equal(f, 5, f.passes(l, 10))
	},
	"only the fixed window doubles at a boundary": func(f *fixture) {
		for name, want := range map[string]int{"fixed window": 20, "sliding log": 10, "sliding counter": 10} {
			l := f.limiter(Algorithms[name], 10, minute)
			f.at(59900 * time.Millisecond)
			passed := f.passes(l, 10)
			f.at(minute)
			assert.Equal(f, want, passed+f.passes(l, 10), name)
		}
	},
	"a spent fixed window waits for its boundary": func(f *fixture) {
		l := f.limiter(fixed, 100, minute)
		f.take(l, 100)
		f.at(30 * second)
		d := f.take(l, 1)
		d.Receipt = 0
		assert.Equal(f, ratelimit.Decision{Limit: 100, ResetAfter: 30 * second, RetryAfter: 30 * second}, d)
	},
	"a clock that goes back and returns refills nothing": func(f *fixture) {
		l := f.limiter(token, 1, second, burst(10))
		f.at(10 * second)
		assert.True(f, f.take(l, 9).Allowed)
		f.at(5 * second)
		assert.True(f, f.take(l, 1).Allowed)
		f.at(10 * second)
		assert.False(f, f.take(l, 1).Allowed)
	},
	"a step back is waited out up to the recovery time": func(f *fixture) {
		l := f.limiter(token, 1, second, burst(10))
		f.take(l, 10)
		f.at(-10 * second)
		assert.Equal(f, 11*second, f.take(l, 1).RetryAfter)
		f.at(-10*second - f.tick)
		assert.Equal(f, second, f.take(l, 1).RetryAfter)
	},
	"idling earns no more than the burst": func(f *fixture) {
		l := f.limiter(token, 5, second)
		f.take(l, 1)
		f.at(10 * second)
		assert.Equal(f, 5, f.passes(l, 10))
	},
	"a leaky bucket delays": func(f *fixture) {
		l := f.limiter(leaky, 1, second, burst(2))
		assert.Zero(f, f.take(l, 1).Delay)
		assert.Equal(f, second, f.take(l, 1).Delay)
		assert.False(f, f.take(l, 1).Allowed)
		assert.Zero(f, f.take(l, 0).Delay)
	},
	"a leaky bucket queues what drains in 10 s": func(f *fixture) {
		assert.EqualValues(f, 100, f.take(f.limiter(leaky, 600, minute), 0).Limit)
		assert.EqualValues(f, 1, f.take(f.limiter(leaky, 5, hour), 0).Limit)
		assert.EqualValues(f, 3, f.take(f.limiter(leaky, 3, second), 0).Limit)
	},
	"a leaky bucket never gives one slot twice": func(f *fixture) {
		l := f.limiter(leaky, 1, second, burst(5))
		f.take(l, 1)
		middle, last := f.reserve(l, 1), f.reserve(l, 1)
		middle(0)
		last(0)
		assert.Equal(f, 2*second, f.take(l, 1).Delay)
	},
	"a slow bucket tells the exact wait": func(f *fixture) {
		l := f.limiter(token, 1, 10*second)
		f.take(l, 1)
		f.at(5200 * time.Millisecond)
		assert.Equal(f, 4800*time.Millisecond, f.take(l, 1).RetryAfter)
		f.at(9999 * time.Millisecond)
		assert.Equal(f, time.Millisecond, f.take(l, 1).RetryAfter)
		f.at(10 * second)
		assert.True(f, f.take(l, 1).Allowed)
	},
	"large buckets are exact": func(f *fixture) {
		fast, large := f.limiter(token, 2e9, second), f.limiter(token, 1e12, 30*day)
		f.take(fast, 2e9)
		f.take(large, 1e12)
		f.at(time.Microsecond)
		assert.EqualValues(f, 2000, f.take(fast, 0).Remaining)
		f.at(day + time.Microsecond)
		assert.Equal(f, int64(33_333_333_333), f.take(large, 0).Remaining)
		f.at(day + 2*time.Microsecond)
		assert.Equal(f, int64(33_333_333_334), f.take(large, 0).Remaining)
	},
	"a quota that is a power of two is exact": func(f *fixture) {
		l := f.limiter(token, 1<<35, day)
		f.take(l, 1<<35)
		f.at(day / 2)
		assert.True(f, f.take(l, 1<<34).Allowed)
		assert.Zero(f, f.passes(l, 1))
	},
	"a ban is never shorter than asked": func(f *fixture) {
		l := f.limiter(fixed, 1, time.Microsecond, withBan(second+1))
		f.passes(l, 2)
		f.at(second)
		assert.Zero(f, f.passes(l, 1))
	},
	"a bucket may take a century to refill": func(f *fixture) {
		l := f.limiter(token, 1, 365*day, burst(100))
		f.take(l, 100)
		assert.Equal(f, 36500*day, f.take(l, 100).RetryAfter)
	},
	"a sliding counter waits past the window's end": func(f *fixture) {
		l := f.limiter(counter, 4, minute)
		f.take(l, 4)
		f.at(10 * second)
		assert.Equal(f, 65*second, f.take(l, 1).RetryAfter)
	},
	"a long step back keeps a counter's previous window": func(f *fixture) {
		l := f.limiter(counter, 10, minute)
		f.take(l, 10)
		f.at(90 * second)
		f.take(l, 1)
		f.at(-hour + 59*second)
		assert.Equal(f, 4, f.passes(l, 10))
	},
	"a daily quota stays spent": func(f *fixture) {
		for _, construct := range []Constructor{fixed, log, counter} {
			l := f.limiter(construct, 3, day)
			f.at(0)
			f.take(l, 3)
			f.at(19 * hour)
			assert.Zero(f, f.passes(l, 1))
		}
	},
	"a refund stays in its window": func(f *fixture) {
		l := f.limiter(fixed, 2, minute)
		f.at(59 * second)
		settle := f.reserve(l, 1)
		f.at(61 * second)
		f.take(l, 1)
		settle(0)
		assert.Equal(f, 1, f.passes(l, 3))
	},
	"a counter refunds the previous window, and no later one": func(f *fixture) {
		l := f.limiter(counter, 4, minute)
		settle := f.reserve(l, 4)
		f.at(minute)
		settle(1)
		assert.EqualValues(f, 3, f.take(l, 0).Remaining)

		f.at(10 * minute)
		settle = f.reserve(l, 4)
		f.at(0)
		f.take(l, 0) // a long step back leaves the receipt in the future
		f.at(9 * minute)
		f.take(l, 4)
		settle(0)
		assert.Zero(f, f.passes(l, 1))
	},
	"a bucket does not refund what has refilled": func(f *fixture) {
		l := f.limiter(token, 1000, minute)
		settle := f.reserve(l, 400)
		f.at(18 * second)
		f.take(l, 900)
		settle(0)
		assert.EqualValues(f, 100, f.take(l, 0).Remaining)
	},
	"an overrun is debt": func(f *fixture) {
		l := f.limiter(token, 1000, minute)
		f.reserve(l, 400)(1300)
		d := f.take(l, 100)
		assert.Zero(f, d.Remaining)
		assert.Equal(f, 24*second, d.RetryAfter)
	},
	"later windows pay off a debt": func(f *fixture) {
		for _, construct := range []Constructor{fixed, log} {
			l := f.limiter(construct, 10, minute)
			f.at(0)
			f.reserve(l, 1)(24)
			assert.Equal(f, 2*minute, f.take(l, 1).RetryAfter)
			f.at(2 * minute)
			assert.GreaterOrEqual(f, f.passes(l, 10), 6)
			assert.Zero(f, f.passes(l, 1))
		}
	},
	"a look after a long step back adds nothing to a log": func(f *fixture) {
		l := f.limiter(log, 5, minute)
		f.take(l, 1)
		f.at(10 * second)
		f.reserve(l, 1)(0)
		f.at(-hour)
		f.take(l, 0)
		assert.Equal(f, 50*second, f.take(l, 0).ResetAfter)
	},
	"a long log answers for any cost": func(f *fixture) {
		l := f.limiter(log, 300, 300*second)
		for i := range 1000 {
			f.at(time.Duration(i) * second)
			require.True(f, f.take(l, 1).Allowed, i)
		}
		for _, cost := range []int64{1, 2, 63, 64, 65, 299, 300} {
			assert.Equal(f, time.Duration(cost)*second, f.take(l, cost).RetryAfter)
		}
	},
	"a refund finds its entry in a long log": func(f *fixture) {
		l := f.limiter(log, 600, hour)
		var settle []func(int64)
		for i := range 300 {
			f.at(time.Duration(i) * second)
			settle = append(settle, f.reserve(l, 2))
		}
		for _, i := range []int{0, 150, 299} {
			settle[i](0)
		}
		settle[1](1)
		assert.EqualValues(f, 7, f.take(l, 0).Remaining)
		assert.Equal(f, hour-298*second, f.take(l, 8).RetryAfter)
		assert.Equal(f, hour-297*second, f.take(l, 9).RetryAfter)
		assert.Equal(f, hour-second, f.take(l, 600).RetryAfter)
	},
	"a log's running total may wrap": func(f *fixture) {
		l := f.limiter(log, 1e12, second)
		for i := range 4600 { // Redis keeps it modulo 2^52
			f.at(time.Duration(i) * second)
			require.EqualValues(f, 1, f.take(l, 1e12-1).Remaining, i)
		}
	},
	"the longest wait of several limits counts": func(f *fixture) {
		rules := []ratelimit.Rule{Rule(f.limiter(fixed, 10, second), "k", 1), Rule(f.limiter(fixed, 250, day), "k", 1)}
		for i := range 250 {
			f.at(time.Duration(i/10) * second)
			status, _ := f.serve(rules...)
			require.Equal(f, http.StatusOK, status)
		}
		f.at(25 * second)
		_, retryAfter := f.serve(rules...)
		assert.Equal(f, "86375", retryAfter)
	},
	"a month follows the calendar": func(f *fixture) {
		l := f.limiter(Calendar(f.T, ratelimit.Month, "UTC"), 10, 0)
		assert.Equal(f, 2419200*second, f.take(l, 10).ResetAfter)
		f.at(28*day - 30*second)
		assert.Equal(f, 30*second, f.take(l, 1).RetryAfter)
		f.goTo(time.Date(2028, 2, 1, 0, 0, 0, 0, time.UTC))
		settle := f.reserve(l, 1)
		assert.Equal(f, 29*day, f.take(l, 0).ResetAfter)
		settle(65)
		assert.Equal(f, 29*day, f.take(l, 1).RetryAfter)
		f.clock.Advance(29 * day)
		assert.Equal(f, 10, f.passes(l, 11))
	},
	"a day follows daylight saving": func(f *fixture) {
		for _, c := range []struct {
			zone, start string
			length      time.Duration
		}{
			{"America/New_York", "2027-03-14T05:00:00Z", 23 * hour},
			{"America/New_York", "2027-11-07T04:00:00Z", 25 * hour},
			{"America/Sao_Paulo", "2018-11-04T03:00:00Z", 23 * hour}, // starts at 01:00
			{"America/Havana", "2023-11-05T04:00:00Z", 25 * hour},    // has two midnights
			{"Pacific/Kiritimati", "2027-05-01T10:00:00Z", day},
		} {
			start, err := time.Parse(time.RFC3339, c.start)
			require.NoError(f, err)
			l := f.limiter(Calendar(f.T, ratelimit.Day, c.zone), 1, 0)
			f.goTo(start.Add(-second))
			assert.Equal(f, second, f.take(l, 1).ResetAfter, c)
			f.goTo(start)
			d := f.take(l, 1)
			assert.True(f, d.Allowed, c)
			assert.Equal(f, c.length, d.ResetAfter, c)
		}
	},
	"a calendar waits out a step back across periods": func(f *fixture) {
		l := f.limiter(Calendar(f.T, ratelimit.Month, "UTC"), 2, 0)
		f.at(28 * day)
		settle := f.reserve(l, 2)
		f.at(-day)
		assert.Equal(f, 60*day, f.take(l, 1).RetryAfter)
		settle(1)
		f.at(-400 * day)
		assert.Equal(f, 1, f.passes(l, 2))
	},
}

var casesForEachAlgorithm = map[string]func(*fixture, Constructor){
	"Remaining counts down": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 3, minute)
		for i, remaining := range []int64{2, 1, 0, 0} {
			d := f.take(l, 1)
			assert.Equal(f, i < 3, d.Allowed)
			assert.Equal(f, remaining, d.Remaining)
		}
	},
	"a refusal leaves room for a smaller cost": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 10, minute)
		f.take(l, 8)
		d := f.take(l, 5)
		assert.False(f, d.Allowed)
		assert.EqualValues(f, 2, d.Remaining)
		assert.True(f, f.take(l, 2).Allowed)
		assert.True(f, f.take(l, 0).Allowed)
	},
	"quota 0 refuses all": func(f *fixture, construct Constructor) {
		for _, cost := range []int64{0, 1} {
			none, other := f.limiter(construct, 0, minute), f.limiter(token, 5, hour)
			assert.Equal(f, ratelimit.Never, f.take(none, cost).RetryAfter)
			f.serve(Rule(none, "k", cost), Rule(other, "k", 1))
			assert.EqualValues(f, 5, f.take(other, 0).Remaining)
		}
	},
	"the largest limit is exact": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 1e12, 366*day)
		assert.EqualValues(f, 1, f.take(l, 1e12-1).Remaining)
		wait := f.take(l, 333_333_333_333).RetryAfter
		f.at(wait - f.tick)
		assert.False(f, f.take(l, 333_333_333_333).Allowed)
		f.at(wait)
		assert.True(f, f.take(l, 333_333_333_333).Allowed)
	},
	"a step back of a whole window is waited out, and a longer one moves the reset": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 5, minute)
		f.take(l, 2)
		f.at(10 * second)
		reset := f.take(l, 0).ResetAfter + 10*second
		f.at(-minute)
		assert.Equal(f, reset+minute, f.take(l, 0).ResetAfter)
		f.at(-hour)
		assert.Equal(f, reset, f.take(l, 0).ResetAfter)
	},
	"debt stops at its cap": func(f *fixture, construct Constructor) {
		for window, want := range map[time.Duration]time.Duration{second: 1000 * second, 365 * day: 100 * 365 * day} {
			l := f.limiter(construct, 1e12, window)
			settle := f.reserve(l, 1)
			settle(math.MaxInt64)
			assert.InDelta(f, want, f.take(l, 1).RetryAfter, float64(window))
		}
	},
	"an hour back keeps the usage": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 5, minute)
		f.take(l, 2)
		f.at(-hour)
		assert.Equal(f, 3, f.passes(l, 5))
		f.at(-hour + 2*minute)
		assert.Equal(f, 5, f.passes(l, 6))
	},
	"a refund from before a long step back mints nothing": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 5, minute)
		settle := f.reserve(l, 5)
		f.at(5 * minute)
		f.take(l, 5)
		f.at(-hour)
		settle(0)
		assert.Zero(f, f.passes(l, 1))
	},
	"time may be before 1970": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 1, minute)
		f.goTo(time.Unix(-180, 0))
		assert.Equal(f, 1, f.passes(l, 2))
		f.goTo(time.Unix(-121, 0))
		assert.Zero(f, f.passes(l, 1))
		f.goTo(time.Unix(-60, 0))
		assert.Equal(f, 1, f.passes(l, 2))
	},
	"an upgrade keeps the usage": func(f *fixture, construct Constructor) {
		assert.Equal(f, 10, f.passes(f.limiter(construct, 10, hour), 50))
		assert.Equal(f, 10, f.passes(f.limiter(construct, 20, hour), 50))
	},
	"a downgrade locks out no longer than the old plan": func(f *fixture, construct Constructor) {
		recovery := f.take(f.limiter(construct, 100, minute), 80).ResetAfter
		assert.EqualValues(f, 20, f.take(f.limiter(construct, 100, minute), 0).Remaining)
		lower := f.limiter(construct, 10, minute)
		d := f.take(lower, 1)
		assert.False(f, d.Allowed)
		assert.Zero(f, d.Remaining)
		assert.LessOrEqual(f, d.RetryAfter, recovery)
		f.at(d.RetryAfter - f.tick)
		assert.Zero(f, f.passes(lower, 1))
		f.at(d.RetryAfter)
		assert.Equal(f, 1, f.passes(lower, 1))
	},
	"names and windows have their own counts": func(f *fixture, construct Constructor) {
		f.take(f.limiter(construct, 1, minute), 1)
		assert.Equal(f, 1, f.passes(f.limiter(construct, 1, hour), 2))
		assert.Equal(f, 1, f.passes(f.limiter(construct, 1, minute, ratelimit.WithName(f.name+"2")), 2))
	},
	"a ban is not extended": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 10, second, withBan(hour))
		assert.Equal(f, 10, f.passes(l, 10))
		assert.True(f, f.take(l, 0).Allowed, "a look is no offence")
		assert.Equal(f, ratelimit.Never, f.take(l, 11).RetryAfter)
		assert.True(f, f.take(l, 0).Allowed, "nor is a cost that could never fit")
		assert.Equal(f, hour, f.take(l, 1).RetryAfter)
		f.at(2 * second)
		assert.Equal(f, 3598*second, f.take(l, 1).RetryAfter)
		assert.Equal(f, 3598*second, f.take(f.limiter(construct, 20, second, withBan(minute)), 0).RetryAfter)
		f.at(hour - f.tick)
		assert.Zero(f, f.take(l, 1).Remaining)
		f.at(hour)
		assert.Equal(f, 10, f.passes(l, 10))
	},
	"a reset lifts a ban": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 1, minute, withBan(hour))
		f.passes(l, 2)
		require.NoError(f, l.Reset(context.Background(), "k"))
		assert.Equal(f, 1, f.passes(l, 2))
	},
	"a refused user holds no shared quota": func(f *fixture, construct Constructor) {
		site, user := f.limiter(construct, 100, minute), f.limiter(token, 5, hour)
		f.take(user, 4)
		for range 20 {
			f.serve(Rule(site, "site", 5), Rule(user, "k", 1))
		}
		assert.EqualValues(f, 95, f.takeKey(site, "site", 0).Remaining)
	},
	"one limit twice in a request adds up": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 10, minute)
		for _, cost := range []int64{6, math.MaxInt64} {
			status, retryAfter := f.serve(Rule(l, "k", cost), Rule(l, "k", cost))
			assert.Equal(f, http.StatusTooManyRequests, status)
			assert.Empty(f, retryAfter)
		}
		assert.EqualValues(f, 10, f.take(l, 0).Remaining)
	},
	"headroom is left to others, and earns no ban": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 10, minute, withBan(hour))
		f.take(l, 7)
		low := Rule(l, "k", 1)
		low.Headroom = 25
		status, _ := f.serve(low)
		assert.Equal(f, http.StatusTooManyRequests, status)
		assert.Equal(f, 3, f.passes(l, 3))
	},
	"a dry run is charged only with the others": func(f *fixture, construct Constructor) {
		enforced, tried := f.limiter(token, 3, hour), f.limiter(construct, 4, minute)
		dry := Rule(tried, "k", 3)
		dry.DryRun = true
		for _, want := range []ratelimit.Outcome{ratelimit.Admitted, ratelimit.WouldRefuse} {
			w, events := Serve(f.Context(), dry, Rule(enforced, "k", 1))
			assert.Equal(f, http.StatusOK, w.Code)
			assert.Equal(f, want, events[0].Outcome)
		}
		dry = Rule(tried, "k", 1)
		dry.DryRun = true
		f.serve(dry, Rule(enforced, "k", 2))
		assert.EqualValues(f, 1, f.take(tried, 0).Remaining)
	},
}
