package ratelimit_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func backoffDrawing(draw float64) ratelimit.Backoff {
	return ratelimit.Backoff{Rand: func() float64 { return draw }}
}

func TestBackoffReferenceDraws(t *testing.T) {
	want := []float64{0.12, 0.10, 0.79, 0.62, 0.53, 6.43}
	for attempt, draw := range []float64{.2360, .1032, .3961, .1550, .0665, .4016} {
		assert.InDelta(t, want[attempt], backoffDrawing(draw).Delay(attempt).Seconds(), 0.005)
	}
}

func TestBackoffNeverOverflows(t *testing.T) {
	for _, attempt := range []int{35, 63, 64, 1000, math.MaxInt} {
		assert.Equal(t, 15*time.Second, backoffDrawing(0.5).Delay(attempt), "attempt %d", attempt)
	}
	b := backoffDrawing(1)
	b.Cap = ratelimit.Never
	assert.Equal(t, ratelimit.Never, b.Delay(1000))
}

func TestBackoffWithBadInput(t *testing.T) {
	assert.Equal(t, 250*time.Millisecond, backoffDrawing(0.5).Delay(math.MinInt))
	for draw, want := range map[float64]time.Duration{-1: 0, math.NaN(): 0, 7: time.Second, math.Inf(1): time.Second} {
		b := backoffDrawing(draw)
		b.Base, b.Cap = -1, -1
		assert.Equal(t, want, b.Delay(1), "draw %v", draw)
	}
}

func TestBackoffCeilingIsExact(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 1))
	for range 10_000 {
		b, attempt := backoffDrawing(1), random.IntN(80)
		b.Base = time.Duration(max(random.Int64()>>random.IntN(63), 1))
		b.Cap = time.Duration(max(random.Int64()>>random.IntN(63), 1))
		want := b.Cap
		if doubled := new(big.Int).Lsh(big.NewInt(int64(b.Base)), uint(attempt)); doubled.IsInt64() {
			want = min(want, time.Duration(doubled.Int64()))
		}
		require.Equal(t, want, b.Delay(attempt), "base %d, cap %d, attempt %d", b.Base, b.Cap, attempt)
	}
}

func TestBackoffUsesTheWholeRangeByDefault(t *testing.T) {
	var perSecond [4]int
	for range 4000 {
		perSecond[ratelimit.Backoff{}.Delay(3)/time.Second]++
	}
	for _, n := range perSecond {
		assert.InDelta(t, 1000, n, 250)
	}
}
