package redisstore_test

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/ratelimittest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// This file tests that refused, abandoned and half-finished calls leave nothing behind.

func TestRefusedRequestsLeaveAHotCapAlone(t *testing.T) {
	inEachScene(t, func(s *scene) {
		if s.algorithm == "leaky bucket" {
			return // It is never prepaid, and the middleware would wait out its delays.
		}
		site, inRedis := s.limiters(20_000, longWindow)
		user := perYear(s.T, s.store, 1, ratelimit.WithName("user"))
		var admitted atomic.Int64
		var wg sync.WaitGroup
		for worker := range 16 {
			wg.Go(func() {
				for i := range 100 {
					w, _ := limittest.Serve(ctx, limittest.Rule(site, "all", 1), limittest.Rule(user, strconv.Itoa(worker*100+i/10), 1))
					if w.Code == http.StatusOK {
						admitted.Add(1)
					}
				}
			})
		}
		wg.Wait()
		flushStore(s.T, s.store)
		assert.EqualValues(s, 160, admitted.Load())
		assert.Equal(s, 20_000-160, s.left(inRedis, "all"))
	})
}

func TestARefundIsRememberedLongerThanWhatItLeaves(t *testing.T) {
	s := newScene(t, redistest.Start(t), "token bucket")
	l, _ := s.limiters(100, time.Second)
	require.NoError(t, s.reserve(l, "k", 100).Settle(ctx, 1))
	replies := s.server.Admin.Keys(ctx, "*}reply:*").Val()
	require.Len(t, replies, 1)
	assert.Greater(t, s.server.Admin.PTTL(ctx, replies[0]).Val(), 59*time.Minute)
}

func TestACallWhoseCallerHasLeftIsNotSent(t *testing.T) {
	s := newScene(t, redistest.Start(t), "token bucket")
	s.link.Delay(60 * time.Millisecond)
	l, inRedis := s.limiters(100, longWindow)
	take(t, l, "first", 1)
	var batches atomic.Int64
	s.link.LoseReplies(func() bool { batches.Add(1); return false })
	var wg sync.WaitGroup
	for i := range 3000 {
		wg.Go(func() {
			impatient, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			_, err := l.Take(impatient, strconv.Itoa(i), 1)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
	}
	wg.Wait()
	flushStore(t, s.store)
	assert.Less(t, batches.Load(), int64(3000/128), "sending and undoing them all takes twice as many")
	assert.Equal(t, 100, s.left(inRedis, "0"))
}

func TestReleasesSurviveASecondOutage(t *testing.T) {
	s := inFlightScene(t)
	l := inFlightOn(t, s.store, 5)
	held := s.reserve(l, "k", 4)
	s.cut(l)
	require.NoError(t, held.Settle(ctx, 0))

	// The link lets the trial through, and loses what follows.
	s.link.Delay(100 * time.Millisecond)
	s.link.Reconnect()
	testutil.Await(t, "recovery", func() bool { return !s.store.Stats().Outage })
	s.link.Cut()
	testutil.Await(t, "a second outage", func() bool { return s.store.Stats().Outage })
	s.link.Restore()
	flushStore(t, s.store)
	assert.Equal(t, 5, s.left(inFlightOn(t, s.witness, 5), "k"))
}

func TestFlushWaitsForTheReleasesOfAnOutage(t *testing.T) {
	s := inFlightScene(t)
	l := inFlightOn(t, s.store, 5)
	held := s.reserve(l, "k", 5)
	s.cut(l)
	require.NoError(t, held.Settle(ctx, 0))
	s.link.Delay(20 * time.Millisecond)
	s.link.Reconnect()
	flushStore(t, s.store)
	assert.Equal(t, 5, s.left(inFlightOn(t, s.witness, 5), "k"))
}

func TestUncountedUnitsReleaseNoOthers(t *testing.T) {
	s := inFlightScene(t)
	s.open(s.link.Client(), redisstore.WithOutage(redisstore.FailOpen))
	l := inFlightOn(t, s.store, 5)
	held := s.reserve(l, "k", 3)
	s.cut(l)
	require.NoError(t, l.Adjust(ctx, "k", take(t, l, "k", 2).Receipt, -2))
	s.link.Restore()
	awaitRecovery(t, s.store, l)
	assert.Equal(t, 2, s.left(l, "k"))
	require.NoError(t, held.Settle(ctx, 0))
}

func TestARefundThatAnOutageHoldsBackEarnsNoBan(t *testing.T) {
	inEachScene(t, func(s *scene) {
		l, inRedis := s.limiters(1000, longWindow, ratelimit.WithBan(time.Hour))
		first := s.reserve(l, "k", 600)
		s.cut(l)
		require.NoError(s, first.Settle(ctx, 10))
		assert.False(s, take(s.T, l, "k", 600).Allowed)
		s.link.Restore()
		flushStore(s.T, s.store)
		assert.True(s, take(s.T, inRedis, "k", 600).Allowed)
	})
}

func TestAnOutageDoesNotBanACallerWhoKeepsToALog(t *testing.T) {
	s, clock := newScene(t, redistest.Start(t), "sliding log"), ratelimittest.NewClock(limittest.Start)
	l, _ := s.limiters(10, 2*time.Second, ratelimit.WithBan(time.Hour), ratelimit.WithClock(clock))
	for i := range 30 {
		if clock.Advance(300 * time.Millisecond); i == 10 {
			s.cut(l)
		}
		assert.Less(t, take(t, l, "k", 1).RetryAfter, 2*time.Second)
	}
}

func TestAnOutageTakesBareRefundsAndNoResets(t *testing.T) {
	inEachScene(t, func(s *scene) {
		l, inRedis := s.limiters(100, longWindow)
		s.cut(l)
		take(s.T, l, "k", 4)
		require.NoError(s, l.Adjust(ctx, "k", take(s.T, l, "k", 50).Receipt, -50))
		require.ErrorIs(s, l.Reset(ctx, "k"), ratelimit.ErrUnavailable)
		assert.Equal(s, 96, s.left(l, "k"))
		s.link.Restore()
		flushStore(s.T, s.store)
		assert.Equal(s, 96, s.left(inRedis, "k"))
	})
}
