package ratelimit_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func keyFor(t *testing.T, key ratelimit.KeyFunc, r *http.Request) string {
	t.Helper()
	got, err := key(r)
	require.NoError(t, err)
	return got
}

func oncePerKey(key ratelimit.KeyFunc, opts ...ratelimit.MiddlewareOption) http.Handler {
	return ratelimit.PerIP(1, time.Hour, append(opts, ratelimit.WithKey(key))...)(silentHandler)
}

func TestDefaultKeyIsTheAddressWithoutItsPort(t *testing.T) {
	onKeyedKinds(t, func(t *testing.T, g kindRig) {
		h := ratelimit.Middleware(g.perMinute(1))(silentHandler)
		assert.Equal(t, 200, hit(h, fromPeer("192.0.2.1:1000")).Code)
		assert.Equal(t, 429, hit(h, fromPeer("192.0.2.1:2000")).Code)
		assert.Equal(t, 200, hit(h, fromPeer("192.0.2.2:1000")).Code)
	})
}

func TestKeyByHeaderFollowsTheValue(t *testing.T) {
	h := oncePerKey(ratelimit.KeyByHeader("x-api-key"))
	assert.Equal(t, 1, passing(h, 2, withHeader("X-API-Key", "a")))
	assert.Zero(t, passing(h, 1, withHeader("X-API-Key", "a"), fromPeer("192.0.2.2:1")))
	assert.Zero(t, passing(h, 1, withHeader("X-API-Key", "a", "b")),
		"the first line counts, as for Header.Get")
	assert.Equal(t, 1, passing(h, 2, withHeader("X-API-Key", "b")))

	r := httptest.NewRequest(http.MethodGet, "http://Shop.Example/", nil)
	assert.Equal(t, "shop.example", keyFor(t, ratelimit.KeyByHeader("host"), r))
}

func TestMissingKeyFallsBackToTheAddress(t *testing.T) {
	h := oncePerKey(ratelimit.KeyByHeader("X-API-Key"))
	fallback := ratelimit.ClientIP{}.Key(netip.MustParseAddr(testClient), "")
	for _, forged := range []string{testClient, "ip:" + testClient, fallback,
		strings.TrimSuffix(fallback, "\x00"+testClient)} {
		assert.Equal(t, 1, passing(h, 2, withHeader("X-API-Key", forged)), "%q has a count of its own", forged)
	}
	assert.Equal(t, 1, passing(h, 2))
	assert.Zero(t, passing(h, 1, withHeader("X-API-Key", "")))
	assert.Equal(t, 1, passing(h, 2, fromPeer("192.0.2.2:1")))
}

func TestMissingKeyFallsBackToTheAddressBehindAProxy(t *testing.T) {
	for _, key := range []ratelimit.KeyFunc{ratelimit.KeyByHeader("X-API-Key"), ratelimit.JoinKeys(nil),
		ratelimit.JoinKeys(keyed("a"), nil)} {
		h := oncePerKey(key, behindProxy)
		for _, client := range []string{"203.0.113.7", "203.0.113.8"} {
			assert.Equal(t, 1, passing(h, 2, fromPeer("10.0.0.1:1"), withHeader("X-Forwarded-For", client)))
		}
	}
}

func TestKeyForAllIsShared(t *testing.T) {
	h := oncePerKey(ratelimit.KeyForAll)
	assert.Equal(t, 1, passing(h, 1)+passing(h, 1, fromPeer("192.0.2.2:1")))
}

func TestJoinKeysIsUnambiguous(t *testing.T) {
	g := newRig(t)
	l := g.bucket(1, time.Hour)
	for _, parts := range [][]string{
		{"ab", "c"}, {"a", "bc"}, {"a:b", "c"}, {"a", "b:c"}, {"a", "b", "c"}, {"1:a", "b"}, {"1", "a1:b"},
		{"a\x00", "b"}, {"a", "\x00b"}, {"", "a"}, {"a", ""}, {"a", testClient}, {"", ""},
	} {
		var keys []ratelimit.KeyFunc
		for _, part := range parts {
			keys = append(keys, keyed(part))
		}
		h := ratelimit.Middleware(l, ratelimit.WithKey(ratelimit.JoinKeys(keys...)))(silentHandler)
		assert.Equal(t, 1, passing(h, 2), "%q", parts)
		assert.Zero(t, g.left(l, ratelimit.ClientIP{}.Key(netip.MustParseAddr(testClient), parts...)), "%q",
			parts)
	}
}

func TestJoinKeysReturnsAPartsError(t *testing.T) {
	failure := errors.New("no session")
	_, err := ratelimit.JoinKeys(keyed("a"),
		func(*http.Request) (string, error) { return "", failure })(requestWith())
	assert.ErrorIs(t, err, failure)
}

