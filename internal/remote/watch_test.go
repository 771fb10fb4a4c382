package remote

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file tests the timeout of a batch that waits behind others in the store, or for a CPU.

func TestWaitingInTheStoreRestartsTheTimeoutOnceForEachSignOfLife(t *testing.T) {
	const signs, gap = 20, 200 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		s, take := start(t, func(ctx context.Context, b *Batch) error {
			if b.IsTrial || b.OnlyIfRun || b.Calls[0].Verb != Take {
				return nil
			}
			for range signs {
				time.Sleep(gap)
				b.NoteWaiting()
			}
			<-ctx.Done()
			return ctx.Err()
		})
		begin := time.Now()
		require.Error(t, take("k").Outage)
		assert.InDelta(t, signs*gap+s.Timeout, time.Since(begin), float64(15*time.Millisecond))
		require.NoError(t, s.Flush(t.Context()))
	})
}

func TestAProcessThatIsAlwaysLateStillNoticesASilentStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := switchable(t)
		w := &watch{lane: s.laneOf(0), flight: new(flight), sliceStart: time.Now().Add(-time.Hour)}
		w.endSlice()
		w.stop()
		assert.Equal(t, s.Timeout/slicesInTimeout/2, w.silence, "a late slice counts as half a slice")
	})
}
