package policy

// This file has the cache in which a table remembers the rules of recent requests.

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
)

// situation is all that a request's choice depends on.
type situation struct {
	excepted, plan *tier
	shape          shape
}

// memo is a cache of choices with a fixed size and no lock. Each situation has four slots, and when those are
// full a new entry replaces one at random.
type memo [][4]atomic.Pointer[remembered]

// remembered is never changed once it is in a slot.
type remembered struct {
	key    situation
	choice *choice
}

// newMemo returns a memo in which that many situations seldom displace one another.
func newMemo(situations int) memo { return make(memo, 1<<bits.Len(uint(situations))) }

func (m memo) slotsOf(key situation) *[4]atomic.Pointer[remembered] {
	return &m[maphash.Comparable(seed, key)&uint64(len(m)-1)]
}

// get returns nil for a situation that is not remembered.
func (m memo) get(key situation) *choice {
	slots := m.slotsOf(key)
	for i := range slots {
		if r := slots[i].Load(); r != nil && r.key == key {
			return r.choice
		}
	}
	return nil
}

func (m memo) put(key situation, c *choice) {
	slots, r := m.slotsOf(key), &remembered{key, c}
	for i := range slots {
		if slots[i].CompareAndSwap(nil, r) {
			return
		}
	}
	slots[rand.IntN(len(slots))].Store(r)
}
