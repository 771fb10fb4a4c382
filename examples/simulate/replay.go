package main

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file sends bursts of calls to a limiter on a fake clock.

// start is on a boundary of every window.
var start = time.Unix(0, 0)

type constructor func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error)

// limit is an algorithm with its settings.
type limit struct {
	build  constructor
	quota  int64
	window time.Duration
	opts   []ratelimit.Option
}

func (l limit) onFakeClock() (ratelimit.Limiter, *ratelimittest.Clock, error) {
	clock := ratelimittest.NewClock(start)
	lim, err := l.build(l.quota, l.window, append(slices.Clip(l.opts), ratelimit.WithClock(clock))...)
	return lim, clock, err
}

// burst is some calls at one instant.
type burst struct {
	at    time.Duration
	calls int
}

// outcome is the result of a burst: the times at which its admitted calls are served.
type outcome struct {
	burst
	served []time.Duration
}

// replay sends bursts, in order, from one client to a new limiter.
func (l limit) replay(bursts ...burst) ([]outcome, error) {
	lim, clock, err := l.onFakeClock()
	if err != nil {
		return nil, err
	}
	outcomes := make([]outcome, len(bursts))
	for i, b := range bursts {
		clock.Advance(start.Add(b.at).Sub(clock.Now()))
		outcomes[i].burst = b
		for range b.calls {
			d, err := lim.Take(context.Background(), "client", 1)
			if err != nil {
				return nil, err
			}
			if d.Allowed {
				outcomes[i].served = append(outcomes[i].served, b.at+d.Delay)
			}
		}
	}
	return outcomes, nil
}
