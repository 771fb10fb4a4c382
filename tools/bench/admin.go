package main

// This file times the middleware with and without the admin page's tracker.

import (
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

func init() { register(38, "Admin page", adminTable) }

// raceTracker gives both contenders the same limiters. With a table each, where those lie in memory
// changes the time by more than the tracker does.
func raceTracker(r row, l load, rules ...ratelimit.Rule) {
	with := func(name string, opts ...ratelimit.MiddlewareOption) server {
		return server{name, false, func(int64) wrapper {
			return ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules }, opts...)
		}}
	}
	r.race(l.serve(nothing, fromSocket, with("plain"), with("tracked", admin.NewTracker().Option()))...)
}

func bucketRule(quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Rule {
	return ratelimit.Rule{Limiter: must(ratelimit.NewTokenBucket(quota, window, opts...))}
}

// pacedClock makes requests look evenly spaced, so that light traffic can be timed without waiting for it.
// It is for one goroutine. Give it rounds of 60 ms or more: to the tracker, the other contender's round is a
// pause in the traffic, after which it samples more for a while.
type pacedClock struct {
	ratelimit.Clock // The limits have no queue, so nothing sleeps.
	now             time.Time
	gap             time.Duration
}

func (c *pacedClock) Now() time.Time {
	c.now = c.now.Add(c.gap)
	return c.now
}

func adminTable() {
	eachLoad(socket4, func(r row, l load) { raceTracker(r, l, bucketRule(l.quota(), day)) })

	for _, verdict := range []string{"admitted", "banned"} {
		for cores := 1; cores <= 2; cores++ {
			l, site := uniform(texts(10_000, socket4), verdict == "banned"), bucketRule(1e12, day)
			site.Key = ratelimit.KeyForAll
			raceTracker(row{fmt.Sprintf("3 limits, 10k keys, %s, %d core", verdict, cores), cores, cores}, l,
				bucketRule(l.quota(), day, ratelimit.WithBan(time.Hour)), bucketRule(1e9, time.Hour), site)
		}
	}

	for _, traffic := range []struct {
		keys, perSecond int
		verdict         string
	}{{100, 500, "admitted"}, {10_000, 500, "admitted"}, {100, 50, "admitted"}, {100, 5, "admitted"}, {100, 500, "refused"}} {
		clock := &pacedClock{now: time.Unix(0, 0), gap: time.Second / time.Duration(traffic.perSecond)}
		l := uniform(texts(traffic.keys, socket4), traffic.verdict == "refused")
		name := fmt.Sprintf("%s keys, %s, %d requests a second, 1 core", count(traffic.keys), traffic.verdict, traffic.perSecond)
		// In a long window no key expires. Sweeps would slow both contenders, and hide the tracker's share.
		limiter := must(ratelimit.NewFixedWindow(l.quota(), 365*day, ratelimit.WithClock(clock)))
		raceTracker(row{name: name}, l, ratelimit.Rule{Limiter: limiter})
	}
}
