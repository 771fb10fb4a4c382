package remote

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// scripted is a driver whose store admits everything, once before has returned without an error.
type scripted struct {
	before func(context.Context, *Batch) error
}

func (*scripted) Bind(spec *store.Spec) (any, error) { return spec.ID, nil }
func (*scripted) Tick() time.Duration                { return time.Microsecond }
func (*scripted) IsSharded() bool                    { return false }
func (*scripted) Shard(*Digest) int                  { return 0 }
func (*scripted) Node(int) string                    { return "" }
func (*scripted) Turnover(int) int64                 { return 0 }
func (*scripted) CanBeBrief() bool                   { return false }

func (d *scripted) Send(ctx context.Context, b *Batch) error {
	if err := d.before(ctx, b); err != nil {
		return err
	}
	for i, call := range b.Calls {
		if b.Replies[i].Status = NotRun; !b.OnlyIfRun {
			result := Result{Answer: store.Answer{Decision: algo.Decision{Allowed: true}}}
			b.Replies[i] = Reply{Status: Done, Results: []Result{result, result}[:len(call.Ops)]}
		}
	}
	return nil
}

var errDown = errors.New("down")

func start(t *testing.T, before func(context.Context, *Batch) error) (s *Store, take func(key string) store.Answer) {
	s = New(&scripted{before}, Config{Timeout: 250 * time.Millisecond, Unavailable: errDown})
	limit := algo.Limit{Kind: algo.FixedWindow, Quota: 100, Burst: 100, Window: int64(366 * 24 * time.Hour)}
	spec := &store.Spec{Limit: limit.Derive(), ID: "a", Logger: slog.New(slog.DiscardHandler)}
	counter, err := s.Bind(spec)
	require.NoError(t, err)
	return s, func(key string) store.Answer { return counter.TakeAlone(t.Context(), &spec.Limit, key, 1, false) }
}

func TestTheTimeoutCountsOnlySilence(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		steps    int
		each     time.Duration
		isOutage bool
		took     time.Duration
	}{
		"a slow answer":             {1, 230 * ms, false, 230 * ms},
		"a slow handshake":          {5, 200 * ms, false, time.Second},
		"silence":                   {1, time.Hour, true, 250 * ms},
		"handshakes without an end": {1000, 100 * ms, true, maxProgress*100*ms + 250*ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, take := start(t, func(ctx context.Context, b *Batch) error {
				if b.IsTrial || b.OnlyIfRun || b.Calls[0].Verb != Take {
					return nil
				}
				for range c.steps {
					select {
					case <-time.After(c.each):
						b.NoteProgress()
					case <-ctx.Done():
						return ctx.Err()
					}
				}
				return nil
			})
			begin := time.Now()
			assert.Equal(t, c.isOutage, take("k").Outage != nil, name)
			assert.InDelta(t, c.took, time.Since(begin), float64(15*ms), name)
			require.NoError(t, s.Flush(t.Context()))
		})
	}
}

func TestAnOutageKeepsABoundedNumberOfKeys(t *testing.T) {
	var isDown atomic.Bool
	var writtenBack atomic.Int64
	isDown.Store(true)
	s, take := start(t, func(_ context.Context, b *Batch) error {
		if isDown.Load() {
			return errors.New("refused")
		}
		for _, call := range b.Calls {
			if call.Ops[0].IsLate {
				writtenBack.Add(call.Ops[0].Cost)
			}
		}
		return nil
	})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	empty := heap()
	for i := range maxPending + 50 {
		require.True(t, take(strconv.Itoa(i)).Allowed)
	}
	assert.Less(t, heap()-empty, int64(30<<20))
	_, _, dropped, isOutage := s.Stats()
	assert.EqualValues(t, 50, dropped)
	assert.True(t, isOutage)

	isDown.Store(false)
	require.NoError(t, s.Flush(t.Context()))
	assert.EqualValues(t, maxPending, writtenBack.Load())
}

func TestAnOutageKeepsNoLeaseThatTheStoreNeverHad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, func(context.Context, *Batch) error { return ErrClosed })
		spec := &store.Spec{Limit: algo.Limit{Kind: algo.InFlight, Quota: 2, Burst: 2, Window: 1000}.Derive(), ID: "b"}
		counter, err := s.Bind(spec)
		require.NoError(t, err)
		for i := range 100 {
			key := strconv.Itoa(i)
			answer := counter.TakeAlone(t.Context(), &spec.Limit, key, 1, true)
			require.Len(t, s.leases.held, 1)
			require.NoError(t, counter.Adjust(t.Context(), store.Change{Limit: &spec.Limit, Key: key, Receipt: answer.FullReceipt(), Delta: -1}))
			require.Empty(t, s.leases.held)
		}
	})
}
