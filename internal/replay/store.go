package replay

// This file holds a replay's clock, and the memory store that runs on it.

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/memory"
)

const (
	// storeBytes is far above the default, since the store in production may be one without a bound.
	storeBytes = 1 << 30
	// movesInSweep is how many moves of the clock lie between sweeps of the table. Sweeping by simulated time
	// would be far too often. A sweep costs as much as up to 50 requests.
	movesInSweep = 1000
)

// timedStore is both a ratelimit.Store and its ratelimit.Clock.
type timedStore struct {
	engine.Handle
	table *memory.Table
	now   int64
	moves int
}

func newTimedStore() *timedStore {
	table := memory.New(storeBytes)
	return &timedStore{Handle: engine.NewHandle(table), table: table}
}

func (s *timedStore) Stats() ratelimit.Stats {
	keys, bytes, evictions := s.table.Stats()
	return ratelimit.Stats{Keys: keys, Bytes: bytes, Evictions: evictions}
}

func (s *timedStore) Now() time.Time { return time.Unix(0, s.now) }

func (*timedStore) SleepUntil(context.Context, time.Time) error {
	return errors.New("a replay does not sleep")
}

// moveTo moves the clock, but never backwards.
func (s *timedStore) moveTo(at int64) {
	if at <= s.now {
		return
	}
	s.now = at
	s.moves++
	if s.moves%movesInSweep != 0 {
		s.table.PutOffSweep(at)
	}
}
