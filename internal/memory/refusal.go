package memory

// This file refuses a client that keeps hammering without taking a lock, so that its calls do not hold each
// other up, nor those of the other keys in its segment.

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// publishEvery is how many of a segment's calls pass between two refusals that it publishes. Each costs an
// allocation, and the key that makes most of the calls is the likeliest to be picked.
const publishEvery = 256

// refusal says that a key has no unit left during a span of time. It never changes once it is published.
//
// It is exact, because a refusal changes no state. Whoever locks the segment to change the key must withdraw it first.
type refusal struct {
	hash            uint64
	quota, capacity int64
	from, until     int64
}

// publish lets other calls repeat d, which has refused a key that has no open charges. The caller holds the lock.
func (g *segment) publish(d *algo.Decision, hash uint64, size *algo.Limit, now, cost int64) {
	// A larger cost is refused while some units are left, and their number changes with time.
	if cost == 1 && !d.Held && d.RetryAfter != algo.Never {
		g.refusal.Store(&refusal{hash, size.Quota, d.Limit, now, now + int64(d.RetryAfter)})
	}
}

// repeat fills in d if the call on r's key is one that r answers, and reports whether it is.
func (r *refusal) repeat(d *algo.Decision, size *algo.Limit, now, cost, capacity int64) bool {
	if cost != 1 || size.Quota != r.quota || capacity != r.capacity || now < r.from || now >= r.until {
		return false
	}
	d.Allowed, d.Held, d.Limit, d.Remaining, d.Delay, d.Receipt = false, false, capacity, 0, 0, 0
	d.RetryAfter = time.Duration(r.until - now)
	d.ResetAfter = d.RetryAfter
	return true
}
