// Package ratelimit limits the rate of requests to a net/http server, and keeps a client under the
// limits of others.
//
//	http.ListenAndServe(":8080", ratelimit.PerIP(100, time.Minute)(mux))
//
// A [Limiter] counts what each key spends. [NewTokenBucket] is the usual choice. [Middleware] puts
// one limiter in front of a handler, and [Enforce] several, chosen for each request and charged all
// or nothing. [Transport] is the calling side.
//
// State is in memory unless [WithStore] says otherwise, and there is nothing to close. Everything
// is safe for concurrent use.
package ratelimit

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Limiter decides what each key may spend. A refusal is a Decision, never an error.
// Your own implementation works wherever a built-in one does, and package ratelimittest checks it.
// One that wraps a built-in limiter keeps all of its features, if it passes the context on.
type Limiter interface {
	// Take charges cost to key if it fits. Cost 0 looks without charging.
	Take(ctx context.Context, key string, cost int64) (Decision, error)

	// Adjust changes by delta the charge that Take answered with receipt. An increase always goes
	// on, as debt if need be. A decrease must not exceed the charge, and comes off only as far as
	// the charge still counts. Prefer [Reserve]: a receipt alone does not always tell whether the
	// charge came before or after a reset or another refund.
	Adjust(ctx context.Context, key string, receipt, delta int64) error

	// Reset forgets key's usage, and lifts its ban.
	Reset(ctx context.Context, key string) error
}

// Decision is a Limiter's answer.
type Decision struct {
	Allowed bool
	// Held is set by a limit on units in flight: they stay in use until they are given back.
	Held bool
	// Limit is the most that can be spent at once: the burst of a bucket, otherwise the quota.
	// Remaining is what can still be spent now.
	Limit, Remaining int64
	// ResetAfter is the time until everything is restored, or with nothing remaining until one
	// more unit fits. On a refusal it equals RetryAfter.
	ResetAfter time.Duration
	// RetryAfter is 0 when allowed. Otherwise it is the time until the same call passes, or [Never].
	RetryAfter time.Duration
	// Delay is how long a leaky bucket wants an admitted caller to wait before it goes on.
	Delay time.Duration
	// Receipt identifies the charge to [Limiter.Adjust]. It means nothing to anyone else.
	Receipt int64
}

// Never is the RetryAfter of a cost that cannot ever fit.
const Never time.Duration = math.MaxInt64

// Clock tells the time and waits. Package ratelimittest has a fake one.
type Clock interface {
	Now() time.Time
	// SleepUntil returns nil once the time is t, or ctx's error if ctx ends first.
	// The time is absolute, so a test that advances the clock cannot race the sleeper.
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
