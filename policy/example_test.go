package policy_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing/fstest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/ratelimittest"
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

func ExampleCustomer() {
	ctx, signedUp := context.Background(), time.Date(2026, 1, 31, 10, 0, 0, 0, time.UTC)
	config := policy.Config{
		FS:     fstest.MapFS{"policy.yaml": {Data: []byte("{version: 1, limits: {calls: 100/month}, plans: {paid: {}}, default: calls}")}},
		Caller: func(*http.Request) (string, error) { return "customer-7", nil },
		Clock:  ratelimittest.NewClock(time.Date(2027, 2, 10, 0, 0, 0, 0, time.UTC)),
	}
	config.Customer = func(context.Context, string) (policy.Customer, error) {
		// Read these from your database, by the caller.
		return policy.Customer{Plan: "paid", Quotas: map[string]int64{"calls": 5000}, Anchor: signedUp}, nil
	}
	limits, err := policy.Load("policy.yaml", config)
	if err != nil {
		log.Fatal(err)
	}
	try(limits)

	view, err := limits.Lookup(ctx, policy.Client{Caller: "customer-7"})
	if err != nil {
		log.Fatal(err)
	}
	usage, err := view.Usage(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range usage {
		fmt.Println(u.Name, u.Used, "of", u.Limit, "until", u.End)
	}
	// Output:
	// 404 ""
	// calls 1 of 5000 until 2027-02-28 10:00:00 +0000 UTC
}

// try sends a request from 192.0.2.1 with the account name root, and prints its status and Retry-After.
func try(limits *policy.Policy) {
	w := httptest.NewRecorder()
	limits.Middleware(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login?account=root", nil))
	fmt.Printf("%d %q\n", w.Code, w.Header().Get("Retry-After"))
}

func ExampleView_LiftBan() {
	const text = "{version: 1, limits: {login: {rate: 1/minute, key: [account, address], ban: 1d}}, default: login}"
	ctx, clock := context.Background(), ratelimittest.NewClock(time.Date(2027, 2, 10, 0, 0, 0, 0, time.UTC))
	limits, err := policy.Load("policy.yaml", policy.Config{
		FS:    fstest.MapFS{"policy.yaml": {Data: []byte(text)}},
		Keys:  map[string]ratelimit.KeyFunc{"account": func(r *http.Request) (string, error) { return r.FormValue("account"), nil }},
		Clock: clock,
	})
	if err != nil {
		log.Fatal(err)
	}
	try(limits)
	try(limits)
	clock.Advance(time.Minute)

	view, err := limits.Lookup(ctx, policy.Client{
		Address: netip.MustParseAddr("192.0.2.1"),
		Keys:    map[string]string{"account": "root"},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := view.LiftBan(ctx, "login"); err != nil {
		log.Fatal(err)
	}
	try(limits)
	// Output:
	// 404 ""
	// 429 "86400"
	// 404 ""
}

func Example_deny() {
	const text = `
version: 1
limits: {api: 60/minute}
default: api
exceptions:
  - {addresses: 192.0.2.0/24, deny: true, until: 2027-03-01}
`
	clock := ratelimittest.NewClock(time.Date(2027, 2, 28, 23, 0, 0, 0, time.UTC))
	limits, err := policy.Load("policy.yaml", policy.Config{FS: fstest.MapFS{"policy.yaml": {Data: []byte(text)}}, Clock: clock})
	if err != nil {
		log.Fatal(err)
	}
	try(limits)
	clock.Advance(time.Hour)
	try(limits)
	// Output:
	// 403 ""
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
