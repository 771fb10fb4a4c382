package engine

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// This file remembers which names the program's limits have. That tells a misspelt name from that of a
// limit which a request is free of. It is a set of hashes with a fixed size, so it can only err by
// taking a name for a known one.

const nameBits = 1 << 16

var names [nameBits / 32]atomic.Uint32

func bitOfName(name string) (word *atomic.Uint32, bit uint32) {
	hash := maphash.String(hashSeed, strings.ToLower(name)) % nameBits
	return &names[hash/32], 1 << (hash % 32)
}

func noteName(name string) {
	word, bit := bitOfName(name)
	word.Or(bit)
}

// IsKnownName reports whether any limit in this process may have had the name.
func IsKnownName(name string) bool {
	word, bit := bitOfName(name)
	return word.Load()&bit != 0 || name == CustomName
}
