package ratelimit_test

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

var (
	tenSlashEight = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	behindProxy   = ratelimit.WithClientIP(ratelimit.ClientIP{TrustedProxies: tenSlashEight})
)

func TestKeyByIPOfTheSocket(t *testing.T) {
	for peer, want := range map[string]string{
		"192.0.2.1:1000":           "192.0.2.1",
		"192.0.2.1":                "192.0.2.1",
		"[::ffff:192.0.2.1]:1000":  "192.0.2.1",
		"[64:ff9b::c000:201]:1000": "192.0.2.1",
		"[2001:db8:0:1ff::1]:1000": "2001:db8:0:100::/56",
		"2001:DB8:0:100:a:b:c:d":   "2001:db8:0:100::/56",
		"[2001:db8:0:200::1]:1000": "2001:db8:0:200::/56",
		"[fe80::1%eth0]:1000":      "fe80::/56",
		"":                         "unknown",
		"@":                        "unknown",
		"host.example:80":          "unknown",
		"192.0.2.01:1000":          "unknown",
	} {
		r := requestWith(fromPeer(peer), withHeader("X-Forwarded-For", "203.0.113.7"))
		assert.Equal(t, want, keyFor(t, ratelimit.KeyByIP(), r), peer)
		assert.Equal(t, want, keyFor(t, ratelimit.KeyByIP(tenSlashEight...), r), "%s is not trusted", peer)
		assert.Equal(t, want, ratelimit.ClientIP{}.Key(ratelimit.ClientIP{}.Addr(r)), peer)
	}
}

