package algo

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The reference walks the wall clock a quarter of an hour at a time. All of these zones' offsets and
// changes, and all the anchors, are on that grid.
func TestAPeriodStartsWhenTheWallClockFirstReachesItsAnchor(t *testing.T) {
	const step = 15 * time.Minute
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range []string{"UTC", "Europe/Berlin", "America/Havana", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Kiritimati", "Pacific/Pago_Pago"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for trial := range 8 {
			c := &Calendar{Monthly: trial%2 == 0, Zone: zone}
			day, sinceMidnight := []int{1, 25, 29, 31}[trial/2], time.Duration(random.IntN(13))*step
			anchor := time.Date(2016, 1, day, 0, 0, 0, 0, zone).Add(sinceMidnight)
			c.Anchor = c.AnchorAt(anchor)
			due := func(from time.Time, n int) time.Time { // on a wall clock that is written as UTC
				if !c.Monthly {
					return from.AddDate(0, 0, n).Add(sinceMidnight)
				}
				return from.AddDate(0, n, min(day, from.AddDate(0, n+1, -1).Day())-1).Add(sinceMidnight)
			}
			first := time.Date(2018, 1, 1, 0, 0, 0, 0, time.UTC)
			at := first.Add(-20 * time.Hour)
			for n := 0; at.Year() < 2019; n++ {
				for want := due(first, n); ; at = at.Add(step) {
					if _, offset := at.In(zone).Zone(); !at.Add(time.Duration(offset) * time.Second).Before(want) {
						break
					}
				}
				index := c.Index(at.UnixNano())
				require.Equal(t, at.UnixNano(), c.Start(index), "%s, anchor %v: %v", name, anchor, at)
				require.Equal(t, index-1, c.Index(at.UnixNano()-1))
			}
		}
	}
}
