package policy_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func TestEveryReadingIsChargedOnce(t *testing.T) {
	var charged []string
	s := newSite(t, `
version: 1
limits: {other: 1k/s, login: 1k/s, files: 1k/s, user: 1k/s, list: 1k/s, admin: 1k/s, host: 1k/s, both: 1k/s}
default: [other, both]
routes:
  post /login: [login, both]
  GET /metrics: exempt
  GET /files/: files
  GET /files/open/: exempt
  GET /users/{id}/posts: user
  GET /list/{$}: list
  GET /admin/keys: admin
  GET /{$}: exempt
  GET /robots.txt: exempt
  GET /files/index.html: exempt
  GET /docs/{page}: exempt
  GET /docs/admin/: admin
  GET /teams/{name}/{$}: exempt
  API.example.com/v2/: host`, observing(func(e ratelimit.Event) { charged = append(charged, e.Name) }))

	for request, want := range map[string]string{
		"POST /login":                          "login both",
		"POST /login?next=/metrics":            "login both",
		"POST /login/":                         "login both other",
		"POST /login//":                        "login both other",
		"POST //login":                         "login both other",
		"POST /a/../login":                     "login both other",
		"POST /a/%2e%2e/login":                 "login both other",
		"POST /./login/":                       "login both other",
		"POST /%6cogin":                        "login both other",
		"GET /login":                           "both other",
		"GET /nowhere":                         "both other",
		"GET /":                                "",
		"GET /metrics":                         "",
		"HEAD /metrics":                        "",
		"POST /metrics":                        "both other",
		"GET /metrics/":                        "both other",
		"GET /%6detrics":                       "both other",
		"GET /files/../metrics":                "files",
		"GET /files/..%2fmetrics":              "files",
		"GET /files/":                          "files both other",
		"GET /files":                           "files both other",
		"HEAD /files/a/b":                      "files",
		"GET /files/a%20b":                     "files",
		"GET /files/open/a":                    "",
		"GET /files/open/":                     "files",
		"GET /files/open":                      "files",
		"GET /files/open/../a":                 "files",
		"GET /files/open%2Fa":                  "files",
		"GET /files/open/..%2F..%2Fadmin/keys": "admin",
		"GET /admin%2Fkeys":                    "admin both other",
		"GET /users/a%40b/posts":               "user",
		"GET /users/a%2Fb/posts":               "user both other",
		"GET /users//posts":                    "user both other",
		"GET /users/../posts":                  "user both other",
		"GET /list/":                           "list",
		"GET /list":                            "list both other",
		"GET http://api.example.com:80/v2/a":   "host",
		"GET http://API.example.com./v2/a":     "host both other",
		"GET http://example.com":               "both other",
		"GET http://api.example.com:1:2/v2/a":  "host both other",
		"POST /login.json":                     "login both other",
		"POST /login.json/":                    "login both other",
		"POST /login/.json":                    "login both other",
		"POST /login.tar.gz":                   "login both other",
		"GET /metrics.json":                    "both other",
		"GET /robots.txt":                      "",
		"GET /files/index.html":                "",
		"GET /files/open/app.min.js":           "",
		"GET /docs/v1.2":                       "",
		"GET /docs/admin":                      "admin",
		"GET /teams/a.b/":                      "",
		"GET /users/a.b/posts":                 "user",
		"GET /admin/../keys":                   "admin both other",
		"OPTIONS *":                            "both other",
		"CONNECT example.com:443":              "both other",
	} {
		charged = nil
		method, target, _ := strings.Cut(request, " ")
		r := newRequest(method, strings.Replace(target, ":1:2", "", 1))
		if strings.Contains(target, ":1:2") { // which a Host header can have, but no URL
			r.Host += ":1:2"
		}
		s.server.ServeHTTP(httptest.NewRecorder(), r)
		assert.ElementsMatch(t, strings.Fields(want), charged, request)
	}
}

func TestReadingsAreChargedOnTheStrictestTerms(t *testing.T) {
	s := newSite(t, oneLimit("100/hour")+`
routes:
  /costly: {limit: api, cost: 30}
  /settled: {limit: api, estimate: true}
  /low: {limit: api, headroom: 20}
plans: {paid: {api: 200/hour}}`)
	s.handler = func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, ratelimit.Settle(r.Context(), 50))
	}
	assert.Equal(t, 3, s.admitted(100, "/costly/", "Caller", "a"))
	assert.Equal(t, 2, s.admitted(100, "/settled/", "Caller", "b"))
	assert.Equal(t, 80, s.admitted(100, "/low/", "Caller", "c"))
	assert.Equal(t, 6, s.admitted(100, "/costly/", "Caller", "d", "Plan", "paid"))
}

