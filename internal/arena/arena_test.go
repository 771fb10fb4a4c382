package arena

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestValuesStayTheirReceivers(t *testing.T) {
	var got, want [][]string
	for i := range int64(2000) {
		a, n, long := Get(), i*i*i-50, strings.Repeat("x", int(i%700))
		number, text := a.Number(n), a.Bytes([]byte(long))
		a.Release()
		got = append(got, append(number, "added"), text)
		want = append(want, []string{strconv.FormatInt(n, 10), "added"}, []string{long})
	}
	require.Equal(t, want, got)
}
