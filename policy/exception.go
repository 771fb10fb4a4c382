package policy

import (
	"net/http"
	"net/netip"
)

// exception is what some callers or addresses get in place of their usual limits.
type exception struct {
	line   int
	exempt bool
	plan   *tier // nil: the caller's own
	limits *tier // on top of the plan
}

// decodeExceptions notes the exceptions of callers, and returns those of addresses.
func (c *compiler) decodeExceptions(list value) map[netip.Prefix]*exception {
	list.secret = true
	byRange := make(map[netip.Prefix]*exception)
	f := make(fields) // One for each exception would take as much memory as the parsed file.
	for v := range list.eachItem {
		f.read(v, "callers", "addresses", "exempt", "plan", "limits")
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
	e := &exception{line: v.line, exempt: f["exempt"].flag()}
	if plan := f["plan"]; plan.present() {
		if e.plan = c.plans[plan.name()]; e.plan == nil {
			plan.expected("a name from the plans section")
		}
	}
	if !f["limits"].isEmpty() {
		e.limits = c.decodeTier(f["limits"])
	}
	if e.exempt {
		f.forbid("exempt", "plan", "limits")
	} else if e.plan == nil && e.limits == nil && !f["exempt"].present() {
		v.fail("expected exempt, plan or limits in this exception")
	}
	return e
}

func grant[K comparable](granted map[K]*exception, to K, e *exception, item value) {
	if first := granted[to]; first != nil {
		item.fail("%s is in the exception at line %d already: expected it only once", item, first.line)
	}
	granted[to] = e
}

// exceptionFor returns that of r's caller, or else that of its address, or nil.
func (t *table) exceptionFor(r *http.Request) *exception {
	if len(t.byCaller) > 0 {
		if e := t.byCaller[t.callerOf(r)]; e != nil {
			return e
		}
	}
	if len(t.byAddress.sorted) == 0 {
		return nil
	}
	// An exception for a proxy's own address would go to everyone behind it.
	client, _ := t.trust.Client(r)
	if e := t.byAddress.narrowest(client); e != nil && !t.trust.IsProxy(client, r) {
		return e
	}
	return nil
}
