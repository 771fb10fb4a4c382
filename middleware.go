package ratelimit

import (
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/header"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
)

// PerIP returns middleware that allows each client address quota requests in each window, from a
// token bucket in memory. It panics on a quota or window that [NewTokenBucket] rejects.
func PerIP(quota int64, window time.Duration, opts ...MiddlewareOption) func(http.Handler) http.Handler {
	l, err := NewTokenBucket(quota, window, WithLogger(newMiddleware(opts).logger))
	if err != nil {
		panic(err)
	}
	return Middleware(l, opts...)
}

// Middleware returns middleware that charges l one unit for each request. It panics if l is nil.
func Middleware(l Limiter, opts ...MiddlewareOption) func(http.Handler) http.Handler {
	if l == nil {
		panic(errNilLimiter)
	}
	rules := []Rule{{Limiter: l}}
	return Enforce(func(*http.Request) []Rule { return rules }, opts...)
}

// Enforce returns middleware that charges each request the rules that choose returns, all or none.
// A request without rules is exempt. A refused one gets a 429 with the longest of the waits.
// The slice is only read, so choose may return the same one each time. It panics if choose is nil.
func Enforce(choose func(*http.Request) []Rule, opts ...MiddlewareOption) func(http.Handler) http.Handler {
	if choose == nil {
		panic(errorf("Enforce needs a function that chooses the rules"))
	}
	// All state is made here: gorilla/mux calls the function below on every request.
	m := newMiddleware(opts)
	m.choose = choose
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
}

type middleware struct {
	choose       func(*http.Request) []Rule
	exempt       func(*http.Request) bool
	key          KeyFunc
	client       *ClientIP
	headers      Headers
	showDecision bool
	onRefusal    func(http.ResponseWriter, *http.Request, Decision)
	onError      func(http.ResponseWriter, *http.Request, error)
	observe      func(*http.Request, Event)
	refundWait   *engine.Queue
	logger       *slog.Logger

	proxyHinted atomic.Bool
	errorLog    rate.Sometimes
}

var defaultRefundWait = engine.Queue{MaxWait: 5 * time.Second, MaxWaiters: 100}

func newMiddleware(opts []MiddlewareOption) *middleware {
	m := &middleware{client: &ClientIP{}, headers: DefaultHeaders, refundWait: &defaultRefundWait}
	m.errorLog.Interval = 10 * time.Second
	for _, opt := range opts {
		opt.apply(m)
	}
	return m
}

// exchange is one request on its way through a middleware, up to the handler or the refusal.
type exchange struct {
	engine.Request
	visit
	// These are used again by later requests.
	values  header.Arena
	limits  []header.Limit
	scratch []byte
}

// visit is the part of an exchange that is cleared after each request.
type visit struct {
	*middleware
	r        *http.Request
	scoped   *http.Request // the copy of r that key functions get, if they need one
	clientIP string        // the address's key, once it has been found
	caller   string        // the middleware's key, once it has been found
	answerBy time.Time     // when the server's WriteTimeout ends, once a wait has asked
	body     *httpwrap.ReadAhead
}

// exchanges spares each request the allocation of its ops.
var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	var rules []Rule
	if m.exempt == nil || !m.exempt(r) {
		rules = m.choose(r)
	}
	if len(rules) == 0 {
		next.ServeHTTP(w, r)
		return
	}
	x := exchanges.Get().(*exchange)
	x.middleware, x.r, x.Caller, x.RefundWait = m, r, x, m.refundWait
	shown, admitted := x.admit(w, rules)
	var after *admission
	if admitted {
		after = x.admission(rules, shown)
	}
	x.End()
	x.visit = visit{}
	exchanges.Put(x)

	if after != nil {
		after.serve(w, r, next)
	} else if admitted {
		next.ServeHTTP(w, r)
	}
}

// admit decides the request and writes its headers. Unless it is admitted, it also sends the response.
// The op is the one that the headers show, or nil if all are dry runs.
func (x *exchange) admit(w http.ResponseWriter, rules []Rule) (shown *engine.Op, admitted bool) {
	if err := x.prepare(rules); err != nil {
		x.fail(w, x.r, err)
		return nil, false
	}
	var err error
	if x.observe != nil {
		err = x.admitObserved()
	} else {
		err = x.Admit(x.r.Context())
	}
	if x.body != nil {
		err = x.endReadAhead(w, err)
	}
	if err != nil {
		x.fail(w, x.r, x.blame(err))
		return nil, false
	}
	shown = x.Tightest()
	admitted = shown == nil || shown.Allowed
	if shown != nil && x.headers != NoHeaders {
		x.writeHeaders(w.Header(), shown)
	}
	if !admitted {
		x.hintAtProxy(shown)
		x.refuse(w, shown)
	}
	return shown, admitted
}

// blame marks err if a user's limiter returned it.
func (x *exchange) blame(err error) error {
	for i := range x.Ops {
		if op := &x.Ops[i]; !op.Optional && op.ErrIsOwn() {
			return foreignError{err}
		}
	}
	return err
}
