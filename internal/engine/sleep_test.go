package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// This file tests how a waiter's sleep ends.

// sleepFunc is a clock that stands still.
type sleepFunc func(context.Context) error

func (sleepFunc) Now() time.Time                                      { return epoch }
func (f sleepFunc) SleepUntil(ctx context.Context, _ time.Time) error { return f(ctx) }

func newSleeper() *sleeper { return &sleeper{rung: make(chan struct{}, 1)} }

func TestARingBeforeASleepOnAnInjectedClockIsNotMissed(t *testing.T) {
	s := newSleeper()
	s.Ring()
	clock := sleepFunc(func(context.Context) error {
		t.Error("the waiter went to sleep")
		return nil
	})
	assert.False(t, s.sleep(t.Context(), Wait{Clock: clock, AtMost: algo.Never}))
}

func TestASleepLeavesNoContextBehind(t *testing.T) {
	var given context.Context
	clock := sleepFunc(func(ctx context.Context) error {
		given = ctx
		return nil
	})
	assert.True(t, newSleeper().sleep(t.Context(), Wait{Clock: clock, AtMost: algo.Never}))
	assert.Error(t, given.Err())
}

// Otherwise each poll of a shared store would count as a whole wait, and the waiter would give up early.
func TestASleepThatIsCutShortHasNotElapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.False(t, newSleeper().sleep(t.Context(), Wait{Until: sysclock.Now() + int64(time.Second), AtMost: remotePoll}))
		assert.True(t, newSleeper().sleep(t.Context(), Wait{Until: sysclock.Now() + int64(remotePoll), AtMost: remotePoll}))
	})
}

// leaving is a clock on which the caller leaves just as a sleep ends.
type leaving struct {
	*crowd
	cancel context.CancelFunc
}

func (c leaving) SleepUntil(_ context.Context, until time.Time) error {
	c.now = until.Sub(epoch)
	c.cancel()
	return nil
}

func TestACallerThatLeavesJustAsItsTurnComesIsChargedNothing(t *testing.T) {
	c := newCrowd(t, 1)
	l := c.addUsedUp("k")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l.Count.clock = leaving{c, cancel}
	_, err := l.Take(ctx, "k", 1)
	require.ErrorIs(t, err, context.Canceled)
	d, err := l.Take(t.Context(), "k", 0)
	require.NoError(t, err)
	assert.EqualValues(t, 1, d.Remaining)
}
