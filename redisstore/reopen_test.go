package redisstore_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file tests charges that are still open when an outage or a period ends.

func TestChargesThatOutliveAnOutageStayOpen(t *testing.T) {
	inEachScene(t, func(s *scene) {
		if s.algorithm == "leaky bucket" {
			return // Its second request would wait for months.
		}
		l, inRedis := s.limiters(4, longWindow, ratelimit.WithBan(time.Hour))
		s.cut(l)
		limittest.OutliveAnOutage(s.T, l, inRedis, s.restore)
	})
}

func TestAReservationOfAnOutageIsRefundedAfterIt(t *testing.T) {
	inEachScene(t, func(s *scene) {
		l, inRedis := s.limiters(100, longWindow)
		s.cut(l)
		limittest.SettleAfterAnOutage(s.T, l, inRedis, s.restore)
	})
}

func TestARefundWaitsForTheWriteBackOfItsLogEntry(t *testing.T) {
	s := newScene(t, redistest.Start(t), "sliding log")
	l, inRedis := s.limiters(10, longWindow)
	s.cut(l)
	rule := limittest.Rule(l, "k", 4)
	rule.Refund = ratelimit.UnlessFailed
	running := limittest.Begin(rule)
	take(t, inRedis, "k", 1)
	isCut := make(chan struct{})
	cut := sync.OnceFunc(func() {
		s.link.Cut() // The write-back has run, and the process does not hear which entry holds it.
		close(isCut)
	})
	s.link.LoseReplies(func() bool {
		if s.left(inRedis, "k") == 9 {
			return false
		}
		cut()
		return true
	})
	s.link.Reconnect()
	<-isCut
	running.End(http.StatusOK)
	s.restore()
	assert.Equal(t, 9, s.left(inRedis, "k"))
}

// An old entry would count again if it were joined with a new one. Which entries are joined depends on the
// server's timing, so this looks at the ledger itself.
func TestALedgerDropsTheOpenChargesOfTheLastPeriod(t *testing.T) {
	server, clock := redistest.Start(t), ratelimittest.NewClock(limittest.Start)
	l := limiter(t, strict(server.Client()), limittest.Calendar(t, ratelimit.Day, "UTC"), 10, 0, ratelimit.WithClock(clock))
	for range 2 {
		defer limittest.Begin(limittest.Estimating(limittest.Rule(l, "k", 1))).End(http.StatusOK)
		clock.Advance(24 * time.Hour)
	}
	ledgers := server.Admin.Keys(ctx, "*:ledger").Val()
	require.Len(t, ledgers, 1)
	const openCountAt = 2
	assert.EqualValues(t, 1, server.Admin.Get(ctx, ledgers[0]).Val()[openCountAt])
}

func TestAChargeThatHasExpiredDuringAnOutageIsNotReopened(t *testing.T) {
	server := redistest.Start(t)
	for _, algorithm := range []string{"token bucket", "fixed window", "sliding log", "sliding counter"} {
		s, clock := newScene(t, server, algorithm), ratelimittest.NewClock(limittest.Start)
		l, inRedis := s.limiters(4, time.Minute, ratelimit.WithClock(clock))
		s.cut(l)
		expired := limittest.Begin(limittest.FailuresOnly(limittest.Rule(l, "k", 3)))
		clock.Advance(3 * time.Minute)
		take(t, inRedis, "k", 3)
		recent := limittest.Begin(limittest.FailuresOnly(limittest.Rule(inRedis, "k", 1)))
		s.restore()
		usage, err := ratelimit.ReadUsage(ctx, inRedis, "k")
		require.NoError(t, err)
		assert.Equal(t, [2]int64{3, 1}, [2]int64{usage.Used, usage.Pending}, algorithm)
		expired.End(http.StatusOK)
		recent.End(http.StatusOK)
	}
}
