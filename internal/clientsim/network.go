package clientsim

// This file carries requests to the server and back, and keeps the score.

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"time"
)

// Path is where the latency is spent. The network also takes 1 to 10 ms each way.
type Path string

// The paths.
const (
	// Even spends it in the handler, so refusals come back at once.
	Even Path = "even"
	// Jittered spends from a half to one and a half of it there, so answers overtake each other.
	Jittered Path = "jittered"
	// Streamed spends a tenth of it before the headers, and the rest on the body.
	Streamed Path = "streamed"
	// Distant spends it on the way back, so refusals are as slow as other answers.
	Distant Path = "distant"
)

// onSendKey is the context key of a function that the network calls, under its lock, for each attempt.
type onSendKey struct{}

type network struct {
	Scenario
	server      http.Handler
	from, until time.Time

	mu                        sync.Mutex
	random                    *rand.Rand
	isInformed                bool
	informed, refused, served int
}

func (n *network) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *network) sleepBetween(least, most time.Duration) {
	var d time.Duration
	n.locked(func() { d = least + time.Duration(n.random.Int64N(int64(most-least)+1)) })
	time.Sleep(d)
}

func (n *network) serve(http.ResponseWriter, *http.Request) {
	if now := time.Now(); !now.Before(n.from) && now.Before(n.until) {
		n.locked(func() { n.served++ })
	}
	switch n.Path {
	case Even:
		time.Sleep(n.Latency)
	case Jittered:
		n.sleepBetween(n.Latency/2, n.Latency*3/2)
	case Streamed:
		time.Sleep(n.Latency / 10)
	}
}

// arrive has the server answer a request.
func (n *network) arrive() *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	n.server.ServeHTTP(w, &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/"}, RemoteAddr: "192.0.2.1:1000"})
	return w
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	var isInformed bool
	n.locked(func() {
		isInformed = n.isInformed
		req.Context().Value(onSendKey{}).(func())()
	})
	n.sleepBetween(time.Millisecond, 10*time.Millisecond)
	w := n.arrive()
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	resp := &http.Response{StatusCode: w.Code, Header: w.Header(), Body: http.NoBody, Request: req}
	isRefused := w.Code == http.StatusTooManyRequests
	if n.Path == Streamed && !isRefused {
		resp.Body = stream{http.NoBody, n.Latency * 9 / 10}
	}
	if n.Path == Distant {
		time.Sleep(n.Latency)
	}
	n.sleepBetween(time.Millisecond, 10*time.Millisecond)
	n.locked(func() {
		n.isInformed = n.isInformed || !isRefused
		if isInformed {
			n.informed++
		}
		if isInformed && isRefused {
			n.refused++
		}
	})
	return resp, nil
}

// stream is a body that takes a while to finish. Close stands for reading it.
type stream struct {
	io.Reader
	length time.Duration
}

func (s stream) Close() error {
	time.Sleep(s.length)
	return nil
}
