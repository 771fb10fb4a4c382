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
	const entries, window = maxLogEntries, 2 * maxLogEntries
	l := Limit{Kind: SlidingLog, Quota: window, Burst: window, Window: window}.Derive()
	s, d := State{Log: new(Log)}, Decision{}
	for now := range int64(entries + 1) {
		l.Decide(&d, &s, now, 1, 1, l.Burst)
	}
	assert.EqualValues(t, entries*LogEntryBytes, s.Log.Bytes())
	assert.EqualValues(t, 2, l.Used(&s, window+entries-1))
}
