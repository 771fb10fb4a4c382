package policy

// This file decides which size of a limit a client gets.

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

// terms is all that the sizes of a client's limits depend on. The zero value has them as defined.
type terms struct {
	exception *exception // may be nil
	plan      *tier      // the client's own, or nil
	quotas    []ownQuota
	anchor    time.Time
}

// ownQuota is one of a customer's Quotas.
type ownQuota struct {
	limit *limit // as defined
	quota int64
}

func (t *terms) quotaOf(defined *limit) (int64, bool) {
	for _, own := range t.quotas {
		if own.limit == defined {
			return own.quota, true
		}
	}
	return 0, false
}

// tiers returns the limits of e, which may be nil, and the plan that is in force for a client with its own.
func (e *exception) tiers(own *tier) (excepted, plan *tier) {
	switch {
	case e == nil:
		return nil, own
	case e.plan == nil:
		return e.limits, own
	}
	return e.limits, e.plan
}

// mayApply reports whether any plan or quota could make c count.
func (t *terms) mayApply(c charge) bool {
	excepted, _ := t.exception.tiers(t.plan)
	return resize(c.limit, excepted) != nil
}

// size returns the limit that the client has in place of the defined one, or nil for none. An exception's
// limits come first, then the customer's own quotas, then the plan. A customer's size is made anew each time.
func (t *terms) size(defined *limit) (*limit, error) {
	if t.exception != nil && t.exception.exempt {
		return nil, nil
	}
	excepted, plan := t.exception.tiers(t.plan)
	l := resize(defined, excepted, plan)
	quota, isOwn := t.quotaOf(defined)
	isOwn = isOwn && !excepted.mentions(defined)
	if isOwn && l == nil { // The plan is unlimited, so the window is that of the definition.
		l = defined
	}
	isAnchored := l != nil && l.zoneName != "" && l.hasCaller() && !t.anchor.IsZero()
	if !isOwn && !isAnchored {
		return l, nil
	}

	own := *l
	if isOwn {
		own.rate.quota = quota
	}
	if isAnchored {
		own.anchor = t.anchor
	}
	var err error
	own.limiter, err = ratelimit.Resize(l.limiter, own.rate.quota, ratelimit.WithAnchor(own.anchor))
	if err != nil {
		return nil, quotaError{l.name, err.Error()}
	}
	return &own, nil
}
