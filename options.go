package ratelimit

import (
	"log/slog"
	"net/http"
	"reflect"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// Option configures a Limiter.
type Option interface{ configure(*settings) error }

type option func(*settings) error

func (o option) configure(s *settings) error { return o(s) }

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

// WithBan locks a key out for length once it goes over the limit. Attempts during the ban do not
// extend it, and the key earns no second ban until it has been admitted again.
func WithBan(length time.Duration) Option {
	return option(func(s *settings) error {
		s.ban = length
		return checkSpan("ban", length)
	})
}

// WithClock replaces the system's clock, or on Redis the server's.
func WithClock(clock Clock) Option {
	return option(func(s *settings) error {
		if clock == nil {
			return errorf("the clock is nil")
		}
		s.clock = clock
		return nil
	})
}

// WithName names the limit in headers, metrics and its store: 1 to 128 printable ASCII characters.
// Limiters in one store with the same name, algorithm and window share each key's usage, whatever
// their quotas, so usage follows a customer across a change of plan.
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

// WithStore keeps the state in store instead of a memory store of the limiter's own.
// It requires [WithName].
func WithStore(store Store) Option {
	return option(func(s *settings) error {
		if v := reflect.ValueOf(store); store == nil || v.Kind() == reflect.Pointer && v.IsNil() || engine.StoreOf(store) == nil {
			return errorf("the store is nil")
		}
		s.store = store
		return nil
	})
}

// WithLogger replaces the default [slog.Logger]. A middleware logs errors and advice to it. A limiter
// gives it to its store, which logs when it is full or cannot be reached.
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

// clockOption returns the clock that opts set, or nil. They must set nothing else.
func clockOption(opts []Option) (Clock, error) {
	s, err := applyOptions(opts)
	if err == nil && (s.name != "" || s.sizing != sizing{} || s.ban != 0 || s.store != nil) {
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

// WithKey sets the key of the rules that have none. The default is the client's address.
// It also names the caller: in a queue, requests with different such keys take turns.
func WithKey(key KeyFunc) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.key = key })
}

// WithClientIP says how to find the client's address behind a proxy. It panics if c is invalid.
func WithClientIP(c ClientIP) MiddlewareOption {
	prepared := c.mustPrepare()
	return middlewareOption(func(m *middleware) { m.client = prepared })
}

// WithHeaders chooses the response headers. Join several with |.
func WithHeaders(headers Headers) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.headers = headers })
}

// WithExempt lets the requests that exempt picks through, uncounted and without headers.
func WithExempt(exempt func(*http.Request) bool) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.exempt = exempt })
}

// IsPreflight reports whether r is a CORS preflight, for [WithExempt]. Anyone can send one, so the
// handler behind must answer it and do nothing else.
func IsPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions &&
		r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// WithRefundWait sets how long a request may wait, and how many may wait for a key, when all that
// refuses it is charges that a [Rule.Refund] may still give back. The defaults are 5 s and 100.
// If either is not positive, such a request is refused at once. A limiter from [NewQueue] keeps its
// own bounds.
func WithRefundWait(maxWait time.Duration, maxWaiters int) MiddlewareOption {
	var terms *engine.Queue
	if maxWait > 0 && maxWaiters > 0 {
		terms = &engine.Queue{MaxWait: min(maxWait, algo.MaxWindow), MaxWaiters: maxWaiters}
	}
	return middlewareOption(func(m *middleware) { m.refundWait = terms })
}

// WithDecision lets the handler call [DecisionFrom]. It costs a copy of the request.
func WithDecision() MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.showDecision = true })
}

// WithRefusal replaces the 429. The limit's headers and Cache-Control are set already, and respond
// writes the status and the body.
func WithRefusal(respond func(http.ResponseWriter, *http.Request, Decision)) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.onRefusal = respond })
}

// WithErrorHandler replaces the response to an error, and its log line. By default that is a 503
// for [ErrUnavailable] or a request that ended while it waited, and otherwise a 500.
func WithErrorHandler(respond func(http.ResponseWriter, *http.Request, error)) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.onError = respond })
}

// WithObserver calls observe with each limit's outcome, before the handler or the 429, and with each
// settlement. It runs on the goroutine that has caused the event, so it should be quick.
func WithObserver(observe func(*http.Request, Event)) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.observe = observe })
}
