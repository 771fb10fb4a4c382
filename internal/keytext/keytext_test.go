package keytext

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

const address = "203.0.113.7"

func FuzzSplitUndoesJoin(f *testing.F) {
	f.Add("ann", "red")
	f.Add("3:ann", "")
	f.Add("", "")
	f.Add("0:", "-1:")
	f.Add(addressSpace, "\x00")
	f.Add("192.0.2.1", address)
	f.Fuzz(func(t *testing.T, a, b string) {
		key := Join([]string{a, b}, address)
		values, hasAddress := Split(key, address)
		want := slices.DeleteFunc([]string{a, b}, func(part string) bool { return part == "" || part == address })
		assert.True(t, slices.Equal(want, values), "%q", values)
		assert.Equal(t, IsReserved(a) || IsReserved(b) || a == address || b == address, hasAddress)
		assert.Equal(t, a+b == "", IsOnlyAddress(key, address))
	})
}

func FuzzSplitOfAnyText(f *testing.F) {
	f.Add("3:a")
	f.Add(addressSpace + "9:x\x00192.0.2.9")
	f.Add(WithAddress("", address))
	f.Fuzz(func(t *testing.T, key string) {
		values, hasAddress := Split(key, address)
		for _, value := range values {
			assert.Contains(t, key, value)
		}
		if hasAddress {
			assert.Contains(t, key, address)
		}
	})
}
