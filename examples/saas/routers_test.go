package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	gorilla "github.com/gorilla/mux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

// Each handler has the limit of its own name.
const routedPolicy = `
version: 1
limits: {login: 1000k/s, files: 1000k/s, posts: 1000k/s, report: 1000k/s, other: 1000k/s,
  admin: 1000k/s, keys: 1000k/s, host: 1000k/s}
default: other
routes:
  POST ~/login: login
  GET ~/report: report
  GET ~/files/: files
  GET ~/users/{id}/posts: posts
  GET ~/admin/{$}: admin
  GET ~/admin/keys: keys
  GET ~/metrics: exempt
  GET api.example.com~/h: host
`

type wrapper = func(http.Handler) http.Handler

// trace is what became of one request.
type trace struct {
	charged []string
	reached string
}

func (tr *trace) handler(name string) http.Handler {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { tr.reached = name })
}

// limits returns the policy's middleware, with its routes below prefix.
func (tr *trace) limits(t *testing.T, prefix string) wrapper {
	limits, err := policy.Load("p", policy.Config{
		FS: fstest.MapFS{"p": {Data: []byte(strings.ReplaceAll(routedPolicy, "~", prefix))}},
		Options: []ratelimit.MiddlewareOption{ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) {
			tr.charged = append(tr.charged, e.Name)
		})},
	})
	require.NoError(t, err)
	return limits.Middleware
}

// routers returns the same application on each router, in each of its ways to read a path.
func (tr *trace) routers(limit wrapper) map[string]http.Handler {
	std := http.NewServeMux()
	std.Handle("POST /login", tr.handler("login"))
	std.Handle("GET /report", tr.handler("report"))
	std.Handle("GET /files/", tr.handler("files"))
	std.Handle("GET /users/{id}/posts", tr.handler("posts"))
	std.Handle("GET /metrics", tr.handler("metrics"))
	std.Handle("GET /admin/{$}", tr.handler("admin"))
	std.Handle("GET /admin/keys", tr.handler("keys"))
	std.Handle("GET api.example.com/h", tr.handler("host"))
	std.Handle("/", tr.handler("other"))

	onChi := func(reading ...wrapper) http.Handler {
		r := chi.NewRouter()
		r.Use(limit)
		r.Use(append(reading, middleware.GetHead)...)
		r.Route("/admin", func(r chi.Router) {
			r.Use(reading...)
			r.Method(http.MethodGet, "/", tr.handler("admin"))
			r.Method(http.MethodGet, "/keys", tr.handler("keys"))
		})
		r.Method(http.MethodPost, "/login", tr.handler("login"))
		r.Method(http.MethodGet, "/report", tr.handler("report"))
		r.Method(http.MethodGet, "/files/*", tr.handler("files"))
		r.Method(http.MethodGet, "/users/{id}/posts", tr.handler("posts"))
		r.Method(http.MethodGet, "/metrics", tr.handler("metrics"))
		r.Handle("/h", tr.handler("")) // chi does not route by host.
		r.NotFound(tr.handler("other").ServeHTTP)
		return r
	}
	onGorilla := func(r *gorilla.Router) http.Handler {
		r.Use(limit)
		r.Host("api.example.com").Path("/h").Handler(tr.handler("host")).Methods(http.MethodGet, http.MethodHead)
		r.Handle("/admin/", tr.handler("admin")).Methods(http.MethodGet, http.MethodHead)
		r.Handle("/admin/keys", tr.handler("keys")).Methods(http.MethodGet, http.MethodHead)
		r.Handle("/login", tr.handler("login")).Methods(http.MethodPost)
		r.Handle("/report", tr.handler("report")).Methods(http.MethodGet, http.MethodHead)
		r.PathPrefix("/files/").Handler(tr.handler("files")).Methods(http.MethodGet, http.MethodHead)
		r.Handle("/users/{id}/posts", tr.handler("posts")).Methods(http.MethodGet, http.MethodHead)
		r.Handle("/metrics", tr.handler("metrics")).Methods(http.MethodGet, http.MethodHead)
		r.PathPrefix("/").Handler(tr.handler("other"))
		return r
	}
	return map[string]http.Handler{
		"ServeMux":                limit(std),
		"chi":                     onChi(),
		"chi, StripSlashes":       onChi(middleware.StripSlashes),
		"chi, CleanPath":          onChi(middleware.CleanPath),
		"chi, RedirectSlashes":    onChi(middleware.RedirectSlashes),
		"chi, URLFormat":          onChi(middleware.URLFormat),
		"chi, URLFormat first":    onChi(middleware.URLFormat, middleware.StripSlashes, middleware.CleanPath),
		"chi, URLFormat last":     onChi(middleware.CleanPath, middleware.StripSlashes, middleware.URLFormat),
		"chi, StripSlashes first": onChi(middleware.StripSlashes, middleware.URLFormat),
		"gorilla, StrictSlash":    onGorilla(gorilla.NewRouter().StrictSlash(true)),
		"gorilla, as sent":        onGorilla(gorilla.NewRouter().UseEncodedPath().SkipClean(true)),
		"gorilla":                 onGorilla(gorilla.NewRouter()),
		"gorilla, SkipClean":      onGorilla(gorilla.NewRouter().SkipClean(true)),
		"gorilla, UseEncodedPath": onGorilla(gorilla.NewRouter().UseEncodedPath()),
	}
}

