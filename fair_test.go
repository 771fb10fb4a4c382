package ratelimit_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// route is middleware whose caller is named in a header, before a handler that takes some time.
type route struct {
	*timeline
	limit wrapper
	takes time.Duration
}

// visit is how a request to a route ended.
type visit struct {
	started    time.Duration // -1 if it never reached the handler
	ended      time.Duration
	retryAfter string
}

func (tl *timeline) route(takes time.Duration, rules ...ratelimit.Rule) route {
	return route{tl, enforcing(rules, ratelimit.WithKey(ratelimit.KeyByHeader("Caller"))), takes}
}

func (r route) send(caller string) *visit {
	v := &visit{started: -1}
	r.arrive(func() (ratelimit.Decision, error) {
		w := hit(r.limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			v.started = time.Since(r.start)
			time.Sleep(r.takes)
		})), withHeader("Caller", caller))
		v.ended, v.retryAfter = time.Since(r.start), toldBy(w).retryAfter
		return ratelimit.Decision{}, nil
	})
	return v
}

func (r route) sendMany(n int, caller string) (visits []*visit) {
	for range n {
		visits = append(visits, r.send(caller))
	}
	return visits
}

// starts waits for all requests, and returns when each of visits reached its handler.
func (tl *timeline) starts(visits ...*visit) (times []time.Duration) {
	tl.wg.Wait()
	for _, v := range visits {
		times = append(times, v.started)
	}
	return times
}

func forAll(l ratelimit.Limiter, headroom int) ratelimit.Rule {
	return ratelimit.Rule{Limiter: l, Key: ratelimit.KeyForAll, Headroom: headroom}
}

func (tl *timeline) inFlight(limit int64, maxWait time.Duration, maxWaiters int) ratelimit.Limiter {
	return tl.must(ratelimit.NewQueue(tl.must(ratelimit.NewInFlight(limit)), maxWait, maxWaiters))
}

// wrappings are the places where a user's wrapper can be around a queued limit.
var wrappings = map[string]struct {
	inside, outside func(ratelimit.Limiter) ratelimit.Limiter
}{
	"bare":            {unwrapped, unwrapped},
	"wrapped limiter": {wrapped, unwrapped},
	"wrapped queue":   {unwrapped, wrapped},
}

func unwrapped(l ratelimit.Limiter) ratelimit.Limiter { return l }
func wrapped(l ratelimit.Limiter) ratelimit.Limiter   { return wrappedLimiter{l} }

