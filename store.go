package ratelimit

import (
	"errors"

	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Store keeps the state of limiters. [NewMemoryStore] and package redisstore make one.
// To keep state anywhere else, implement [Limiter].
type Store interface {
	Stats() Stats
	// Bind is how a limiter's constructor joins the store. It is not for use outside this module.
	Bind(*store.Spec) (store.Counter, error)
}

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
// it drops the keys with the least to lose. Its limiters must all have the same clock.
func NewMemoryStore(maxBytes int64) (Store, error) {
	if maxBytes == 0 {
		maxBytes = memory.DefaultBytes
	}
	if maxBytes < memory.MinBytes {
		return nil, errorf("a memory store of %d bytes is smaller than the least, %d", maxBytes, memory.MinBytes)
	}
	return memoryStore{memory.New(maxBytes)}, nil
}

type memoryStore struct{ table *memory.Table }

func (m memoryStore) Bind(spec *store.Spec) (store.Counter, error) { return m.table.Bind(spec) }

func (m memoryStore) Stats() Stats {
	keys, bytes, evictions := m.table.Stats()
	return Stats{Keys: keys, Bytes: bytes, Evictions: evictions}
}
