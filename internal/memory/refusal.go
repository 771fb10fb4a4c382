package memory

// This file refuses a client that keeps hammering without taking a lock, so that its calls do not hold each
// other up, nor those of the other keys in its segment.

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// publishEvery is how many of a segment's calls pass between two refusals that it publishes. The key that
// makes most of the calls is the likeliest to be picked.
const publishEvery = 256

// refusal says that a key has no unit left during a span of time. It is written with the segment's lock, and
// read without.
//
// It is exact, because a refusal changes no state. Whoever locks the segment to change the key's usage must withdraw
// it first. A split need not: only calls that began before it still look here. Nor need an eviction, which
// then leaves the key refused for as long as it would have been.
type refusal struct {
	// order is that of the refused call, or 0 if there is no refusal. The other fields change only while it
	// is 0, so a reader that sees the same order before and after them has seen one refusal.
	order           atomic.Int64
	hash            atomic.Uint64
	quota, capacity atomic.Int64
	from, until     atomic.Int64
}

func (r *refusal) isOf(hash uint64) bool { return r.hash.Load() == hash }

func (r *refusal) withdraw() {
	if r.order.Load() != 0 {
		r.order.Store(0)
	}
}

// publish lets other calls repeat d, which has refused a key that has no open charges.
func (r *refusal) publish(d *algo.Decision, hash uint64, quota, now, order, cost int64) {
	// A larger cost is refused while some units are left, and their number changes with time.
	if cost != 1 || d.Held || d.RetryAfter == algo.Never {
		return
	}
	r.withdraw()
	r.hash.Store(hash)
	r.quota.Store(quota)
	r.capacity.Store(d.Limit)
	r.from.Store(now)
	r.until.Store(now + int64(d.RetryAfter))
	r.order.Store(order)
}

// repeat fills in d if r answers the call, and reports whether it does.
func (r *refusal) repeat(d *algo.Decision, hash uint64, quota, now, cost, capacity int64) bool {
	order := r.order.Load()
	wait := time.Duration(r.until.Load() - now)
	isSameCall := cost == 1 && r.isOf(hash) && r.quota.Load() == quota && r.capacity.Load() == capacity
	if order == 0 || !isSameCall || wait <= 0 || now < r.from.Load() || r.order.Load() != order {
		return false
	}
	d.Allowed, d.Held, d.Limit, d.Remaining = false, false, capacity, 0
	d.ResetAfter, d.RetryAfter, d.Delay, d.Receipt = wait, wait, 0, 0
	return true
}
