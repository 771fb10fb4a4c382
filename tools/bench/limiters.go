package main

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
)

// day is the window of the benchmarks' limits: long enough that every key stays live.
const day = 24 * time.Hour

// window is that of the limiters and servers that are being made. Only the rows of keys that recover change it.
var window = day

var ctx = context.Background()

type constructor = func(int64, time.Duration, ...ratelimit.Option) (ratelimit.Limiter, error)

var algorithms = []struct {
	name string
	new  constructor
}{
	{"token", ratelimit.NewTokenBucket},
	{"fixed", ratelimit.NewFixedWindow},
	{"leaky", func(quota int64, window time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
		return ratelimit.NewLeakyBucket(quota, window, append(opts, ratelimit.WithBurst(quota))...)
	}},
	{"log", ratelimit.NewSlidingLog},
	{"counter", ratelimit.NewSlidingCounter},
}

// decider is a limiter of any make, reduced to its verdict.
type decider struct {
	name string
	peer bool
	new  func(quota int64) func(key string) bool
}

func ourDeciders(opts ...ratelimit.Option) (all []decider) {
	for _, a := range algorithms {
		all = append(all, decider{a.name, false, func(quota int64) func(string) bool {
			return verdict(must(a.new(quota, window, opts...)))
		}})
	}
	return all
}

//go:noinline
func verdict(l ratelimit.Limiter) func(string) bool {
	return func(key string) bool {
		d, err := l.Take(ctx, key, 1)
		return err == nil && d.Allowed
	}
}

func newSethvargo(quota int64) limiter.Store {
	// Its sweeper would keep each row's store alive for the rest of the run.
	return must(memorystore.New(&memorystore.Config{Tokens: uint64(quota), Interval: window, DisablePurge: true}))
}

func newThrottled(store throttled.GCRAStoreCtx, quota int64) *throttled.GCRARateLimiterCtx {
	l := must(throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{
		MaxRate: throttled.PerDuration(int(quota), window), MaxBurst: int(quota - 1),
	}))
	l.SetMaxCASAttemptsLimit(1000)
	return l
}

func newUlule(store ulule.Store, quota int64) *ulule.Limiter {
	return ulule.New(store, ulule.Rate{Period: window, Limit: quota})
}

func throttledVerdict(l *throttled.GCRARateLimiterCtx) func(string) bool {
	return func(key string) bool {
		limited, _, err := l.RateLimitCtx(ctx, key, 1)
		return err == nil && !limited // it gives up on a key that is too contended
	}
}

func ululeVerdict(l *ulule.Limiter) func(string) bool {
	return func(key string) bool { return !must(l.Get(ctx, key)).Reached }
}

var peerDeciders = []decider{
	{"sethvargo", true, func(quota int64) func(string) bool {
		s := newSethvargo(quota)
		return func(key string) bool {
			_, _, _, ok, _ := s.Take(ctx, key)
			return ok
		}
	}},
	{"x/time", true, func(quota int64) func(string) bool {
		var buckets sync.Map
		return func(key string) bool {
			b, ok := buckets.Load(key)
			if !ok {
				b, _ = buckets.LoadOrStore(key, rate.NewLimiter(rate.Limit(float64(quota)/window.Seconds()), int(quota)))
			}
			return b.(*rate.Limiter).Allow()
		}
	}},
	{"throttled", true, func(quota int64) func(string) bool {
		return throttledVerdict(newThrottled(must(memstore.NewCtx(0)), quota))
	}},
	{"ulule", true, func(quota int64) func(string) bool {
		return ululeVerdict(newUlule(ululememory.NewStore(), quota))
	}},
	{"httprate", true, func(quota int64) func(string) bool {
		// Its decision takes a request and a writer. With no header names it writes nothing.
		l := httprate.NewRateLimiter(int(quota), window, httprate.WithResponseHeaders(httprate.ResponseHeaders{}))
		w, r := newWriter(), new(http.Request)
		return func(key string) bool { return !l.OnLimit(w, r, key) }
	}},
}

func allDeciders() []decider { return append(ourDeciders(), peerDeciders...) }
