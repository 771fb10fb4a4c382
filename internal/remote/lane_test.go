package remote

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file tests what the senders of one lane do when one of them fails.

// A failure sets the count of running senders to 0. If a sender from before it went on, that count would
// become negative, and no sender would start for later calls.
func TestASenderThatIsBetweenBatchesStopsWhenAnotherFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isDown atomic.Bool
		var batches atomic.Int64
		s, take := start(t, func(context.Context, *Batch) error {
			batches.Add(1)
			if isDown.Load() {
				return errDown
			}
			return nil
		})
		s.Senders = 2

		// The first sender has its answer, and is held up while it hands that out.
		resume := make(chan struct{})
		s.mu.Lock()
		s.post(&Call{Verb: Reset, then: func(*Reply) { <-resume }}, true)
		s.mu.Unlock()
		synctest.Wait()

		isDown.Store(true)
		var callers sync.WaitGroup
		for range worthOwnSender {
			callers.Go(func() { assert.Error(t, take("k").Outage) })
		}
		callers.Wait()
		isDown.Store(false)
		close(resume)
		synctest.Wait()
		assert.EqualValues(t, 2, batches.Load(), "nothing is sent until the first probe")

		time.Sleep(2 * probeEvery)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := s.do(ctx, &Call{Verb: Reset})
		require.NoError(t, err, "a call after the outage is answered")
	})
}
