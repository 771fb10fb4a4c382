package header

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestValuesStayTheirReceivers(t *testing.T) {
	var got, want [][]string
	var a Arena
	for i := range int64(2000) {
		n, long := i*i*i-50, strings.Repeat("x", int(i%700))
		number, text := a.Number(n), a.Bytes([]byte(long))
		got = append(got, append(number, "added"), text, a.Number(i/3))
		want = append(want, []string{strconv.FormatInt(n, 10), "added"}, []string{long}, []string{strconv.FormatInt(i/3, 10)})
	}
	require.Equal(t, want, got)
}
