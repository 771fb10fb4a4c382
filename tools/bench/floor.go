package main

import (
	"context"
	"hash/maphash"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// floorLimiter does only what no exact limiter can avoid: it reads the clock, hashes the key,
// takes a lock and returns a Decision. It has no table and no arithmetic.
type floorLimiter struct {
	ratelimit.Limiter
	seed   maphash.Seed
	base   time.Time
	shards [64]struct {
		sync.Mutex
		last time.Duration
		_    [112]byte
	}
	refuses bool
}

func (f *floorLimiter) Take(_ context.Context, key string, _ int64) (ratelimit.Decision, error) {
	now := time.Since(f.base)
	shard := &f.shards[maphash.String(f.seed, key)%64]
	shard.Lock()
	shard.last = now
	shard.Unlock()
	return ratelimit.Decision{Allowed: !f.refuses, ResetAfter: now}, nil
}

func (l load) floor() decider {
	return decider{"floor", false, func(int64) func(string) bool {
		return verdict(&floorLimiter{seed: maphash.MakeSeed(), base: time.Now(), refuses: l.refused})
	}}
}

// statusWatch is the least that sees a response's status and lets a handler overrule it.
type statusWatch struct {
	context.Context
	http.ResponseWriter
	request http.Request
	status  int
}

// refundFloor does only what no refund by status can avoid. After a plain limit it gives the handler a
// writer and a context of its own, and then it visits the key a second time. It keeps no open charge.
var refundFloor = server{"floor", false, func(quota int64) wrapper {
	l := must(ratelimit.NewTokenBucket(quota, day))
	return func(next http.Handler) http.Handler {
		return ratelimit.Middleware(l)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			watch := &statusWatch{Context: r.Context(), ResponseWriter: w}
			watch.request = *r.WithContext(watch)
			next.ServeHTTP(watch, &watch.request)
			must(l.Take(ctx, r.RemoteAddr[:strings.LastIndexByte(r.RemoteAddr, ':')], int64(watch.status)))
		}))
	}
}}
