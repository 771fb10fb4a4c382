package main

import (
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
limits: {login: 1000k/s, files: 1000k/s, posts: 1000k/s, report: 1000k/s, other: 1000k/s}
default: other
routes:
  POST /login: login
  GET /report: report
  GET /files/: files
  GET /users/{id}/posts: posts
  GET /metrics: exempt
`

// trace is what became of one request.
type trace struct {
	charged []string
	reached string
}

func (tr *trace) handler(name string) http.Handler {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { tr.reached = name })
}

// routers returns the same application on each router, in each of its ways to read a path.
func (tr *trace) routers(t *testing.T) map[string]http.Handler {
	limits, err := policy.Load("p", policy.Config{
		FS: fstest.MapFS{"p": {Data: []byte(routedPolicy)}},
		Options: []ratelimit.MiddlewareOption{ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) {
			tr.charged = append(tr.charged, e.Name)
		})},
	})
	require.NoError(t, err)

	std := http.NewServeMux()
	std.Handle("POST /login", tr.handler("login"))
	std.Handle("GET /report", tr.handler("report"))
	std.Handle("GET /files/", tr.handler("files"))
	std.Handle("GET /users/{id}/posts", tr.handler("posts"))
	std.Handle("GET /metrics", tr.handler("metrics"))
	std.Handle("/", tr.handler("other"))

	onChi := func(reading ...func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Use(limits.Middleware)
		r.Use(append(reading, middleware.GetHead)...)
		r.Method(http.MethodPost, "/login", tr.handler("login"))
		r.Method(http.MethodGet, "/report", tr.handler("report"))
		r.Method(http.MethodGet, "/files/*", tr.handler("files"))
		r.Method(http.MethodGet, "/users/{id}/posts", tr.handler("posts"))
		r.Method(http.MethodGet, "/metrics", tr.handler("metrics"))
		r.NotFound(tr.handler("other").ServeHTTP)
		return r
	}
	onGorilla := func(r *gorilla.Router) http.Handler {
		r.Use(limits.Middleware)
		r.Handle("/login", tr.handler("login")).Methods(http.MethodPost)
		r.Handle("/report", tr.handler("report")).Methods(http.MethodGet, http.MethodHead)
		r.PathPrefix("/files/").Handler(tr.handler("files")).Methods(http.MethodGet, http.MethodHead)
		r.Handle("/users/{id}/posts", tr.handler("posts")).Methods(http.MethodGet, http.MethodHead)
		r.Handle("/metrics", tr.handler("metrics")).Methods(http.MethodGet, http.MethodHead)
		r.PathPrefix("/").Handler(tr.handler("other"))
		return r
	}
	return map[string]http.Handler{
		"ServeMux":                limits.Middleware(std),
		"chi":                     onChi(),
		"chi, StripSlashes":       onChi(middleware.StripSlashes),
		"chi, CleanPath":          onChi(middleware.CleanPath),
		"gorilla":                 onGorilla(gorilla.NewRouter()),
		"gorilla, SkipClean":      onGorilla(gorilla.NewRouter().SkipClean(true)),
		"gorilla, UseEncodedPath": onGorilla(gorilla.NewRouter().UseEncodedPath()),
	}
}

func (tr *trace) send(t *testing.T, name string, router http.Handler, request string) {
	*tr = trace{}
	method, target, _ := strings.Cut(request, " ")
	router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, target, nil))
	if tr.reached != "" && tr.reached != "metrics" {
		require.Contains(t, tr.charged, tr.reached, "%s on %s", request, name)
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(tr.charged)))
	require.Len(t, distinct, len(tr.charged), "each is charged once")
}

func TestOddPathsPayForTheHandlerThatTheyReach(t *testing.T) {
	var tr trace
	routers := tr.routers(t)
	for request, handler := range map[string]string{
		"POST /login/": "login", "POST //login": "login", "POST /a/../login": "login", "POST /%6cogin": "login",
		"GET /files/../metrics": "files", "HEAD /report": "report", "GET /%6detrics": "other",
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

func TestNoPathReachesAHandlerWithoutItsLimit(t *testing.T) {
	var tr trace
	routers, random := tr.routers(t), rand.New(rand.NewPCG(7, 8))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 5000 {
		request := pick("GET ", "GET ", "HEAD ", "POST ") + "/"
		for i := range 1 + random.IntN(4) {
			if i > 0 {
				request += pick("/", "/", "/", "/", "%2F")
			}
			request += pick("login", "%6cogin", "files", "users", "posts", "report", "metrics", "%6detrics",
				"7", "", ".", "..", "%2e%2e")
		}
		for name, router := range routers {
			tr.send(t, name, router, request)
		}
	}
}
