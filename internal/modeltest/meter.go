package modeltest

import (
	"slices"
	"time"
)

// This file is the reference's arithmetic on one key. It keeps every charge, and finds waits by search.

// openness says whether a charge may come back.
type openness int

const (
	final openness = iota
	estimated
	refundable
)

type charge struct {
	id    int
	at    time.Duration
	units int64
	open  openness
	// late is what a sliding counter has given back in the window after that of the charge.
	late int64
	// drainsAt is when a bucket has nothing of the charge left in it.
	drainsAt time.Duration
}

// meter is the usage of one slot.
type meter struct {
	*count
	charges []charge
	emptyAt time.Duration // of a bucket
	refunds int           // since it was last empty

	chargedAt, bannedUntil time.Duration
}

// interval returns the time in which a bucket restores one unit.
func (c *count) interval() time.Duration { return c.window / time.Duration(c.quota) }

func ceilDiv(a, b time.Duration) int64 { return int64((a + b - 1) / b) }

// usage returns the units in use at time t, rounded up.
func (m *meter) usage(t time.Duration) (units int64) {
	window := int64(t / m.window)
	switch m.algorithm {
	case tokenBucket, leakyBucket:
		return ceilDiv(max(m.emptyAt-t, 0), m.interval())
	case fixedWindow:
		return m.total(window)
	case slidingCounter:
		previous := min(m.total(window-1), m.quota)
		for _, c := range m.charges {
			if int64(c.at/m.window) == window-1 {
				previous -= min(c.late, previous)
			}
		}
		return m.total(window) + ceilDiv(time.Duration(previous)*(m.window-t%m.window), m.window)
	}
	for _, c := range m.charges {
		if m.algorithm == inFlight || t-c.at < m.window {
			units += c.units
		}
	}
	return units
}

// total returns what was charged in a window, with the debt that the earlier ones have left.
func (m *meter) total(window int64) (units int64) {
	last := int64(0)
	for _, c := range m.charges {
		if its := int64(c.at / m.window); its <= window {
			units = max(units-(its-last)*m.quota, 0) + c.units
			last = its
		}
	}
	return max(units-(window-last)*m.quota, 0)
}

// until returns how long it takes for the usage to fall to level, which is not negative.
func (m *meter) until(now time.Duration, level int64) time.Duration {
	if m.usage(now) <= level {
		return 0
	}
	longest := m.window * time.Duration(m.usage(now)+2)
	// sort.Search would not do, as a wait does not fit a 32-bit int.
	low, high := time.Duration(0), longest
	for low < high {
		if middle := low + (high-low)/2; m.usage(now+middle) <= level {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}

// add charges c, whether or not it fits.
func (m *meter) add(c charge) {
	if m.usage(c.at) == 0 {
		m.charges, m.refunds = nil, 0
	}
	m.emptyAt = max(m.emptyAt, c.at) + time.Duration(c.units)*m.interval()
	m.chargedAt = c.at
	c.drainsAt = m.emptyAt
	m.charges = append(m.charges, c)
}

// find returns the charge with id, or nil if it has been reset or has long stopped counting.
func (m *meter) find(id int) *charge {
	if i := slices.IndexFunc(m.charges, func(c charge) bool { return c.id == id }); i >= 0 {
		return &m.charges[i]
	}
	return nil
}

// refund gives back units of c, as far as they still count.
func (m *meter) refund(now time.Duration, c *charge, units int64) {
	age := now/m.window - c.at/m.window
	switch {
	case m.algorithm == leakyBucket && c.drainsAt < m.emptyAt: // Others have their slots behind it.
	case m.isBucket():
		// A bucket drains its charges in order. What has not drained yet leaves, and the later ones move up.
		given := max(min(time.Duration(units)*m.interval(), c.drainsAt-now), 0)
		m.emptyAt -= given
		m.refunds++
		for i := range m.charges {
			if m.charges[i].id > c.id {
				m.charges[i].drainsAt -= given
			}
		}
	case m.algorithm == slidingLog, m.algorithm == inFlight, age == 0:
		c.units -= units
	case m.algorithm == slidingCounter && age == 1:
		c.late += units
	}
}

// without returns a copy of m in which the charges that are at least so open have come back.
func (m *meter) without(now time.Duration, least openness) *meter {
	rest := *m
	rest.charges = slices.Clone(m.charges)
	for i, c := range slices.Backward(rest.charges) {
		if c.open >= least {
			rest.refund(now, &rest.charges[i], c.units)
		}
	}
	return &rest
}

// verdict is what one limit says to a request.
type verdict struct {
	fits      bool
	remaining int64
	wait      time.Duration
	// cause is the kind of open charge without which the request would fit, or else final.
	cause    openness
	earnsBan bool
}

// judge says whether need more units fit under u. It changes nothing.
func (m *meter) judge(now time.Duration, u rule, need int64) (v verdict) {
	used, level := m.usage(now), u.capacity()-need
	v.remaining = max(u.capacity()-used, 0)
	finalUsed := m.without(now, estimated).usage(now)
	switch {
	case level < 0 || u.capacity() == 0:
		v.wait = never
	case used <= level:
		v.fits = true
	case m.algorithm == inFlight:
		v.wait = time.Second
	case finalUsed > level:
		v.wait = m.until(now, level+used-finalUsed)
	case m.without(now, refundable).usage(now) <= level:
		v.wait, v.cause = min(m.until(now, level), time.Second), refundable
	default:
		v.wait, v.cause = min(m.until(now, level), time.Second), estimated
	}

	isOverrun := need > 0 && need <= u.size && finalUsed+need > u.size
	switch {
	case now < m.bannedUntil:
		return verdict{wait: max(v.wait, m.bannedUntil-now)}
	case m.ban > 0 && isOverrun && m.chargedAt >= m.bannedUntil:
		return verdict{wait: max(v.wait, m.ban), earnsBan: true}
	}
	return v
}