func TestKeyByRouteMatchesPatterns(t *testing.T) {
	key := ratelimit.KeyByRoute("GET /users/{id}", "POST /api/login", "/files/")
	for request, want := range map[string]string{
		"GET /users/1":      "GET /users/{id}",
		"GET /users/2?x=1":  "GET /users/{id}",
		"HEAD /users/1":     "GET /users/{id}",
		"GET /users/a%2Fb":  "GET /users/{id}",
		"POST /api/login":   "POST /api/login",
		"POST /api/%6cogin": "POST /api/login",
		"POST /api%2Flogin": "POST /api/login",
		"POST //api/login":  "POST /api/login",
		"PUT /files/a/b":    "/files/",
		"GET /api/login":    "other",
		"GET /invented":     "other",
		"OPTIONS *":         "other",
		"CONNECT host:443":  "other",
	} {
		method, target, _ := strings.Cut(request, " ")
		assert.Equal(t, want, keyFor(t, key, httptest.NewRequest(method, target, nil)), request)
	}
	assert.Panics(t, func() { ratelimit.KeyByRoute("/{") })
}

func TestKeyByRouteReadsThePatternOfAHandler(t *testing.T) {
	h, mux := oncePerKey(ratelimit.KeyByRoute()), http.NewServeMux()
	mux.Handle("GET /users/{id}", h)
	mux.Handle("GET /", h)
	assert.Equal(t, 1, passing(mux, 1, withPath("/users/1"))+passing(mux, 1, withPath("/users/2")))
	assert.Equal(t, 1, passing(mux, 2))
}

func TestKeyByRouteFailsBeforeRouting(t *testing.T) {
	for _, mount := range []string{"", "/", "/api/", "/api/*"} {
		logged := captureSlog(t)
		w := hit(oncePerKey(ratelimit.KeyByRoute()), withPath("/api/users"),
			func(r *http.Request) { r.Pattern = mount })
		assert.Equal(t, 500, w.Code, "pattern %q", mount)
		assert.Contains(t, logged.String(), "give KeyByRoute the patterns")
	}
}

func TestHugeKeysAreLimitedAndNotKept(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(1, ratelimit.WithBan(time.Hour))
		h := ratelimit.Middleware(l, ratelimit.WithKey(ratelimit.KeyByHeader("X-API-Key")))(silentHandler)
		before := liveHeap()
		for i := range 16 { // they differ only at the end
			assert.Equal(t, 1, passing(h, 2, withHeader("X-API-Key", strings.Repeat("k", 1<<20)+strconv.Itoa(i))))
		}
		assert.Less(t, liveHeap()-before, int64(4<<20))
		runtime.KeepAlive(h)
	})
}

func TestKeyByIPFollowsTheMiddlewaresProxies(t *testing.T) {
	proxy := ratelimit.WithClientIP(ratelimit.ClientIP{TrustedProxies: tenSlashEight})
	for name, c := range map[string]struct{ rule, middleware ratelimit.KeyFunc }{
		"rule":       {ratelimit.KeyByIP(), ratelimit.KeyForAll},
		"middleware": {nil, ratelimit.KeyByIP()},
		"joined":     {ratelimit.JoinKeys(ratelimit.KeyForAll, ratelimit.KeyByIP()), nil},
	} {
		rules := []ratelimit.Rule{{Limiter: must(ratelimit.NewTokenBucket(1, time.Hour)), Key: c.rule}}
		h := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules }, ratelimit.WithKey(c.middleware), proxy)(silentHandler)
		var statuses []int
		for _, client := range []string{"203.0.113.1", "203.0.113.2", "203.0.113.1"} {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
			r.RemoteAddr, r.Header["X-Forwarded-For"] = "10.0.0.1:1", []string{client}
			h.ServeHTTP(w, r)
			statuses = append(statuses, w.Code)
		}
		assert.Equal(t, []int{200, 200, 429}, statuses, name)
	}
}

func TestKeyByRouteKnowsOtherRoutersSpellings(t *testing.T) {
	key := ratelimit.KeyByRoute("GET /search", "GET /users/{id}/posts", "api.example.com/h")
	for target, want := range map[string]string{
		"/search/": "GET /search", "/search.json": "GET /search", "/search/.json": "GET /search", "//search//": "GET /search",
		"/users//posts": "GET /users/{id}/posts", "/h": "api.example.com/h", "/searches": "other", "/": "other",
	} {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		r.Host = "api.example.com:1:2"
		assert.Equal(t, want, keyFor(t, key, r), target)
	}
}
