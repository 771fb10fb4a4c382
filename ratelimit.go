// Package ratelimit limits the rate of requests to a net/http server. It also keeps an HTTP client
// under other servers' limits.
//
//	limit := ratelimit.PerIP(100, time.Minute)
//	http.ListenAndServe(":8080", limit(mux))
//
// Learn these five names first:
//
//   - [PerIP] is middleware that limits each client address.
//   - [NewTokenBucket] makes a [Limiter], which keeps one counter for each key.
//   - [Middleware] puts any Limiter in front of a handler.
//   - [Enforce] applies several limits to a request, each as a [Rule].
//   - [Transport] makes an http.Client wait and retry.
//
// Behind a proxy, add [WithClientIP], or all clients share one counter.
//
// Counters are kept in memory, and there is nothing to close. [WithStore] moves them to Redis or SQL.
// Everything is safe for concurrent use.
package ratelimit

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Limiter keeps a counter for each key, and decides whether a cost fits. A refusal is a [Decision],
// not an error.
//
// You can implement it, and check your type with package ratelimittest. A type that wraps a built-in
// limiter keeps all of that limiter's features, if it passes the context on.
type Limiter interface {
	// Take charges cost to key if it fits. A cost of 0 checks the state and charges nothing.
	Take(ctx context.Context, key string, cost int64) (Decision, error)

	// Adjust changes an earlier charge by delta. The receipt comes from that charge's Decision.
	//
	// An increase is always charged, even if it takes the key over its limit. A decrease returns only
	// the units that still count against the key. All the decreases of a charge together must not be
	// larger than it. [Reserve] sees to that for you.
	Adjust(ctx context.Context, key string, receipt, delta int64) error

	// Reset clears key's usage, and ends its ban.
	Reset(ctx context.Context, key string) error
}

// Decision is a Limiter's answer.
type Decision struct {
	// Allowed reports whether the cost fitted and was charged.
	Allowed bool
	// Held is true for a limiter from [NewInFlight]: the units stay in use until they are given back.
	Held bool
	// Limit is the most that can be spent at once: a bucket's burst, otherwise the quota.
	// Remaining is what can still be spent now.
	Limit, Remaining int64
	// ResetAfter is the time until the whole limit is available again. If nothing remains, it is the
	// time until one unit is available. On a refusal it equals RetryAfter.
	ResetAfter time.Duration
	// RetryAfter is the time until the same call would pass, or [Never]. It is 0 if the call was allowed.
	RetryAfter time.Duration
	// Delay is how long the admitted caller of a leaky bucket must wait before it goes on.
	Delay time.Duration
	// Receipt identifies the charge in a call of [Limiter.Adjust]. It has no other meaning, and can be negative.
	Receipt int64
}

// Never is the RetryAfter of a call that no wait would help, such as one that costs more than the limit.
const Never time.Duration = math.MaxInt64

// Clock tells the time and sleeps. Package ratelimittest has a fake one for tests.
type Clock interface {
	Now() time.Time
	// SleepUntil returns nil once the clock has reached t, or ctx's error if ctx ends first.
	// It takes a time and not a duration, so a test can advance the clock before the sleep starts.
	SleepUntil(ctx context.Context, t time.Time) error
}

var errNilLimiter = errorf("the limiter is nil")

func checkCost(cost int64) error {
	if cost < 0 {
		return errorf("cost %d is negative", cost)
	}
	return nil
}

func errorf(format string, args ...any) error {
	return fmt.Errorf("ratelimit: "+format, args...)
}
