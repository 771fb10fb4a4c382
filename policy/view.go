package policy

// This file finds a client's limits without a request, to read and to change its counts.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Client says whom [Policy.Lookup] should find. Fill in all that you know: the fields decide which
// exceptions apply, and which limits can be read or reset.
type Client struct {
	// Caller is a value of Config.Caller, or else of WithKey. If it is empty, the client is an unknown
	// caller at Address.
	Caller string
	// Address is the client's full address. The policy reduces an IPv6 address to its network.
	Address netip.Addr
	// Keys are what the functions in Config.Keys return for the client, by the same names.
	Keys map[string]string
	// Plan is what Config.Plan returns for the client. A plan from Config.Customer overrides it.
	Plan string
}

// View is a client's limits, as they were when [Policy.Lookup] returned it. It does not follow reloads,
// so look the client up for each use. Its methods act on the counts that requests are charged to.
type View struct {
	// Plan is the plan in force, or "default".
	Plan string
	// Denied and Exempt tell whether an exception refuses all the client's requests, or exempts them from all limits.
	Denied, Exempt bool
	// Until is when the client's exception ends. It is zero if that has no end, or if there is none.
	Until time.Time

	table  *table
	limits []clientLimit // in the file's order
}

// clientLimit is one of the file's limits for one client.
type clientLimit struct {
	defined *limit
	sized   *limit // nil if it is unlimited for the client
	key     string
	missing []string // what the key needs and the client lacks
}

// LimitUsage is a client's usage of one limit.
type LimitUsage struct {
	// Name is the limit's, in lower case. Description is its size for this client, such as "60 per minute".
	Name, Description string
	// Usage is zero if the limit is Unlimited or has Missing keys.
	ratelimit.Usage
	// Missing names what the [Client] needs for this limit to be read: "caller", "address", or names from Config.Keys.
	Missing []string
	// Unlimited is set if a plan or an exception removes the limit for this client.
	Unlimited bool
	// Shared is set if all clients share one count. DryRun is set if the limit refuses no one.
	Shared, DryRun bool
}

// Lookup returns the limits that a request from the client would have now. It calls Config.Customer once if
// the client has a caller. If that fails, the error wraps both its error and [ratelimit.ErrUnavailable].
func (p *Policy) Lookup(ctx context.Context, client Client) (*View, error) {
	t := p.inForce.Load()
	client.Address = client.Address.Unmap().WithZone("")
	values, err := p.keyValues(client)
	if err != nil {
		return nil, err
	}
	ofCaller, ofAddress := t.callerException(client.Caller), t.byAddress.narrowest(client.Address, t.isInForce)
	terms := terms{exception: cmp.Or(ofCaller, ofAddress), plan: t.planNamed(client.Plan)}
	if t.config.Customer != nil && client.Caller != "" {
		if err := t.addCustomer(ctx, client.Caller, &terms); err != nil {
			return nil, err
		}
	}

	v := &View{Plan: defaultPlan, table: t}
	if _, plan := terms.exception.tiers(terms.plan); plan != nil {
		v.Plan = plan.name
	}
	if e := cmp.Or(denialAmong(ofCaller, ofAddress), terms.exception); e != nil {
		v.Denied, v.Exempt, v.Until = e.deny, e.exempt, e.until
	}
	for _, defined := range t.defined {
		l := clientLimit{defined: defined}
		l.sized, err = terms.size(defined)
		if err != nil {
			return nil, err
		}
		if l.sized != nil {
			l.key, l.missing = t.keyFrom(defined.keyNames, values, client.Address)
		}
		v.limits = append(v.limits, l)
	}
	return v, nil
}

// Usage returns the client's usage of each of the file's limits, in the file's order. It charges nothing.
// While a shared store cannot be reached it returns [ratelimit.ErrUnavailable].
func (v *View) Usage(ctx context.Context) ([]LimitUsage, error) {
	all := make([]LimitUsage, len(v.limits))
	for i, l := range v.limits {
		u := &all[i]
		u.Name, u.Shared, u.DryRun = l.defined.name, l.defined.shared, l.defined.dryRun
		if l.sized == nil {
			u.Description, u.Unlimited = noLimit, true
			continue
		}
		u.Description, u.Missing = describe(l.sized, charge{}), slices.Clone(l.missing)
		if len(l.missing) > 0 {
			continue
		}
		var err error
		u.Usage, err = ratelimit.ReadUsage(ctx, l.sized.limiter, l.key)
		if err != nil {
			return nil, fmt.Errorf("policy: limit %q: %w", u.Name, err)
		}
	}
	return all, nil
}