func TestWaitingIsFair(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, wrap := range wrappings {
		queued := func(tl *timeline, l ratelimit.Limiter, maxWait time.Duration, maxWaiters int) ratelimit.Limiter {
			return wrap.outside(tl.must(ratelimit.NewQueue(wrap.inside(l), maxWait, maxWaiters)))
		}
		inTimeline(t, name+"/a line full of low priority does not keep out a payment", func(tl *timeline) {
			l := queued(tl, tl.must(ratelimit.NewInFlight(10)), 40*s, 100)
			tl.route(s, forAll(l, 40)).sendMany(150, "reports")
			assert.Equal(tl, []time.Duration{0}, tl.starts(tl.route(s, forAll(l, 0)).send("payer")))
		})
		inTimeline(t, name+"/a noisy caller does not fill a shared line", func(tl *timeline) {
			r := tl.route(100*ms, forAll(queued(tl, tl.must(ratelimit.NewInFlight(2)), 20*s, 100), 0))
			noisy := r.sendMany(300, "noisy")
			assert.Equal(tl, []time.Duration{100 * ms}, tl.starts(r.send("quiet")))
			assert.Equal(tl, visit{started: -1, retryAfter: "1"}, *noisy[101], "the newest gave way")
			assert.Positive(tl, noisy[100].started)
		})
		inTimeline(t, name+"/callers take turns, each in order of arrival", func(tl *timeline) {
			r := tl.route(0, forAll(queued(tl, tl.drainedBucketFor("all"), time.Minute, 100), 0))
			a, b, c := r.sendMany(3, "a"), r.sendMany(2, "b"), r.send("c")
			assert.Equal(tl, []time.Duration{s, 2 * s, 3 * s, 4 * s, 5 * s, 6 * s}, tl.starts(a[0], b[0], c, a[1], b[1], a[2]))
		})
		for algorithm, construct := range limittest.Algorithms {
			inTimeline(t, name+"/priority is not inverted on a "+algorithm, func(tl *timeline) {
				inner := tl.must(construct(10, 10*s))
				_, err := inner.Take(tl.Context(), "all", 10)
				require.NoError(tl, err)
				l := queued(tl, inner, time.Hour, 100)
				low := tl.route(0, forAll(l, 50)).sendMany(5, "reports")
				high := tl.route(0, forAll(l, 0)).sendMany(12, "payer")
				last := tl.starts(high[11])[0]
				assert.Positive(tl, last)
				for _, started := range tl.starts(low...) {
					assert.GreaterOrEqual(tl, started, last)
				}
			})
		}
	}
	inTimeline(t, "the newest of the lowest priority gives way", func(tl *timeline) {
		l := tl.inFlight(10, time.Minute, 4)
		high, middle, low := tl.route(s, forAll(l, 0)), tl.route(s, forAll(l, 10)), tl.route(s, forAll(l, 20))
		high.sendMany(10, "a")
		many, newest, kept := low.sendMany(2, "a"), low.send("b"), middle.send("a")
		tooLow, payment := tl.route(s, forAll(l, 30)).send("c"), high.send("a")
		assert.Equal(tl, []time.Duration{s, s, -1, s, -1, s}, tl.starts(many[0], many[1], newest, kept, tooLow, payment))
	})
	inTimeline(t, "callers with one place each keep them", func(tl *timeline) {
		r := tl.route(s, forAll(tl.inFlight(1, time.Minute, 2), 0))
		assert.Equal(tl, []time.Duration{0, s, 2 * s, -1}, tl.starts(r.send("a"), r.send("b"), r.send("c"), r.send("d")))
	})
	inTimeline(t, "a refund through another plan's limiter wakes the waiter", func(tl *timeline) {
		store, err := ratelimit.NewMemoryStore(0)
		require.NoError(tl, err)
		plan := func(limit int64) ratelimit.Limiter {
			return tl.must(ratelimit.NewInFlight(limit, ratelimit.WithName("jobs"), ratelimit.WithStore(store)))
		}
		tl.route(300*ms, forAll(plan(5), 0)).send("a")
		assert.Equal(tl, []time.Duration{300 * ms}, tl.starts(tl.route(0, forAll(tl.queue(plan(1), time.Minute), 0)).send("a")))
	})
}

func (tl *timeline) drainedBucketFor(key string) ratelimit.Limiter {
	l := tl.must(ratelimit.NewTokenBucket(1, time.Second))
	_, err := l.Take(tl.Context(), key, 1)
	require.NoError(tl, err)
	return l
}

func TestARequestThatNeedsTwoQueues(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	kinds := map[string]func(*timeline) ratelimit.Limiter{
		"rates":     func(tl *timeline) ratelimit.Limiter { return tl.must(ratelimit.NewTokenBucket(1, s)) },
		"in flight": func(tl *timeline) ratelimit.Limiter { return tl.must(ratelimit.NewInFlight(1)) },
	}
	for kind, build := range kinds {
		for _, others := range []string{"both", "others"} {
			inTimeline(t, "is served in its turn by busy "+kind+", among "+others, func(tl *timeline) {
				a, b := forAll(tl.queue(build(tl), time.Hour), 0), forAll(tl.queue(build(tl), time.Hour), 0)
				tl.route(s, a).sendMany(3, others)
				tl.sleepUntil(500 * ms) // The two are never free at the same time.
				tl.route(s, b).sendMany(3, others)
				both := tl.route(s, a, b).send("both")
				tl.route(s, a).sendMany(50, others)
				tl.route(s, b).sendMany(50, others)
				assert.InDelta(tl, 3*s, tl.starts(both)[0], float64(1500*ms))
			})
		}
	}
	inTimeline(t, "does not hold up the site while its own limit is busy", func(tl *timeline) {
		site, user := forAll(tl.inFlight(2, time.Hour, 100), 0), ratelimit.Rule{Limiter: tl.inFlight(1, time.Hour, 100)}
		tl.route(s, site).sendMany(2, "first")
		tl.route(time.Minute, site, user).sendMany(5, "noisy")
		tl.sleepUntil(2 * s)
		assert.Equal(tl, []time.Duration{2 * s}, tl.starts(tl.route(0, site, user).send("quiet")))
	})
	inTimeline(t, "costs the same however many wait", func(tl *timeline) {
		const waiters = 400
		a := &countingLimiter{Limiter: tl.must(ratelimit.NewTokenBucket(1, s))}
		rules := []ratelimit.Rule{forAll(tl.queue(a, time.Hour), 0), forAll(tl.inFlight(1, time.Hour, 1000), 0)}
		var all []*visit
		for i := range waiters { // The two limits are the tighter one in turn.
			all = append(all, tl.route(time.Duration(1+i%2*2)*500*ms, rules...).send(strconv.Itoa(i%7)))
		}
		assert.NotContains(tl, tl.starts(all...), time.Duration(-1))
		assert.Less(tl, a.takes.Load(), int64(12*waiters))
	})
}

