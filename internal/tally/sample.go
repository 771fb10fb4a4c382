// Package tally counts things about any number of clients in bounded memory. Each count is exact
// until it reaches its bound, and says when it no longer is.
package tally

import (
	"iter"
	"maps"
	"math/bits"
)

// Sample keeps a value for each hash in an unbiased sample of those that it sees. It starts by keeping all,
// and halves the sample whenever it is too large. A hash that is kept has been kept since it was first seen.
type Sample[V any] struct {
	most     int
	halvings int
	kept     map[uint64]V
}

// NewSample returns a Sample that keeps at most the given number of hashes.
func NewSample[V any](most int) *Sample[V] { return &Sample[V]{most: most, kept: map[uint64]V{}} }

func (s *Sample[V]) covers(hash uint64) bool { return bits.TrailingZeros64(hash) >= s.halvings }

// Get returns the value of hash, which is zero if none is kept.
func (s *Sample[V]) Get(hash uint64) V { return s.kept[hash] }

// Put notes hash, and keeps the value if the hash is in the share.
func (s *Sample[V]) Put(hash uint64, value V) {
	if !s.covers(hash) {
		return
	}
	s.kept[hash] = value
	for len(s.kept) > s.most {
		s.halvings++
		maps.DeleteFunc(s.kept, func(hash uint64, _ V) bool { return !s.covers(hash) })
	}
}

// Values yields the kept values.
func (s *Sample[V]) Values() iter.Seq[V] { return maps.Values(s.kept) }

// Count returns how many different hashes there have been. Its standard error is at most √(2/most).
func (s *Sample[V]) Count() int64 { return int64(len(s.kept)) << s.halvings }

// IsExact reports whether all hashes are kept.
func (s *Sample[V]) IsExact() bool { return s.halvings == 0 }

// Distinct counts different hashes.
type Distinct struct{ *Sample[struct{}] }

// NewDistinct returns a Distinct that is exact up to most.
func NewDistinct(most int) Distinct { return Distinct{NewSample[struct{}](most)} }

// Add notes hash.
func (d Distinct) Add(hash uint64) { d.Put(hash, struct{}{}) }
