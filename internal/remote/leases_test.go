package remote

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file tests that what is sent after an outage keeps its place among the calls around it.

func TestATotalInFlightThatIsTurnedAwayStaysAheadOfLaterCalls(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(d *paced, c *Counter, releaseOne func())
		want      int64
	}{
		"a take":    {func(d *paced, c *Counter, _ func()) { d.startTake(c, 2) }, 6},
		"a release": {func(_ *paced, _ *Counter, releaseOne func()) { releaseOne() }, 3},
	} {
		for turnedAway := range 3 {
			synctest.Test(t, func(t *testing.T) {
				s, d := newPaced(t)
				limit := bind(t, s, algo.InFlight, nil)
				d.startOutage(limit)
				d.startTake(limit, 3)
				releaseOne := d.startTake(limit, 1)
				d.endOutage()

				c.meanwhile(d, limit, releaseOne)
				for range turnedAway {
					d.next().end(errTurnedAway)
				}
				d.answerAll()
				assert.Equal(t, c.want, d.inFlight, "%s, turned away %d times", name, turnedAway)
			})
		}
	}
}

func TestATotalInFlightThatIsTurnedAwayStaysBehindAnEarlierRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.InFlight, nil)
		d.startTake(c, 3)
		d.next().end(nil)
		release := d.startTake(c, 1)
		d.next().end(nil)
		release()
		d.next().end(errDown) // The release is lost, and so goes into the journal.
		d.endOutage()

		d.next().end(errTurnedAway)
		d.answerAll()
		assert.EqualValues(t, 3, d.inFlight)
	})
}

func TestWriteBacksThatAreTurnedAwayRunOnceAndAheadOfNewCalls(t *testing.T) {
	const keys = maxBatchOps + 10
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.FixedWindow, nil)
		d.startOutage(c)
		for i := range keys {
			c.TakeAlone(t.Context(), &c.spec.Limit, strconv.Itoa(i), 1, false)
		}
		d.endOutage()

		d.startTake(c, 1)
		d.next().end(errTurnedAway)
		calls := d.answerAll()
		require.Len(t, calls, keys+1)
		assert.Equal(t, Take, calls[keys].Verb)
		assert.Zero(t, s.laneOf(0).catchingUp)
	})
}

func TestAWriteBackThatIsSentAgainSharesItsBatchWithTheCallsThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.FixedWindow, nil)
		d.startOutage(c)
		d.startTake(c, 1)
		d.endOutage()

		d.startTake(c, 1)
		d.next().end(errTurnedAway)
		sent := d.next()
		sent.end(nil)
		assert.Len(t, sent.Calls, 2)
	})
}

func TestNoSecondSenderOvertakesATotalThatIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.InFlight, nil)
		d.startOutage(c)
		d.startTake(c, 3)
		d.endOutage()
		d.next().end(errTurnedAway)
		total := d.next()

		for range worthOwnSender {
			d.startTake(c, 1)
		}
		assert.Empty(t, d.answerAll())
		total.end(nil)
		d.answerAll()
		assert.EqualValues(t, 3+worthOwnSender, d.inFlight)
	})
}

func TestALeaseWithNoUnitsIsKeptUntilTheStoreHasRunItsTotal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.InFlight, nil)
		release := d.startTake(c, 3)
		d.next().end(nil)
		d.startOutage(c)
		release()
		d.endOutage()

		d.next().end(errTurnedAway)
		assert.Len(t, s.leases.held, 1)
		d.next().end(nil)
		assert.Empty(t, s.leases.held)
		assert.Zero(t, d.inFlight)
	})
}

// holdUpTotal ends an outage, and lets the store answer the total in flight. The sender is then held up before it
// hands that reply out, until the test calls resume.
func holdUpTotal(d *paced) (resume func()) {
	d.endOutage()
	total, resumed := d.next(), make(chan struct{})
	confirm := total.Calls[0].then
	total.Calls[0].then = func(reply *Reply) {
		<-resumed
		confirm(reply)
	}
	total.end(nil)
	return func() {
		close(resumed)
		synctest.Wait()
	}
}

// failSecondSender starts an outage while the first sender is busy.
func failSecondSender(d *paced, c *Counter) {
	for range worthOwnSender {
		go c.TakeAlone(d.t.Context(), &c.spec.Limit, "other", 0, false)
	}
	d.next().end(errDown)
}

func TestATotalThatIsConfirmedDuringTheNextOutageLosesNoRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.InFlight, nil)
		d.startOutage(c)
		release := d.startTake(c, 3)
		resume := holdUpTotal(d)

		failSecondSender(d, c)
		release()
		resume()
		require.EqualValues(t, 3, d.inFlight)
		d.endOutage()
		d.answerAll()
		assert.Zero(t, d.inFlight)
	})
}

func TestATotalThatIsConfirmedLateLeavesTheKeysNextLeaseAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := newPaced(t)
		c := bind(t, s, algo.InFlight, nil)
		d.startOutage(c)
		release := d.startTake(c, 3)
		resume := holdUpTotal(d)

		failSecondSender(d, c)
		release()
		d.endOutage()
		d.answerAll()
		require.Empty(t, s.leases.held)
		d.startTake(c, 2)
		d.answerAll()

		resume()
		time.Sleep(renewEvery + soonWithin)
		calls := d.answerAll()
		require.Len(t, calls, 1)
		assert.Equal(t, Renew, calls[0].Verb)
	})
}
