package redisstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// This file tests billed quotas on a link that is slow or cut.

func TestOneOfThreeServersSeesACrossing(t *testing.T) {
	server := redistest.Start(t)
	limittest.ThreeServersCross(t, func() ratelimit.Store { return strict(server.Client()) })
}

func TestAStreamThatEndsInAnOutageIsBilledOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	modes := map[string]redisstore.OutageMode{"falling back": redisstore.FallBack, "failing closed": redisstore.FailClosed}
	sideBySide(t, modes, func(t *testing.T, _ string, mode redisstore.OutageMode) {
		const neverSettles = 500
		for _, cost := range []int64{0, neverSettles, 5000} {
			s := newScene(t, server, "fixed window")
			s.open(s.link.Client(), redisstore.WithOutage(mode))
			l, inRedis := s.limiters(10_000, longWindow)
			events := limittest.Handle(func(ctx context.Context) {
				for range neverSettles {
					_, err := ratelimit.Spend(ctx, 1)
					require.NoError(t, err)
				}
				s.link.Cut()
				if cost != neverSettles {
					assert.Equal(t, mode == redisstore.FailClosed, ratelimit.Settle(ctx, cost) != nil)
				}
			}, limittest.Estimating(limittest.Rule(l, "k", 1)))
			s.restore()
			usage, err := ratelimit.ReadUsage(ctx, inRedis, "k")
			require.NoError(t, err)
			assert.Equal(t, []int64{cost, cost, 0}, []int64{limittest.CostOf(events), usage.Used, usage.Pending})
		}
	})
}

func TestAClientThatHangsUpStillCrosses(t *testing.T) {
	t.Parallel()
	s := newScene(t, redistest.Start(t), "any")
	l := limiter(t, strict(s.link.Client()), limittest.Calendar(t, ratelimit.Month, "UTC"), 100, 0)
	limittest.Serve(ctx, limittest.Rule(l, "k", 79))
	leaving, hangUp := context.WithCancel(ctx)
	s.link.Delay(200 * time.Millisecond)
	s.link.LoseReplies(func() bool { hangUp(); return false })
	_, events := limittest.Serve(leaving, limittest.Rule(l, "k", 1))
	assert.Equal(t, 1, limittest.Crossings(events, 0.8))
}

func TestAThresholdThatAWriteBackCrossesIsReportedLate(t *testing.T) {
	t.Parallel()
	s, monthly := newScene(t, redistest.Start(t), "any"), limittest.Calendar(t, ratelimit.Month, "UTC")
	l, inRedis := limiter(t, s.store, monthly, 100, 0, unlogged), limiter(t, s.witness, monthly, 100, 0)
	s.cut(l)
	limittest.CrossInAWriteBack(t, l, inRedis, s.restore)
}
