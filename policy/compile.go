package policy

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit"
)

// compiler makes a table of a document.
type compiler struct {
	*table
	policy      *Policy
	doc         *document
	oldLimiters map[spec]ratelimit.Limiter
}

func (p *Policy) compile(text string) (*table, error) {
	t := &table{
		config:   &p.config,
		limits:   make(map[string]*limit),
		limiters: make(map[spec]ratelimit.Limiter),
		plans:    make(map[string]*tier),
		byCaller: make(map[string]*exception),
		router:   router{vocabulary: newVocabulary()},
	}
	c := compiler{table: t, policy: p, doc: &document{path: p.path}}
	if old := p.inForce.Load(); old != nil {
		c.oldLimiters = old.limiters
	}
	root := c.doc.parse(text)
	checkVersion(root)
	f := root.fields("version", "limits", "plans", "default", "routes", "exceptions", "headers",
		"trusted_proxies", "trust_unix_socket", "proxy_header", "ipv6_prefix")
	f.require(root, "version")

	var defined []*limit
	for name, e := range f.require(root, "limits").entries("a mapping of names to limits", value.name) {
		t.limits[name] = c.defineLimit(name, e)
		defined = append(defined, t.limits[name])
	}
	c.decodePlans(f["plans"])
	if f.require(root, "default"); c.doc.err != nil {
		return nil, c.doc.err
	}
	t.router.fallback = c.decodeRoute("", f["default"].line, f["default"])
	c.decodeRoutes(f["routes"])
	c.decodeExceptions(f["exceptions"])
	t.client = decodeClientIP(f)
	headers := decodeHeaders(f["headers"])
	for _, l := range defined {
		if !l.charged {
			c.doc.fail(l.line, "limit %q would never apply: expected it in default or in a route", l.name)
		}
	}
	if c.doc.err != nil {
		return nil, c.doc.err
	}

	t.enforce = ratelimit.Enforce(t.choose, slices.Concat([]ratelimit.MiddlewareOption{ratelimit.WithLogger(p.config.Logger)}, p.config.Options, []ratelimit.MiddlewareOption{
		ratelimit.WithKey(p.config.Caller), ratelimit.WithClientIP(t.client), ratelimit.WithHeaders(headers),
	})...)
	t.memo = newMemo(256 + 2*len(t.routes) + 16*len(t.plans) + (len(t.byCaller)+len(t.byAddress.sorted))/4)
	t.markdown, t.json = sync.OnceValue(t.writeMarkdown), sync.OnceValue(t.writeJSON)
	return t, nil
}

// checkVersion comes before all else, since a later version may have fields that this one has not.
func checkVersion(root value) {
	for name, e := range root.entries("a mapping of version, limits and default", foldedText) {
		const want = "version 1, the only one that this release reads"
		if name == "version" && parsed(e.value, want, parseCount) != 1 {
			e.value.expected(want)
		}
	}
}

func foldedText(v value) string { return fold(v.text("a field")) }

var headerName = regexp.MustCompile(`^[A-Za-z0-9_-]*$`)

func decodeClientIP(f fields) ratelimit.ClientIP {
	header := f["proxy_header"]
	client := ratelimit.ClientIP{
		TrustUnixSocket: f["trust_unix_socket"].flag(),
		Header:          http.CanonicalHeaderKey(strings.TrimSpace(header.text("a header name"))),
		IPv6Prefix:      int(f["ipv6_prefix"].number(1, 128)),
	}
	for _, item := range f["trusted_proxies"].items() {
		client.TrustedProxies = append(client.TrustedProxies, item.prefix())
	}
	if !headerName.MatchString(client.Header) {
		header.expected("a header name")
	}
	if header.present() && len(client.TrustedProxies) == 0 && !client.TrustUnixSocket {
		header.fail("no one is trusted to send this header: expected trusted_proxies or trust_unix_socket")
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
	switch {
	case !v.present():
		return ratelimit.DefaultHeaders
	case v.is("none"):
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
