package replay

// This file makes an entry of a log into the request that the middleware would have seen.

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/forwarded"
	"github.com/ratelimit/ratelimit/internal/inspect"
)

// OneProxy takes the last forwarded address for the client. It is used when the policy trusts no proxy.
var OneProxy = ratelimit.WithClientIP(ratelimit.ClientIP{TrustedHops: 1})

// Proxies finds the clients of entries, as middleware with some options would.
type Proxies struct {
	clientIP ratelimit.ClientIP
	trust    forwarded.Trust
	header   string
}

// NewProxies returns the Proxies of middleware with these options.
func NewProxies(options ...ratelimit.MiddlewareOption) *Proxies {
	settings := inspect.Options(options)
	clientIP := settings.ClientIP
	return &Proxies{clientIP, settings.Trust, http.CanonicalHeaderKey(cmp.Or(clientIP.Header, "X-Forwarded-For"))}
}

func (p *Proxies) areTrusted() bool { return p.trust.BelievesNetwork() || p.clientIP.TrustUnixSocket }

// Request is an entry as an HTTP request. It must not be copied.
type Request struct {
	HTTP  *http.Request
	Entry *accesslog.Entry
	// Client is a hash of the entry's caller, or without one of its address's key.
	Client uint64

	address netip.Addr
	url     url.URL
	context entryContext
}

// entryContext is how key functions find the entry of a request.
type entryContext struct {
	context.Context
	request *Request
}

type entryKey struct{}

func (c *entryContext) Value(key any) any {
	switch {
	case key == entryKey{}:
		return c.request.Entry
	case key == http.LocalAddrContextKey && c.request.Entry.Peer == "":
		return &net.UnixAddr{}
	}
	return nil
}

func entryOf(r *http.Request) *accesslog.Entry {
	return r.Context().Value(entryKey{}).(*accesslog.Entry)
}

// Set makes r the request of e. It reuses the memory of r.
func (r *Request) Set(e *accesslog.Entry, p *Proxies) {
	if r.HTTP == nil {
		r.context = entryContext{context.Background(), r}
		r.HTTP = (&http.Request{URL: &r.url, Header: http.Header{}}).WithContext(&r.context)
	}
	r.Entry, r.url.Path, r.url.RawPath = e, e.Path, e.RawPath
	r.HTTP.Method, r.HTTP.Host, r.HTTP.RemoteAddr = e.Method, e.Host, e.Peer
	clear(r.HTTP.Header)
	if e.Forwarded != "" {
		r.HTTP.Header[p.header] = []string{e.Forwarded}
	}
	r.address, _ = p.trust.Client(r.HTTP)
	if e.Caller != "" {
		r.Client = ^xxhash.Sum64String(e.Caller) // A caller that looks like an address is not that address.
	} else {
		r.Client = xxhash.Sum64String(p.clientIP.Key(r.address))
	}
}

// clientName returns what the report calls the client. A caller may be a credential, so unless
// showCallers is set it is named by the start of its SHA-256.
func (r *Request) clientName(p *Proxies, showCallers bool) string {
	const maxCallerBytes = 100
	switch e := r.Entry; {
	case e.Caller != "" && showCallers:
		return "caller " + strings.ToValidUTF8(e.Caller[:min(len(e.Caller), maxCallerBytes)], "?")
	case e.Caller != "":
		sum := sha256.Sum256([]byte(e.Caller))
		return fmt.Sprintf("caller #%x", sum[:4])
	case e.PeerName != "" && r.address == forwarded.ParseAddr(e.Peer):
		return strings.Clone(e.PeerName)
	}
	return p.clientIP.Key(r.address)
}

// MayBeProxy reports whether the client is known only by an address that cannot be on the internet.
func (r *Request) MayBeProxy() bool {
	return r.Entry.Caller == "" && (!r.address.IsValid() || r.address.IsPrivate() || r.address.IsLoopback())
}
