package ratelimit

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
)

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

// WithObserver calls observe with each limit's outcome, before the handler or the 429. It runs on
// the request's goroutine, so it should be quick.
func WithObserver(observe func(*http.Request, Event)) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.observe = observe })
}
