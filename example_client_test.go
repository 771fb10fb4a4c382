package ratelimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

var emptyAPI = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// newBusyAPI returns a server that refuses its first request.
func newBusyAPI(retryAfter string) *httptest.Server {
	var requests atomic.Int32
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
}

func printOutcome(resp *http.Response, err error) {
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
}

func ExampleTransport() {
	api := newBusyAPI("0.01")
	defer api.Close()

	client := &http.Client{Transport: &ratelimit.Transport{}}

	printOutcome(client.Get(api.URL)) //nolint:bodyclose // printOutcome does
	// Output: 200 OK
}

// The hook shows each wait. Here it also moves a fake clock, so that the test does not sleep.
func ExampleTransport_onWait() {
	clock := ratelimittest.NewClock(time.Unix(0, 0))
	limit, err := ratelimit.NewFixedWindow(2, time.Minute, ratelimit.WithClock(clock))
	if err != nil {
		log.Fatal(err)
	}
	api := httptest.NewServer(ratelimit.Middleware(limit)(emptyAPI))
	defer api.Close()

	client := &http.Client{Transport: &ratelimit.Transport{
		Clock: clock,
		OnWait: func(_ context.Context, w ratelimit.Wait) {
			fmt.Println("waiting", w.Duration, "for the", w.Reason)
			clock.Advance(w.Duration + time.Second) // jitter adds up to a second
		},
	}}

	for range 3 {
		printOutcome(client.Get(api.URL)) //nolint:bodyclose // printOutcome does
	}
	// Output:
	// 200 OK
	// 200 OK
	// waiting 1m0s for the quota
	// 200 OK
}

// A search that uses POST is safe to repeat, and has a limit of its own.
func ExampleTransport_search() {
	api := newBusyAPI("0.01")
	defer api.Close()

	isSearch := func(r *http.Request) bool { return r.URL.Path == "/search" }
	client := &http.Client{Transport: &ratelimit.Transport{
		CanRepeat: isSearch,
		Group: func(r *http.Request) string {
			return fmt.Sprint(isSearch(r), r.Header.Get("Authorization"))
		},
	}}

	printOutcome(client.Post(api.URL+"/search", "text/plain", nil)) //nolint:bodyclose // printOutcome does
	// Output: 200 OK
}

// The API publishes its limit, and sends no headers.
func ExampleTransport_limiter() {
	budget, err := ratelimit.NewSlidingLog(2, time.Hour)
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &ratelimit.Transport{Limiter: budget}}

	api := httptest.NewServer(emptyAPI)
	defer api.Close()
	for range 3 {
		resp, err := client.Get(api.URL)
		if fmt.Println("sent:", err == nil); err == nil {
			resp.Body.Close()
		}
	}
	// Output:
	// sent: true
	// sent: true
	// sent: false
}

// The API allows 10,000 tokens a minute, and tells in each body how many it has used.
func ExampleTransport_tokens() {
	tokens, err := ratelimit.NewSlidingLog(10_000, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &ratelimit.Transport{
		Limiter: tokens,
		Cost:    func(r *http.Request) int64 { return max(r.ContentLength, 0)/4 + 1000 },
		ActualCost: func(resp *http.Response) (int64, error) {
			var answer struct{ Usage struct{ Total int64 } }
			answer.Usage.Total = -1 // If the field is missing, the estimate stands.
			err := json.NewDecoder(resp.Body).Decode(&answer)
			return answer.Usage.Total, err
		},
	}}

	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/chat" {
			fmt.Fprintln(w, `{"text": "Hello", "usage": {"total": 42}}`)
		} else {
			fmt.Fprintln(w, `{"text": "Hello"}`)
		}
	}))
	defer api.Close()
	for _, path := range []string{"/chat", "/no-usage"} {
		resp, err := client.Post(api.URL+path, "text/plain", strings.NewReader("Say hello."))
		if err != nil {
			fmt.Println(err)
			return
		}
		answer, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		left, _ := tokens.Take(context.Background(), resp.Request.URL.Host, 0)
		fmt.Printf("%s%d tokens left\n", answer, left.Remaining)
	}
	// Output:
	// {"text": "Hello", "usage": {"total": 42}}
	// 9958 tokens left
	// {"text": "Hello"}
	// 8956 tokens left
}

func ExampleReadQuota() {
	resp := &http.Response{StatusCode: http.StatusForbidden, Header: http.Header{}}
	resp.Header.Set("Date", "Tue, 20 Aug 2013 15:40:06 GMT")
	resp.Header.Set("X-RateLimit-Remaining", "0")
	resp.Header.Set("X-RateLimit-Reset", "1377013266")

	if quota := ratelimit.ReadQuota(resp, time.Now()); quota.Refused {
		fmt.Println(quota.Remaining, "left, retry in", quota.RetryAfter)
	}
	// Output: 0 left, retry in 1m0s
}

func ExampleBackoff() {
	backoff := ratelimit.Backoff{Base: time.Second, Cap: 5 * time.Second}
	backoff.Rand = func() float64 { return 0.5 } // leave it nil outside tests
	for attempt := range 5 {
		fmt.Println(backoff.Delay(attempt))
	}
	// Output:
	// 500ms
	// 1s
	// 2s
	// 2.5s
	// 2.5s
}
