package remote

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file tests a flight whose answer overlaps with a failure, a timeout or the end of its caller's context.

func TestACallerThatSendsItsOwnCallGetsTheOutageThatAnotherSenderStarts(t *testing.T) {
	for _, outcome := range []error{nil, context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			s, d := newPaced(t)
			c := bind(t, s, algo.FixedWindow, nil)
			d.isNearby, s.laneOf(0).roundTrip = true, nearby/2
			answers := make(chan store.Answer, 1)
			go func() { answers <- c.TakeAlone(t.Context(), &c.spec.Limit, "k", 1, false) }()
			own := d.next()
			require.Positive(t, own.Brief)

			failSecondSender(d, c)
			own.end(outcome)
			assert.Empty(t, d.answerAll(), "a batch that has been given up on is not sent again")
			require.Len(t, answers, 1, "the caller does not wait")
			assert.ErrorIs(t, (<-answers).Outage, errDown)
		})
	}
}

func TestEachOfTwoBatchesThatAreLostTogetherIsAskedAbout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.FixedWindow, nil)
		d.startTake(c, 1)
		first := d.next()
		failSecondSender(d, c)
		first.end(errDown)

		time.Sleep(probeEvery)
		for _, calls := range []int{1, worthOwnSender} {
			probe := d.next()
			probe.end(nil)
			assert.True(t, probe.OnlyIfRun)
			assert.Len(t, probe.Calls, calls)
		}
		d.answerAll()
	})
}

// answeredFlight returns a flight of one take, which the store has answered.
func answeredFlight(t *testing.T) (*lane, *flight) {
	s, d := newPaced(t)
	d.startTake(bind(t, s, algo.FixedWindow, nil), 1)
	sent, l := d.next(), s.laneOf(0)
	f := l.flying[0]
	sent.end(nil)
	return l, f
}

// No one would refund the take, as its flight has been followed up already.
func TestACallCannotBeAbandonedOnceItIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, f := answeredFlight(t)
		assert.False(t, l.abandon(f, f.Calls[0]))
	})
}

func TestATimeoutJustAfterTheAnswerStartsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, f := answeredFlight(t)
		l.fail(f, errDown)
		assert.NoError(t, l.outage)
	})
}

// idleWatch returns a watch whose slice has lasted for took, and whose timer has yet to run endSlice.
func idleWatch(timeout, took time.Duration) *watch {
	l := &lane{store: New(&scripted{}, Config{Timeout: timeout})}
	w := l.watch(new(flight), 0)
	w.timer.Load().Stop()
	w.sliceStart = w.sliceStart.Add(-took)
	return w
}

func TestAWatchThatIsStoppedAsItsTimerFiresGoesNoFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := idleWatch(time.Second, time.Millisecond)
		w.stop()
		w.endSlice()
		assert.Zero(t, w.silence)
		assert.False(t, w.timer.Load().Stop(), "no timer is left running")
	})
}

// The scheduler sometimes resumes a goroutine that has yielded ahead of the others, so not every reader is first.
func TestAWatchLetsAReaderThatWaitsForACPUGoFirst(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		const watches = 200
		readersFirst := 0
		for range watches {
			w := idleWatch(time.Second, time.Millisecond)
			go w.stop()
			w.endSlice()
			synctest.Wait()
			w.stop()
			if w.silence == 0 {
				readersFirst++
			}
		}
		assert.Greater(t, readersFirst, watches/2)
	})
}

func TestASliceCountsInFullUnlessItIsLateByItsOwnLengthAndByTwoMilliseconds(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct{ slice, took, silence time.Duration }{
		{10 * ms, 20*ms - 1, 20*ms - 1},
		{10 * ms, 20 * ms, 5 * ms},
		{1 * ms, 3*ms - 1, 3*ms - 1},
		{1 * ms, 3 * ms, ms / 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := idleWatch(slicesInTimeout*c.slice, c.took)
			w.endSlice()
			w.stop()
			assert.Equal(t, c.silence, w.silence, "a slice of %v that took %v", c.slice, c.took)
		})
	}
}
