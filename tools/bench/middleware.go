package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/didip/tollbooth/v8"
	tollboothlimiter "github.com/didip/tollbooth/v8/limiter"
	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimit/ratelimit"
)

func init() { register(20, "Middleware", middlewareTable) }

type wrapper = func(http.Handler) http.Handler

// server is a middleware of any make.
type server struct {
	name string
	peer bool
	new  func(quota int64) wrapper
}

func perIP(opts ...ratelimit.MiddlewareOption) server {
	return server{"ours", false, func(quota int64) wrapper { return ratelimit.PerIP(quota, window, opts...) }}
}

// peerServers limit by the socket's address, and write their default headers.
var peerServers = []server{
	{"sethvargo", true, func(quota int64) wrapper {
		return must(httplimit.NewMiddleware(newSethvargo(quota), httplimit.IPKeyFunc())).Handle
	}},
	{"throttled", true, func(quota int64) wrapper {
		l := newThrottled(must(memstore.NewCtx(0)), quota)
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: l, VaryBy: &throttled.VaryBy{RemoteAddr: true}}).RateLimit
	}},
	{"ulule", true, func(quota int64) wrapper {
		return ululehttp.NewMiddleware(newUlule(ululememory.NewStore(), quota)).Handler
	}},
	{"httprate", true, func(quota int64) wrapper {
		return httprate.LimitByIP(int(quota), window) //nolint:staticcheck // its one-liner, and what most of its users run
	}},
	{"tollbooth", true, func(quota int64) wrapper {
		l := tollbooth.NewLimiter(float64(quota)/window.Seconds(), &tollboothlimiter.ExpirableOptions{DefaultExpirationTTL: time.Hour})
		return tollbooth.HTTPMiddleware(l.SetBurst(int(quota)).SetIPLookup(tollboothlimiter.IPLookup{Name: "RemoteAddr"}))
	}},
}

// writer is a ResponseWriter that costs nothing, and keeps its map as net/http cannot.
type writer struct {
	header http.Header
	status int
	_      [128]byte // keeps two workers' writers off one cache line
}

var _ io.StringWriter = (*writer)(nil) // as net/http's is

func newWriter() *writer { return &writer{header: make(http.Header)} }

func (w *writer) Header() http.Header               { return w.header }
func (w *writer) WriteHeader(status int)            { w.status = status }
func (w *writer) Write(b []byte) (int, error)       { return len(b), nil }
func (w *writer) WriteString(s string) (int, error) { return len(s), nil }

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// caller returns a function that sends h the request that shape makes of a key.
func caller(h http.Handler, shape func(*http.Request) func(key string)) func(key string) bool {
	w, r := newWriter(), httptest.NewRequest(http.MethodGet, "/api/items", nil)
	setKey := shape(r)
	return func(key string) bool {
		clear(w.header)
		w.status = http.StatusOK
		setKey(key)
		h.ServeHTTP(w, r)
		return w.status == http.StatusOK
	}
}

func fromSocket(r *http.Request) func(string) { return func(key string) { r.RemoteAddr = key } }

func socket4(i int) string { return ipv4(i) + ":51234" }

// serve returns the contenders that answer l's requests with handler behind each of servers.
func (l load) serve(handler http.Handler, shape func(*http.Request) func(string), servers ...server) (all []contender) {
	for _, s := range servers {
		all = append(all, contender{s.name, s.peer, func() func(int) func() {
			h := s.new(l.quota())(handler)
			l.prime(s.name, caller(h, shape))
			return func(worker int) func() {
				call := caller(h, shape)
				return cycle(l.calls, worker, func(key string) { call(key) })
			}
		}})
	}
	return all
}

func withPeers(ours ...server) []server { return append(ours, peerServers...) }

func middlewareTable() {
	race := func(r row, l load) { r.race(l.serve(nothing, fromSocket, withPeers(perIP())...)...) }
	eachLoad(socket4, race)
	eachRecoveringLoad(socket4, race)
}
