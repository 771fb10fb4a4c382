package algo

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPackedReceiptKeepsItsMarkAndItsMicrosecond(t *testing.T) {
	for _, stamp := range []int64{1, 1000, 1001, 1_800_000_000_000_000_999, maxPackedStamp} {
		for mark, want := range map[int64]int64{1: 1, -1: -1, MaxMark: MaxMark, -MaxMark: -MaxMark, -5000: -MaxMark} {
			got := Receipt{Stamp: Pack(stamp, mark)}.Unpacked()
			assert.Equal(t, Receipt{Stamp: CeilMicro(stamp), Mark: want}, got)
			assert.Equal(t, got, got.Unpacked())
		}
	}
}

func TestALargeMarkCostsAReceiptLessThanAMillisecond(t *testing.T) {
	for _, stamp := range []int64{0, 999_000, 1_000_000, 1_800_000_000_123_456_000, FloorMicro(maxPackedStamp)} {
		for mark, want := range map[int64]int64{MaxMark + 1: MaxMark + 1, MaxBucketMark: MaxBucketMark, 1e9: MaxBucketMark} {
			assert.Equal(t, Receipt{Stamp: stamp - stamp%1e6, Mark: want}, Receipt{Stamp: Pack(stamp, mark)}.Unpacked())
		}
	}
}

func TestABucketThatHasRunOutOfMarksRefundsLess(t *testing.T) {
	const hour, now = 3600e9, 1.8e18
	var s State
	var book Ledger
	l, order := Limit{Kind: TokenBucket, Quota: 10, Window: hour, Burst: 10}.Derive(), int64(0)
	take := func() Receipt {
		var d Decision
		l.Decide(&d, &s, now, 5, 5, l.Burst)
		return Receipt{Stamp: Pack(d.Receipt, l.Mark(&book.History, d.Receipt))}
	}
	refund := func(charge Receipt) int64 {
		order++
		l.Adjust(&s, &book, now, order, charge, -5)
		return s.Used
	}
	reset := func() {
		order++
		l.Reset(&s, &book, now, order)
		s = State{}
	}
	take()
	reset()
	book.Bases[0].Era = book.Era - MaxBucketMark
	assert.Zero(t, refund(take()))
	take()
	reset()
	assert.EqualValues(t, 5, refund(take()))
	assert.EqualValues(t, 5, refund(take()), "a later stamp needs no mark")
	reset()
	full := take()
	full.Order, full.At, full.Era = order, now, book.Era
	assert.Zero(t, refund(full), "a full receipt needs none")
}

func TestAStampWithoutAMarkOrWithoutRoomStaysAsItIs(t *testing.T) {
	for stamp, mark := range map[int64]int64{1_800_000_000_000_000_999: 0, 0: -1, -1: 1, -1e18: 1, maxPackedStamp + 1: 1, math.MaxInt64: 1} {
		assert.Equal(t, Receipt{Stamp: stamp}, Receipt{Stamp: Pack(stamp, mark)}.Unpacked())
	}
}
