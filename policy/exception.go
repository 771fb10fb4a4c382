package policy

// This file reads the exceptions, and finds the one that a client has now.

import (
	"net/http"
	"net/netip"
	"time"
)

// exception is what some callers or addresses get in place of their usual limits.
type exception struct {
	line   int
	until  time.Time // zero: it has no end
	deny   bool
	exempt bool
	plan   *tier // nil: the caller's own
	limits *tier // on top of the plan
}

// decodeExceptions adds the exceptions of callers to the table, and returns those of addresses.
func (c *compiler) decodeExceptions(list value) map[netip.Prefix]*exception {
	list.secret = true
	byRange := make(map[netip.Prefix]*exception)
	f := make(fields) // It is reused, since a map for each exception would double the memory.
	for v := range list.eachItem {
		f.read(v, "callers", "addresses", "exempt", "plan", "limits", "deny", "until")
		e, callers, addresses := c.decodeGrant(v, f), f["callers"], f["addresses"]
		switch {
		case !callers.present() && !addresses.present():
			v.fail("expected callers or addresses in this exception")
		case callers.present() && c.config.Caller == nil:
			callers.fail("the application supplies no caller: expected addresses")
		case callers.present():
			f.forbid("callers", "addresses")
		}
		for item := range callers.eachItem {
			grant(c.byCaller, item.text("a caller"), e, item)
		}
		for item := range addresses.eachItem {
			grant(byRange, item.prefix(), e, item)
		}
	}
	return byRange
}

func (c *compiler) decodeGrant(v value, f fields) *exception {
	e := &exception{line: v.line, until: f["until"].moment(), deny: f["deny"].flag(), exempt: f["exempt"].flag()}
	if plan := f["plan"]; plan.present() {
		e.plan = c.plans[plan.name()]
		if e.plan == nil {
			plan.expected("a name from the plans section")
		}
	}
	if !f["limits"].isEmpty() {
		e.limits = c.decodeTier(f["limits"])
	}
	switch {
	case e.deny && e.exempt:
		f.forbid("deny", "exempt")
	case e.deny:
		f.forbid("deny", "plan", "limits")
		c.denies = true
	case e.exempt:
		f.forbid("exempt", "plan", "limits")
	case e.plan == nil && e.limits == nil && !f["exempt"].present() && !f["deny"].present():
		v.fail("expected exempt, plan or limits in this exception, or deny")
	}
	return e
}

func grant[K comparable](granted map[K]*exception, to K, e *exception, item value) {
	if first := granted[to]; first != nil {
		item.fail("%s is in the exception at line %d already: expected it only once", item, first.line)
	}
	granted[to] = e
}

// exceptionFor returns the exception of r's caller, or else that of its address, or nil.
func (t *table) exceptionFor(r *http.Request) *exception {
	if e := t.exceptionOfCaller(r); e != nil {
		return e
	}
	return t.exceptionOfAddress(r)
}

// exceptionOfCaller returns nil if Config.Caller fails. The limits that are keyed by the caller report that error.
func (t *table) exceptionOfCaller(r *http.Request) *exception {
	if len(t.byCaller) == 0 {
		return nil
	}
	caller, err := t.config.Caller(r)
	if err != nil {
		return nil
	}
	return t.callerException(caller)
}

func (t *table) exceptionOfAddress(r *http.Request) *exception {
	if len(t.byAddress.sorted) == 0 {
		return nil
	}
	client, _ := t.trust.Client(r)
	if e := t.byAddress.narrowest(client, t.isInForce); e == nil || !t.trust.IsProxy(client, r) {
		return e
	}
	// An exception for a proxy's own address would apply to everyone behind it. A denial still applies,
	// or else a client could escape it by sending a forwarding header.
	return t.byAddress.narrowest(client, func(e *exception) bool { return e.deny && t.isInForce(e) })
}

func (t *table) callerException(caller string) *exception {
	if e := t.byCaller[caller]; e != nil && t.isInForce(e) {
		return e
	}
	return nil
}

// isInForce reports whether e has not ended.
func (t *table) isInForce(e *exception) bool { return e.until.IsZero() || t.now().Before(e.until) }

func (t *table) now() time.Time {
	if t.config.Clock == nil {
		return time.Now()
	}
	return t.config.Clock.Now()
}
