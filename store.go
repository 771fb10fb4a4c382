package ratelimit

import (
	"errors"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/memory"
)

// This file declares the Store interface, and makes memory stores.

// Store keeps the counters of limiters. Get one from [NewMemoryStore], package redisstore or package sqlstore,
// and pass it to [WithStore].
//
// You can embed a Store in your own type, but you cannot implement one. To keep counters somewhere else,
// implement [Limiter].
type Store interface {
	Stats() Stats
	sealed
}

// sealed has an unexported method, which gives the engine the store's backend.
type sealed = engine.Provider

// Stats describes a store. For Redis and SQL, the numbers describe the copy that this process keeps in
// memory for outages.
type Stats struct {
	Keys      int64 // keys in memory, including expired ones that have not been removed yet
	Bytes     int64 // memory in use
	Evictions int64 // keys with usage that were dropped because the store was full
	Outage    bool  // whether the shared store, or one of its servers, is unreachable
}

// ErrUnavailable means that a store cannot answer now. Test for it with [errors.Is].
// The middleware answers it with a 503.
var ErrUnavailable = errors.New("ratelimit: the store is unavailable")

// NewMemoryStore returns a store in memory. Use it to share counters between limiters, or to choose how much
// memory they use. All its limiters must have the same clock.
//
// The store starts almost empty, and grows to at most maxBytes. That must be at least 64 KiB, or 0 for the
// default of 128 MiB. When the store is full, it first merges the entries of long sliding logs. Then it drops
// the keys with the least usage from the limit that uses the most memory.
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
