package engine

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file tests the Wait that a waiter returns when it is woken in vain.

func TestAWrapperThatWakesItsOwnWaiterIsAskedLessAndLessOften(t *testing.T) {
	c := newCrowd(t, 1)
	inner := c.addUsedUp("k")
	g := c.startWaiting(&Limiter{Own: &changeable{func(ctx context.Context, key string, cost int64) (algo.Decision, error) {
		defer inner.wake(key)
		return inner.Take(ctx, key, cost)
	}}})
	for i := range 12 {
		wait, _, err := g.waiter.Step(t.Context(), false)
		require.NoError(t, err)
		assert.Equal(t, min(time.Millisecond<<i, time.Second), wait.AtMost)
	}
}

func TestAWaiterBehindOthersAnnouncesItsExpectedWaitOnce(t *testing.T) {
	c := newCrowd(t, 1)
	c.addUsedUp("k")
	c.arrive(units(0, 1))
	second := c.arrive(units(0, 1))
	c.now = time.Second / 2
	wait, _, err := second.waiter.Step(t.Context(), false)
	require.NoError(t, err)
	assert.Zero(t, wait.Expected, "the wait that was expected on arrival is out of date")
}
