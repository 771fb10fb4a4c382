package ratelimit_test

// This file tests ClientIP with the headers of real proxies, and against clients that lie.

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

const xff = "X-Forwarded-For"

func ranges(list string) (prefixes []netip.Prefix) {
	for text := range strings.FieldsSeq(list) {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

func TestRealProxies(t *testing.T) {
	type settings = ratelimit.ClientIP
	// In lines, FORGED is what the client sent, CLIENT its address, and SOCKET that with a port.
	for name, c := range map[string]struct {
		settings    settings
		peer, lines string
	}{
		"nginx":                                  {settings{TrustedProxies: ranges("127.0.0.1/32")}, "127.0.0.1", "FORGED, CLIENT"},
		"nginx, X-Real-IP":                       {settings{TrustedHops: 1, Header: "X-Real-IP"}, "127.0.0.1", "CLIENT"},
		"nginx, behind another on a Unix socket": {settings{TrustedHops: 2}, "127.0.0.1", "FORGED, CLIENT, unix:"},
		"HAProxy":                                {settings{TrustedHops: 1}, "10.0.0.1", "FORGED\nCLIENT"},
		"Cloudflare":                             {settings{TrustedProxies: ranges("173.245.48.0/20")}, "173.245.48.1", "FORGED,CLIENT"},
		"Cloudflare, its own header": {
			settings{TrustedProxies: ranges("173.245.48.0/20"), Header: "CF-Connecting-IP"}, "173.245.48.1", "CLIENT"},
		"CloudFront": {settings{TrustedHops: 1}, "192.0.2.50", "FORGED,CLIENT"},
		"CloudFront, its own header": {
			settings{TrustedHops: 1, Header: "CloudFront-Viewer-Address"}, "192.0.2.50", "CLIENT:46532"},
		"CloudFront, a port that could be part of the address": {
			settings{TrustedHops: 1, Header: "cloudfront-viewer-address"}, "192.0.2.50", "CLIENT:8080"},
		"AWS":             {settings{TrustedProxies: tenSlashEight}, "10.0.0.1", "FORGED, CLIENT"},
		"AWS, with ports": {settings{TrustedProxies: tenSlashEight}, "10.0.0.1", "FORGED, SOCKET"},
		"CloudFront, then AWS": {
			settings{TrustedProxies: tenSlashEight, TrustedHops: 2}, "10.0.0.1", "FORGED,CLIENT, 192.0.2.50"},
		"Google": {
			settings{TrustedProxies: ranges("35.191.0.0/16 130.211.0.0/22"), TrustedHops: 2},
			"35.191.3.4", "FORGED,CLIENT,192.0.2.80"},
		"ingress-nginx": {settings{TrustedProxies: ranges("100.64.0.0/10"), TrustedHops: 1}, "100.64.1.2", "CLIENT"},
		"ingress-nginx, behind a load balancer": {
			settings{TrustedProxies: ranges("100.64.0.0/10"), TrustedHops: 2}, "100.64.1.2", "FORGED, CLIENT, 10.0.0.7"},
		"RFC 7239": {
			settings{TrustedHops: 2, Header: "Forwarded"}, "10.0.0.1", `for=FORGED, for="SOCKET";proto=https, for=_lb`},
	} {
		h := ratelimit.PerIP(1, time.Hour, ratelimit.WithClientIP(c.settings))(silentHandler)
		for _, client := range []string{"203.0.113.7", "203.0.113.8", "2001:db8:100::1", "2001:db8:200:1:2:3:4:5"} {
			passed := 0
			for _, forged := range []string{"198.51.100.1", "198.51.100.2, 10.0.0.9", c.peer, `"`, ""} {
				lines := strings.NewReplacer("FORGED", forged, "CLIENT", client, "SOCKET", net.JoinHostPort(client, "80")).
					Replace(c.lines)
				edits := []requestEdit{fromPeer(c.peer + ":1"), withHeader(cmp.Or(c.settings.Header, xff), strings.Split(lines, "\n")...)}
				assert.Equal(t, client, c.settings.Addr(requestWith(edits...)).String(), "%s: %s", name, lines)
				passed += passing(h, 1, edits...)
			}
			assert.Equal(t, 1, passed, "%s: %s", name, client)
		}
	}
}

func TestTrustedHopsFallBackToThePeer(t *testing.T) {
	client := ratelimit.ClientIP{TrustedProxies: tenSlashEight, TrustedHops: 2}
	for _, header := range []string{"", "203.0.113.7", ", 203.0.113.7", "198.51.100.9, unknown, 203.0.113.7"} {
		assert.Equal(t, "10.0.0.1", client.Addr(requestWith(fromPeer("10.0.0.1:1"), withHeader(xff, header))).String(), header)
	}
	chain := withHeader(xff, "198.51.100.9, 10.0.0.5, 203.0.113.7")
	assert.Equal(t, testClient, client.Addr(requestWith(chain)).String(), "a peer outside the ranges")
	assert.Equal(t, "10.0.0.5", client.Addr(requestWith(fromPeer("10.0.0.1:1"), chain)).String(),
		"a client inside the ranges is not passed over")

	onSocket := withContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.UnixAddr{Net: "unix"}))
	for _, unixOnly := range []bool{false, true} {
		client = ratelimit.ClientIP{TrustedHops: 1, TrustUnixSocket: unixOnly}
		assert.Equal(t, "203.0.113.7", client.Addr(requestWith(onSocket, fromPeer("@"), chain)).String())
		assert.Equal(t, unixOnly, client.Addr(requestWith(chain)).String() == testClient)
	}
}

