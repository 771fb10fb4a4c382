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

// ClientIP says how to find a client's address. The zero value uses the socket's, and trusts no
// header. Give it to the middleware with [WithClientIP].
type ClientIP struct {
	// TrustedProxies are the peers whose Header is believed. It is read from the right, and the
	// first address that is not a trusted proxy is the client's.
	//
	// Ranges that together cover an eighth of all addresses, such as 0.0.0.0/0, hold the clients too.
	// They stand only for one proxy that connects from a private network.
	TrustedProxies []netip.Prefix
	// TrustedHops is how many proxies, up to 64, each add an entry to Header. The client is that many
	// entries from the right. If there are fewer, it is the peer.
	//
	// With TrustedProxies or TrustUnixSocket, only those peers are believed. Without, every peer is,
	// so the server must not be reachable except through the proxies.
	TrustedHops int
	// TrustUnixSocket believes the Header of whoever connects through a Unix socket.
	TrustUnixSocket bool
	// Header is the one header that the proxy writes, by default X-Forwarded-For.
	// It may be Forwarded, or any that holds addresses, such as CF-Connecting-IP.
	Header string
	// IPv6Prefix is how many leading bits tell IPv6 clients apart. The default is 56, the network
	// that one home commonly holds.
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

// Addr returns the address of r's client, which is invalid if there is none. Where a trusted
// proxy's header is malformed, it is that proxy's address.
func (c ClientIP) Addr(r *http.Request) netip.Addr {
	trust := c.newTrust()
	addr, _ := trust.Client(r)
	return addr
}

// Key returns the key that a request from addr was limited under, to look at or reset. The parts
// are what its rule's KeyFunc returned, or the functions in its [JoinKeys]. Without parts it is
// the key of the address itself. For one part that is not empty it is just that part.
func (c ClientIP) Key(addr netip.Addr, parts ...string) string {
	address := c.addressKey(addr.Unmap().WithZone(""))
	if len(parts) == 0 {
		return address
	}
	if key := keytext.Join(parts, address); key != "" {
		return key
	}
	return withAddress("", address)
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
