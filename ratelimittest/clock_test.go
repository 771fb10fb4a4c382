package ratelimittest_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func ExampleClock() {
	ctx := context.Background()
	clock := ratelimittest.NewClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	lim, _ := ratelimit.NewSlidingLog(5, time.Minute, ratelimit.WithClock(clock))

	d, _ := lim.Take(ctx, "user", 5)
	fmt.Println(d.Allowed, d.Remaining) // true 0
	d, _ = lim.Take(ctx, "user", 1)
	fmt.Println(d.Allowed, d.RetryAfter) // false 1m0s

	clock.Advance(time.Minute)
	d, _ = lim.Take(ctx, "user", 1)
	fmt.Println(d.Allowed, d.Remaining) // true 4

	// Output:
	// true 0
	// false 1m0s
	// true 4
}

func TestClockWakesSleepersWhenTheyAreDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Unix(100, 0)
		clock, ended := ratelimittest.NewClock(start), make(chan error, 2)
		ctx, cancel := context.WithCancel(t.Context())
		assert.NoError(t, clock.SleepUntil(ctx, start))
		go func() { ended <- clock.SleepUntil(ctx, start.Add(time.Second)) }()
		go func() { ended <- clock.SleepUntil(ctx, start.Add(time.Hour)) }()
		synctest.Wait()

		clock.Advance(time.Second - 1)
		synctest.Wait()
		assert.Empty(t, ended)
		clock.Advance(1)
		assert.NoError(t, <-ended)
		cancel()
		assert.ErrorIs(t, <-ended, context.Canceled)
		assert.ErrorIs(t, clock.SleepUntil(ctx, start), context.Canceled)
	})
}
