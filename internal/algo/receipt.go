package algo

// This file identifies a charge, and packs that into the one number that a Decision has for it.

import "math"

// Receipt identifies a charge.
type Receipt struct {
	// Stamp is the Receipt of the charge's Decision: when a bucket has drained the charge, and otherwise when
	// it was made. It may have the Mark packed into it, so a store calls Unpacked first.
	Stamp int64
	// Order places the charge among the key's resets and refunds. A store hands out these numbers in
	// rising order, from 1. It is 0 if the receipt is bare, and then so is At.
	Order int64
	At    int64 // when the charge was made, by the store's clock
	// Mark does the job of Order in a bare receipt. It counts the resets and refunds that came before the
	// charge, and of which the stamp alone does not show that. It is 0 for most charges. A mark that is too
	// low only makes a refund smaller. Package remote gives the charges of an outage negative marks.
	Mark int64
}

// IsBare reports whether the caller has kept only the Receipt of the charge's Decision.
func (r Receipt) IsBare() bool { return r.Order == 0 }

// MaxMark bounds a mark on both sides of 0, so that it fits between two stamps that are a microsecond apart.
const MaxMark = 499

// A packed receipt is the sum of its mark, its stamp in whole microseconds, and the lowest int64.
// So it reads as a time before 1897, which no stamp is.
const (
	packedBelow    = -1 << 61
	maxPackedStamp = packedBelow - math.MinInt64 - 2000 // in 2189
)

// Pack returns the Receipt of a Decision. Without a mark that is the stamp. A stamp from before 1970 or
// after 2188 has no room for one.
func Pack(stamp, mark int64) int64 {
	if mark == 0 || stamp <= 0 || stamp > maxPackedStamp {
		return stamp
	}
	return math.MinInt64 + CeilMicro(stamp) + min(max(mark, -MaxMark), MaxMark)
}

// Unpacked returns r with any mark moved out of its stamp.
func (r Receipt) Unpacked() Receipt {
	if r.Stamp < packedBelow {
		sum := r.Stamp - math.MinInt64
		r.Stamp = FloorMicro(sum + MaxMark)
		r.Mark = sum - r.Stamp
	}
	return r
}

// Mark returns the mark of a charge that has just been made.
func (l *Limit) Mark(book *Ledger, stamp int64) int64 {
	switch {
	case l.Kind.IsBucket():
		return book.BucketMark(stamp)
	case stamp == book.ResetAt:
		return book.Resets
	}
	return 0
}

// BucketMark is Mark for a bucket. It counts the refunds and resets before which a charge could have had this stamp.
func (b *Ledger) BucketMark(stamp int64) (mark int64) {
	for i := len(b.Refunds) - 1; i >= 0 && b.Refunds[i].Until >= stamp; i-- {
		mark += b.Refunds[i].Count
	}
	return mark
}

// refundsSince returns the refunds and resets of a bucket that may have come after the charge with a bare receipt.
func (b *Ledger) refundsSince(charge Receipt) []Refund {
	refunds, mark := b.Refunds, charge.Mark
	for len(refunds) > 0 && refunds[0].Until < charge.Stamp {
		refunds = refunds[1:]
	}
	for len(refunds) > 0 && refunds[0].Count <= mark {
		refunds, mark = refunds[1:], mark-refunds[0].Count
	}
	return refunds
}
