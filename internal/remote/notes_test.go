package remote

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type deadline time.Time

func (d deadline) hasExpired() bool { return !time.Now().Before(time.Time(d)) }

func TestNotesAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var n notes[deadline]
		held := func() (sum int) {
			for _, list := range n.byKey {
				sum += len(list)
			}
			return sum
		}
		for i := range maxPending + 10 {
			n.add(countKey{id: strconv.Itoa(i / 2)}, deadline(time.Now().Add(time.Second)))
		}
		n.add(countKey{id: "lasting"}, deadline(time.Now().Add(time.Hour)))
		n.prune()
		assert.Equal(t, maxPending, held())

		time.Sleep(pruneEvery)
		n.prune()
		assert.Equal(t, 1, held())

		time.Sleep(time.Hour)
		n.prune()
		assert.Nil(t, n.byKey)
	})
}

func TestAResetDropsTheNotesOfItsKeysWriteBacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isDown atomic.Bool
		s, take := start(t, func(context.Context, *Batch) error {
			if isDown.Load() {
				return errors.New("refused")
			}
			return nil
		})
		isDown.Store(true)
		take("reset")
		take("kept")
		isDown.Store(false)
		require.NoError(t, s.Flush(t.Context()))
		require.Equal(t, 2, s.writeBacks.count)

		var c *Counter
		for _, list := range s.writeBacks.byKey {
			c = list[0].counter
		}
		require.NoError(t, c.Reset(t.Context(), &c.spec.Limit, "reset"))
		assert.Equal(t, 1, s.writeBacks.count)
	})
}
