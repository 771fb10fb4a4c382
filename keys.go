package ratelimit

import (
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit/internal/spelling"
)

// This file holds the built-in key functions.

// KeyFunc returns a request's key. Requests with the same key share one counter.
//
// If the key is empty, the request is counted by its client's address, on a counter that no other key can share.
// If the function returns an error, the request gets a 500 that does not show the error's text.
type KeyFunc func(*http.Request) (string, error)

// KeyByIP keys by the client's address. With no arguments it is the middleware's default key, and follows
// [WithClientIP]. With arguments it trusts those proxies instead, as [ClientIP.TrustedProxies] does.
// It panics on an invalid prefix.
func KeyByIP(trustedProxies ...netip.Prefix) KeyFunc {
	if len(trustedProxies) == 0 {
		return func(r *http.Request) (string, error) { return addressOf(r), nil }
	}
	client := ClientIP{TrustedProxies: trustedProxies}.mustPrepare()
	return func(r *http.Request) (string, error) { return client.keyOf(r), nil }
}

// KeyByHeader keys by the value of a request header. Anyone can invent a value, and each value gets a whole
// quota. So put the limit after the middleware that authenticates that header.
func KeyByHeader(name string) KeyFunc {
	name = http.CanonicalHeaderKey(name)
	if name == "Host" { // net/http moves this header to r.Host.
		return func(r *http.Request) (string, error) { return strings.ToLower(r.Host), nil }
	}
	return func(r *http.Request) (string, error) {
		if values := r.Header[name]; len(values) > 0 {
			return values[0], nil
		}
		return "", nil
	}
}

// KeyForAll is a [KeyFunc] that gives every request the same key, for a site-wide limit.
func KeyForAll(*http.Request) (string, error) { return "all", nil }

var errNoPattern = errors.New("ratelimit: the request's endpoint is not known yet: give KeyByRoute the patterns")

// KeyByRoute keys by endpoint, on any router. Write the patterns as for [http.ServeMux]. The key is the pattern
// that the request matches, or "other" if it matches none. Paths that only some routers accept, such as /search/
// or /search.json, get their endpoint's key. It panics on a pattern that ServeMux rejects or could never match.
//
// With no patterns, the key is [http.Request.Pattern]. Use that for middleware around a single handler. It does
// not work in a router's Use, where the route is not known yet. If the pattern is empty or covers a subtree, the
// function returns an error, because all endpoints would otherwise share one counter.
func KeyByRoute(patterns ...string) KeyFunc {
	if len(patterns) == 0 {
		return keyByPattern
	}
	mux, known := http.NewServeMux(), make(map[string]bool, len(patterns))
	var extent spelling.Extent
	for _, pattern := range patterns {
		if err := spelling.CheckPattern(pattern); err != nil {
			panic(errorf("pattern %q could never match: %v", pattern, err))
		}
		mux.Handle(pattern, http.NotFoundHandler())
		known[pattern] = true
		extent.Add(pattern)
	}
	return func(r *http.Request) (string, error) {
		if _, pattern := mux.Handler(r); known[pattern] { // For a CONNECT, Handler can return a path instead of a pattern.
			return pattern, nil
		}
		for host, path := range extent.Others(r) {
			if _, pattern := spelling.Match(mux, r.Method, host, path); known[pattern] {
				return pattern, nil
			}
		}
		return "other", nil
	}
}

// keyByPattern is KeyByRoute with no patterns.
func keyByPattern(r *http.Request) (string, error) {
	subtree := strings.HasSuffix(r.Pattern, "/*") || // This is how chi writes a subtree.
		strings.HasSuffix(r.Pattern, "/") && !strings.HasSuffix(r.URL.Path, "/")
	if r.Pattern == "" || subtree {
		return "", errNoPattern
	}
	return r.Pattern, nil
}
