package policy

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// One request must never decide the rules of another that ServeMux would tell apart from it.
func TestRememberedRulesAreThoseOfAFreshMatch(t *testing.T) {
	for _, depth := range []int{1, 3, 4, 9, 10, 11} {
		compareWithFreshMatches(t, "GET "+strings.Repeat("/x", depth)+"/y")
	}
}

func compareWithFreshMatches(t *testing.T, deepest string) {
	p, err := Load("p", Config{FS: fstest.MapFS{"p": {Data: []byte(`
version: 1
limits: {a: 1/s, b: 1/s, c: 1/s, d: 1/s, e: 1/s, f: 1/s, g: 1/s, h: 1/s}
default: a
routes:
  GET /x/: b
  GET /x/{id}/y/{$}: c
  POST /y/{$}: d
  /%2540: d
  /%7A%20/{rest...}: e
  /100%: f
  /y/r.txt: exempt
  h.example/y: g
  HEAD /x/y: exempt
  ` + deepest + ": h")}}})
	require.NoError(t, err)
	table, random := p.inForce.Load(), rand.New(rand.NewPCG(5, 6))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 3000 {
		target := pick("", "", "", strings.Repeat("/x", 9+random.IntN(2)), strings.Repeat("/x", 2+random.IntN(4)), "/y/7/7/7/7")
		for range 1 + random.IntN(3) {
			target += "/" + pick("x", "y", "z%20", "100%25", "", ".", "..", "%2e", "%78", "x%2Fy", "7", "%00",
				"GET", "%40", "a%40b", "7.json", "y.json", "y%2Ejson", "y.a.b.c", "y.a.b.c.d", ".a", "r.txt", "r.txt.gz",
				"%40.a", "7%2Ea")
		}
		r := httptest.NewRequest(pick("GET", "GET", "HEAD", "POST", "CONNECT", "ODD"), target, nil)
		r.Host = pick("h.example", "h.example:1", "h.example:1:2", "H.example", "other")
		want, err := rulesOf(chargesOf(table.router.matchAll(r)), &terms{})
		require.NoError(t, err)
		got := table.choose(r)
		require.Len(t, got, len(want), "%s %s%s", r.Method, r.Host, target)
		for i := range want {
			require.Same(t, want[i].Limiter, got[i].Limiter, "%s %s%s", r.Method, r.Host, target)
		}
	}
}

func TestChoosingRememberedRulesAllocatesNothing(t *testing.T) {
	const text = "{version: 1, limits: {a: 1/s}, default: a, routes: {'/items/{id}': a, /login: a}}"
	p, err := Load("p", Config{FS: fstest.MapFS{"p": {Data: []byte(text)}}})
	require.NoError(t, err)
	for _, target := range []string{"/items/7", "/login.json", strings.Repeat("/x", 30), strings.Repeat("/x", 30) + "/"} {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		require.Zero(t, testing.AllocsPerRun(5, func() { p.inForce.Load().choose(r) }), target)
	}
}
