package sysclock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFollowsAStepOfTheWallClock(t *testing.T) {
	// As if the machine had been suspended for an hour that the monotonic clock missed.
	baseUnix -= int64(time.Hour)
	nextCheck.Store(0)
	t.Cleanup(func() {
		baseUnix += int64(time.Hour)
		stepped.Store(0)
	})
	assert.WithinDuration(t, time.Now(), time.Unix(0, Now()), time.Minute)
}

func TestTellsTheTimeOfABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour)
		assert.Equal(t, time.Now().UnixNano(), Now())
	})
}
