package policy

// This file joins the middleware's options from code with those that the file sets.

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// decodeOptions returns the middleware's options, of which later ones override earlier ones.
func (c *compiler) decodeOptions(f fields) []ratelimit.MiddlewareOption {
	options := append([]ratelimit.MiddlewareOption{ratelimit.WithLogger(c.config.Logger)}, c.config.Options...)
	if c.config.Caller != nil {
		options = append(options, ratelimit.WithKey(c.config.Caller))
	}
	if headers := f["headers"]; headers.present() {
		options = append(options, ratelimit.WithHeaders(decodeHeaders(headers)))
	}
	client := decodeClientIP(f, c.policy.inCode.ClientIP)
	if c.doc.err != nil { // WithClientIP would panic.
		return nil
	}
	return append(options, ratelimit.WithClientIP(client))
}

var headerName = regexp.MustCompile(`^[A-Za-z0-9_-]*$`)

// decodeClientIP returns client with the fields that the file sets.
func decodeClientIP(f fields, client ratelimit.ClientIP) ratelimit.ClientIP {
	if v := f["trusted_proxies"]; v.present() {
		client.TrustedProxies = make([]netip.Prefix, 0, len(v.node.Content))
		for item := range v.eachItem {
			client.TrustedProxies = append(client.TrustedProxies, item.prefix())
		}
	}
	if v := f["trusted_hops"]; v.present() {
		client.TrustedHops = int(v.number(0, forwarded.MaxProxies))
	}
	if v := f["trust_unix_socket"]; v.present() {
		client.TrustUnixSocket = v.flag()
	}
	if v := f["ipv6_prefix"]; v.present() {
		client.IPv6Prefix = int(v.number(1, 128))
	}
	if v := f["proxy_header"]; v.present() {
		client.Header = strings.TrimSpace(v.text("a header name"))
		if !headerName.MatchString(client.Header) {
			v.expected("a header name")
		}
		if len(client.TrustedProxies) == 0 && client.TrustedHops == 0 && !client.TrustUnixSocket {
			v.fail("no one is trusted to send this header: expected trusted_proxies, trusted_hops or trust_unix_socket")
		}
	}
	return client
}

var dialects = map[string]ratelimit.Headers{
	"default": ratelimit.DefaultHeaders,
	"list":    ratelimit.ListHeaders,
	"legacy":  ratelimit.LegacyHeaders,
	"ietf":    ratelimit.IETFHeaders,
}

func decodeHeaders(v value) (headers ratelimit.Headers) {
	if v.is("none") {
		return ratelimit.NoHeaders
	}
	for _, item := range v.items() {
		headers |= dialects[item.word("the word none, or dialects", slices.Sorted(maps.Keys(dialects))...)]
	}
	if headers == ratelimit.NoHeaders {
		v.fail("expected at least one dialect, or the word none")
	}
	return headers
}
