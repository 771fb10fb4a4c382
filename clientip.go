package ratelimit

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// maxProxies bounds how many trusted hops are passed over.
const maxProxies = 64

const defaultIPv6Prefix = 56

// nat64 holds an IPv4 client's address in its last 32 bits (RFC 6052).
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// ClientIP says how to find a client's address. The zero value uses the socket's, and trusts no
// header. Give it to the middleware with [WithClientIP].
type ClientIP struct {
	// TrustedProxies are the peers whose Header is believed. It is read from the right, and the
	// first address that is not a trusted proxy is the client's.
	TrustedProxies []netip.Prefix
	// TrustUnixSocket believes the Header of whoever connects through a Unix socket.
	TrustUnixSocket bool
	// Header is the one header that the proxy writes, by default X-Forwarded-For.
	// It may be Forwarded, or any that holds addresses, such as CF-Connecting-IP.
	Header string
	// IPv6Prefix is how many leading bits tell IPv6 clients apart. The default is 56, the network
	// that one home commonly holds.
	IPv6Prefix int
}

// mustPrepare returns a copy of c that is quick to use, and panics if c is invalid.
func (c ClientIP) mustPrepare() *ClientIP {
	if c.IPv6Prefix < 0 || c.IPv6Prefix > 128 {
		panic(errorf("IPv6 prefix %d is not between 1 and 128", c.IPv6Prefix))
	}
	c.Header = http.CanonicalHeaderKey(c.Header)
	c.TrustedProxies = slices.Clone(c.TrustedProxies)
	if i := slices.IndexFunc(c.TrustedProxies, func(p netip.Prefix) bool { return !p.IsValid() }); i >= 0 {
		panic(errorf("trusted proxy %d of %d is not a valid prefix", i+1, len(c.TrustedProxies)))
	}
	return &c
}

// Addr returns the address of r's client, which is invalid if there is none. Where a trusted
// proxy's header is malformed, it is that proxy's address.
func (c ClientIP) Addr(r *http.Request) netip.Addr {
	addr, _ := c.find(r)
	return addr
}

// find returns the client's address, and the text that it was read from.
func (c *ClientIP) find(r *http.Request) (peer netip.Addr, text string) {
	peer, text = forwarded.ParseAddr(r.RemoteAddr), r.RemoteAddr
	if !c.trusts(peer) && (peer.IsValid() || !c.TrustUnixSocket || !onUnixSocket(r)) {
		return peer, text
	}
	lines := r.Header["X-Forwarded-For"]
	if c.Header != "" {
		lines = r.Header.Values(c.Header)
	}
	hops := forwarded.Hops{Lines: lines, RFC7239: strings.EqualFold(c.Header, "Forwarded")}
	for range maxProxies {
		hop := hops.Next()
		next := forwarded.ParseAddr(hop)
		if !next.IsValid() {
			break
		}
		if peer, text = next, hop; !c.trusts(peer) {
			break
		}
	}
	return peer, text
}

func (c *ClientIP) trusts(addr netip.Addr) bool {
	for _, prefix := range c.TrustedProxies {
		if prefix.Contains(addr) || addr.Is4() && prefix.Addr().Is4In6() && prefix.Contains(netip.AddrFrom16(addr.As16())) {
			return true
		}
	}
	return false
}

func onUnixSocket(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}

// Key returns the key that a request from addr was limited under, to look at or reset. The parts
// are what its rule's KeyFunc returned, or the functions in its [JoinKeys]. Without parts it is
// the key of the address itself. For one part that is not empty it is just that part.
func (c ClientIP) Key(addr netip.Addr, parts ...string) string {
	address := c.addressKey(addr.Unmap().WithZone(""))
	if len(parts) == 0 {
		return address
	}
	if key := joinParts(parts, address); key != "" {
		return key
	}
	return withAddress("", address)
}

// isDefault reports whether c finds every client's key as the zero ClientIP does.
func (c *ClientIP) isDefault() bool {
	return len(c.TrustedProxies) == 0 && !c.TrustUnixSocket && cmp.Or(c.IPv6Prefix, defaultIPv6Prefix) == defaultIPv6Prefix
}

func (c *ClientIP) keyOf(r *http.Request) string {
	if len(c.TrustedProxies) == 0 {
		if host, ok := forwarded.CanonicalIPv4(r.RemoteAddr); ok {
			return host
		}
	}
	addr, text := c.find(r)
	if host, ok := forwarded.CanonicalIPv4(text); ok && addr.IsValid() {
		return host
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
func (c *ClientIP) hidesProxy(r *http.Request) bool {
	if len(c.TrustedProxies) > 0 || c.TrustUnixSocket {
		return false
	}
	for _, name := range [...]string{"X-Forwarded-For", "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip"} {
		if len(r.Header[name]) > 0 {
			peer := forwarded.ParseAddr(r.RemoteAddr)
			return !peer.IsValid() || peer.IsPrivate() || peer.IsLoopback() || peer.IsLinkLocalUnicast()
		}
	}
	return false
}
