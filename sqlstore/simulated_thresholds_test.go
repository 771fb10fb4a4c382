package sqlstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file tests that an outage neither hides the crossing of a threshold nor repeats it.

func TestAThresholdThatHasBeenReportedIsNotReportedAgainAfterAnOutage(t *testing.T) {
	for name, cross := range map[string]func(*process, limit) int{
		"by the outage, in its second period": func(p *process, l limit) int {
			time.Sleep(2 * time.Second)
			defer p.mend()
			return l.notices(85)
		},
		"by another process, after the write-back": func(p *process, l limit) int {
			p.mend()
			return l.elsewhere().notices(30)
		},
	} {
		simulateAs(t, name, func(s *simulation) {
			p := s.process()
			l := p.limit(daily, 100, 0)
			time.Sleep(24*time.Hour - time.Second)
			require.Zero(s, l.notices(50))
			p.startOutage(l)
			require.Zero(s, l.notices(10))
			require.Equal(s, 1, cross(p, l))
			assert.Zero(s, l.notices(1, 1))
		})
	}
}

// The process last saw 85 units, but the store has 75. So only the write-back crosses 80.
func TestARefusalInAnOutageHidesNoThreshold(t *testing.T) {
	simulate(t, func(s *simulation) {
		p := s.process()
		l := p.limit(daily, 100, 0)
		require.Equal(s, 1, l.notices(85))
		other := l.elsewhere()
		require.NoError(s, other.Reset(s.Context(), "k"))
		other.take(75)
		p.startOutage(l)
		require.Zero(s, l.notices(20, 10))
		p.mend()
		assert.Equal(s, 1, l.notices(1, 1))
	})
}
