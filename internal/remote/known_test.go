package remote

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file tests what a process learns from a reply: the state of a key, and the store's clock.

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

func TestAResultWithAnErrorChangesNoKnownUsage(t *testing.T) {
	s, _ := switchable(t)
	c := bind(t, s, algo.FixedWindow, nil)
	op := c.op(Digest{}, &c.spec.Limit)
	for want, err := range []error{errDown, nil} {
		result := Result{State: algo.State{At: c.storeNow(), Used: 1, Rate: 10}}
		result.Err = err
		s.laneOf(0).remember(&Batch{Calls: []*Call{op.call(Take)}, Replies: []Reply{{Status: Done, Results: []Result{result}}}})
		assert.EqualValues(t, want, c.known.Counts(op.knownKey(), op.Limit).Current)
	}
}
