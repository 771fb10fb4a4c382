package algo

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPackedReceiptKeepsItsMarkAndItsMicrosecond(t *testing.T) {
	for _, stamp := range []int64{1, 1000, 1001, 1_800_000_000_000_000_999, maxPackedStamp} {
		for mark, want := range map[int64]int64{1: 1, -1: -1, MaxMark: MaxMark, -MaxMark: -MaxMark, 5000: MaxMark, -5000: -MaxMark} {
			got := Receipt{Stamp: Pack(stamp, mark)}.Unpacked()
			assert.Equal(t, Receipt{Stamp: CeilMicro(stamp), Mark: want}, got)
			assert.Equal(t, got, got.Unpacked())
		}
	}
}

func TestAStampWithoutAMarkOrWithoutRoomStaysAsItIs(t *testing.T) {
	for stamp, mark := range map[int64]int64{1_800_000_000_000_000_999: 0, 0: 1, -1e18: 1, maxPackedStamp + 1: 1, math.MaxInt64: 1} {
		assert.Equal(t, Receipt{Stamp: stamp}, Receipt{Stamp: Pack(stamp, mark)}.Unpacked())
	}
}