// send takes a method, a path and perhaps a host.
func (tr *trace) send(t *testing.T, name string, router http.Handler, request string) {
	*tr = trace{}
	parts := append(strings.Fields(request), "example.com")
	r := httptest.NewRequest(parts[0], parts[1], nil)
	r.Host = parts[2]
	router.ServeHTTP(httptest.NewRecorder(), r)
	if tr.reached != "" && tr.reached != "metrics" {
		require.Contains(t, tr.charged, tr.reached, "%s on %s", request, name)
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(tr.charged)))
	require.Len(t, distinct, len(tr.charged), "each is charged once")
}

func TestOddPathsPayForTheHandlerThatTheyReach(t *testing.T) {
	var tr trace
	routers := tr.routers(tr.limits(t, ""))
	for request, handler := range map[string]string{
		"POST /login/": "login", "POST //login": "login", "POST /a/../login": "login", "POST /%6cogin": "login",
		"GET /files/../metrics": "files", "HEAD /report": "report", "GET /%6detrics": "other",
		"POST /login.json": "login", "POST /login/.json": "login", "POST /login.json/": "login",
		"GET /admin": "admin", "GET /admin/keys.a.b": "keys", "GET /h api.example.com:1:2": "host",
	} {
		var reached []string
		for name, router := range routers {
			tr.send(t, name, router, request)
			reached = append(reached, tr.reached)
		}
		assert.Contains(t, reached, handler, "some router takes %s there", request)
	}
	for name, router := range routers {
		tr.send(t, name, router, "GET /metrics")
		assert.Equal(t, trace{reached: "metrics"}, tr, name)
	}
}

// oddRequest misspells one of the application's paths, below prefix.
func oddRequest(random *rand.Rand, prefix string) string {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	endpoint := strings.Fields(pick("POST login", "GET report", "HEAD report", "GET files 7", "GET users 7 posts",
		"GET admin", "GET admin keys", "GET metrics", "GET h"))
	path := prefix + "/"
	for i, segment := range endpoint[1:] {
		if i > 0 {
			path += pick("/", "/", "/", "/", "/", "%2F")
		}
		if random.IntN(4) == 0 {
			path += pick("", ".", "..", "%2e%2e", "files/..", "metrics/..", "files", "admin", "a.b") + pick("/", "/", "%2F")
		}
		switch {
		case segment == "7":
			segment = pick("7", "", ".", "..", "a%2Fb", "%2F", "a.b", "%25")
		case random.IntN(8) == 0:
			segment = fmt.Sprintf("%%%x%s", segment[0], segment[1:])
		}
		path += segment
	}
	for range random.IntN(4) {
		path += pick("/", "/", "%2F", ".json", "%2Ejson", ".", "/.", "/..")
	}
	return endpoint[0] + " " + path + " " + pick("example.com", "api.example.com", "api.example.com:80",
		"api.example.com:1:2", "api.example.com:", "API.example.com", "api.example.com.", "[api.example.com]:80")
}

func TestNoSpellingReachesAHandlerWithoutItsLimit(t *testing.T) {
	var tr trace
	random, reached := rand.New(rand.NewPCG(7, 8)), make(map[string]int)
	plain := tr.routers(tr.limits(t, ""))
	// The policy may stand in front of StripPrefix, with the prefix in its routes.
	prefixed, inFront := tr.routers(func(next http.Handler) http.Handler { return next }), tr.limits(t, "/v1")
	for name, router := range prefixed {
		prefixed[name] = inFront(middleware.StripPrefix("/v1")(router))
	}
	for range *spellings {
		for prefix, routers := range []map[string]http.Handler{plain, prefixed} {
			request := oddRequest(random, strings.Repeat("/v1", prefix))
			for name, router := range routers {
				tr.send(t, name, router, request)
				reached[tr.reached]++
			}
		}
	}
	for _, handler := range []string{"login", "report", "files", "posts", "admin", "keys", "host"} {
		assert.Greater(t, reached[handler], 10, handler)
	}
}

var spellings = flag.Int("spellings", 400, "how many odd requests each router gets")
