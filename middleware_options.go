package ratelimit

import "net/http"

// MiddlewareOption configures [PerIP], [Middleware] and [Enforce].
type MiddlewareOption func(*middleware)

// WithKey sets the key of the rules that have none. The default is the client's address.
func WithKey(key KeyFunc) MiddlewareOption {
	if isDefault(key) {
		key = nil
	}
	return func(m *middleware) { m.key = key }
}

// WithClientIP says how to find the client's address behind a proxy. It panics if c is invalid.
func WithClientIP(c ClientIP) MiddlewareOption {
	prepared := c.mustPrepare()
	return func(m *middleware) { m.client = prepared }
}

// WithHeaders chooses the response headers. Join several with |.
func WithHeaders(headers Headers) MiddlewareOption {
	return func(m *middleware) { m.headers = headers }
}

// WithExempt lets the requests that exempt picks through, uncounted and without headers.
func WithExempt(exempt func(*http.Request) bool) MiddlewareOption {
	return func(m *middleware) { m.exempt = exempt }
}

// IsPreflight reports whether r is a CORS preflight, for [WithExempt]. Anyone can send one, so the
// handler behind must answer it and do nothing else.
func IsPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions &&
		r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// WithDecision lets the handler call [DecisionFrom]. It costs a copy of the request.
func WithDecision() MiddlewareOption {
	return func(m *middleware) { m.showDecision = true }
}

// WithRefusal replaces the 429. The limit's headers and Cache-Control are set already, and respond
// writes the status and the body.
func WithRefusal(respond func(http.ResponseWriter, *http.Request, Decision)) MiddlewareOption {
	return func(m *middleware) { m.onRefusal = respond }
}

// WithErrorHandler replaces the response to an error, and its log line. By default that is a 503
// for [ErrUnavailable] or a request that ended while it waited, and otherwise a 500.
func WithErrorHandler(respond func(http.ResponseWriter, *http.Request, error)) MiddlewareOption {
	return func(m *middleware) { m.onError = respond }
}

// WithObserver calls observe with each limit's outcome, before the handler or the 429. It runs on
// the request's goroutine, so it should be quick.
func WithObserver(observe func(*http.Request, Event)) MiddlewareOption {
	return func(m *middleware) { m.observe = observe }
}
