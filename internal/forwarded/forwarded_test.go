package forwarded_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// walk returns the addresses up to the first hop that names none, nearest first.
func walk(header string, rfc7239 bool) string {
	hops := forwarded.Hops{Lines: strings.Split(header, "\n"), RFC7239: rfc7239}
	var addrs []string
	for addr := forwarded.ParseAddr(hops.Next()); addr.IsValid(); addr = forwarded.ParseAddr(hops.Next()) {
		addrs = append(addrs, addr.String())
	}
	return strings.Join(addrs, " ")
}

var plainLists = map[string]string{
	"192.0.2.1":                           "192.0.2.1",
	"192.0.2.1,192.0.2.2 ,\t192.0.2.3":    "192.0.2.3 192.0.2.2 192.0.2.1",
	"192.0.2.1\n\n192.0.2.2, 192.0.2.3\n": "192.0.2.3 192.0.2.2 192.0.2.1",
	"192.0.2.1:80, [2001:db8::1]:80":      "2001:db8::1 192.0.2.1",
	"2001:db8::1, [2001:db8::2]":          "2001:db8::2 2001:db8::1",
	"::ffff:192.0.2.1, fe80::1%eth0":      "fe80::1 192.0.2.1",
	"192.0.2.1, unknown, 192.0.2.3":       "192.0.2.3",
	"192.0.2.1, , 192.0.2.3":              "192.0.2.3",
	"for=192.0.2.1":                       "",
	"192.0.2.256":                         "",
	"[":                                   "",
	"":                                    "",
}

var forwardedFields = map[string]string{
	`for=192.0.2.1, For="[2001:db8::17]:4711"`:      "2001:db8::17 192.0.2.1",
	`by=192.0.2.9; for="192.0.2.1:80";proto=https`:  "192.0.2.1",
	`for="192.0.2.1:_hidden", for="[::1]:_hidden"`:  "::1 192.0.2.1",
	`for=192.0.2.1;host="a, for=192.0.2.9"`:         "192.0.2.1",
	`for=192.0.2.1;host="a;for=192.0.2.9"`:          "192.0.2.1",
	`for=192.0.2.1;host="a\";for=192.0.2.9;b=\"\\"`: "192.0.2.1",
	`for="open, for=192.0.2.1`:                      "192.0.2.1",
	`for=192.0.2.9, for=_hidden`:                    "",
	`for=192.0.2.9, proto=https`:                    "",
	`xfor=192.0.2.9`:                                "",
	`192.0.2.9`:                                     "",
}

func TestHopsAreReadFromTheRight(t *testing.T) {
	for header, want := range plainLists {
		assert.Equal(t, want, walk(header, false), header)
	}
	for header, want := range forwardedFields {
		assert.Equal(t, want, walk(header, true), header)
	}
}

func TestOverlongHopEndsTheWalk(t *testing.T) {
	assert.Equal(t, "192.0.2.3", walk("192.0.2.1, "+strings.Repeat(" ", 1<<20)+"192.0.2.2, 192.0.2.3", false))
}

// FuzzHops checks that nothing a client sends can hide the hop that a proxy appends to it.
func FuzzHops(f *testing.F) {
	for _, seeds := range []map[string]string{plainLists, forwardedFields} {
		for header := range seeds {
			f.Add(header)
		}
	}
	f.Fuzz(func(t *testing.T, sent string) {
		for hop, rfc7239 := range map[string]bool{"203.0.113.7": false,
			`for="203.0.113.7:80";host="a,\"b"`: true} {
			for _, separator := range []string{", ", "\n"} {
				nearest, _, _ := strings.Cut(walk(sent+separator+hop, rfc7239), " ")
				require.Equal(t, "203.0.113.7", nearest)
			}
		}
	})
}

// FuzzParseAddr checks ParseAddr against netip, and that each address has only one form.
func FuzzParseAddr(f *testing.F) {
	for _, seed := range []string{"192.0.2.1", "192.0.2.1:80", "[::1]:80", "::ffff:192.0.2.1",
		"[fe80::1%a]:1", "[]", "@", "1.2.3.256:1", "1.2.3.04:1", "1..3.4:1", "1.2.3.4.5:1", "1.2.3:1", "1.2.3.1000:1", "1.2.3.4:1:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := forwarded.ParseAddr(text)
		require.False(t, got.Is4In6())
		require.Empty(t, got.Zone())
		if want, err := netip.ParseAddr(text); err == nil {
			require.Equal(t, want.Unmap().WithZone(""), got)
		} else if want, err := netip.ParseAddrPort(text); err == nil {
			require.Equal(t, want.Addr().Unmap().WithZone(""), got)
		}
		if host, _ := forwarded.CutIPv4(text); host != "" {
			require.Equal(t, strings.Count(text, ":") <= 1, got == netip.MustParseAddr(host))
			require.Equal(t, netip.MustParseAddr(host).String(), host, "the middleware uses this text as the key")
		} else if want, err := netip.ParseAddrPort(text); err == nil {
			require.False(t, want.Addr().Is4())
		}
	})
}
