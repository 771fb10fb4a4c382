package ratelimit

import (
	"errors"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/memory"
)

// Store keeps the state of limiters. [NewMemoryStore] and package redisstore make one.
// A type of yours that embeds a Store is one too. To keep state anywhere else, implement [Limiter].
type Store interface {
	Stats() Stats
	sealed
}

// sealed has an unexported method that leads to the store's backend.
type sealed = engine.Provider

// Stats describes a store. For Redis the counts are those of the local fallback.
type Stats struct {
	Keys      int64 // held in memory, including expired ones that have not been reclaimed yet
	Bytes     int64
	Evictions int64 // keys with usage that were dropped because the store was full
	Outage    bool  // the shared store, or a node of it, cannot be reached
}

// ErrUnavailable is wrapped by the error of a store that cannot decide for now.
// The middleware answers it with a 503.
var ErrUnavailable = errors.New("ratelimit: the store is unavailable")

// NewMemoryStore returns a store for limiters that share usage or a memory bound. It starts near
// zero bytes and holds at most maxBytes: 128 MiB if that is 0, and no less than 64 KiB. When full
// it makes long logs coarser, and then drops the keys with the least to lose from the limit that
// takes the most room. Its limiters must all have the same clock.
func NewMemoryStore(maxBytes int64) (Store, error) {
	if maxBytes == 0 {
		maxBytes = memory.DefaultBytes
	}
	if maxBytes < memory.MinBytes {
		return nil, errorf("a memory store of %d bytes is smaller than the least, %d", maxBytes, memory.MinBytes)
	}
	return newMemoryStore(maxBytes), nil
}

type memoryStore struct {
	engine.Handle
	table *memory.Table
}

func newMemoryStore(maxBytes int64) Store {
	table := memory.New(maxBytes)
	return &memoryStore{engine.NewHandle(table), table}
}

func (m *memoryStore) Stats() Stats {
	keys, bytes, evictions := m.table.Stats()
	return Stats{Keys: keys, Bytes: bytes, Evictions: evictions}
}
