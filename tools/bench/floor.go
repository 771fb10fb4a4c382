package main

import (
	"context"
	"hash/maphash"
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
