package policy_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing/fstest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

const searchPolicy = `
version: 1
limits:
  api: 60/minute
plans:
  paid: {api: 600/minute}
default: api
routes:
  GET /search: {limit: api, cost: 5}
`

func mustLoad(text string) *policy.Policy {
	files := fstest.MapFS{"policy.yaml": {Data: []byte(text)}}
	limits, err := policy.Load("policy.yaml", policy.Config{FS: files})
	if err != nil {
		log.Fatal(err)
	}
	return limits
}

func Example() {
	plans := map[string]string{"known-key": "paid"}
	limits, err := policy.Load("policy.yaml", policy.Config{
		FS: fstest.MapFS{"policy.yaml": {Data: []byte(searchPolicy)}},
		Caller: func(r *http.Request) (string, error) {
			if key := r.Header.Get("X-API-Key"); plans[key] != "" {
				return key, nil
			}
			return "", nil
		},
		Plan: func(r *http.Request) string { return plans[r.Header.Get("X-API-Key")] },
	})
	if err != nil {
		log.Fatal(err)
	}
	server := limits.Middleware(http.NotFoundHandler())

	for _, key := range []string{"known-key", "invented-key"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/search", nil)
		r.Header.Set("X-API-Key", key)
		server.ServeHTTP(w, r)
		fmt.Println(key, w.Header().Get("RateLimit-Remaining"), "of", w.Header().Get("RateLimit-Limit"))
	}
	// Output:
	// known-key 595 of 600
	// invented-key 55 of 60
}

func ExamplePolicy_Reload() {
	file := &fstest.MapFile{Data: []byte(searchPolicy)}
	limits, err := policy.Load("policy.yaml", policy.Config{FS: fstest.MapFS{"policy.yaml": file}})
	if err != nil {
		log.Fatal(err)
	}
	file.Data = []byte("version: 1\nlimits: {api: 90/minute}\ndefault: apj")
	fmt.Println(limits.Reload())
	file.Data = []byte("version: 1\nlimits: {api: 90/minute}\ndefault: api")
	fmt.Println(limits.Reload())
	// Output:
	// policy: policy.yaml:3: expected a name from the limits section, found "apj"
	// <nil>
}

func ExamplePolicy_Limiter() {
	ctx := context.Background()
	limits := mustLoad("{version: 1, limits: {login: {rate: 1/hour, key: address, ban: 1d}}, default: login}")
	try := func() {
		w := httptest.NewRecorder()
		limits.Middleware(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		fmt.Printf("%d %q\n", w.Code, w.Header().Get("Retry-After"))
	}
	try()
	try()

	login, _ := limits.Limiter("login", "")
	err := login.Reset(ctx, ratelimit.ClientIP{}.Key(netip.MustParseAddr("192.0.2.1")))
	fmt.Println(err)
	try()
	// Output:
	// 404 ""
	// 429 "86400"
	// <nil>
	// 404 ""
}

func ExamplePolicy_Markdown() {
	fmt.Print(mustLoad(searchPolicy).Markdown())
	// Output:
	// | Endpoint | `default` | `paid` |
	// |---|---|---|
	// | `GET /search` | `api`: 60 per minute, costs 5 | `api`: 600 per minute, costs 5 |
	// | Any other | `api`: 60 per minute | `api`: 600 per minute |
}

func ExamplePolicy_JSON() {
	fmt.Print(mustLoad("{version: 1, limits: {api: 60/minute}, default: api}").JSON())
	// Output:
	// {
	//   "plans": [
	//     "default"
	//   ],
	//   "endpoints": [
	//     {
	//       "route": "*",
	//       "plans": {
	//         "default": [
	//           {
	//             "name": "api",
	//             "description": "60 per minute",
	//             "algorithm": "token_bucket",
	//             "quota": 60,
	//             "window_seconds": 60,
	//             "cost": 1
	//           }
	//         ]
	//       }
	//     }
	//   ]
	// }
}
