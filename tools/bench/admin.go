package main

// This file times the middleware with and without the admin page's tracker.

import (
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/ratelimittest"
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

// leapingClock makes the traffic look so light that the tracker records every request.
type leapingClock struct{ *ratelimittest.Clock }

func (c leapingClock) Now() time.Time {
	c.Advance(2 * time.Millisecond)
	return c.Clock.Now()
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

	clock := leapingClock{ratelimittest.NewClock(time.Unix(0, 0))}
	raceTracker(row{name: "100 keys, 500 requests a second, 1 core"}, uniform(texts(100, socket4), false),
		bucketRule(1000, time.Second, ratelimit.WithClock(clock)))
}
