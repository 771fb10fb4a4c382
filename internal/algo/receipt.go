package algo

// This file identifies a charge, and packs that into the one number that a Decision has for it.

import "math"

// Receipt identifies a charge.
type Receipt struct {
	// Stamp is the Receipt of the charge's Decision: when a bucket has drained the charge, and otherwise when
	// it was made. It may have the Mark packed into it, so a store calls Unpacked first.
	Stamp int64
	// Order tells the charge from the key's other open ones. A store hands out these numbers in rising order,
	// from 1. It is 0 if the receipt is bare, and then so are At and Era.
	Order int64
	At    int64 // when the charge was made, by the store's clock
	// Era and Mark place the charge in its key's History. They are 0 for most charges. Package remote gives
	// the charges of an outage negative marks.
	Era, Mark int64
}

// IsBare reports whether the caller has kept only the Receipt of the charge's Decision.
func (r Receipt) IsBare() bool { return r.Order == 0 }

// A mark is packed into the digits that rounding the stamp sets free.
const (
	// MaxMark bounds a mark on both sides of 0, so that it fits between two stamps that are a microsecond apart.
	MaxMark = 499
	// MaxBucketMark bounds the mark of a bucket's charge, which grows with each refund on a busy key.
	// Above MaxMark the stamp is rounded down to a millisecond, which can only make a refund smaller.
	MaxBucketMark = milli/2 - 1

	milli = 1_000_000
)

// A packed receipt reads as a time before 1897, which no stamp is. There are two ranges of them:
//
//	fineZero + the stamp in whole microseconds + the mark, for a mark up to MaxMark
//	coarseZero + half the stamp in whole milliseconds + the mark, for a larger one
const (
	fineZero       = math.MinInt64
	coarseZero     = -1 << 62
	packedBelow    = -1 << 61
	maxPackedStamp = coarseZero - fineZero - milli // in 2116
)

// Pack returns the Receipt of a Decision. Without a mark that is the stamp. A stamp from before 1970 or
// after 2115 has no room for one, and a stamp of 0 has none for a negative one.
func Pack(stamp, mark int64) int64 {
	switch {
	case mark == 0 || stamp < 0 || stamp == 0 && mark < 0 || stamp > maxPackedStamp:
		return stamp
	case mark > MaxMark:
		return coarseZero + CeilMicro(stamp)/milli*(milli/2) + min(mark, MaxBucketMark)
	}
	return fineZero + CeilMicro(stamp) + max(mark, -MaxMark)
}

// Unpacked returns r with any mark moved out of its stamp.
func (r Receipt) Unpacked() Receipt {
	switch {
	case r.Stamp >= packedBelow:
	case r.Stamp >= coarseZero:
		sum := r.Stamp - coarseZero
		r.Stamp, r.Mark = sum/(milli/2)*milli, sum%(milli/2)
	default:
		sum := r.Stamp - fineZero
		r.Stamp = FloorMicro(sum + MaxMark)
		r.Mark = sum - r.Stamp
	}
	return r
}
