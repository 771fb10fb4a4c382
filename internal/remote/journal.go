package remote

import (
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file records the charges, changes and bans of an outage, until they can be written back.

// maxPending bounds the keys and the changes of a journal, and the notes that outlast it. A key takes about 200 bytes.
const maxPending = 100_000

// journal is what one lane has to write back. It is guarded by the store's lock.
type journal struct {
	usage map[countKey]*usage
	// changes are to charges that the store has, or will have from an earlier write-back.
	changes []*Call
}

// countKey names one key of one count.
type countKey struct {
	id     string
	digest Digest
}

func (op *Op) countKey() countKey { return countKey{op.Spec.ID, op.Digest} }

// usage is what a key has been charged during the outage.
type usage struct {
	counter    *Counter
	size       *algo.Limit // the plan that it is written back under
	since      int64       // the order of the first charge
	last       int64       // the order of the last
	sinceStamp int64       // the lowest stamp, for bare receipts
	lastStamp  int64       // the highest
	charges    []algo.LateCharge
	bannedBy   *Counter // nil unless the key has earned a ban
}

func newUsage(op *Op) *usage {
	return &usage{counter: op.counter, size: op.Limit, since: math.MaxInt64, sinceStamp: math.MaxInt64}
}

func (u *usage) addCharge(receipt algo.Receipt, units int64) {
	u.since, u.last = min(u.since, receipt.Order), max(u.last, receipt.Order)
	if receipt.Stamp != 0 {
		u.sinceStamp, u.lastStamp = min(u.sinceStamp, receipt.Stamp), max(u.lastStamp, algo.CeilMicro(receipt.Stamp))
	}
	u.charges = u.size.AddLate(u.charges, algo.LateCharge{At: receipt.At, Units: units})
}

func (j *journal) isEmpty() bool { return len(j.usage) == 0 && len(j.changes) == 0 }

// mustArrive reports whether c is worth sending late. It is if it changes a charge or starts a ban.
func (c *Call) mustArrive() bool { return c.Verb == Adjust || c.Verb == Look && c.Ops[0].IsLate }

// keepChange keeps call if it must arrive.
func (j *journal) keepChange(s *Store, call *Call) {
	if !call.mustArrive() {
		return
	}
	if len(j.changes) >= maxPending {
		s.drop()
		return
	}
	j.changes = append(j.changes, call)
}

// usageOf returns the entry for the key of op, or nil if there is no room for one.
func (j *journal) usageOf(s *Store, op *Op) *usage {
	u := j.usage[op.countKey()]
	if u == nil && len(j.usage) >= maxPending {
		s.drop()
		return nil
	} else if u == nil {
		if j.usage == nil {
			j.usage = make(map[countKey]*usage)
		}
		u = newUsage(op)
		j.usage[op.countKey()] = u
	}
	return u
}

// addCharge notes that units have been admitted for the key of op, which puts the key under op's plan.
func (j *journal) addCharge(s *Store, op *Op, receipt algo.Receipt, units int64) {
	if u := j.usageOf(s, op); u != nil {
		u.size = op.Limit
		u.addCharge(receipt, units)
	}
}

// addOverrun notes that a charge to the key of op has been raised by units. As in the store, that can
// make the key's usage drain faster, but never puts it under a smaller plan.
func (j *journal) addOverrun(s *Store, op *Op, units int64) {
	units = min(units, op.Limit.MaxUsed-op.counter.known.Counts(op.knownKey(), op.Limit).Current)
	if units <= 0 { // The store would add nothing either.
		return
	}
	u := j.usageOf(s, op)
	if u == nil {
		return
	}
	if op.Limit.Quota > u.size.Quota {
		u.size = op.Limit
	}
	u.addCharge(algo.Receipt{At: op.counter.storeNow(), Order: s.order()}, units)
}

// addBan notes that the key of op has earned a ban.
func (j *journal) addBan(s *Store, op *Op) {
	if u := j.usageOf(s, op); u != nil {
		u.bannedBy = op.counter
	}
}

// lateBan returns the call that tells the store what is left of a ban.
func (c *Counter) lateBan(digest Digest, size *algo.Limit) *Call {
	op := c.op(digest, size)
	op.IsLate, op.Cost = true, c.known.BanLeft(op.knownKey(), op.Limit)
	return op.call(Look)
}

// holding returns the entry that holds the charge with this receipt, or nil if the charge is from
// before this outage.
func (j *journal) holding(op *Op, receipt algo.Receipt) *usage {
	if u := j.usage[op.countKey()]; u != nil && (receipt.Order >= u.since || receipt.IsBare() && receipt.Stamp >= u.sinceStamp) {
		return u
	}
	return nil
}

// hasAll reports whether all that the key of op has in use was charged during this outage.
func (j *journal) hasAll(op *Op) bool {
	counts, own := op.counter.known.Counts(op.knownKey(), op.Limit), int64(0)
	if u := j.usage[op.countKey()]; u != nil {
		for _, late := range op.Limit.StillCounting(u.charges, op.counter.storeNow(), counts) {
			own += late.Units
		}
	}
	return own >= counts.Current+counts.Previous
}

// drain empties the journal into calls, leaving out what no longer counts.
func (j *journal) drain(s *Store) []*Call {
	for i, change := range j.changes {
		j.changes[i] = s.again(change, &Reply{})
	}
	var calls []*Call
	for key, u := range j.usage {
		op := u.counter.op(key.digest, u.size)
		u.charges = u.size.StillCounting(u.charges, u.counter.storeNow(), u.counter.known.Counts(op.knownKey(), u.size))
		calls = append(calls, s.writeBack(&op, u)...)
		if u.bannedBy != nil {
			calls = append(calls, u.bannedBy.lateBan(key.digest, u.size))
		}
	}
	// Earlier write-backs come first, as changes may be to them. A leaky bucket takes back only its last
	// slot, so its changes come before this outage's charges. A token bucket's come after them, because
	// its ledger must note that those charges now drain sooner.
	var earlier, before, after []*Call
	for _, change := range j.changes {
		switch op := &change.Ops[0]; {
		case op.IsLate:
			earlier = append(earlier, change)
		case op.Limit.Kind == algo.TokenBucket:
			after = append(after, change)
		default:
			before = append(before, change)
		}
	}
	calls = slices.Concat(earlier, before, calls, after)
	*j = journal{}
	return calls
}

// drop counts a write-back that there is no room for, and logs the first.
func (s *Store) drop() {
	s.dropped++
	if s.dropped == 1 {
		go store.Logger(s.logger.Load()).Warn("ratelimit: " + s.Name + " has been unavailable for too many keys. " +
			"Some of what is admitted now will not be written back.")
	}
}
