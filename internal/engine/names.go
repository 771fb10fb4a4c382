package engine

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// This file remembers the names of the program's limits. That tells a misspelt name from the name of a
// limit that a request is exempt from.

const nameBits = 1 << 16

// NameSet is a set of limits' names, which ignores case. It keeps one bit for each name's hash, so its size is
// fixed, and it can mistake an absent name for a present one. The zero value is empty, and safe for concurrent use.
type NameSet struct{ words [nameBits / 32]atomic.Uint32 }

func (s *NameSet) bitOf(name string) (word *atomic.Uint32, bit uint32) {
	hash := maphash.String(hashSeed, strings.ToLower(name)) % nameBits
	return &s.words[hash/32], 1 << (hash % 32)
}

// Add puts name in the set.
func (s *NameSet) Add(name string) {
	word, bit := s.bitOf(name)
	word.Or(bit)
}

// MayHave reports true for every name that has been added, and rarely for another.
func (s *NameSet) MayHave(name string) bool {
	word, bit := s.bitOf(name)
	return word.Load()&bit != 0
}

var knownNames NameSet

// IsKnownName reports whether any limit in this process may have had the name.
func IsKnownName(name string) bool { return knownNames.MayHave(name) || name == CustomName }
