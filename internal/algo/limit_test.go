package algo

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestBoundsAreRoundedToTheirSafeSide(t *testing.T) {
	l := Limit{Kind: TokenBucket, Quota: 3, Burst: 1, Window: int64(time.Second)}.Derive()
	assert.EqualValues(t, 333_333_334, l.Recovery, "a step that short is waited out")
	assert.EqualValues(t, 333_333_333, l.Span(1, 1), "no waiter is refused who could make it")
	l = Limit{Kind: FixedWindow, Quota: 1, Burst: 1, Window: int64(MaxWindow)}.Derive()
	assert.EqualValues(t, 99, l.MaxUsed, "debt is paid within 100 years")
}

func TestAFullLogJoinsAdmissionsToItsNewestEntry(t *testing.T) {
	l := Limit{Kind: SlidingLog, Quota: 10, Burst: 10, Window: 100}.Derive()
	l.MaxEntries = 4
	s, d := State{Log: new(Log)}, Decision{}
	for now := range int64(5) {
		l.Decide(&d, &s, now, 1, 1, 10)
	}
	assert.EqualValues(t, 4*LogEntryBytes, s.Log.Bytes())
	l.Decide(&d, &s, 103, 0, 0, 10)
	assert.EqualValues(t, 8, d.Remaining)
}
