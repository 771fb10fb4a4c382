package ratelimit

// This file finds a request's client, and makes a key of its address.

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ratelimit/ratelimit/internal/forwarded"
	"github.com/ratelimit/ratelimit/internal/keytext"
)

const defaultIPv6Prefix = 56

// nat64 holds an IPv4 client's address in its last 32 bits (RFC 6052).
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// ClientIP says how to find a client's address behind a proxy. Pass it to [WithClientIP].
// The zero value uses the address of the connection, called the peer, and trusts no header.
type ClientIP struct {
	// TrustedProxies are the peers whose Header is trusted. The header is read from the right, and the
	// first address that is not a trusted proxy is the client.
	//
	// Ranges that together cover an eighth of all addresses, such as 0.0.0.0/0, would let clients choose
	// their own keys. So they trust only a peer on a private network, and only the last entry of its header.
	TrustedProxies []netip.Prefix
	// TrustedHops is the number of proxies that add an entry to Header, up to 64. The client is that many
	// entries from the right. If the header has fewer entries, the client is the peer.
	//
	// If TrustedProxies or TrustUnixSocket is set, only those peers are trusted. Otherwise every peer is,
	// so clients must not be able to reach the server except through the proxies.
	TrustedHops int
	// TrustUnixSocket trusts the Header of any peer on a Unix socket.
	TrustUnixSocket bool
	// Header is the header that the proxy writes. The default is X-Forwarded-For. It can be Forwarded, or any
	// header that holds addresses, such as CF-Connecting-IP. It is read only from trusted peers.
	Header string
	// IPv6Prefix is how many leading bits of an IPv6 address identify a client. The default is 56, because
	// a home connection often has a whole /56.
	IPv6Prefix int

	trust forwarded.Trust // set by mustPrepare
}

// mustPrepare returns a copy of c that is quick to use, and panics if c is invalid.
func (c ClientIP) mustPrepare() *ClientIP {
	if c.IPv6Prefix < 0 || c.IPv6Prefix > 128 {
		panic(errorf("IPv6 prefix %d is not between 1 and 128", c.IPv6Prefix))
	}
	if c.TrustedHops < 0 || c.TrustedHops > forwarded.MaxProxies {
		panic(errorf("%d trusted hops is not between 0 and %d", c.TrustedHops, forwarded.MaxProxies))
	}
	c.TrustedProxies = slices.Clone(c.TrustedProxies)
	if i := slices.IndexFunc(c.TrustedProxies, func(p netip.Prefix) bool { return !p.IsValid() }); i >= 0 {
		panic(errorf("trusted proxy %d of %d is not a valid prefix", i+1, len(c.TrustedProxies)))
	}
	c.trust = c.newTrust()
	return &c
}

func (c *ClientIP) newTrust() forwarded.Trust {
	return forwarded.NewTrust(c.Header, c.TrustedProxies, c.TrustedHops, c.TrustUnixSocket)
}

// Addr returns the address of r's client, or the zero Addr if it has none. If a trusted proxy's header is
// malformed, it returns that proxy's address.
func (c ClientIP) Addr(r *http.Request) netip.Addr {
	trust := c.newTrust()
	addr, _ := trust.Client(r)
	return addr
}

// Key returns the key that the middleware uses for a request from addr. You need it for [ReadUsage] or
// [Limiter.Reset].
//
// For a rule that is keyed by address, pass no parts. Otherwise pass what the rule's [KeyFunc] returned, or one part
// for each function in its [JoinKeys], with "" for the address. A single part that is not empty is itself the key.
func (c ClientIP) Key(addr netip.Addr, parts ...string) string {
	address := c.addressKey(addr.Unmap().WithZone(""))
	if len(parts) == 0 {
		return address
	}
	if key := keytext.Join(parts, address); key != "" {
		return key
	}
	return keytext.WithAddress("", address)
}

// isDefault reports whether c finds every client's key as the zero ClientIP does.
func (c *ClientIP) isDefault() bool {
	return !c.trust.BelievesNetwork() && !c.TrustUnixSocket && cmp.Or(c.IPv6Prefix, defaultIPv6Prefix) == defaultIPv6Prefix
}

func (c *ClientIP) keyOf(r *http.Request) string {
	if !c.trust.BelievesNetwork() {
		if host, _ := forwarded.CutIPv4(r.RemoteAddr); host != "" {
			return host
		}
	}
	addr, text := c.trust.Client(r)
	if text != "" {
		return text
	}
	return c.addressKey(addr)
}

func (c *ClientIP) addressKey(addr netip.Addr) string {
	switch {
	case !addr.IsValid():
		return "unknown"
	case addr.Is4():
		return addr.String()
	case nat64.Contains(addr):
		bytes := addr.As16()
		return netip.AddrFrom4([4]byte(bytes[12:])).String()
	}
	network := netip.PrefixFrom(addr, cmp.Or(c.IPv6Prefix, defaultIPv6Prefix)).Masked()
	return string(network.AppendTo(make([]byte, 0, 48)))
}

// hidesProxy reports whether r seems to come through a proxy that c has not been told of.
func (c *ClientIP) hidesProxy(r *http.Request) bool { return c.trust.IsUnnamedProxy(r) }