func TestKeyByIPBehindATrustedProxy(t *testing.T) {
	const proxy, client = "10.0.0.1", "203.0.113.7"
	for name, c := range map[string]struct {
		lines []string
		want  string
	}{
		"from the right":       {[]string{"198.51.100.9, 203.0.113.7"}, client},
		"past trusted hops":    {[]string{"198.51.100.9, 203.0.113.7, 10.0.0.3,10.0.0.2"}, client},
		"over lines":           {[]string{"198.51.100.9", "203.0.113.7", "10.0.0.2"}, client},
		"with a port":          {[]string{"203.0.113.7:4711"}, client},
		"mapped":               {[]string{"::ffff:203.0.113.7, ::ffff:10.0.0.2"}, client},
		"IPv6":                 {[]string{"[2001:db8::17]:4711"}, "2001:db8::/56"},
		"after an open quote":  {[]string{`198.51.100.9, ", 203.0.113.7`}, client},
		"after 1 MB":           {[]string{strings.Repeat("x", 1<<20) + ", 203.0.113.7"}, client},
		"a trusted client":     {[]string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		"no header":            {nil, proxy},
		"never past a bad hop": {[]string{"198.51.100.9, unknown"}, proxy},
		"1 MB of commas":       {[]string{strings.Repeat(",", 1<<20)}, proxy},
		"1 MB of trusted hops": {[]string{"198.51.100.9" + strings.Repeat(", 10.0.0.2", 1<<17)}, "10.0.0.2"},
	} {
		for _, peer := range []string{proxy + ":1", proxy, "[::ffff:10.0.0.1]:1"} {
			r := requestWith(fromPeer(peer), withHeader("X-Forwarded-For", c.lines...),
				withHeader("X-Real-IP", "198.51.100.1"))
			assert.Equal(t, c.want, keyFor(t, ratelimit.KeyByIP(tenSlashEight...), r), "%s, from %s", name, peer)
		}
	}
}

func TestClientIPTrustsZonedAndMappedProxies(t *testing.T) {
	for peer, prefix := range map[string]string{"[fe80::1%eth0]:1": "fe80::/10",
		"10.0.0.1:1": "::ffff:10.0.0.0/104"} {
		r := requestWith(fromPeer(peer), withHeader("X-Forwarded-For", "203.0.113.7"))
		assert.Equal(t, "203.0.113.7", keyFor(t, ratelimit.KeyByIP(netip.MustParsePrefix(prefix)), r), peer)
	}
}

func TestClientIPReadsOnlyTheNamedHeader(t *testing.T) {
	r := requestWith(fromPeer("10.0.0.1:1"),
		withHeader("X-Forwarded-For", "203.0.113.1"),
		withHeader("Forwarded", `for=198.51.100.9, proto=https;for="[2001:db8::17]:4711"`),
		withHeader("CF-Connecting-IP", "203.0.113.3"))
	for header, want := range map[string]string{
		"": "203.0.113.1", "forwarded": "2001:db8::17", "CF-Connecting-IP": "203.0.113.3", "X-Real-IP": "10.0.0.1",
	} {
		assert.Equal(t, want,
			ratelimit.ClientIP{TrustedProxies: tenSlashEight, Header: header}.Addr(r).String(), header)
	}
}

func TestClientIPv6PrefixCanBeChanged(t *testing.T) {
	for bits, clients := range map[int]int{48: 1, 0: 2, 64: 3, 128: 4} {
		h := ratelimit.PerIP(1, time.Hour,
			ratelimit.WithClientIP(ratelimit.ClientIP{IPv6Prefix: bits}))(silentHandler)
		passed := 0
		for _, peer := range []string{"2001:db8::1", "2001:db8::2", "2001:db8:0:1::1", "2001:db8:0:100::1"} {
			passed += passing(h, 1, fromPeer(peer))
		}
		assert.Equal(t, clients, passed, "prefix %d", bits)
	}
}

func TestClientIPTrustsAUnixSocketOnlyWhenTold(t *testing.T) {
	onSocket := withContext(context.WithValue(t.Context(), http.LocalAddrContextKey,
		&net.UnixAddr{Net: "unix"}))
	forwards, trusting := withHeader("X-Forwarded-For",
		"203.0.113.7"), ratelimit.ClientIP{TrustUnixSocket: true}
	assert.Equal(t, "203.0.113.7", trusting.Addr(requestWith(onSocket, fromPeer("@"), forwards)).String())
	assert.False(t, ratelimit.ClientIP{}.Addr(requestWith(onSocket, fromPeer("@"), forwards)).IsValid())
	assert.False(t, trusting.Addr(requestWith(fromPeer(""), forwards)).IsValid(),
		"no address is not yet a socket")
	assert.Equal(t, testClient, trusting.Addr(requestWith(forwards)).String())
}

func TestBadAddressesDoNotEscapeTheLimit(t *testing.T) {
	h := ratelimit.PerIP(1, time.Hour, behindProxy)(silentHandler)
	var malformed, missing, zoned int
	for i := range 10 {
		text := "x" + strconv.Itoa(i)
		malformed += passing(h, 1, fromPeer("10.0.0.1:1"), withHeader("X-Forwarded-For", text))
		zoned += passing(h, 1, fromPeer("10.0.0.1:1"), withHeader("X-Forwarded-For", "2001:db8::1%"+text))
		missing += passing(h, 1, fromPeer(text))
	}
	assert.Equal(t, []int{1, 1, 1}, []int{malformed, zoned, missing})
}

func TestClientIPPanicsOnBadSettings(t *testing.T) {
	assert.PanicsWithError(t, "ratelimit: IPv6 prefix 129 is not between 1 and 128",
		func() { ratelimit.WithClientIP(ratelimit.ClientIP{IPv6Prefix: 129}) })
	assert.Panics(t, func() { ratelimit.WithClientIP(ratelimit.ClientIP{IPv6Prefix: -1}) })
	assert.PanicsWithError(t, "ratelimit: -1 trusted hops is not between 0 and 64",
		func() { ratelimit.WithClientIP(ratelimit.ClientIP{TrustedHops: -1}) })
	assert.Panics(t, func() { ratelimit.WithClientIP(ratelimit.ClientIP{TrustedHops: 65}) })
	assert.Panics(t, func() { ratelimit.KeyByIP(netip.Prefix{}) })
}

func TestClientIPKeyFindsWhatSupportResets(t *testing.T) {
	onKeyedKinds(t, func(t *testing.T, g kindRig) {
		client, l := ratelimit.ClientIP{IPv6Prefix: 64}, g.perMinute(1, ratelimit.WithBan(time.Hour))
		h := ratelimit.Middleware(l, ratelimit.WithClientIP(client))(silentHandler)
		for peer, reported := range map[string]string{"192.0.2.1:1": "::ffff:192.0.2.1",
			"[2001:db8::1]:1": "2001:db8::2"} {
			assert.Equal(t, 1, passing(h, 2, fromPeer(peer)))
			assert.NoError(t, l.Reset(t.Context(), client.Key(netip.MustParseAddr(reported))))
			assert.Equal(t, 1, passing(h, 2, fromPeer(peer)))
		}
	})
	assert.Equal(t, "api-key", ratelimit.ClientIP{}.Key(netip.Addr{}, "api-key"))
}

func TestUntrustedProxyIsPointedOutOnce(t *testing.T) {
	forwards, private := withHeader("X-Forwarded-For", "203.0.113.7"), fromPeer("10.0.0.1:1")
	hints := func(requests int, opt ratelimit.MiddlewareOption, edits ...requestEdit) int {
		logged := captureSlog(t)
		passing(ratelimit.PerIP(1, time.Hour, opt)(silentHandler), requests, edits...)
		assert.NotRegexp(t, `10\.0\.0\.1|203\.0\.113`, logged.String())
		return strings.Count(logged.String(), "TrustedProxies")
	}
	plain := ratelimit.WithHeaders(ratelimit.DefaultHeaders)
	assert.Equal(t, 1, hints(5, plain, private, forwards))
	assert.Equal(t, 1, hints(5, plain, fromPeer("[::1]:1"), withHeader("Forwarded", "for=203.0.113.7")))
	assert.Zero(t, hints(1, plain, private, forwards), "nothing was refused")
	assert.Zero(t, hints(5, plain, private), "no forwarding header")
	assert.Zero(t, hints(5, plain, forwards), "a public peer")
	assert.Zero(t, hints(5, ratelimit.WithKey(ratelimit.KeyForAll), private, forwards), "another key")
	assert.Zero(t, hints(5, behindProxy, private, forwards))

	for _, peer := range []string{"100.64.0.1", "169.254.1.1", "198.18.0.1", "240.0.0.1", "35.191.0.1", "fd00::1", "@"} {
		assert.Equal(t, 1, hints(5, plain, fromPeer(peer), forwards), peer)
	}
	assert.Equal(t, 1, hints(5, plain, private, withHeader("CloudFront-Viewer-Address", "203.0.113.7:1")))
	assert.Equal(t, 1, hints(5, behindProxy, fromPeer("172.16.0.1:1"), forwards), "another proxy was named")
	everyone := ratelimit.WithClientIP(ratelimit.ClientIP{TrustedProxies: ranges("0.0.0.0/0")})
	assert.Equal(t, 1, hints(5, everyone, forwards), "a public proxy that only a range of everyone holds")
	assert.Zero(t, hints(5, ratelimit.WithClientIP(ratelimit.ClientIP{TrustedHops: 1}), private, forwards))
}
