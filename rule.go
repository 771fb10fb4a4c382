package ratelimit

// This file turns a request's rules into ops for the engine.

import (
	"net/http"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/keytext"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Rule applies one [Limiter] to a request, in [Enforce]. Two rules with the same limiter and key both charge it.
type Rule struct {
	Limiter Limiter
	Key     KeyFunc                   // nil: the middleware's key, by default the client's address
	Cost    func(*http.Request) int64 // nil: 1

	// Estimate makes the cost an estimate, which the handler corrects with [Settle] or [Spend].
	// An estimate that could never fit is lowered to the most that can, except on a limiter from [NewInFlight].
	Estimate bool
	// Refund reports whether a response with this status is free. For a login, use [UnlessFailed].
	// The request is charged first and refunded afterwards, so parallel requests cannot get past the limit.
	// If running requests fill the limit, the next one waits for their outcome: see [WithRefundWait].
	//
	// A redirect back to the request's own path is free only if a 401 is free too. There is no refund if the
	// handler hijacks the connection before it sends a status. Nor is there one if the client has hung up and the
	// handler sends nothing, or 502 to 504. [CountAs] overrides these cases. A panic is never refunded.
	Refund func(status int) bool
	// Headroom is the percentage of the limit, from 0 to 100, that this rule leaves free for more important
	// requests. In a queue, requests with less headroom go first.
	Headroom int
	// DryRun tries a limit without enforcing it. The rule counts requests, and reports [WouldRefuse] to the
	// observer, but never changes a response or waits. Give it a limiter of its own.
	DryRun bool
}

// plainLimiter returns the rule's limiter if the rule charges one unit, which memory decides with no ban,
// queue or delay. It may have a Refund. Otherwise it returns nil.
func (rule *Rule) plainLimiter() *limiter {
	l, _ := rule.Limiter.(*limiter)
	isPlain := rule.Cost == nil && !rule.Estimate && rule.Headroom == 0 && !rule.DryRun
	if l == nil || !isPlain || !l.isDirect || l.engine.Size.Kind == algo.LeakyBucket {
		return nil
	}
	return l
}

// prepare makes the op of each rule. That of a dry run which fails is left unset.
func (x *exchange) prepare(rules []Rule, ops engine.Ops) error {
	// All keys come before any cost, so that a Cost function sees what a KeyFunc has parsed.
	for i := range rules {
		ops[i].Key, ops[i].Err = x.keyOf(rules[i].Key)
	}
	x.endScope()
	hasEstimate := false
	for i := range rules {
		rule, op := &rules[i], &ops[i]
		if op.Err == nil {
			op.Err = x.setOp(op, rule)
		}
		op.Optional, op.IsEstimate = rule.DryRun, rule.Estimate
		hasEstimate = hasEstimate || rule.Estimate
		if op.Err != nil && !rule.DryRun {
			return op.Err
		} else if op.Err != nil {
			x.logError(x.r, op.Err)
		}
	}
	if hasEstimate {
		ops.CapEstimates(x.r.Context())
	}
	return nil
}

func (x *exchange) setOp(op *engine.Op, rule *Rule) error {
	if rule.Limiter == nil {
		return errNilLimiter
	}
	if rule.Headroom < 0 || rule.Headroom > 100 {
		return errorf("headroom %d is not a percentage", rule.Headroom)
	}
	cost := int64(1)
	if rule.Cost != nil {
		cost = rule.Cost(x.r)
	}
	if err := checkCost(cost); err != nil {
		return err
	}
	if d, ok := rule.Limiter.(describer); ok { // This is describe without its copy.
		op.Set(d.describe(), op.Key, cost)
	} else {
		op.Set(&engine.Limiter{Own: own{rule.Limiter}}, op.Key, cost)
	}
	op.Headroom = rule.Headroom
	if rule.Refund != nil {
		op.MayReturn = store.Refundable
	} else if rule.Estimate {
		op.MayReturn = store.Provisional
	}
	return nil
}

// keyOf returns the key of a rule with the given function. Nil stands for the middleware's.
func (x *exchange) keyOf(keyFunc KeyFunc) (string, error) {
	if keyFunc != nil {
		return x.callKey(keyFunc)
	}
	if x.key == nil {
		return x.address(), nil
	}
	var err error
	if x.ownKey == "" {
		x.ownKey, err = x.callKey(x.key)
	}
	return x.ownKey, err
}

func (x *exchange) callKey(keyFunc KeyFunc) (string, error) {
	r := x.r
	if !x.client.isDefault() {
		if x.scoped == nil {
			x.scoped = (&keyScope{client: x.client}).enter(r)
		}
		r = x.scoped
	}
	key, err := keyFunc(r)
	if err != nil {
		return "", foreignError{err}
	}
	if keytext.IsReserved(key) && !keytext.IsJoinedWith(key, x.address()) {
		return keytext.WithAddress(key, x.address()), nil
	}
	return key, nil
}

func (x *exchange) endScope() {
	if x.scoped != nil {
		leaveScope(x.r, x.scoped)
		x.scoped = nil
	}
}

// address returns the key of the client's address.
func (x *exchange) address() string {
	if x.clientIP == "" {
		x.clientIP = x.client.keyOf(x.r)
	}
	return x.clientIP
}
