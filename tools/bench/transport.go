package main

// This file times what a Transport adds to a round trip.

import (
	"fmt"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/ratelimit/ratelimit"
)

func init() { register(60, "Transport", transportTable) }

// cannedServer is a transport that costs nothing: it returns one response again and again.
type cannedServer struct{ resp *http.Response }

func (s cannedServer) RoundTrip(*http.Request) (*http.Response, error) { return s.resp, nil }

// answering returns a server whose response has the usual headers, and these names and values.
func answering(headers ...string) cannedServer {
	h := http.Header{}
	usual := []string{
		"Date", "Fri, 15 Jan 2027 08:00:00 GMT", "Content-Type", "application/json", "Content-Length", "0",
		"Cache-Control", "private", "Etag", `"1"`, "Server", "api", "Vary", "Accept", "X-Request-Id", "1",
	}
	for pairs := slices.Concat(usual, headers); len(pairs) > 0; pairs = pairs[2:] {
		h.Set(pairs[0], pairs[1])
	}
	return cannedServer{&http.Response{StatusCode: http.StatusOK, Header: h, Body: http.NoBody}}
}

// floorTransport does only what pacing cannot avoid: it reads the clock before and after, hashes
// the credential, and has a structured RateLimit field parsed.
type floorTransport struct {
	base http.RoundTripper
	seed maphash.Seed
}

func (f floorTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	_, _ = time.Now(), maphash.String(f.seed, req.Header["Authorization"][0])
	resp, err := f.base.RoundTrip(req)
	_ = time.Now()
	if field := resp.Header["Ratelimit"]; len(field) > 0 && field[0][0] == '"' {
		must(httpsfv.UnmarshalList(field))
	} else if len(field) > 0 {
		must(httpsfv.UnmarshalDictionary(field))
	}
	return resp, err
}

// newRetryable returns go-retryablehttp with its default retries.
func newRetryable(base http.RoundTripper) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient, client.Logger = &http.Client{Transport: base}, nil
	return &retryablehttp.RoundTripper{Client: client}
}

// roundTrips races the transports on requests that carry each of tokens in turn.
// go-retryablehttp is there for scale and not as a peer: it reads no quota and paces nothing.
func (r row) roundTrips(base http.RoundTripper, tokens []string, limiter ratelimit.Limiter) {
	over := func(name string, transport http.RoundTripper) contender {
		return contender{name, false, func() func(int) func() {
			return func(worker int) func() {
				req := must(http.NewRequest(http.MethodGet, "https://api.example.com/v1/items", nil))
				credential := []string{""}
				req.Header["Authorization"] = credential
				return cycle(tokens, worker, func(token string) {
					credential[0] = token
					check(must(transport.RoundTrip(req)).Body.Close()) //nolint:bodyclose // closed through must
				})
			}
		}}
	}
	r.race(
		over("bare", base),
		over("floor", floorTransport{base, maphash.MakeSeed()}),
		over("ours", &ratelimit.Transport{Base: base, Limiter: limiter}),
		over("retryablehttp", newRetryable(base)),
	)
}

// listOf returns a header with n items, made by putting each one's number into format.
func listOf(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ", ")
}

func bearerTokens(n, bytes int) []string {
	return texts(n, func(i int) string { return fmt.Sprintf("Bearer %0*d", bytes, i) })
}

func transportTable() {
	three := answering("RateLimit-Limit", "5000", "RateLimit-Remaining", "4321", "RateLimit-Reset", "60")
	lists := func(n int) cannedServer {
		return answering("RateLimit-Remaining", listOf(n, "43%d"), "RateLimit-Reset", listOf(n, "6%d"))
	}
	ietf := func(n int) cannedServer {
		return answering("RateLimit", listOf(n, `"p%d";r=4321;a=4321;t=60;w=60`),
			"RateLimit-Policy", listOf(n, `"p%d";q=5000;w=60`))
	}
	one := bearerTokens(1, 40)
	for _, dialect := range []struct {
		name   string
		server cannedServer
	}{
		{"no limit headers", answering()},
		{"three headers", three},
		{"lists of 10", lists(10)},
		{"lists of 100", lists(100)},
		{"legacy, Unix time", answering("X-RateLimit-Remaining", "4321", "X-RateLimit-Reset", "1800000060")},
		{"draft 7", answering("RateLimit", "limit=5000, remaining=4321, reset=60")},
		{"IETF, 1 policy", ietf(1)},
		{"IETF, 10 policies", ietf(10)},
		{"IETF, 100 policies", ietf(100)},
		{"Discord", answering("X-RateLimit-Remaining", "43", "X-RateLimit-Reset", "1800000064.570",
			"X-RateLimit-Reset-After", "64.57")},
		{"GitHub", answering("X-RateLimit-Limit", "5000", "X-RateLimit-Remaining", "4321",
			"X-RateLimit-Reset", "1800000060", "X-RateLimit-Resource", "core")},
		{"OpenAI", answering("X-RateLimit-Remaining-Requests", "59", "X-RateLimit-Reset-Requests", "1s",
			"X-RateLimit-Remaining-Tokens", "149984", "X-RateLimit-Reset-Tokens", "6m0s")},
		{"Anthropic", answering(
			"Anthropic-RateLimit-Requests-Remaining", "59",
			"Anthropic-RateLimit-Requests-Reset", "2027-01-15T08:00:01Z",
			"Anthropic-RateLimit-Tokens-Remaining", "9000",
			"Anthropic-RateLimit-Tokens-Reset", "2027-01-15T08:00:09Z")},
	} {
		row{name: dialect.name}.roundTrips(dialect.server, one, nil)
	}
	for _, bytes := range []int{1000, 10_000} {
		row{name: fmt.Sprintf("a credential of %sB", count(bytes))}.roundTrips(three, bearerTokens(1, bytes), nil)
	}
	for _, n := range []int{10_000, 100_000, 1_000_000} { // the table holds only the first
		if r := (row{name: count(n) + " credentials"}); r.wanted() {
			r.roundTrips(three, bearerTokens(n, 40), nil)
		}
	}
	row{"32 goroutines on 2 cores", 32, 2}.roundTrips(three, one, nil)
	row{name: "with a Limiter"}.roundTrips(answering(), one, must(ratelimit.NewTokenBucket(1e12, time.Hour)))
}
