package examples_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/gorilla/mux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/servetest"
)

type (
	middleware = func(http.Handler) http.Handler
	// router serves h at each of endpoints, with limit in front of them all.
	router = func(limit middleware, h http.Handler) http.Handler
)

var endpoints = []string{"/api/users/{id}", "/api/search"}

var routers = map[string]router{
	"chi": func(limit middleware, h http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Use(limit)
		return handleAll(r, h)
	},
	"chi subrouter": func(limit middleware, h http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Route("/api", func(r chi.Router) {
			r.Use(limit)
			r.Handle("/users/{id}", h)
			r.Handle("/search", h)
		})
		return r
	},
	"gorilla": gorillaRouter,
	"gorilla on a ServeMux": func(limit middleware, h http.Handler) http.Handler {
		outer := http.NewServeMux()
		outer.Handle("/", gorillaRouter(limit, h))
		return outer
	},
	"ServeMux": func(limit middleware, h http.Handler) http.Handler {
		return limit(handleAll(http.NewServeMux(), h))
	},
}

func gorillaRouter(limit middleware, h http.Handler) http.Handler {
	r := mux.NewRouter()
	r.Use(limit)
	for _, endpoint := range endpoints {
		r.Handle(endpoint, h)
	}
	return r
}

type registry interface {
	http.Handler
	Handle(pattern string, h http.Handler)
}

func handleAll(r registry, h http.Handler) http.Handler {
	for _, endpoint := range endpoints {
		r.Handle(endpoint, h)
	}
	return r
}

func onRouters(t *testing.T, test func(*testing.T, router)) {
	for name, route := range routers {
		t.Run(name, func(t *testing.T) { test(t, route) })
	}
}

func listen(t *testing.T, h http.Handler) (url string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

var silent = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestOneLineLimitsEachRouter(t *testing.T) {
	onRouters(t, func(t *testing.T, route router) {
		search := servetest.Request{URL: listen(t, route(ratelimit.PerIP(25, 25*time.Hour),
			silent)) + "/api/search"}
		assert.Equal(t, servetest.Tally{200: 25, 429: 25}, servetest.InParallel(t, 10, 5, search))
		refused := search.Send(t).Header
		assert.Equal(t, []string{"25"}, refused.Values("RateLimit-Limit"))
		assert.Equal(t, []string{"0"}, refused.Values("RateLimit-Remaining"))
		assert.Regexp(t, `^3\d{3}$`, refused.Get("Retry-After"))
		assert.Equal(t, refused.Get("Retry-After"), refused.Get("RateLimit-Reset"))
	})
}

func assertCountForEachEndpoint(t *testing.T, h http.Handler) {
	url := listen(t, h) + "/api"
	assert.Equal(t, servetest.Tally{200: 2, 429: 2},
		servetest.InParallel(t, 1, 2, servetest.Request{URL: url + "/users/1"},
			servetest.Request{URL: url + "/users/2"}))
	assert.Equal(t, servetest.Tally{200: 2, 429: 1}, servetest.Request{URL: url + "/search"}.Repeat(t, 3))
}

func twicePerRoute(patterns ...string) middleware {
	return ratelimit.PerIP(2, time.Hour,
		ratelimit.WithKey(ratelimit.JoinKeys(ratelimit.KeyByRoute(patterns...), nil)))
}

func TestLimitForEachEndpoint(t *testing.T) {
	onRouters(t, func(t *testing.T, route router) {
		assertCountForEachEndpoint(t, route(twicePerRoute(endpoints...), silent))
	})
	t.Run("the pattern of a ServeMux handler", func(t *testing.T) {
		assertCountForEachEndpoint(t, handleAll(http.NewServeMux(), twicePerRoute()(silent)))
	})
	t.Run("the pattern in chi's With", func(t *testing.T) {
		assertCountForEachEndpoint(t, handleAll(chi.NewRouter().With(twicePerRoute()), silent))
	})
}

func TestPatternBeforeRoutingIsAnErrorAndNotOneKey(t *testing.T) {
	onRouters(t, func(t *testing.T, route router) {
		search := servetest.Request{URL: listen(t, route(twicePerRoute(), silent)) + "/api/search"}
		assert.Equal(t, 500, search.Send(t).Status)
	})
}

// watchingStatus is the mode in which the middleware wraps the ResponseWriter.
func watchingStatus(t *testing.T) middleware {
	lim, err := ratelimit.NewTokenBucket(5, time.Hour)
	require.NoError(t, err)
	rules := []ratelimit.Rule{{Limiter: lim, Refund: func(status int) bool { return status >= 500 }}}
	return ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })
}

