package ratelimit

import (
	"log/slog"
	"net/http"
	"reflect"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// This file holds the options of limiters and of the middleware. WithBurst and WithAnchor are in size.go.

// Option configures a Limiter.
type Option interface{ configure(*settings) error }

type option func(*settings) error

func (o option) configure(s *settings) error { return o(s) }

// settings is what a limiter's options have set.
type settings struct {
	sizing
	name   string
	ban    time.Duration
	clock  Clock
	store  Store
	logger *slog.Logger
}

func applyOptions(opts []Option) (settings, error) {
	var s settings
	for _, opt := range opts {
		if opt == nil {
			return s, errorf("an option is nil")
		}
		if err := opt.configure(&s); err != nil {
			return s, err
		}
	}
	return s, nil
}

// WithBan bans a key that goes over the limit: all its calls are refused for length, which is at most
// 366 days. Calls during the ban do not extend it. The key cannot be banned again until one of its calls
// has been admitted.
func WithBan(length time.Duration) Option {
	return option(func(s *settings) error {
		s.ban = length
		return checkSpan("ban", length)
	})
}

// WithClock makes the limiter read the time from clock, usually in a test. The default is the system's
// clock, or the server's for a Redis or PostgreSQL store.
func WithClock(clock Clock) Option {
	return option(func(s *settings) error {
		if clock == nil {
			return errorf("the clock is nil")
		}
		s.clock = clock
		return nil
	})
}

// WithName names the limit in headers, events and its store. A name has 1 to 128 printable ASCII characters.
//
// Limiters share their counters if they have the same store, name, algorithm and window. Their quotas
// may differ, so a customer's usage is kept across a change of plan.
func WithName(name string) Option {
	return option(func(s *settings) error {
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
	})
}

// WithStore keeps the counters in store. It requires [WithName]. By default each limiter has its own
// memory store.
func WithStore(store Store) Option {
	return option(func(s *settings) error {
		if isNilStore(store) {
			return errorf("the store is nil")
		}
		s.store = store
		return nil
	})
}

// isNilStore reports whether store is nil, a nil pointer, or the zero value of a store's type.
func isNilStore(store Store) bool {
	value := reflect.ValueOf(store)
	return store == nil || value.Kind() == reflect.Pointer && value.IsNil() || engine.StoreOf(store) == nil
}

// WithLogger sends logs to logger instead of [slog.Default]. It is an option of both middleware and
// limiters. Middleware logs errors and configuration warnings. A limiter passes the logger to its store,
// which logs when it is full or unreachable.
func WithLogger(logger *slog.Logger) interface {
	Option
	MiddlewareOption
} {
	return loggerOption{logger}
}

type loggerOption struct{ logger *slog.Logger }

func (o loggerOption) apply(m *middleware) { m.logger = o.logger }

func (o loggerOption) configure(s *settings) error {
	s.logger = o.logger
	return nil
}

// clockOption returns the clock that opts set, or nil. Any other option is an error.
func clockOption(opts []Option) (Clock, error) {
	s, err := applyOptions(opts)
	if err == nil && (s.name != "" || s.sizing != sizing{} || s.ban != 0 || s.store != nil || s.logger != nil) {
		err = errorf("WithClock is the only option for a limiter that wraps another")
	}
	return s.clock, err
}

func checkSpan(what string, d time.Duration) error {
	if d <= 0 || d > algo.MaxWindow {
		return errorf("%s %v is not between 1ns and 366 days", what, d)
	}
	return nil
}

// MiddlewareOption configures [PerIP], [Middleware] and [Enforce].
type MiddlewareOption interface{ apply(*middleware) }

type middlewareOption func(*middleware)

func (o middlewareOption) apply(m *middleware) { o(m) }

// WithKey sets the key for the rules that have no [Rule.Key]. The default is the client's address.
// This key also identifies the caller in a queue, where different callers take turns.
func WithKey(key KeyFunc) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.key = key })
}

// WithClientIP says how to find the client's address behind a proxy. Give it to every middleware that limits
// by address, because an inner middleware does not inherit it. It panics if c is invalid.
func WithClientIP(c ClientIP) MiddlewareOption {
	prepared := c.mustPrepare()
	return middlewareOption(func(m *middleware) { m.client = prepared })
}

// WithHeaders chooses the format of the rate-limit headers. Combine several with |.
func WithHeaders(headers Headers) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.headers = headers })
}

// WithExempt skips the requests for which exempt returns true. They are not counted, and get no headers.
// A second WithExempt replaces the first, so put all your conditions into one function.
func WithExempt(exempt func(*http.Request) bool) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.exempt = exempt })
}

// IsPreflight reports whether r is a CORS preflight request. Pass it to [WithExempt]. Anyone can send
// a preflight, so your handler must only answer it, and do no other work.
func IsPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions &&
		r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// WithRefundWait bounds the wait for refunds. Running requests with a [Rule.Refund] can fill a limit, as when
// many people log in at once. The next request then waits to see whether they are refunded.
//
// It waits for at most maxWait, and at most maxWaiters wait for each key. The defaults are 5 s and 100.
// If either is 0 or less, the request is refused at once. A limiter from [NewQueue] uses its own bounds.
func WithRefundWait(maxWait time.Duration, maxWaiters int) MiddlewareOption {
	var queue *engine.Queue
	if maxWait > 0 && maxWaiters > 0 {
		queue = &engine.Queue{MaxWait: min(maxWait, algo.MaxWindow), MaxWaiters: maxWaiters}
	}
	return middlewareOption(func(m *middleware) { m.refundWait = queue })
}

// WithDecision lets the handler call [DecisionFrom]. It is off by default, because it copies each request.
func WithDecision() MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.showDecision = true })
}

// WithRefusal replaces the default 429 response. The function respond writes the status and the body.
// The rate-limit headers and Cache-Control are already set when it runs.
func WithRefusal(respond func(http.ResponseWriter, *http.Request, Decision)) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.onRefusal = respond })
}

// WithErrorHandler replaces the default response to an error, and the error's log line. The default
// response is a 503 for [ErrUnavailable] or for a request that ended while it waited, and otherwise a 500.
func WithErrorHandler(respond func(http.ResponseWriter, *http.Request, error)) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.onError = respond })
}

// WithObserver calls observe with an [Event] for each limit of a request, before the handler runs or the
// 429 is sent. It also calls it when a charge is settled. The request waits for observe, so keep it quick.
// You can pass it more than once, as for metrics and for billing. The observers are called in that order.
func WithObserver(observe func(*http.Request, Event)) MiddlewareOption {
	return middlewareOption(func(m *middleware) {
		if earlier := m.observe; earlier == nil {
			m.observe = observe
		} else if observe != nil {
			m.observe = func(r *http.Request, e Event) {
				defer observe(r, e) // It may bill, so it must hear even if the earlier one panics.
				earlier(r, e)
			}
		}
	})
}
