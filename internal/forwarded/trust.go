package forwarded

// This file decides whose forwarding header is believed, and which of its entries is the client.

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// MaxProxies bounds how many entries of a header are read.
const MaxProxies = 64

const (
	defaultHeader = "X-Forwarded-For"
	// cloudFrontHeader always ends in a port, and has no brackets around an IPv6 address.
	cloudFrontHeader = "Cloudfront-Viewer-Address"
)

// commonHeaders are those by which a proxy that nobody has named gives itself away.
var commonHeaders = [...]string{
	defaultHeader, "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip", cloudFrontHeader, "True-Client-Ip",
}

// Trust finds the client of a request. The zero value believes no header.
type Trust struct {
	header     string         // in canonical form
	peers      []netip.Prefix // whose header is believed
	proxies    []netip.Prefix // which entries are passed over, unless hops is set
	hops       int
	unixSocket bool
	anyPeer    bool // Only the number of hops is known.
	isNarrowed bool // Some ranges were too wide to be believed.
}

// NewTrust returns the Trust that the fields of a ratelimit.ClientIP describe. It keeps proxies.
func NewTrust(header string, proxies []netip.Prefix, hops int, unixSocket bool) Trust {
	t := Trust{
		header:     http.CanonicalHeaderKey(cmp.Or(header, defaultHeader)),
		hops:       min(max(hops, 0), MaxProxies),
		unixSocket: unixSocket,
		anyPeer:    hops > 0 && len(proxies) == 0 && !unixSocket,
	}
	t.peers, t.proxies = narrow(proxies)
	t.isNarrowed = len(t.proxies) < len(proxies)
	return t
}

// BelievesNetwork reports whether the header of any peer with an address is believed.
func (t *Trust) BelievesNetwork() bool { return t.anyPeer || len(t.peers) > 0 }

// Client returns the address of r's client, and its text if r has that in the usual IPv4 form.
func (t *Trust) Client(r *http.Request) (addr netip.Addr, text string) {
	addr, text = parse(r.RemoteAddr)
	if !t.believes(addr, r) {
		return addr, text
	}
	hops := Hops{Lines: r.Header[t.header], RFC7239: t.header == "Forwarded"}
	// A header with too few entries did not come the expected way, so none of it is believed.
	for range t.hops - 1 {
		hops.Next()
	}
	for range MaxProxies {
		entry := hops.Next()
		if t.header == cloudFrontHeader {
			entry = withoutPort(entry)
		}
		next, nextText := parse(entry)
		if !next.IsValid() {
			break
		}
		addr, text = next, nextText
		if t.hops > 0 || !contains(t.proxies, addr) {
			break
		}
	}
	return addr, text
}

// withoutPort cuts off what follows the last colon, if there is one.
func withoutPort(entry string) string {
	if colon := strings.LastIndexByte(entry, ':'); colon >= 0 {
		return entry[:colon]
	}
	return entry
}

func (t *Trust) believes(peer netip.Addr, r *http.Request) bool {
	switch {
	case t.anyPeer:
		return true
	case peer.IsValid():
		return contains(t.peers, peer)
	}
	return t.unixSocket && onUnixSocket(r)
}

func onUnixSocket(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}

// IsUnnamedProxy reports whether r's peer seems to be a proxy, and yet is not believed.
func (t *Trust) IsUnnamedProxy(r *http.Request) bool {
	if t.anyPeer || !t.hasHeader(r) {
		return false
	}
	peer := ParseAddr(r.RemoteAddr)
	return !t.believes(peer, r) && t.mayBeProxy(peer)
}

// IsProxy reports whether client, which Client has found for r, seems to be a proxy that passes on
// someone else's request. It is so found if it is not believed, or if its header is malformed.
func (t *Trust) IsProxy(client netip.Addr, r *http.Request) bool {
	return t.hasHeader(r) && client == ParseAddr(r.RemoteAddr) && t.mayBeProxy(client)
}

func (t *Trust) mayBeProxy(peer netip.Addr) bool {
	return t.anyPeer || t.isNarrowed || !peer.IsValid() || contains(proxyRanges, peer)
}

func (t *Trust) hasHeader(r *http.Request) bool {
	for _, name := range commonHeaders {
		if len(r.Header[name]) > 0 {
			return true
		}
	}
	return len(r.Header[t.header]) > 0
}
