package remote

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file tests a store at its edges: exact bounds, a full table, a closed client and outdated replies.

func TestASecretNeedsSixteenBytes(t *testing.T) {
	require.NoError(t, (&Config{Timeout: time.Second, Secret: make([]byte, 16)}).Validate())
	assert.ErrorContains(t, (&Config{Timeout: time.Second, Secret: make([]byte, 15)}).Validate(), "needs at least 16")
}

func TestALimitRecoversInItsRoundedWindow(t *testing.T) {
	s, _ := switchable(t)
	spec := &store.Spec{Limit: algo.Limit{Kind: algo.SlidingLog, Quota: 1, Burst: 1, Window: 1001}.Derive()}
	_, err := s.Bind(spec)
	require.NoError(t, err)
	assert.EqualValues(t, 2000, spec.Recovery)
}

func TestALimitWithoutALoggerLeavesTheStoreThatOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, isDown := switchable(t)
		c := bind(t, s, algo.FixedWindow, nil)
		log, limit := make(slowLog, 2), algo.Limit{Kind: algo.FixedWindow, Quota: 1, Burst: 1, Window: 1000}.Derive()
		for _, logger := range []*slog.Logger{slog.New(slog.NewTextHandler(log, nil)), nil} {
			_, err := s.Bind(&store.Spec{Limit: limit, Logger: logger})
			require.NoError(t, err)
		}
		isDown.Store(true)
		charge(t, c, 1)
		isDown.Store(false)
		time.Sleep(2 * probeEvery)
		assert.Len(t, log, 2, "the outage and its end")
	})
}

func TestAFullTableOfKnownStatesCountsItsEvictionsAndLogsNothing(t *testing.T) {
	s := New(&scripted{}, Config{})
	s.tables = []*memory.Table{memory.New(1 << 20)}
	var log strings.Builder
	limit := algo.Limit{Kind: algo.TokenBucket, Quota: 10, Burst: 10, Window: int64(time.Hour)}.Derive()
	known := s.bindKnown(store.Spec{Limit: limit, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	const added = 50_000
	for i := range added {
		known.TakeAlone(t.Context(), &limit, strconv.Itoa(i), 1, false)
	}
	keys, _, evictions, _ := s.Stats()
	require.Less(t, keys, int64(added))
	assert.Equal(t, added-keys, evictions)
	assert.Empty(t, log.String())
}

func TestAReleaseThatCannotBeSentKeepsNoTimerRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := switchable(t)
		c := bind(t, s, algo.InFlight, nil)
		op := c.op(Digest{}, &c.spec.Limit)
		s.mu.Lock()
		s.hold(&op, 1)
		s.laneOf(0).outage = ErrClosed
		s.hold(&op, -1)
		s.mu.Unlock()
		time.Sleep(renewEvery + time.Second)
		s.mu.Lock()
		defer s.mu.Unlock()
		assert.False(t, s.leases.isTimed)
	})
}

func TestFailOpenDecidesAtThePresentTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, take := start(t, func(context.Context, *Batch) error { return ErrClosed })
		s.Mode = FailOpen
		assert.Equal(t, time.Now().UnixNano(), take("k").At)
	})
}

func TestARepeatedReplyDoesNotSetTheStoresClockBack(t *testing.T) {
	s, _ := switchable(t)
	s.laneOf(0).remember(&Batch{OnlyIfRun: true, StoreTime: time.Now().Add(-time.Minute).UnixNano()})
	assert.Zero(t, s.lead.Load())
}

// The ban of an earlier outage is sent ahead of the charges of the last one, so its reply lacks those.
func TestTheReplyToALateBanDoesNotLowerTheKnownUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := switchable(t)
		c := bind(t, s, algo.FixedWindow, algo.NewBan(time.Hour))
		call := c.lateBan(Digest{}, &c.spec.Limit)
		key := call.Ops[0].knownKey()
		c.known.TakeAlone(t.Context(), &c.spec.Limit, key, 7, false)
		result := Result{State: algo.State{At: c.storeNow(), Used: 1, Rate: 10}}
		s.laneOf(0).remember(&Batch{Calls: []*Call{call}, Replies: []Reply{{Status: Done, Results: []Result{result}}}})
		assert.EqualValues(t, 7, c.known.Counts(key, &c.spec.Limit).Current)
	})
}

func TestAnOpenChargeIsReopenedUpToTheLastTickInWhichItCounts(t *testing.T) {
	for kind, counts := range map[algo.Kind]time.Duration{
		algo.FixedWindow: time.Hour, algo.SlidingLog: time.Hour, algo.SlidingCounter: 2 * time.Hour, algo.TokenBucket: time.Hour / 10,
	} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := switchable(t)
			c := bind(t, s, kind, nil)
			answer := c.known.TakeAlone(t.Context(), &c.spec.Limit, "k", 1, true)
			open := openCharge{op: c.op(Digest{}, &c.spec.Limit), receipt: answer.FullReceipt().Receipt}
			time.Sleep(counts - time.Microsecond)
			assert.True(t, open.stillCounts(), kind)
			time.Sleep(time.Microsecond)
			assert.False(t, open.stillCounts(), kind)
		})
	}
}

func TestABatchHasNoDraftUntilOneIsSet(t *testing.T) {
	sent := new(Batch)
	asking := &Batch{OnlyIfRun: true, original: sent}
	assert.Nil(t, asking.Draft())
	sent.SetDraft([]Reply{{Status: Done}})
	assert.Equal(t, []Reply{{Status: Done}}, asking.Draft())
}
