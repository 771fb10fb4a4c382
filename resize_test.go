package ratelimit_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func TestResizeNamesWhatIsWrong(t *testing.T) {
	bucket, window := must(ratelimit.NewTokenBucket(1, time.Hour)), must(ratelimit.NewFixedWindow(1, time.Hour))
	wrapper := struct{ ratelimit.Limiter }{bucket}
	for cause, c := range map[string]struct {
		l     ratelimit.Limiter
		quota int64
		opts  []ratelimit.Option
	}{
		"is nil":                 {nil, 1, nil},
		"before you wrap it":     {wrapper, 1, nil},
		"can be resized":         {must(ratelimit.NewQueue(wrapper, time.Second, 1)), 1, nil},
		"package's algorithms":   {must(ratelimit.FromRate(rate.NewLimiter(1, 1))), 1, nil},
		"quota -1":               {bucket, -1, nil},
		"burst 0":                {bucket, 1, []ratelimit.Option{ratelimit.WithBurst(0)}},
		"over 100 years":         {bucket, 1, []ratelimit.Option{ratelimit.WithBurst(1e9)}},
		"only the token":         {window, 1, []ratelimit.Option{ratelimit.WithBurst(2)}},
		"only a calendar window": {window, 1, []ratelimit.Option{ratelimit.WithAnchor(limittest.Start)}},
		"the only options":       {bucket, 1, []ratelimit.Option{ratelimit.WithName("a")}},
	} {
		_, err := ratelimit.Resize(c.l, c.quota, c.opts...)
		assert.ErrorContains(t, err, cause)
	}
}

func TestACalendarRejectsAnAbsurdZone(t *testing.T) {
	for offset, isReal := range map[int]bool{14 * 3600: true, -12 * 3600: true, 30 * 3600: false, -1 << 30: false} {
		_, err := ratelimit.NewCalendarWindow(1, ratelimit.Month, time.FixedZone("here", offset))
		assert.Equal(t, isReal, err == nil, offset)
	}
}

func TestResizeKeepsTheQueueAndTheUnitsInFlight(t *testing.T) {
	inTimeline(t, "a queue", func(tl *timeline) {
		faster := must(ratelimit.Resize(tl.queue(tl.must(ratelimit.NewTokenBucket(1, time.Hour)), time.Minute), 3600, ratelimit.WithBurst(1)))
		tl.expect(tl.take(faster, 1), true, 0)
		tl.expect(tl.take(faster, 1), true, time.Second)
	})
	one := must(ratelimit.NewInFlight(1))
	two := must(ratelimit.Resize(one, 2))
	first := must(ratelimit.Reserve(t.Context(), one, "k", 1))
	assert.True(t, must(ratelimit.Reserve(t.Context(), two, "k", 1)).Allowed)
	assert.False(t, must(two.Take(t.Context(), "k", 1)).Allowed)
	require.NoError(t, first.Settle(t.Context(), 0))
	assert.EqualValues(t, 1, must(ratelimit.ReadUsage(t.Context(), two, "k")).Used)
}

func TestResizeAndItsDecisionAllocateOnce(t *testing.T) {
	ctx, anchor := context.Background(), time.Date(2026, 1, 17, 9, 30, 0, 0, time.UTC)
	bucket, monthly := must(ratelimit.NewTokenBucket(1, time.Hour)), must(ratelimit.NewCalendarWindow(1, ratelimit.Month, time.UTC))
	quota := int64(1e6)
	for name, resize := range map[string]func() (ratelimit.Limiter, error){
		"a burst": func() (ratelimit.Limiter, error) { return ratelimit.Resize(bucket, quota, ratelimit.WithBurst(quota)) },
		"an anchor": func() (ratelimit.Limiter, error) {
			return ratelimit.Resize(monthly, quota, ratelimit.WithAnchor(anchor))
		},
	} {
		assert.Equal(t, 1, int(testing.AllocsPerRun(100, func() { must(must(resize()).Take(ctx, "k", 1)) })), name)
	}
}

func TestEachKeyCanHaveItsOwnQuotaAndAnchor(t *testing.T) {
	const keys = 200_000
	clock, store := ratelimittest.NewClock(limittest.Start.Add(-time.Hour)), must(ratelimit.NewMemoryStore(0))
	base := must(ratelimit.NewCalendarWindow(1, ratelimit.Month, time.UTC,
		ratelimit.WithName("calls"), ratelimit.WithStore(store), ratelimit.WithClock(clock)))
	take := func(i int, cost int64) ratelimit.Decision {
		anchor := limittest.Start.Add(48*time.Hour + time.Duration(i)*time.Second)
		return must(must(ratelimit.Resize(base, int64(i+2), ratelimit.WithAnchor(anchor))).Take(t.Context(), strconv.Itoa(i), cost))
	}
	for i := range keys {
		if i == keys/2 { // The month ends, but no one's period does. The table grows, and so looks for expired keys.
			clock.Advance(40 * time.Hour)
		}
		take(i, int64(i+1))
	}
	for i := 0; i < keys; i += 7 {
		if left := take(i, 0).Remaining; left != 1 {
			t.Fatalf("key %d has %d left", i, left)
		}
	}
	assert.Less(t, store.Stats().Bytes, int64(64*keys))

	for range 1000 {
		clock.Advance(time.Hour)
		take(0, 0)
	}
	assert.Less(t, store.Stats().Keys, int64(keys/2), "old periods are swept")
}

func TestAZeroAnchorIsIgnored(t *testing.T) {
	anchor := time.Date(2026, time.January, 15, 10, 0, 0, 0, time.UTC)
	both := []ratelimit.Option{ratelimit.WithAnchor(anchor), ratelimit.WithAnchor(time.Time{})}
	made := must(ratelimit.NewCalendarWindow(1, ratelimit.Month, time.UTC, both...))
	resized := must(ratelimit.Resize(must(ratelimit.NewCalendarWindow(1, ratelimit.Month, time.UTC)), 2, both...))
	for _, l := range []ratelimit.Limiter{made, resized} {
		assert.Equal(t, 15, must(ratelimit.ReadUsage(t.Context(), l, "k")).End.Day())
	}
}

func TestResizeKeepsABurstThatWasChosen(t *testing.T) {
	limitOf := func(l ratelimit.Limiter, quota int64, opts ...ratelimit.Option) int64 {
		return must(must(ratelimit.Resize(l, quota, opts...)).Take(t.Context(), "k", 0)).Limit
	}
	for usual, construct := range map[int64]limiterFunc{3000: ratelimit.NewTokenBucket, 500: ratelimit.NewLeakyBucket} {
		chosen := must(construct(6000, time.Minute, ratelimit.WithBurst(20)))
		assert.Equal(t, []int64{20, 7, 0}, []int64{limitOf(chosen, 3000), limitOf(chosen, 3000, ratelimit.WithBurst(7)), limitOf(chosen, 0)})
		for _, via := range []int64{0, 20, 120} { // With these, 20 is the default burst, or there is none.
			assert.EqualValues(t, 20, limitOf(must(ratelimit.Resize(chosen, via)), 3000), via)
			queued := must(ratelimit.NewQueue(must(construct(via, time.Minute, ratelimit.WithBurst(20))), time.Second, 1))
			assert.EqualValues(t, 20, limitOf(queued, 3000), via)
		}
		huge := must(construct(1e6, 365*24*time.Hour, ratelimit.WithBurst(1e5)))
		assert.EqualValues(t, 5003, limitOf(huge, 50), "what 100 years refill")
		assert.Equal(t, usual, limitOf(must(construct(6000, time.Minute)), 3000))
	}
}
