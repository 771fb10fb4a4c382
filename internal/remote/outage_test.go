package remote

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file tests the start and the end of an outage.

// slowLog blocks each line until the test receives it.
type slowLog chan string

func (l slowLog) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestASlowLoggerHoldsNoCallUpAndGetsItsLinesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isDown atomic.Bool
		s, take := start(t, func(context.Context, *Batch) error {
			if isDown.Load() {
				return errDown
			}
			return nil
		})
		log := make(slowLog)
		s.logger.Store(slog.New(slog.NewTextHandler(log, nil)))
		for range 3 {
			isDown.Store(true)
			require.Error(t, take("k").Outage)
			isDown.Store(false)
			time.Sleep(2 * probeEvery)
			require.NoError(t, take("k").Outage)
		}
		for i := range 6 {
			assert.Equal(t, i%2 == 1, strings.Contains(<-log, "is back"))
		}
	})
}
