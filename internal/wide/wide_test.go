package wide

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgreesWithBigIntegers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	draw := func() int64 { return random.Int64() >> random.IntN(64) }
	capped := func(n *big.Int) int64 {
		if n.IsInt64() {
			return n.Int64()
		}
		return math.MaxInt64
	}
	for range 20_000 {
		a, b, c, d := draw(), draw(), draw(), max(draw(), 1)
		product := new(big.Int).Mul(big.NewInt(a), big.NewInt(b))
		wantQuo, wantRem := new(big.Int).QuoRem(new(big.Int).Add(product, big.NewInt(c)), big.NewInt(d), new(big.Int))
		quo, rem := MulAddDiv(a, b, c, d)
		require.Equal(t, capped(wantQuo), quo)
		if wantQuo.IsInt64() {
			require.Equal(t, wantRem.Int64(), rem)
		}
		low, below := MulBelow(a, b, d)
		require.Equal(t, capped(product) < d, below)
		require.True(t, !below || low == product.Int64())
		require.Equal(t, capped(new(big.Int).Add(big.NewInt(a), big.NewInt(c))), Add(a, c))
	}
}
