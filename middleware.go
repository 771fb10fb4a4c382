package ratelimit

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/store"
)

// PerIP returns middleware that allows each client address quota requests in each window, from a
// token bucket in memory. It panics on a quota or window that [NewTokenBucket] rejects.
func PerIP(quota int64, window time.Duration, opts ...MiddlewareOption) func(http.Handler) http.Handler {
	l, err := NewTokenBucket(quota, window)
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
	m := &middleware{choose: choose, client: &ClientIP{}, headers: DefaultHeaders}
	m.errorLog.Interval = 10 * time.Second
	for _, opt := range opts {
		opt(m)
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

	proxyHinted atomic.Bool
	errorLog    rate.Sometimes
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	var rules []Rule
	if m.exempt == nil || !m.exempt(r) {
		rules = m.choose(r)
	}
	// The ops stay on the stack, and a lone rule does not pay for clearing more of it.
	switch n := len(rules); {
	case n == 0:
		next.ServeHTTP(w, r)
	case n == 1:
		var ops [1]store.Op
		m.enforce(w, r, next, &request{rules: rules, ops: ops[:]})
	case n <= 10:
		var ops [10]store.Op
		m.enforce(w, r, next, &request{rules: rules, ops: ops[:n]})
	default:
		m.enforce(w, r, next, &request{rules: rules, ops: make([]store.Op, n)})
	}
}

func (m *middleware) enforce(w http.ResponseWriter, r *http.Request, next http.Handler, req *request) {
	err := m.prepare(r, req)
	if err == nil && m.observe != nil {
		err = m.admitObserved(r, req)
	} else if err == nil {
		err = req.admit(r.Context(), nil)
	}
	if err != nil {
		m.fail(w, r, err)
		return
	}
	shown := req.tightest()
	if shown >= 0 {
		m.headers.write(w.Header(), req, shown)
		if !req.ops[shown].Allowed {
			m.hintAtProxy(r, &req.rules[shown], req.ops[shown].Key)
			m.refuse(w, r, req, shown)
			return
		}
	}
	if m.showDecision || req.hasAftermath() {
		m.serveAndSettle(w, r, next, req, shown)
		return
	}
	next.ServeHTTP(w, r)
}

// prepare makes the op of each rule. A dry run that fails is left without a counter.
func (m *middleware) prepare(r *http.Request, req *request) error {
	address := ""
	for i := range req.rules {
		rule, op := &req.rules[i], &req.ops[i]
		op.Optional = rule.DryRun
		if err := m.prepareOp(r, rule, op, &address); err != nil {
			if !rule.DryRun {
				return err
			}
			*op = store.Op{Optional: true, Err: err}
			m.logError(r, err)
		}
	}
	if len(req.ops) > 1 {
		req.sumNeeds()
	}
	return nil
}

// prepareOp finds the client's address only if it is needed, and leaves it in address for the next.
func (m *middleware) prepareOp(r *http.Request, rule *Rule, op *store.Op, address *string) error {
	if rule.Limiter == nil {
		return errNilLimiter
	}
	if rule.Headroom < 0 || rule.Headroom > 100 {
		return errorf("headroom %d is not a percentage", rule.Headroom)
	}
	key, keyFunc := "", m.keyOf(rule)
	if keyFunc != nil {
		var err error
		if key, err = keyFunc(r); err != nil {
			return foreignError{err}
		}
	}
	if needsAddress(key) {
		if *address == "" {
			*address = m.client.keyOf(r)
		}
		if keyFunc == nil {
			key = *address
		} else {
			key = withAddress(key, *address)
		}
	}
	cost := int64(1)
	if rule.Cost != nil {
		cost = rule.Cost(r)
	}
	op.Counter, op.Key, op.Cost, op.Need, op.Headroom = counterOf(rule.Limiter), key, cost, cost, rule.Headroom
	return checkCost(cost)
}

// keyOf returns rule's key function, or nil for the client's address.
func (m *middleware) keyOf(rule *Rule) KeyFunc {
	switch {
	case rule.Key == nil:
		return m.key
	case isDefault(rule.Key):
		return nil
	}
	return rule.Key
}

// hintAtProxy logs once, if a refusal under key may be because of a proxy that is not trusted.
func (m *middleware) hintAtProxy(r *http.Request, rule *Rule, key string) {
	byAddress := m.keyOf(rule) == nil || needsAddress(key)
	if !byAddress || m.proxyHinted.Load() || !m.client.hidesProxy(r) || m.proxyHinted.Swap(true) {
		return
	}
	slog.WarnContext(r.Context(), "ratelimit: refused a private peer that sends a forwarding header. "+
		"If it is your proxy, all its clients share one limit: trust it with "+
		"ratelimit.WithClientIP(ratelimit.ClientIP{TrustedProxies: ...}), or TrustUnixSocket.")
}
