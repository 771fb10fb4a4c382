package tally

import (
	"cmp"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDistinctIsExactAndThenClose(t *testing.T) {
	const most = 2000
	d, random := NewDistinct(most), rand.New(rand.NewPCG(1, 1))
	for n := int64(1); n <= 200_000; n++ {
		hash := random.Uint64()
		d.Add(hash)
		d.Add(hash)
		if n == most {
			assert.Equal(t, n, d.Count())
			assert.True(t, d.IsExact())
		} else if n%20_000 == 0 {
			assert.InEpsilon(t, n, d.Count(), 0.1)
			assert.False(t, d.IsExact())
			assert.LessOrEqual(t, len(d.kept), most)
		}
	}
}

func TestTopKeepsTheHeavyInAFlood(t *testing.T) {
	type record struct{ hash, count uint64 }
	top := NewTop(100, func(a, b *record) int { return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(a.hash, b.hash)) })
	add := func(hash uint64) {
		r, _ := top.Record(hash)
		r.hash = hash
		r.count++
	}
	for i := range uint64(10_000) {
		add(100 + i)
		if i >= 5000 && i%5 == 0 { // It comes when the table has long been full.
			add(7)
		}
	}
	assert.LessOrEqual(t, len(top.records), 100)
	assert.False(t, top.IsExact())
	assert.Equal(t, &record{7, 1000}, top.Sorted()[0])
}
