package remote

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file finds the keys that are busy in this process, and repeats their refusals.

const (
	// stale is the longest time for which a hot key is decided without asking the store.
	stale = 100 * time.Millisecond
	// A key becomes hot when it gets hotCalls calls within that time.
	hotCalls = 16
	// Its refusals are repeated once it has had hotRefusals, so that a short burst gets exact answers.
	hotRefusals = 64
)

// hotKeys is a table of fixed size. If two keys collide, one is not treated as hot, which costs only speed.
type hotKeys struct {
	seed maphash.Seed
	// A tally is the top 32 bits of a key's hash, 16 bits of the time in units of stale, and the calls.
	tallies [1 << 12]atomic.Uint64
	keys    [1 << 11]atomic.Pointer[hotKey]
}

// hotKey is what is known of one key of one count.
type hotKey struct {
	hash     uint64
	digest   Digest // It has no anchor in it, as only grants use it and calendars get none.
	lastSeen atomic.Int64

	mu sync.Mutex
	// The calls and their units since periodStart, and in the period before.
	periodStart        int64
	calls, callsBefore int64
	units, unitsBefore int64
	refusals           int
	refusal            refusal
	changedAt          int64 // when this process last changed its usage other than by a take
	prepaid
}

// refusal is an answer of the store that is repeated to equal ops until it expires.
type refusal struct {
	terms
	need     int64
	headroom int
	until    int64
	answer   store.Answer
}

// terms is the limit that an answer is for.
type terms struct {
	counter      *Counter
	quota, burst int64
	anchor       algo.Anchor
}

func termsOf(op *store.Op) terms {
	return terms{counterOf(op), op.Limit.Quota, op.Limit.Burst, op.Limit.Anchor()}
}

func (h *hotKeys) hash(c *Counter, key string) uint64 {
	return maphash.Comparable(h.seed, key) ^ c.salt
}

// find returns the hot key, or nil. It may be called on nil.
func (h *hotKeys) find(c *Counter, key string) *hotKey {
	if h == nil {
		return nil
	}
	hash := h.hash(c, key)
	if k := h.keys[hash%uint64(len(h.keys))].Load(); k != nil && k.hash == hash {
		return k
	}
	return nil
}

// see counts a call, and returns the key if it is hot or has been. It may be called on nil.
func (h *hotKeys) see(c *Counter, key string, now int64) *hotKey {
	if h == nil {
		return nil
	}
	hash := h.hash(c, key)
	slot := &h.keys[hash%uint64(len(h.keys))]
	other := slot.Load()
	if other != nil && other.hash == hash {
		return other
	}
	const callsMask = 1<<16 - 1
	tally, fresh := &h.tallies[hash>>11%uint64(len(h.tallies))], hash>>32<<32|uint64(uint16(now/int64(stale)))<<16
	count := tally.Load()
	if count&^callsMask != fresh {
		count = fresh
	}
	count = min(count+1, fresh+hotCalls)
	tally.Store(count) // If a race loses a count, the key only becomes hot a little later.
	if count-fresh < hotCalls || other != nil && now-other.lastSeen.Load() < int64(2*stale) {
		return nil
	}
	k := &hotKey{hash: hash, digest: c.store.Digest(key, &c.spec.Limit), periodStart: now, callsBefore: hotCalls}
	k.lastSeen.Store(now)
	slot.CompareAndSwap(other, k)
	return h.find(c, key) // Another call may have filled the slot first.
}

func (h *hotKeys) closeAll() {
	for i := range h.keys {
		h.keys[i].Load().forget()
	}
}

// count notes a call. The caller holds k.mu.
func (k *hotKey) count(cost, now int64) {
	if age := time.Duration(now - k.periodStart); age >= stale || age < -stale {
		if age >= 2*stale || age < 0 {
			k.calls, k.units = 0, 0
		}
		k.periodStart, k.callsBefore, k.unitsBefore, k.calls, k.units = now, k.calls, k.units, 0, 0
		k.lastSeen.Store(now)
		if !k.isBusy() {
			k.refusals = 0
		}
	}
	k.calls, k.units = k.calls+1, min(k.units+min(cost, algo.MaxQuota), algo.MaxQuota)
}

func (k *hotKey) isBusy() bool { return max(k.calls, k.callsBefore) >= hotCalls/2 }

// answer decides op without the store if it can, and reports whether it has. If it charges an op that
// is open or not alone, giveBack must follow.
func (k *hotKey) answer(op *store.Op, now int64, commit, isAlone bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.count(op.Cost, now)
	if r := &k.refusal; now < r.until && r.terms == termsOf(op) && r.need == op.Need && r.headroom == op.Headroom && op.Cost > 0 {
		op.Answer = r.answer
		if passed := time.Duration(now - r.answer.At); passed > 0 && op.RetryAfter != algo.Never {
			op.RetryAfter -= passed
			op.At, op.ResetAfter = now, op.RetryAfter
		}
		return true
	}
	return k.spend(op, now, commit, isAlone)
}

// hasAnswer reports whether an op is likely to be answered without the store.
func (k *hotKey) hasAnswer(now int64) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return now < k.refusal.until || k.left(now) > 0
}

// learn records the store's answer to op. An admission may lead to a grant, and a refusal may be repeated.
func (k *hotKey) learn(op *store.Op, askedAt int64) {
	if op.Err != nil || op.Outage != nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if op.Allowed {
		k.offer(op)
		return
	}
	k.refusals++
	if counterOf(op).spec.Ban != nil && (len(k.grants) > 0 || k.isAsking) { // The key may have been banned.
		k.changedAt = sysclock.Now()
		k.closeGrants()
	}
	// A refusal that depends on running requests can end at any moment.
	isSure := op.RefusedBy == store.Final && !op.Held && !op.IsLenient && op.Cost > 0
	if isSure && k.refusals >= hotRefusals && askedAt > k.changedAt {
		k.refusal = refusal{termsOf(op), op.Need, op.Headroom, askedAt + int64(min(op.RetryAfter, stale)), op.Answer}
	}
}

// forgetRefusal stops repeating a refusal, as this process has changed the key's usage. It may be called on nil.
func (k *hotKey) forgetRefusal() {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.refusal, k.changedAt = refusal{}, sysclock.Now()
}

// forget is like forgetRefusal, and also gives back the prepaid units. It may be called on nil.
func (k *hotKey) forget() {
	k.forgetRefusal()
	if k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.closeGrants()
	}
}
