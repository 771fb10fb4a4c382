package ratelimit

// This file computes the random wait before a retry.

import (
	"math/rand/v2"
	"time"
)

// Backoff is exponential backoff with full jitter. The zero value is ready to use.
type Backoff struct {
	// Base is the longest first wait, and Cap the longest of all. If not positive, they are
	// 0.5 s and 30 s.
	Base, Cap time.Duration
	// Rand returns a number from 0 to 1, and must be safe for concurrent use if the Backoff is
	// shared. Nil means [rand.Float64].
	Rand func() float64
}

// Delay returns a random wait between 0 and min(Cap, Base × 2^attempt). Attempts count from 0.
func (b Backoff) Delay(attempt int) time.Duration {
	base, ceiling := b.Base, b.Cap
	if base <= 0 {
		base = 500 * time.Millisecond
	}
	if ceiling <= 0 {
		ceiling = 30 * time.Second
	}
	attempt = max(attempt, 0)
	if base <= ceiling>>attempt { // Shifting down cannot overflow.
		ceiling = base << attempt
	}
	return b.upTo(ceiling)
}

// upTo returns a random duration between 0 and most, whatever Rand returns.
func (b Backoff) upTo(most time.Duration) time.Duration {
	draw := b.Rand
	if draw == nil {
		draw = rand.Float64
	}
	switch d := draw() * float64(most); {
	case d >= float64(most):
		return most
	case d > 0:
		return time.Duration(d)
	}
	return 0
}
