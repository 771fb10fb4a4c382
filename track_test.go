package ratelimit

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzSplitKey(f *testing.F) {
	f.Add("alice", "", false)
	f.Add("3:a", "\x00192.0.2.9", true)
	f.Add(addressSpace+"9:x", "fe80::1%secret", false)
	f.Add("fe80::1%secret", "10.1.2.3/8", true)
	f.Fuzz(func(t *testing.T, a, b string, isIPv6 bool) {
		addr := netip.MustParseAddr("192.0.2.1")
		if isIPv6 {
			addr = netip.MustParseAddr("2001:db8::1")
		}
		var c ClientIP
		joined := splitKey(c.Key(addr, a, "", b))
		assert.Equal(t, c.Key(addr), joined.Address)
		assert.True(t, slices.Equal(slices.DeleteFunc([]string{a, b}, func(s string) bool { return s == "" }), joined.Values))

		// Whatever a key holds, nothing but an address is taken for one.
		assert.Regexp(t, `^([0-9a-f.:/]*|unknown)$`, splitKey(a).Address)
	})
}

func FuzzSplitKeyOfTwoParts(f *testing.F) {
	f.Add("ann", "red")
	f.Add("3:ann", "")
	f.Add("", "")
	f.Add("0:", "-1:")
	f.Add(addressSpace, "\x00")
	f.Fuzz(func(t *testing.T, a, b string) {
		const address = "203.0.113.7"
		assert.NotPanics(t, func() { splitKey(a) })
		if isAddressKey(a) || isAddressKey(b) {
			return
		}
		var values []string
		for _, part := range []string{a, b} {
			if part != "" {
				values = append(values, part)
			}
		}
		key := ClientIP{}.Key(netip.MustParseAddr(address), a, b)
		parts := splitKey(key)
		assert.Equal(t, values, parts.Values)
		assert.Equal(t, isReserved(a) || isReserved(b), parts.Address == address)
		assert.Equal(t, values == nil, clientName(key) == address)
	})
}
