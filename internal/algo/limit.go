// Package algo is the arithmetic of the algorithms: steps on one key's State at a given time, with
// no locks, maps or I/O. Times are Unix nanoseconds. The scripts of package redisstore are its twin.
package algo

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// The range in which every store is exact.
const (
	MaxQuota    = 1_000_000_000_000
	MaxWindow   = 366 * 24 * time.Hour
	MaxRecovery = 36525 * 24 * time.Hour // 100 years
	MaxDebt     = 1000 * MaxQuota        // well inside the integers that Lua's doubles hold
)

// Kind names an algorithm. The values are stored in Redis and must not change.
type Kind uint8

// The algorithms.
const (
	TokenBucket Kind = iota + 1
	LeakyBucket
	FixedWindow
	SlidingLog
	SlidingCounter
	InFlight
)

// IsBucket reports whether k refills continuously, and so has a burst of its own.
func (k Kind) IsBucket() bool { return k <= LeakyBucket }

// Limit is an algorithm with its parameters. Fill in the first group, then call Derive.
type Limit struct {
	Kind     Kind
	Quota    int64
	Window   int64     // with a Calendar, the usual length of its longest period
	Burst    int64     // the most that can be spent at once
	Calendar *Calendar // for a FixedWindow that is not aligned to the epoch
	IsBan    bool

	Recovery int64 // from fully spent to fully restored
	MaxUsed  int64 // where debt stops growing
}

// Derive returns l with its derived fields set.
func (l Limit) Derive() Limit {
	l.Recovery = l.Window
	switch {
	case l.Kind.IsBucket() && l.Quota > 0:
		l.Recovery = wide.MulDivUp(l.Burst, l.Window, l.Quota)
	case l.Kind == SlidingCounter:
		l.Recovery = 2 * l.Window
	}
	l.MaxUsed = min(MaxDebt, wide.MulDiv(l.Quota, int64(MaxRecovery), l.Window))
	if l.Calendar != nil { // It carries no debt, and people bill its overage.
		l.MaxUsed = MaxDebt
	}
	return l
}

// Equal reports whether l and other decide alike.
func (l *Limit) Equal(other Limit) bool {
	if a, b := l.Calendar, other.Calendar; a != nil && b != nil && a.Monthly == b.Monthly && a.Zone == b.Zone && a.Anchor == b.Anchor {
		other.Calendar = a
	}
	return *l == other
}

// NewBan returns the limit that times a ban: a bucket with one unit for each microsecond. A ban
// spends all of it, and lasts while any is in use. Its state does not depend on the ban's length.
func NewBan(length time.Duration) *Limit {
	const unit = int64(time.Microsecond)
	l := Limit{Kind: TokenBucket, Quota: 1, Window: unit, Burst: ceilDiv(int64(length), unit), IsBan: true}.Derive()
	return &l
}

// Span returns a lower bound on the time in which a spent key regains units, a multiple of what
// it can spend at once.
func (l *Limit) Span(units, capacity int64) int64 {
	switch {
	case l.Kind == InFlight:
		return 0
	case l.Kind.IsBucket():
		return wide.MulDiv(units, l.Window, l.Quota)
	case l.Calendar != nil:
		return wide.MulDiv(units/capacity, l.Window/8*7, 1) // no period is an eighth shorter
	default:
		return wide.MulDiv(units/capacity, l.Window, 1)
	}
}

// Capacity returns how much of limit a caller may use who leaves headroom percent to others.
func Capacity(limit int64, headroom int) int64 {
	if headroom == 0 {
		return limit
	}
	return wide.MulDiv(limit, int64(100-headroom), 100)
}

// Decision has the fields of ratelimit.Decision, which documents them.
type Decision struct {
	Allowed, Held    bool
	Limit, Remaining int64
	ResetAfter       time.Duration
	RetryAfter       time.Duration
	Delay            time.Duration
	Receipt          int64
}

// Never is the wait for a cost that cannot fit.
const Never time.Duration = math.MaxInt64

// UnknownWait is the wait that is given when it depends on a request that is still running.
const UnknownWait = time.Second

// Refuse turns d into a refusal that lasts for at least wait.
func (d *Decision) Refuse(wait time.Duration) {
	wait = max(wait, d.RetryAfter)
	*d = Decision{Held: d.Held, Limit: d.Limit, ResetAfter: wait, RetryAfter: wait}
}

// Tighter reports whether a client should hear of d rather than of other. That is the refusal
// with the longer wait, or else the limit with less left.
func (d *Decision) Tighter(other *Decision) bool {
	switch {
	case d.Allowed != other.Allowed:
		return other.Allowed
	case !d.Allowed:
		return d.RetryAfter > other.RetryAfter
	case d.Held != other.Held:
		return other.Held // The room left in flight would hide the client's quota.
	case d.Remaining != other.Remaining:
		return d.Remaining < other.Remaining
	}
	return d.ResetAfter > other.ResetAfter
}

// ceilDiv returns a/b rounded up, for b > 0.
func ceilDiv(a, b int64) int64 { return floorDiv(a+b-1, b) }

// floorDiv returns a/b rounded down, for b > 0.
func floorDiv(a, b int64) int64 {
	quo := a / b
	if a%b < 0 {
		quo--
	}
	return quo
}

// CeilMicro rounds nanoseconds up to a whole microsecond, the tick of Redis.
func CeilMicro(ns int64) int64 { return ceilDiv(ns, 1000) * 1000 }

// FloorMicro rounds nanoseconds down to a whole microsecond.
func FloorMicro(ns int64) int64 { return floorDiv(ns, 1000) * 1000 }