func TestWaitingForRefunds(t *testing.T) {
	const s = time.Second
	login := func(tl *timeline) ratelimit.Rule {
		return limittest.FailuresOnly(ratelimit.Rule{Limiter: tl.must(ratelimit.NewSlidingLog(1, time.Hour))})
	}
	inTimeline(t, "lasts 5 s, for 100 a key", func(tl *timeline) {
		visits := tl.route(time.Minute, login(tl)).sendMany(102, "ann")
		tl.wg.Wait()
		assert.Equal(tl, visit{-1, 5 * s, "1"}, *visits[1])
		assert.InDelta(tl, 5*s, visits[100].ended, 1)
		assert.Equal(tl, visit{-1, 0, "1"}, *visits[101])
	})
	inTimeline(t, "has the bounds that the middleware gives it", func(tl *timeline) {
		for _, maxWait := range []time.Duration{0, 8 * s} {
			tl.start = time.Now()
			r := route{tl, enforcingOne(login(tl), ratelimit.WithRefundWait(maxWait, 1)), time.Minute}
			visits := r.sendMany(3, "ann")
			tl.wg.Wait()
			assert.Equal(tl, []visit{{-1, maxWait, "1"}, {-1, 0, "1"}}, []visit{*visits[1], *visits[2]})
		}
	})
	inTimeline(t, "is in order of arrival, also for a rule without Refund", func(tl *timeline) {
		rule := login(tl)
		visits := tl.route(s, rule).sendMany(3, "ann")
		plain := tl.route(0, ratelimit.Rule{Limiter: rule.Limiter}).send("ann")
		assert.Equal(tl, []time.Duration{0, s, 2 * s, 3 * s}, tl.starts(append(visits, plain)...))
	})
	inTimeline(t, "does not hold up Take", func(tl *timeline) {
		rule := login(tl)
		tl.route(s, rule).send("k")
		got := tl.take(rule.Limiter, 1)
		tl.expect(got, false, 0)
		assert.Equal(tl, s, got.RetryAfter)
	})
	inTimeline(t, "lets a queue take more than its rate would", func(tl *timeline) {
		rule := login(tl)
		rule.Limiter = tl.queue(rule.Limiter, 30*s)
		assert.Equal(tl, 19*s, tl.starts(tl.route(s, rule).sendMany(20, "ann")...)[19])
	})
	inTimeline(t, "ends in real time on a stopped clock", func(tl *timeline) {
		l := tl.must(ratelimit.NewSlidingLog(1, time.Hour, ratelimit.WithClock(stoppedClock())))
		visits := tl.route(time.Minute, limittest.FailuresOnly(ratelimit.Rule{Limiter: l})).sendMany(3, "ann")
		tl.wg.Wait()
		assert.Equal(tl, []visit{{-1, 5 * s, "1"}, {-1, 5 * s, "1"}}, []visit{*visits[1], *visits[2]})
	})
	inTimeline(t, "ends with the request's deadline", func(tl *timeline) {
		rule := login(tl)
		rule.Key = ratelimit.KeyForAll
		tl.route(time.Minute, rule).send("ann")
		ctx, cancel := context.WithTimeout(tl.Context(), 2*s)
		defer cancel()
		tl.expect(tl.request(ctx, rule), false, 2*s-1)
	})
}
