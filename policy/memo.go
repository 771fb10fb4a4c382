package policy

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
)

// situation is all that a request's rules depend on.
type situation struct {
	exception, plan *tier
	shape           shape
}

// memo remembers the rules of recent situations, in a fixed number of slots and without a lock.
// Finding them anew costs as much as the rest of the request, and several times that for odd paths.
type memo struct {
	seed  maphash.Seed
	slots [][4]atomic.Pointer[remembered]
}

type remembered struct {
	situation situation
	choice    *choice
}

// newMemo returns a memo in which so many situations seldom displace one another.
func newMemo(situations int) memo {
	return memo{maphash.MakeSeed(), make([][4]atomic.Pointer[remembered], 1<<bits.Len(uint(situations)))}
}

func (m *memo) slotsOf(s *situation) *[4]atomic.Pointer[remembered] {
	return &m.slots[maphash.Comparable(m.seed, *s)&uint64(len(m.slots)-1)]
}

// get returns nil for a situation that is not remembered.
func (m *memo) get(s *situation) *choice {
	slots := m.slotsOf(s)
	for i := range slots {
		if r := slots[i].Load(); r != nil && r.situation == *s {
			return r.choice
		}
	}
	return nil
}

func (m *memo) put(s situation, c *choice) {
	slots, r := m.slotsOf(&s), &remembered{s, c}
	for i := range slots {
		if slots[i].CompareAndSwap(nil, r) {
			return
		}
	}
	slots[rand.IntN(len(slots))].Store(r)
}
