package algo

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLateChargesCountForAsLongAsTheyWouldHave(t *testing.T) {
	const minute = int64(time.Minute)
	// The key had 9 before the charges of 3 and 4, so it is in debt.
	for kind, want := range map[Kind][]int64{FixedWindow: {7, 6, 0}, SlidingCounter: {7, 7, 6}, TokenBucket: {7, 4, 0}} {
		l := (&Limit{Kind: kind, Quota: 10, Burst: 10, Window: minute}).Derive()
		charges := l.AddLate(l.AddLate(nil, LateCharge{0, 3}), LateCharge{0, 4})
		for i, now := range []int64{minute / 2, minute + minute/4, 2 * minute} {
			left := l.StillCounting(charges, now, l.Counts(&State{Used: 16, Rate: 10}, now))
			assert.Equal(t, want[i], sumLate(left), "kind %d at %v", kind, time.Duration(now))
		}
	}
}

func TestALongOutageJoinsALogsChargesWithoutEndingAnyEarly(t *testing.T) {
	l, random := Limit{Kind: SlidingLog, Quota: 1e6, Burst: 1e6, Window: int64(time.Hour)}, rand.New(rand.NewPCG(1, 2))
	inUse := Counts{Current: 1}
	var exact, joined []LateCharge
	for at := int64(0); at < 3*l.Window; at += random.Int64N(int64(20 * time.Second)) {
		charge := LateCharge{at, 1 + random.Int64N(5)}
		exact, joined = append(exact, charge), l.AddLate(joined, charge)
		require.LessOrEqual(t, len(joined), MaxLedgerEntries)
		later := at + random.Int64N(l.Window)
		least, got := sumLate(l.StillCounting(exact, later, inUse)), sumLate(l.StillCounting(joined, later, inUse))
		require.GreaterOrEqual(t, got, least)
		require.LessOrEqual(t, got, sumLate(l.StillCounting(exact, later-l.Window/4, inUse)))
	}
}

func sumLate(charges []LateCharge) (units int64) {
	for _, c := range charges {
		units += c.Units
	}
	return units
}
