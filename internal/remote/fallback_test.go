package remote

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

// Most of this package's behaviour is tested through the public API, in sqlstore/simulated_*_test.go.

// An outage can end between a call's failure and its decision. The store is then deciding again, and would
// give away the same units as the last known state.
func TestACallThatFailsJustAsAnOutageEndsAsksTheStoreAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []Verb
		var s *Store
		s, take := start(t, func(_ context.Context, b *Batch) error {
			sent = append(sent, b.Calls[0].Verb)
			if len(sent) == 1 { // This leaves the lane as a failure and a recovery do.
				s.mu.Lock()
				defer s.mu.Unlock()
				l := s.laneOf(0)
				l.flying[0].giveUp(errDown)
				l.flying, l.busy = nil, 0
			}
			return nil
		})
		answer := take("k")
		synctest.Wait()
		assert.True(t, answer.Allowed)
		assert.NoError(t, answer.Outage)
		assert.Equal(t, []Verb{Take, Take}, sent)
	})
}