// Reset forgets the client's counts and bans on the named limits. Without names it resets every limit
// whose key the [Client] gives, except those that all clients share.
//
// It changes nothing and returns an error if a named limit is unknown or its key is missing, or if every
// limit's key is. After an error from the store some limits may have been reset, and it can be called again.
func (v *View) Reset(ctx context.Context, limits ...string) error {
	return v.change(limits, func(*limit) bool { return true }, func(l clientLimit) error {
		return l.sized.limiter.Reset(ctx, l.key)
	})
}

// LiftBan ends the client's bans and keeps its usage, as [ratelimit.LiftBan] does. The names are as for [View.Reset].
// It has no effect on an exception that denies the client.
func (v *View) LiftBan(ctx context.Context, limits ...string) error {
	return v.change(limits, func(l *limit) bool { return l.ban > 0 }, func(l clientLimit) error {
		return ratelimit.LiftBan(ctx, l.sized.limiter, l.key)
	})
}

// change calls apply with each limit that names selects, as in Reset, and for which concerns is true.
func (v *View) change(names []string, concerns func(*limit) bool, apply func(clientLimit) error) error {
	named := make(map[*limit]bool)
	for _, name := range names {
		l := v.table.limits[canonicalName(name)]
		if l == nil {
			return fmt.Errorf("policy: no limit is named %.64q", name)
		}
		named[l] = true
	}
	var reached []clientLimit
	var unreached error
	for _, l := range v.limits {
		isMeant := named[l.defined] || len(names) == 0 && !l.defined.shared
		switch {
		case !isMeant || l.sized == nil || !concerns(l.sized):
		case len(l.missing) == 0:
			reached = append(reached, l)
		case unreached == nil:
			unreached = fmt.Errorf("policy: limit %q needs the client's %s", l.defined.name, strings.Join(l.missing, " and "))
		}
	}
	if unreached != nil && (len(names) > 0 || len(reached) == 0) {
		return unreached
	}
	for _, l := range reached {
		if err := apply(l); err != nil {
			return fmt.Errorf("policy: limit %q: %w", l.defined.name, err)
		}
	}
	return nil
}

var errNoCaller = errors.New("policy: the client has a caller, but the application supplies none")

// keyValues returns what each key function would return for the client, by folded name. It leaves out
// those that the client does not tell. As in a request, an empty value stands for the address.
func (p *Policy) keyValues(client Client) (map[string]string, error) {
	if client.Caller != "" && !p.hasCallers() {
		return nil, errNoCaller
	}
	values := make(map[string]string)
	for name, value := range client.Keys {
		folded := fold(name)
		if _, known := p.keys[folded]; !known || slices.Contains(builtInKeys, folded) {
			return nil, fmt.Errorf("policy: Config.Keys has no key named %.64q", name)
		}
		if _, isRepeated := values[folded]; isRepeated {
			return nil, fmt.Errorf("policy: the client has key %.64q in two spellings", name)
		}
		values[folded] = value
	}
	values[addressKey] = ""
	values[allKey], _ = ratelimit.KeyForAll(nil) // It reads no request, and cannot fail.
	if client.Caller != "" || client.Address.IsValid() {
		values[callerKey] = client.Caller
	}
	return values, nil
}

// keyFrom returns the key that the middleware makes of the named parts, or else the names of what is missing.
func (t *table) keyFrom(names []string, values map[string]string, address netip.Addr) (key string, missing []string) {
	var parts []string
	for _, name := range names {
		value, isKnown := values[fold(name)]
		if !isKnown {
			missing = append(missing, name)
		} else if value == "" && !address.IsValid() && !slices.Contains(missing, addressKey) {
			missing = append(missing, addressKey)
		}
		parts = append(parts, value)
	}
	switch {
	case len(missing) > 0:
		return "", missing
	case len(names) == 1 && names[0] == addressKey:
		return t.clients.Key(address), nil
	}
	return t.clients.Key(address, parts...), nil
}
