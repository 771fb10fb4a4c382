package ratelimit

// This file has the ready-made key functions.

import (
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit/internal/spelling"
)

// KeyFunc returns a request's key. Requests with the same key share one counter. An empty key stands
// for the client's address, in a space that no other key can reach.
// An error gives a 500 that does not show its text.
type KeyFunc func(*http.Request) (string, error)

// KeyByIP keys by the client's address. With trustedProxies it is shorthand for a [ClientIP] of its
// own, and panics on an invalid prefix. Without, it is the middleware's default key, and follows
// [WithClientIP].
func KeyByIP(trustedProxies ...netip.Prefix) KeyFunc {
	if len(trustedProxies) == 0 {
		return func(r *http.Request) (string, error) { return addressOf(r), nil }
	}
	client := ClientIP{TrustedProxies: trustedProxies}.mustPrepare()
	return func(r *http.Request) (string, error) { return client.keyOf(r), nil }
}

// KeyByHeader keys by a request header. Anyone can invent a value, and each value gets a whole
// quota, so use it only behind the middleware that authenticates that header.
func KeyByHeader(name string) KeyFunc {
	name = http.CanonicalHeaderKey(name)
	if name == "Host" { // net/http takes this one out of the map
		return func(r *http.Request) (string, error) { return strings.ToLower(r.Host), nil }
	}
	return func(r *http.Request) (string, error) {
		if values := r.Header[name]; len(values) > 0 {
			return values[0], nil
		}
		return "", nil
	}
}

// KeyForAll is one key for everyone: the limit is the whole site's.
func KeyForAll(*http.Request) (string, error) { return "all", nil }

var errNoPattern = errors.New("ratelimit: the request's endpoint is not known yet: give KeyByRoute the patterns")

// KeyByRoute keys by endpoint, on any router: the key is the one of patterns, written as for
// [http.ServeMux], that the request matches. Requests that match none share the key "other".
// Spellings that other routers accept, such as /search/ or /search.json, have the endpoint's key.
// It panics on patterns that ServeMux rejects or could never match.
//
// Without patterns the key is [http.Request.Pattern], for middleware around a single handler.
// In a router's Use that is still empty, or only says where the router is mounted. So an empty
// pattern, or one for a whole subtree, gives an error rather than one shared key.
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
		if _, pattern := mux.Handler(r); known[pattern] { // For a CONNECT it can be a path.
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

func keyByPattern(r *http.Request) (string, error) {
	subtree := strings.HasSuffix(r.Pattern, "/*") || // chi's
		strings.HasSuffix(r.Pattern, "/") && !strings.HasSuffix(r.URL.Path, "/")
	if r.Pattern == "" || subtree {
		return "", errNoPattern
	}
	return r.Pattern, nil
}
