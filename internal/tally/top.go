package tally

// This file keeps the most important of any number of records, in bounded memory.

import (
	"maps"
	"slices"
)

// Top keeps records by hash. When it is full it forgets the less important half. A forgotten record starts
// again from zero.
type Top[V any] struct {
	most         int
	compare      func(a, b *V) int
	records      map[uint64]*V
	hasForgotten bool
}

// NewTop returns a Top that holds at most the given number of records. Compare puts the most important first.
func NewTop[V any](most int, compare func(a, b *V) int) *Top[V] {
	return &Top[V]{most: most, compare: compare, records: map[uint64]*V{}}
}

// Record returns the record of hash, and whether it has just been made.
func (t *Top[V]) Record(hash uint64) (record *V, isNew bool) {
	if record := t.records[hash]; record != nil {
		return record, false
	}
	if len(t.records) == t.most {
		least := t.Sorted()[t.most/2]
		maps.DeleteFunc(t.records, func(_ uint64, record *V) bool { return t.compare(record, least) >= 0 })
		t.hasForgotten = true
	}
	record = new(V)
	t.records[hash] = record
	return record, true
}

// Sorted returns the records, the most important first.
func (t *Top[V]) Sorted() []*V { return slices.SortedFunc(maps.Values(t.records), t.compare) }

// IsExact reports whether no record has been forgotten.
func (t *Top[V]) IsExact() bool { return !t.hasForgotten }
