package ratelimit

// This file tells the tracker what a key stands for. A client can send any text as its API key, including
// "all" or an address. So the text of a key never decides whether the admin page may show it. Such a key
// is shown only if its key function also returns it for a request that lacks the client's credentials.

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/forwarded"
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
		s.IsForAll = blankRequestKey(keyFunc, "", nil) == keyForAll
	case isForwardedAddress(s.Key, keyFunc, x.r):
		s.Address = s.Key
	case strings.Contains(s.Key, address): // It may be a part of a joined key.
		s.Address = address
	}
	s.IsCaller = s.Key == x.ownKey && !keytext.IsReserved(s.Key)
	x.tracker.Identify(s)
}

// isForwardedAddress reports whether key is an address that keyFunc has found behind proxies of its own, as
// KeyByIP(trustedProxies) does. Such a function needs nothing of r but the peer and the proxies' header.
func isForwardedAddress(key string, keyFunc KeyFunc, r *http.Request) bool {
	const header = "X-Forwarded-For"
	proxies := r.Header[header]
	if proxies == nil || !isAddressKey(key) {
		return false
	}
	return blankRequestKey(keyFunc, r.RemoteAddr, http.Header{header: slices.Clone(proxies)}) == key
}

// isAddressKey reports whether KeyByIP(trustedProxies) could return key.
func isAddressKey(key string) bool {
	if !strings.ContainsAny(key, ".:") { // This spares most keys the parser's error, which is an allocation.
		return false
	}
	host, _, _ := strings.Cut(key, "/")
	return key == socketOnly.addressKey(forwarded.ParseAddr(host))
}

// blankRequestKey returns the key of a request that has only the given peer and header. It has no credential or
// body that keyFunc could use up, and its context has ended, so a lookup in a database returns at once.
// The key is "" if keyFunc fails or panics, as one may that expects a user in the context.
func blankRequestKey(keyFunc KeyFunc, peer string, header http.Header) string {
	defer func() { _ = recover() }()
	blank := http.Request{URL: new(url.URL), Header: header, Body: http.NoBody, RemoteAddr: peer}
	key, err := keyFunc(blank.WithContext(endedContext))
	if err != nil {
		return ""
	}
	return key
}

var endedContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