func TestStreamingWorksThroughTheWrapper(t *testing.T) {
	onRouters(t, func(t *testing.T, route router) {
		url := listen(t, route(watchingStatus(t),
			http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				control, deadline := http.NewResponseController(w), time.Now().Add(time.Minute)
				assert.NoError(t, control.SetReadDeadline(deadline))
				assert.NoError(t, control.SetWriteDeadline(deadline))
				assert.NoError(t, control.EnableFullDuplex())
				w.(http.Flusher).Flush()
				_, _ = io.WriteString(w, "event\n")
				assert.NoError(t, control.Flush())
				<-r.Context().Done() // so only a flush can have sent the event
			})))
		response, err := (&http.Client{Timeout: time.Minute}).Get(url + "/api/search")
		require.NoError(t, err)
		defer response.Body.Close()
		line, err := bufio.NewReader(response.Body).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "event\n", line)
		assert.Equal(t, "4", response.Header.Get("RateLimit-Remaining"))
	})
}

func TestHijackWorksThroughTheWrapper(t *testing.T) {
	onRouters(t, func(t *testing.T, route router) {
		url := listen(t, route(watchingStatus(t),
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				conn, _, err := w.(http.Hijacker).Hijack()
				if assert.NoError(t, err) {
					defer conn.Close()
					_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nraw")
				}
			})))
		assert.Equal(t, "raw", servetest.Request{URL: url + "/api/search"}.Send(t).Body)
	})
}

// assertClientsApart sends for two clients through a proxy, and each may pass once.
func assertClientsApart(t *testing.T, apart bool, proxy servetest.Request) {
	proxy.Header = http.Header{"X-Forwarded-For": {"203.0.113.7"}}
	assert.Equal(t, servetest.Tally{200: 1, 429: 1}, proxy.Repeat(t, 2))
	proxy.Header = http.Header{"X-Forwarded-For": {"203.0.113.7", "203.0.113.8"}}
	assert.Equal(t, apart, proxy.Send(t).Status == http.StatusOK)
}

func oncePerClient(c ratelimit.ClientIP) middleware {
	return ratelimit.PerIP(1, time.Hour, ratelimit.WithClientIP(c))
}

func TestProxyOnLoopback(t *testing.T) {
	onRouters(t, func(t *testing.T, route router) {
		for prefix, trusted := range map[string]bool{"127.0.0.0/8": true, "10.0.0.0/8": false} {
			limit := oncePerClient(ratelimit.ClientIP{TrustedProxies: []netip.Prefix{netip.MustParsePrefix(prefix)}})
			assertClientsApart(t, trusted,
				servetest.Request{URL: listen(t, route(limit, silent)) + "/api/search"})
		}
	})
}

// listenOnUnixSocket returns a client whose requests all go to h.
func listenOnUnixSocket(t *testing.T, h http.Handler) *http.Client {
	dir, err := os.MkdirTemp("", "rl") // t.TempDir can be too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	path := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", path)
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: h}}
	server.Start()
	t.Cleanup(server.Close)
	return &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		},
	}}
}

func TestProxyOnAUnixSocket(t *testing.T) {
	onRouters(t, func(t *testing.T, route router) {
		for _, trusted := range []bool{true, false} {
			client := listenOnUnixSocket(t, route(oncePerClient(ratelimit.ClientIP{TrustUnixSocket: trusted}),
				silent))
			assertClientsApart(t, trusted, servetest.Request{URL: "http://localhost/api/search", Client: client})
		}
	})
}
