package sqlstore

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file tests refunds and releases that are late, repeated or overtaken around an outage.

func (l limit) adjust(receipt, delta int64) {
	l.t.Helper()
	require.NoError(l.t, l.Adjust(l.t.Context(), "k", receipt, delta))
}

// Each script runs on a limit of 100 units an hour, and mends the outages that it starts.
func TestARefundAroundAnOutageTakesOnlyWhatIsLeftOfItsCharge(t *testing.T) {
	for name, c := range map[string]struct {
		construct constructor
		script    func(*process, limit, *ratelimittest.Clock)
		want      int64
	}{
		"in a counter's next window": {ratelimit.NewSlidingCounter, func(p *process, l limit, clock *ratelimittest.Clock) {
			l.take(20)
			p.startOutage(l)
			settle := l.reserve(10)
			clock.Advance(time.Hour)
			require.NoError(p, settle(0))
			p.mend()
		}, 20},
		"twice, when a counter no longer has it": {ratelimit.NewSlidingCounter, func(p *process, l limit, clock *ratelimittest.Clock) {
			p.startOutage(l)
			receipt := l.take(10).Receipt
			clock.Advance(time.Hour)
			l.take(7)
			clock.Advance(time.Hour)
			l.adjust(receipt, -10)
			l.adjust(receipt, -10)
			p.mend()
		}, 7},
		"twice after its write-back": {ratelimit.NewFixedWindow, func(p *process, l limit, _ *ratelimittest.Clock) {
			l.take(20)
			p.startOutage(l)
			receipt := l.take(5).Receipt
			p.mend()
			l.adjust(receipt, -5)
			l.adjust(receipt, -5)
		}, 20},
		"in the outage, and again after it": {ratelimit.NewSlidingLog, func(p *process, l limit, clock *ratelimittest.Clock) {
			p.startOutage(l)
			l.take(3)
			clock.Advance(time.Second)
			receipt := l.take(7).Receipt
			l.adjust(receipt, -7)
			p.mend()
			l.adjust(receipt, -7)
		}, 3},
		"after a reset, in a later outage that has an overrun": {ratelimit.NewFixedWindow, func(p *process, l limit, clock *ratelimittest.Clock) {
			p.startOutage(l)
			receipt := l.take(5).Receipt
			p.mend()
			clock.Advance(time.Second)
			require.NoError(p, l.elsewhere().Reset(p.Context(), "k"))
			clock.Advance(time.Second)
			p.startOutage(l)
			l.adjust(l.take(1).Receipt, 6)
			l.adjust(receipt, -5)
			p.mend()
		}, 7},
		"from before a reset, in an outage that starts at the same time": {ratelimit.NewFixedWindow, func(p *process, l limit, _ *ratelimittest.Clock) {
			receipt := l.take(5).Receipt
			require.NoError(p, l.elsewhere().Reset(p.Context(), "k"))
			p.startOutage(l)
			l.take(7)
			l.adjust(receipt, -5)
			p.mend()
		}, 7},
		"that left a log just as the outage ended": {ratelimit.NewSlidingLog, func(p *process, l limit, clock *ratelimittest.Clock) {
			p.startOutage(l)
			settle := l.reserve(5)
			clock.Advance(30 * time.Minute)
			l.take(7)
			clock.Advance(30 * time.Minute)
			p.mend()
			require.NoError(p, settle(0))
		}, 7},
		"that a log got after its clock went back": {ratelimit.NewSlidingLog, func(p *process, l limit, clock *ratelimittest.Clock) {
			l.take(1)
			clock.Advance(-time.Minute)
			p.startOutage(l)
			settle := l.reserve(7)
			p.mend()
			require.NoError(p, settle(0))
		}, 1},
	} {
		simulateAs(t, name, func(s *simulation) {
			p, clock := s.process(), ratelimittest.NewClock(limittest.Start)
			l := p.limit(c.construct, 100, time.Hour, ratelimit.WithClock(clock))
			c.script(p, l, clock)
			assert.Equal(s, c.want, l.stored())
		})
	}
}

func TestAChargeThatEndsWhileItsReopeningIsLostDoesNotStayOpen(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 100, year)
			p.startOutage(l)
			running := limittest.Begin(l.estimating(7))
			p.set(func(l *link) {
				l.isHit = func(b *remote.Batch) bool { return !b.IsTrial && b.Calls[0].Verb == remote.Adjust }
			})
			time.Sleep(probed)
			running.End(http.StatusOK)
			p.mend()
			used, pending := l.storedUsage()
			assert.Equal(s, []int64{7, 0}, []int64{used, pending})
		})
	}
}

func TestATotalInFlightThatIsTurnedAwayDoesNotUndoALaterRelease(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(inFlight, 5, 0)
		p.startOutage(l)
		release := l.reserve(3)
		p.set(func(l *link) { l.fault, l.isHit, l.roundTrip = errTurnsAway, isWriteBack, 100*ms })
		for p.Stats().Outage {
			time.Sleep(7 * ms)
		}
		p.fail(nil)
		require.NoError(s, release(0))
		require.NoError(s, p.flushWithin(time.Second))
		assert.Zero(s, l.stored())
	})
}

func TestUnitsInFlightCanBeAddedWithoutAReceipt(t *testing.T) {
	simulate(t, func(s *simulation) {
		l := s.process().limit(inFlight, 5, 0)
		l.adjust(0, 2)
		assert.EqualValues(s, 2, l.stored())
	})
}
