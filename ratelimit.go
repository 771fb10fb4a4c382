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

	"github.com/ratelimit/ratelimit/internal/algo"
)

// Limiter decides what each key may spend. A refusal is a Decision, never an error.
// Your own implementation works wherever a built-in one does, and package ratelimittest checks it.
type Limiter interface {
	// Take charges cost to key if it fits. Cost 0 looks without charging.
	Take(ctx context.Context, key string, cost int64) (Decision, error)

	// Adjust changes by delta the charge that Take answered with receipt. An increase always goes
	// on, as debt if need be. A decrease must not exceed the charge, and comes off only as far as
	// the charge still counts. [Reserve] does the bookkeeping.
	Adjust(ctx context.Context, key string, receipt, delta int64) error

	// Reset forgets key's usage, and lifts its ban.
	Reset(ctx context.Context, key string) error
}

// Decision is a Limiter's answer.
type Decision struct {
	Allowed bool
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

// Option configures a Limiter.
type Option func(*settings) error

type settings struct {
	name  string
	burst int64
	ban   time.Duration
	clock Clock
	store Store
}

func applyOptions(opts []Option) (settings, error) {
	var s settings
	for _, opt := range opts {
		if opt == nil {
			return s, errorf("an option is nil")
		}
		if err := opt(&s); err != nil {
			return s, err
		}
	}
	return s, nil
}

// WithBurst sets how much a token bucket holds, or how much a leaky bucket queues.
func WithBurst(burst int64) Option {
	return func(s *settings) error {
		if burst < 1 || burst > algo.MaxQuota {
			return errorf("burst %d is not between 1 and 10^12", burst)
		}
		s.burst = burst
		return nil
	}
}

// WithBan locks a key out for length once it goes over the limit. Attempts during the ban do not
// extend it.
func WithBan(length time.Duration) Option {
	return func(s *settings) error {
		s.ban = length
		return checkSpan("ban", length)
	}
}

// WithClock replaces the system's clock, or on Redis the server's.
func WithClock(clock Clock) Option {
	return func(s *settings) error {
		if clock == nil {
			return errorf("the clock is nil")
		}
		s.clock = clock
		return nil
	}
}

// WithName names the limit in headers, metrics and its store: 1 to 128 printable ASCII characters.
// Limiters in one store with the same name, algorithm and window share each key's usage, whatever
// their quotas, so usage follows a customer across a change of plan.
func WithName(name string) Option {
	return func(s *settings) error {
		if len(name) < 1 || len(name) > 128 {
			return errorf("name %.40q has %d bytes, not 1 to 128", name, len(name))
		}
		for _, c := range name {
			if c < ' ' || c > '~' {
				return errorf("name %q holds %q, which is not printable ASCII", name, c)
			}
		}
		s.name = name
		return nil
	}
}

// WithStore keeps the state in store instead of a memory store of the limiter's own.
// It requires [WithName].
func WithStore(store Store) Option {
	return func(s *settings) error {
		if store == nil {
			return errorf("the store is nil")
		}
		s.store = store
		return nil
	}
}

func checkSpan(what string, d time.Duration) error {
	if d <= 0 || d > algo.MaxWindow {
		return errorf("%s %v is not between 1ns and 366 days", what, d)
	}
	return nil
}

func checkCost(cost int64) error {
	if cost < 0 {
		return errorf("cost %d is negative", cost)
	}
	return nil
}

func errorf(format string, args ...any) error {
	return fmt.Errorf("ratelimit: "+format, args...)
}
