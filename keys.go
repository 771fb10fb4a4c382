package ratelimit

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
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
// It panics on patterns that ServeMux rejects.
//
// Without patterns the key is [http.Request.Pattern], for middleware around a single handler.
// In a router's Use that is still empty, or only says where the router is mounted. So an empty
// pattern, or one for a whole subtree, gives an error rather than one shared key.
func KeyByRoute(patterns ...string) KeyFunc {
	if len(patterns) == 0 {
		return keyByPattern
	}
	mux, known := http.NewServeMux(), make(map[string]bool, len(patterns))
	for _, pattern := range patterns {
		mux.Handle(pattern, http.NotFoundHandler())
		known[pattern] = true
	}
	return func(r *http.Request) (string, error) {
		_, pattern := mux.Handler(r)
		if !known[pattern] && r.URL.RawPath != "" { // gorilla/mux takes %2F for a slash
			_, pattern = mux.Handler(&http.Request{Method: r.Method, Host: r.Host,
				URL: &url.URL{Path: r.URL.Path}})
		}
		if !known[pattern] { // for a CONNECT it can be a path
			return "other", nil
		}
		return pattern, nil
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
