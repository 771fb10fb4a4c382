package ratelimit

// This file tells the tracker what a key stands for. A client can send any text as its API key, including
// "all" or an address. So the text of a key never decides whether the admin page may show it.

import (
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keytext"
	"github.com/ratelimit/ratelimit/internal/track"
)

var keyForAll, _ = KeyForAll(nil) // It reads no request, and cannot fail.

// identify completes a sighting whose key came from keyFunc. Nil stands for the middleware's function.
func (x *exchange) identify(s *track.Sighting, keyFunc KeyFunc) {
	if keyFunc == nil {
		keyFunc = x.key
	}
	switch address := x.address(); {
	case s.Key == address:
		s.Address = address
	case s.Key == keyForAll:
		s.IsForAll = keyOrNone(keyFunc, &http.Request{URL: new(url.URL), Body: http.NoBody}) == keyForAll
	case isForwardedAddress(s.Key, keyFunc, x.r):
		s.Address = s.Key
	case strings.Contains(s.Key, address): // It may be a part of a joined key.
		s.Address = address
	}
	s.IsCaller = s.Key == x.ownKey && !keytext.IsReserved(s.Key)
	x.tracker.Identify(s)
}

// isForwardedAddress reports whether key is an address that keyFunc has found behind proxies of its own, as
// KeyByIP(trustedProxies) does. Such a function returns the socket's address once the proxies' header is gone.
func isForwardedAddress(key string, keyFunc KeyFunc, r *http.Request) bool {
	const header = "X-Forwarded-For"
	if !strings.ContainsAny(key, ".:") || strings.Trim(key, "0123456789abcdef.:/") != "" || r.Header[header] == nil {
		return false
	}
	direct := r.WithContext(r.Context())
	direct.Header, direct.Body = maps.Clone(r.Header), http.NoBody
	delete(direct.Header, header)
	return keyOrNone(keyFunc, direct) == socketOnly.keyOf(direct)
}

// keyOrNone calls keyFunc with a request that no client has sent. It returns "" if the function fails or
// panics, as one may that expects a user in the request's context.
func keyOrNone(keyFunc KeyFunc, r *http.Request) string {
	defer func() { _ = recover() }()
	key, err := keyFunc(r)
	if err != nil {
		return ""
	}
	return key
}
