// Package wide multiplies and divides through 128 bits, so that a quota times a window never
// overflows. Every operand must be non-negative, and every divisor positive.
package wide

import (
	"math"
	"math/bits"
)

// MulAddDiv returns the quotient and remainder of (a×b + c) / d.
// A quotient too large for an int64 comes back as math.MaxInt64.
func MulAddDiv(a, b, c, d int64) (quo, rem int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, carry := bits.Add64(lo, uint64(c), 0)
	hi += carry
	if hi >= uint64(d) {
		return math.MaxInt64, 0
	}
	hi, lo = bits.Div64(hi, lo, uint64(d))
	return int64(min(hi, math.MaxInt64)), int64(lo)
}

// MulBelow returns a×b and whether that is below limit, which spares a caller the division.
func MulBelow(a, b, limit int64) (product int64, below bool) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return int64(lo), hi == 0 && lo < uint64(limit)
}

// MulDiv returns a×b/d, rounded down and at most math.MaxInt64.
func MulDiv(a, b, d int64) int64 {
	quo, _ := MulAddDiv(a, b, 0, d)
	return quo
}

// MulDivUp returns a×b/d, rounded up and at most math.MaxInt64.
func MulDivUp(a, b, d int64) int64 {
	quo, _ := MulAddDiv(a, b, d-1, d)
	return quo
}

// Add returns a+b, at most math.MaxInt64.
func Add(a, b int64) int64 {
	return a + min(b, math.MaxInt64-a)
}
