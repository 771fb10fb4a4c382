package sqlstore

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file tests that a reply never makes a process forget usage that it already knows of.

// overtake runs early with a slow reply. Meanwhile it runs late, whose one call is answered first.
func (p *process) overtake(l limit, early, late func()) {
	p.set(func(l *link) { l.roundTrip = 100 * ms })
	p.meanwhile(early)
	time.Sleep(60 * ms)
	p.set(func(l *link) { l.roundTrip = ms })
	p.meanwhile(late)
	for i := range 30 { // Only a large batch gets a second sender.
		p.meanwhile(func() { l.takeKey(strconv.Itoa(i), 0) })
	}
	p.wg.Wait()
	require.Equal(p, 2, p.mostUnderWay)
}

func TestAnOvertakenReplyDoesNotLowerTheLastKnownUsage(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		for _, early := range []int64{0, 1} {
			simulateAs(t, name, func(s *simulation) {
				p := s.process()
				l := p.limit(construct, 20, 24*time.Hour)
				p.overtake(l, func() { l.take(early) }, func() { l.take(20 - early) })
				require.EqualValues(s, 20, l.stored())
				p.startOutage(l)
				assert.False(s, l.take(1).Allowed)
			})
		}
	}
}

func TestAnOvertakenReplyDoesNotLiftTheLastKnownBan(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 20, 10*time.Second, ratelimit.WithBan(time.Hour))
			p.overtake(l, func() { l.take(20) }, func() { l.take(1) })
			p.startOutage(l)
			time.Sleep(30 * time.Second)
			assert.False(s, l.take(1).Allowed)
		})
	}
}

// The reply to the first batch of a write-back tells of a key whose charges are in a later batch.
func TestAWriteBackThatIsCutShortLeavesItsChargesInTheLastKnownUsage(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(construct, 1000, 24*time.Hour)
			var settlements []func(int64) error
			for range 200 {
				settlements = append(settlements, l.reserve(2))
			}
			p.startOutage(l)
			for _, settle := range settlements {
				require.NoError(s, settle(1))
			}
			require.True(s, l.take(600).Allowed)

			batches := 0
			p.set(func(l *link) {
				l.isHit = func(b *remote.Batch) bool {
					if b.IsTrial || b.OnlyIfRun {
						return false
					}
					batches++
					return batches > 1
				}
			})
			time.Sleep(probed)
			p.startOutage(l)
			assert.LessOrEqual(s, l.take(0).Remaining, int64(200))

			p.mend()
			want := 1000 - l.stored()
			p.startOutage(l)
			assert.Equal(s, want, l.take(0).Remaining, "the whole write-back is learned from")
		})
	}
}

// A write-back is logged at the time of its charges, so the log's newest entry does not show which reply is newer.
func TestAnOvertakenReplyDoesNotHideTheWriteBackOfAnotherProcess(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		simulateAs(t, name, func(s *simulation) {
			p, other := s.process(), s.process()
			l, elsewhere := p.limit(construct, 20, 24*time.Hour), other.limit(construct, 20, 24*time.Hour)
			other.startOutage(elsewhere)
			require.True(s, elsewhere.take(20).Allowed)
			other.fail(nil)
			time.Sleep(195 * ms) // Its next probe comes between the two calls.
			p.overtake(l, func() { assert.EqualValues(s, 20, l.take(0).Remaining) }, func() { assert.Zero(s, l.take(0).Remaining) })
			p.startOutage(l)
			assert.False(s, l.take(1).Allowed)
		})
	}
}