func TestKeyFunctionsFollowTrustedHops(t *testing.T) {
	h := ratelimit.PerIP(1, time.Hour, ratelimit.WithClientIP(ratelimit.ClientIP{TrustedHops: 1}),
		ratelimit.WithKey(ratelimit.JoinKeys(ratelimit.KeyForAll, ratelimit.KeyByIP())))(silentHandler)
	for _, client := range []string{"203.0.113.7", "203.0.113.8"} {
		assert.Equal(t, 1, passing(h, 2, withHeader(xff, client)))
	}
}

// split returns ranges that add up to whole.
func split(random *rand.Rand, whole netip.Prefix) []netip.Prefix {
	bits := whole.Bits()
	if bits > 12 || random.IntN(3) == 0 {
		return []netip.Prefix{whole}
	}
	upper := whole.Addr().AsSlice()
	upper[bits/8] |= 0x80 >> (bits % 8)
	middle, _ := netip.AddrFromSlice(upper)
	return append(split(random, netip.PrefixFrom(middle, bits+1)), split(random, netip.PrefixFrom(whole.Addr(), bits+1))...)
}

func TestRangesThatCoverEveryoneLetNoClientChooseItsKey(t *testing.T) {
	lists := [][]netip.Prefix{
		ranges("0.0.0.0/0 ::/0"), ranges("10.0.0.0/8 0.0.0.0/0 0.0.0.0/0"), ranges("::ffff:0:0/96"), ranges("1.2.3.4/0"),
		ranges("0.0.0.0/1 128.0.0.0/1"), ranges("0.0.0.0/1 ::ffff:128.0.0.0/97"), ranges("0.0.0.0/0 128.0.0.0/1 2000::/3"),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		lists = append(lists, append(split(random, ranges("0.0.0.0/0")[0]), split(random, ranges("::/0")[0])...))
	}
	for _, trusted := range lists {
		settings, key := ratelimit.ClientIP{TrustedProxies: trusted}, ratelimit.KeyByIP(trusted...)
		for _, client := range []string{"203.0.113.7", "8.8.8.8", "2001:db8::1"} {
			direct := requestWith(fromPeer(client), withHeader(xff, "198.51.100.9"))
			proxied := requestWith(fromPeer("10.0.0.1:1"), withHeader(xff, "198.51.100.9, "+client))
			for _, r := range []*http.Request{direct, proxied} {
				require.Equal(t, client, settings.Addr(r).String(), trusted)
				require.Equal(t, settings.Key(settings.Addr(r)), keyFor(t, key, r), trusted)
			}
		}
	}
}

func TestRangesThatProxiesCanHaveAreBelieved(t *testing.T) {
	r := requestWith(fromPeer("173.245.48.1:1"), withHeader(xff, "198.51.100.9, 203.0.113.7, 173.245.48.2"))
	for _, list := range []string{
		"173.245.48.0/20 0.0.0.0/0", "173.245.48.0/20 ::/0", "173.0.0.0/8 240.0.0.0/4 10.0.0.0/7 fc00::/7",
		strings.Repeat("173.0.0.0/8 ", 40),
	} {
		assert.Equal(t, "203.0.113.7", ratelimit.ClientIP{TrustedProxies: ranges(list)}.Addr(r).String(), list)
	}
	client := ratelimit.ClientIP{TrustedProxies: ranges("173.245.48.0/20")}
	assert.Zero(t, testing.AllocsPerRun(10, func() { client.Addr(r) }))
}

func ExampleClientIP_hops() {
	// A CDN, and then a load balancer in 10.0.0.0/8.
	clients := ratelimit.ClientIP{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
		TrustedHops:    2,
	}
	r := &http.Request{RemoteAddr: "10.0.0.1:4711", Header: http.Header{
		"X-Forwarded-For": {"198.51.100.9, 203.0.113.7, 192.0.2.50"},
	}}
	fmt.Println(clients.Addr(r))
	// Output: 203.0.113.7
}
