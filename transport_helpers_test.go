package ratelimit_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

type clientBase func(*http.Request) (*http.Response, error)

func (f clientBase) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// clientBody counts how often it is closed.
type clientBody struct {
	io.Reader
	closed atomic.Int32
}

func newClientBody(text string) *clientBody { return &clientBody{Reader: strings.NewReader(text)} }

func (b *clientBody) Close() error {
	b.closed.Add(1)
	return nil
}

// clientReply is a scripted answer. Its headers are "Name: value".
type clientReply struct {
	status  int
	headers []string
	latency time.Duration
	body    io.ReadCloser
	err     error
}

func clientOK(headers ...string) clientReply { return clientReply{status: 200, headers: headers} }

func client429(headers ...string) clientReply { return clientReply{status: 429, headers: headers} }

func clientLeft(remaining, reset string) clientReply {
	return clientOK("RateLimit-Remaining: "+remaining, "RateLimit-Reset: "+reset)
}

func (r clientReply) after(latency time.Duration) clientReply {
	r.latency = latency
	return r
}

func (r clientReply) header() http.Header {
	h := http.Header{}
	for _, line := range r.headers {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

// clientRig is a Transport in simulated time, and a server that follows a script and then repeats
// its last reply. The jitter is 0 until a test sets it.
type clientRig struct {
	*ratelimit.Transport
	t       *testing.T
	start   time.Time
	callers sync.WaitGroup

	mu       sync.Mutex
	script   []clientReply
	sentAt   []float64 // seconds
	received []string  // request bodies
	paths    []string
	bodies   []*clientBody
	waits    []ratelimit.Wait
}

// withClientRig runs test, and checks that every response body was closed once.
func withClientRig(t *testing.T, script []clientReply, test func(*testing.T, *clientRig)) {
	synctest.Test(t, func(t *testing.T) {
		g := &clientRig{t: t, start: time.Now(), script: script}
		g.Transport = &ratelimit.Transport{Base: clientBase(g.serve), Backoff: backoffDrawing(0)}
		g.OnWait = func(_ context.Context, w ratelimit.Wait) {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.waits = append(g.waits, w)
		}
		test(t, g)
		g.callers.Wait()
		for i, body := range g.bodies {
			assert.EqualValues(t, 1, body.closed.Load(), "closes of response %d", i)
		}
	})
}

func (g *clientRig) elapsed() float64 { return time.Since(g.start).Seconds() }

func (g *clientRig) serve(req *http.Request) (*http.Response, error) {
	g.mu.Lock()
	reply := g.script[min(len(g.sentAt), len(g.script)-1)]
	g.sentAt, g.paths = append(g.sentAt, g.elapsed()), append(g.paths, req.URL.Path)
	if req.Body != nil {
		text, _ := io.ReadAll(req.Body)
		_ = req.Body.Close()
		g.received = append(g.received, string(text))
	}
	if reply.body == nil && reply.err == nil {
		body := newClientBody(http.StatusText(reply.status))
		reply.body, g.bodies = body, append(g.bodies, body)
	}
	g.mu.Unlock()
	if time.Sleep(reply.latency); reply.err != nil {
		return nil, reply.err
	}
	return &http.Response{StatusCode: reply.status, Header: reply.header(), Body: reply.body}, nil
}

func clientRequest(ctx context.Context, method, url string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	req.Header = clientOK(headers...).header()
	return req
}

func clientGet(ctx context.Context, headers ...string) *http.Request {
	return clientRequest(ctx, http.MethodGet, "http://api.test/", nil, headers...)
}

// clientPost returns a request that is never sent twice.
func clientPost(ctx context.Context, headers ...string) *http.Request {
	return clientRequest(ctx, http.MethodPost, "http://api.test/", nil, headers...)
}

// clientFetch returns the status and the whole body.
func clientFetch(transport http.RoundTripper, req *http.Request) (int, string, error) {
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

// do sends req and returns the status, whose text the body must hold.
func (g *clientRig) do(req *http.Request) int {
	status, body, err := clientFetch(g, req)
	assert.NoError(g.t, err)
	assert.Equal(g.t, http.StatusText(status), body)
	return status
}

func (g *clientRig) get(headers ...string) int { return g.do(clientGet(g.t.Context(), headers...)) }

func (g *clientRig) fail(req *http.Request) error {
	_, _, err := clientFetch(g, req)
	require.Error(g.t, err)
	return err
}

// begin sends req in the background, and returns once it has to wait.
func (g *clientRig) begin(req *http.Request) {
	g.callers.Go(func() { g.do(req) })
	synctest.Wait()
}

func (g *clientRig) beginMany(n int) {
	for range n {
		g.begin(clientGet(g.t.Context()))
	}
}

func (g *clientRig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(g.t.Context(), d)
	g.t.Cleanup(cancel)
	return ctx
}

// wantSent waits for all callers, and checks when each attempt was sent.
func (g *clientRig) wantSent(seconds ...float64) {
	g.t.Helper()
	g.callers.Wait()
	require.Len(g.t, g.sentAt, len(seconds), "sent at %v", g.sentAt)
	assert.InDeltaSlice(g.t, seconds, g.sentAt, 1e-6, "sent at %v", g.sentAt)
}

func clientWait(reason string, d time.Duration, attempt int) ratelimit.Wait {
	return ratelimit.Wait{Host: "api.test", Reason: reason, Duration: d, Attempt: attempt}
}
