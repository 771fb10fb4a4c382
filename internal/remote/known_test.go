package remote

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file tests that what a process works out itself agrees with the store's clock.

func TestRoundingToATickShortensNoWait(t *testing.T) {
	d := algo.Decision{RetryAfter: 1, ResetAfter: 1000, Delay: 1001, Receipt: 2001}
	RoundToTick(&d, time.Microsecond)
	assert.Equal(t, algo.Decision{RetryAfter: 1000, ResetAfter: 1000, Delay: 2000, Receipt: 3000}, d)
}

func TestTheStoresClockIsFollowedButNotALateReply(t *testing.T) {
	const ms = time.Millisecond
	var s Store
	for _, step := range []struct{ seen, want time.Duration }{
		{time.Hour, time.Hour},
		{time.Hour - 900*ms, time.Hour},
		{time.Hour + 2*ms, time.Hour + 2*ms},
		{time.Minute, time.Minute},
	} {
		s.followClock(int64(step.seen), 0)
		assert.EqualValues(t, step.want, s.lead.Load())
	}
}