func TestACatchAllRouteReplacesTheDefault(t *testing.T) {
	for _, pattern := range []string{"/", "/{rest...}"} {
		s := newSite(t, "version: 1\nlimits: {a: 1/h, b: 2/h}\ndefault: a\nroutes:\n  "+pattern+": b")
		assert.Equal(t, "2", s.limit("/x/y"))
	}
}

// ServeMux reads its setting once, so this runs itself again in a process that has it.
func TestOldServeMuxGivesAnErrorAndNoDeadRoute(t *testing.T) {
	const setting = "httpmuxgo121=1"
	if os.Getenv("GODEBUG") != setting {
		again := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
		again.Env = append(os.Environ(), "GODEBUG="+setting)
		output, err := again.CombinedOutput()
		assert.NoError(t, err, "%s", output)
		return
	}
	for _, pattern := range []string{"POST /login", "/users/{id}", "/{$}"} {
		_, err := policy.Load(fileName, configFor(oneLimit("1/s")+"routes:\n  "+pattern+": api"))
		assert.ErrorContains(t, err, "policy.yaml:6: ")
		assert.ErrorContains(t, err, setting)
		assert.Panics(t, func() { ratelimit.KeyByRoute(pattern) })
	}
	s := newSite(t, "version: 1\nlimits: {a: 1/h, b: 2/h}\ndefault: a\nroutes: {/login: b, /files/: b}")
	assert.Equal(t, []string{"1", "2", "2"}, []string{s.limit("/x"), s.limit("/login"), s.limit("/files/x")})
}

func TestPaddingNeitherHidesARouteNorIsCopiedForEachReading(t *testing.T) {
	s := newSite(t, "version: 1\nlimits: {a: 9/h, b: 5/h}\ndefault: a\nroutes: {'/v1/users/{id}/posts': b, /v1/files/: b}")
	long := strings.Repeat("x", 100_000)
	for _, target := range []string{
		"/v1/users/" + long + "/posts", "/v1/users/7/posts." + long, "/v1/" + long + "/../users/7/posts",
		"/v1/../%66iles" + strings.Repeat("/x", 50_000) + "/.a//.a//.a//",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		assert.Equal(t, "5", s.limit(target), target[:20])
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(200*len(target)), target[:20])
	}
}

func TestACleanPathAddsNoAllocation(t *testing.T) {
	s := newSite(t, oneLimit("1000/hour")+`
headers: none
routes: {"GET /api/items/{id}": api}
plans: {paid: {api: 2000/hour}}
exceptions:
  - {callers: partner, limits: {api: 3000/hour}}
  - {addresses: 198.51.100.0/24, plan: paid}`)
	allocations := func(h http.Handler, r *http.Request) float64 {
		w := httptest.NewRecorder()
		return testing.AllocsPerRun(100, func() {
			clear(w.Header())
			h.ServeHTTP(w, r)
		})
	}
	limiter, _ := s.Limiter("api", "")
	bare := ratelimit.Middleware(limiter, ratelimit.WithHeaders(ratelimit.NoHeaders))(s.handler)
	for i, headers := range [][]string{
		{"Caller", "a"},
		{"Caller", "b", "Plan", "Paid"},
		{"Caller", "partner", "Plan", "paid"},
		{"Caller", "c", "Peer", "198.51.100.1:1"},
	} {
		target := []string{"/api/items/7.json", "/api/items/a%40b.example", "/api/items/", strings.Repeat("/a", 20)}[i]
		r := newRequest(http.MethodGet, target, headers...)
		assert.InDelta(t, allocations(bare, r), allocations(s.server, r), 0, headers)
	}
}

func FuzzAnExemptRequestHasNoOddPath(f *testing.F) {
	for _, seed := range []string{"/metrics", "/a/../metrics", "//metrics/", "/%6detrics", "/a%2f/\"", "*"} {
		f.Add(seed)
	}
	limits := mustLoad(oneLimit("0/hour") + "routes: {/metrics: exempt, /a/: api, '/b/{x}/{$}': api}")
	server := limits.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	f.Fuzz(func(t *testing.T, target string) {
		r, w := newRequest(http.MethodGet, "/"), httptest.NewRecorder()
		var err error
		if r.URL, err = url.ParseRequestURI(target); err != nil {
			return
		}
		server.ServeHTTP(w, r)
		assert.Equal(t, r.URL.Path == "/metrics" && r.URL.RawPath == "", w.Code == http.StatusOK)
	})
}
