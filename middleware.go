package ratelimit

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/header"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/track"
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
	if m.tracker != nil {
		m.tracker.NoteIPv6Prefix(m.client.IPv6Prefix)
	}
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
	tracker      *track.Tracker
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

// exchange is one request on its way through a middleware, up to the handler or the refusal. Its ops
// are passed beside it, because that lets them stay on the stack.
type exchange struct {
	*middleware
	r        *http.Request
	scoped   *http.Request // the copy of r that key functions get, if they need one
	clientIP string        // the address's key, once it has been found
	ownKey   string        // the middleware's key, once it has been found
	waited   time.Duration
	answerBy time.Time // when the server's WriteTimeout ends, once a wait has asked
	body     *httpwrap.ReadAhead
}

// stackOps is how many ops a request can have on the stack.
const stackOps = 10

// manyOps lends the ops of a request that has more.
var manyOps = sync.Pool{New: func() any { return new(engine.Request) }}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	var rules []Rule
	if m.exempt == nil || !m.exempt(r) {
		rules = m.choose(r)
	}
	// A request does not pay for clearing much more of the stack than it needs.
	switch n := len(rules); {
	case n == 0:
		next.ServeHTTP(w, r)
	case n == 1:
		m.enforceLone(w, r, next, rules)
	case n <= 4:
		var ops [4]engine.Op
		m.enforce(w, r, next, rules, ops[:n])
	case n <= stackOps:
		var ops [stackOps]engine.Op
		m.enforce(w, r, next, rules, ops[:n])
	default:
		many := manyOps.Get().(*engine.Request)
		m.enforce(w, r, next, rules, many.Start(n))
		many.End()
		manyOps.Put(many)
	}
}

func (m *middleware) enforce(w http.ResponseWriter, r *http.Request, next http.Handler, rules []Rule, ops engine.Ops) {
	x := exchange{middleware: m, r: r}
	if err := x.prepare(rules, ops); err != nil {
		m.fail(w, r, blame(ops, err))
	} else if m.observe != nil {
		x.conclude(w, r, next, rules, ops, x.admitObserved(ops))
	} else {
		x.conclude(w, r, next, rules, ops, x.admit(ops))
	}
}

// enforceLone is enforce for one rule. If that is a plain one on a limit in memory, as in most servers, it
// fills in the op itself and calls the store directly. That saves the request a sixth of its time.
func (m *middleware) enforceLone(w http.ResponseWriter, r *http.Request, next http.Handler, rules []Rule) {
	var ops [1]engine.Op
	l := rules[0].plainLimiter()
	if l == nil || m.observe != nil {
		m.enforce(w, r, next, rules, ops[:])
		return
	}
	x, op := exchange{middleware: m, r: r}, &ops[0]
	var key string
	var err error
	if m.key == nil && rules[0].Key == nil {
		key = m.client.keyOf(r)
		x.clientIP = key
	} else {
		key, err = x.keyOf(rules[0].Key)
		x.endScope()
	}
	if err != nil {
		m.fail(w, r, err)
		return
	}
	op.Set(&l.engine, key, 1)
	var isDecided bool
	op.At, op.Order, isDecided = l.direct.TakeOne(&op.Decision, key, 1, l.burst)
	op.Charged = op.Allowed
	if !isDecided {
		err = x.admit(ops[:])
	}
	x.conclude(w, r, next, rules, ops[:], err)
}

// conclude answers a request whose ops have been decided, or have failed with err. The original request is
// the one that the middleware was given.
func (x *exchange) conclude(w http.ResponseWriter, original *http.Request, next http.Handler, rules []Rule, ops engine.Ops, err error) {
	if x.tracker != nil {
		x.track(rules, ops, err)
	}
	if x.body != nil {
		err = x.endReadAhead(w, ops, err)
	}
	if err != nil {
		x.fail(w, x.r, blame(ops, err))
		return
	}
	shown := ops.Tightest()
	if shown != nil && !shown.Allowed {
		x.hintAtProxy(shown)
		x.refuse(w, ops, shown)
		return
	}
	if shown != nil && x.headers != NoHeaders {
		values := header.GetArena()
		x.headers.write(w.Header(), values, ops, shown)
		values.Release()
	}
	if x.needsAdmission(ops) {
		x.serveAndSettle(w, original, next, rules, ops, shown)
	} else {
		next.ServeHTTP(w, original)
	}
}

// admit decides the ops, and waits if they call for that.
func (x *exchange) admit(ops engine.Ops) error {
	if !takeInMemory(ops) {
		return x.handOver(ops, (*engine.Request).Admit)
	}
	if ops.MayWaitInLine(x.refundWait) {
		return x.handOver(ops, (*engine.Request).Await)
	}
	return nil
}

// takeInMemory makes the first attempt, if that is nothing but a call of the memory store. Ops that
// pass through an interface must be on the heap, which would cost such a request a fifth of its time.
func takeInMemory(ops engine.Ops) (isDecided bool) {
	var batch [stackOps]*store.Op
	for i := range ops {
		if _, inMemory := ops[i].Counter.(*memory.Counter); !inMemory || i == len(batch) {
			return false
		}
		batch[i] = &ops[i].Op
	}
	if !ops.ReadyForStore() {
		return false
	}
	memory.Take(batch[:len(ops)], true)
	return true
}

// handOver runs a copy of the request through a step of the engine.
func (x *exchange) handOver(ops engine.Ops, step func(*engine.Request, context.Context) error) error {
	c := callers.Get().(*caller)
	c.exchange, c.Caller, c.RefundWait = *x, c, x.refundWait
	copy(c.Start(len(ops)), ops)
	err := step(&c.Request, x.r.Context())
	copy(ops, c.Ops)
	*x = c.exchange
	x.waited = c.Waited
	c.End()
	c.exchange = exchange{}
	callers.Put(c)
	return err
}

// blame marks err if a user's limiter returned it.
func blame(ops engine.Ops, err error) error {
	for i := range ops {
		if op := &ops[i]; !op.Optional && op.ErrIsOwn() {
			return foreignError{err}
		}
	}
	return err
}
