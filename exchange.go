package ratelimit

// This file takes one request through a middleware: it has the limits decided, and passes the request on or refuses it.

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/header"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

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
	direct, isDecided := &l.direct, true
	if rules[0].Refund != nil {
		op.MayReturn = store.Refundable
		isDecided = engine.Ops(ops[:]).ReadyForStore() // It must not overtake those who wait for a refund.
		direct = new(direct.Opening(op.Open))
	}
	if isDecided {
		op.At, op.Order, op.Era, isDecided = direct.TakeOne(&op.Decision, key, 1, l.burst)
		op.Charged = op.Allowed
	}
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
