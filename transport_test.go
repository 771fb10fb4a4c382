package ratelimit_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func TestTransportRetryTimes(t *testing.T) {
	const date = "Date: Sun, 06 Nov 1994 08:49:30 GMT"
	for name, c := range map[string]struct {
		reply clientReply
		sent  []float64
	}{
		"seconds":          {client429("Retry-After: 10"), []float64{0, 10.25}},
		"skewed date":      {client429(date, "Retry-After: Sun, 06 Nov 1994 08:49:37 GMT"), []float64{0, 7.175}},
		"reset":            {client429("RateLimit-Remaining: 0", "RateLimit-Reset: 100"), []float64{0, 100.5}},
		"the cap itself":   {client429("Retry-After: 120"), []float64{0, 120}},
		"no time":          {client429(), []float64{0, 0.25}},
		"zero":             {client429("Retry-After: 0"), []float64{0, 0.25}},
		"negative":         {client429("Retry-After: -5"), []float64{0, 0.25}},
		"words":            {client429("Retry-After: soon"), []float64{0, 0.25}},
		"503 with a time":  {clientReply{status: 503, headers: []string{"Retry-After: 2"}}, []float64{0, 2.05}},
		"403, empty quota": {clientReply{status: 403, headers: clientLeft("0", "2").headers}, []float64{0, 2.05}},
		"403 with a time":  {clientReply{status: 403, headers: []string{"Retry-After: 30", "X-RateLimit-Remaining: 9"}}, []float64{0, 30.5}},
		"403":              {clientReply{status: 403, headers: clientLeft("1", "2").headers}, []float64{0}},
		"503":              {clientReply{status: 503}, []float64{0}},
		"500":              {clientReply{status: 500, headers: []string{"Retry-After: 2"}}, []float64{0}},
		"past the cap":     {client429("Retry-After: 121"), []float64{0}},
	} {
		t.Run(name, func(t *testing.T) {
			withClientRig(t, []clientReply{c.reply, clientOK()}, func(t *testing.T, g *clientRig) {
				g.Backoff = backoffDrawing(0.5)
				assert.Equal(t, len(c.sent) == 2, g.get() == http.StatusOK)
				g.wantSent(c.sent...)
			})
		})
	}
}

func TestTransportFindsARefusalInTheBodyOfA403(t *testing.T) {
	gitHub := []string{"X-RateLimit-Remaining: 14", "X-RateLimit-Resource: search"}
	for _, c := range []struct {
		headers []string
		body    string
		sent    []float64
	}{
		{gitHub, `{"message":"You have exceeded a secondary rate limit."}`, []float64{0, 60.5}},
		{nil, `{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}`, []float64{0, 0.25}},
		{gitHub, `{"message":"Must have admin rights."}`, []float64{0}},
		{nil, strings.Repeat("no entry ", 1000), []float64{0}},
	} {
		body := newClientBody(c.body)
		withClientRig(t, []clientReply{{status: 403, headers: c.headers, body: body}, clientOK()}, func(t *testing.T, g *clientRig) {
			g.Backoff = backoffDrawing(0.5)
			status, text, err := clientFetch(g, clientGet(t.Context()))
			require.NoError(t, err)
			g.wantSent(c.sent...)
			if status == http.StatusForbidden {
				assert.Equal(t, c.body, text)
			}
			assert.EqualValues(t, 1, body.closed.Load())
		})
	}
}

func TestTransportHandsOverA403WhoseBodyIsSlow(t *testing.T) {
	withClientRig(t, nil, func(t *testing.T, g *clientRig) {
		slow, server := io.Pipe()
		go func() {
			_, _ = io.WriteString(server, "no ")
			time.Sleep(time.Minute)
			_, _ = io.WriteString(server, "entry")
			_ = server.Close()
		}()
		g.script = []clientReply{{status: 403, body: slow}}
		resp, err := g.RoundTrip(clientGet(t.Context()))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.InDelta(t, 0.1, g.elapsed(), 0)
		text, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.Equal(t, "no entry", string(text))
	})
}

func TestReasonsAreTheReleasedStrings(t *testing.T) {
	reasons := []string{
		ratelimit.ReasonRetry, ratelimit.ReasonBackoff, ratelimit.ReasonPause, ratelimit.ReasonQuota, ratelimit.ReasonLimiter,
	}
	assert.Equal(t, "retry backoff pause quota limiter", strings.Join(reasons, " "))
}

func TestTransportReturnsTheLastRefusal(t *testing.T) {
	withClientRig(t, []clientReply{client429()}, func(t *testing.T, g *clientRig) {
		g.Backoff = backoffDrawing(0.5)
		assert.Equal(t, 429, g.get())
		g.wantSent(0, 0.25, 0.75, 1.75, 3.75)
		assert.InDelta(t, 3.75, g.elapsed(), 0)
		assert.Len(t, g.waits, 4)
		assert.Equal(t, clientWait("backoff", 2*time.Second, 5), g.waits[3])
	})
	withClientRig(t, []clientReply{client429()}, func(t *testing.T, g *clientRig) {
		g.Backoff, g.MaxAttempts, g.MaxWait = backoffDrawing(1), 4, 700*time.Millisecond
		assert.Equal(t, 429, g.get())
		g.wantSent(0, 0.5, 1.2, 1.9)
	})
}

func TestTransportDoesNotStartAHopelessWait(t *testing.T) {
	for _, wait := range []string{"3600", "9223372037"} {
		withClientRig(t, []clientReply{client429("Retry-After: " + wait)}, func(t *testing.T, g *clientRig) {
			g.MaxWait = 10 * time.Second
			assert.Equal(t, 429, g.get())
			g.wantSent(0)
			assert.Zero(t, g.elapsed())
		})
	}
	withClientRig(t, []clientReply{client429("Retry-After: 5")}, func(t *testing.T, g *clientRig) {
		assert.Equal(t, 429, g.do(clientGet(g.within(5*time.Second))))
		assert.Zero(t, g.elapsed())
	})
}

func TestTransportKeepsItsJitterInsideTheDeadline(t *testing.T) {
	script := []clientReply{client429("Retry-After: 60"), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.Backoff = backoffDrawing(1)
		assert.Equal(t, 200, g.do(clientGet(g.within(60200*time.Millisecond))))
		g.wantSent(0, 60.1)
	})
}

func TestTransportReturnsTheRefusalIfTheWaitGrowsPastTheDeadline(t *testing.T) {
	script := []clientReply{client429("Retry-After: 60").after(time.Second), client429("Retry-After: 2")}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.begin(clientPost(t.Context()))
		assert.Equal(t, 429, g.do(clientGet(g.within(10*time.Second))))
		g.wantSent(0, 0)
		assert.InDelta(t, 2, g.elapsed(), 0)
	})
}

func TestTransportRepeatsOnlyWhatIsSafe(t *testing.T) {
	for _, c := range []struct {
		method, header string
		attempts       int
	}{
		{"GET", "", 2}, {"HEAD", "", 2}, {"OPTIONS", "", 2}, {"TRACE", "", 2}, {"PUT", "", 2}, {"DELETE", "", 2},
		{"POST", "", 1}, {"PATCH", "", 1}, {"CONNECT", "", 1},
		{"POST", "Idempotency-Key: 1", 2}, {"PATCH", "X-Idempotency-Key: 1", 2}, {"POST", "Allowed: yes", 2},
	} {
		withClientRig(t, []clientReply{client429(), clientOK()}, func(t *testing.T, g *clientRig) {
			g.CanRepeat = func(r *http.Request) bool { return r.Header.Get("Allowed") != "" }
			g.do(clientRequest(t.Context(), c.method, "http://api.test/", nil, c.header))
			assert.Len(t, g.sentAt, c.attempts, "%+v", c)
		})
	}
}

func TestTransportReplaysABodyOrSendsItOnce(t *testing.T) {
	script := []clientReply{client429("Retry-After: 1"), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		req := clientRequest(t.Context(), http.MethodPut, "http://api.test/", strings.NewReader("data"))
		body := newClientBody("data")
		req.Body = body
		assert.Equal(t, 200, g.do(req))
		assert.Equal(t, []string{"data", "data"}, g.received)
		assert.Same(t, body, req.Body)
		assert.Empty(t, req.Header)
		assert.EqualValues(t, 1, body.closed.Load())
	})
	broken := func() (io.ReadCloser, error) { return nil, errors.New("gone") }
	for _, getBody := range []func() (io.ReadCloser, error){nil, broken} {
		withClientRig(t, script, func(t *testing.T, g *clientRig) {
			req := clientRequest(t.Context(), http.MethodPut, "http://api.test/", newClientBody("data"))
			req.GetBody = getBody
			assert.Equal(t, 429, g.do(req))
			assert.Equal(t, []string{"data"}, g.received)
		})
	}
}

func TestTransportCancelledDuringARetryWait(t *testing.T) {
	withClientRig(t, []clientReply{client429("Retry-After: 5")}, func(t *testing.T, g *clientRig) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		req, replay := clientRequest(ctx, http.MethodPut, "http://api.test/", newClientBody("a")), newClientBody("a")
		req.GetBody = func() (io.ReadCloser, error) { return replay, nil }
		assert.ErrorIs(t, g.fail(req), context.Canceled)
		assert.InDelta(t, 1, g.elapsed(), 0)
		assert.EqualValues(t, 1, replay.closed.Load())
		time.Sleep(time.Minute)
		g.wantSent(0)
	})
}

func TestTransportClosesAStalledRefusal(t *testing.T) {
	withClientRig(t, nil, func(t *testing.T, g *clientRig) {
		stalled, server := io.Pipe()
		go func() { _, _ = server.Write([]byte("x")) }()
		g.script = []clientReply{{status: 429, headers: []string{"Retry-After: 1"}, body: stalled}, clientOK()}
		assert.Equal(t, 200, g.get())
		g.wantSent(0, 1)
		_, err := server.Write([]byte("x"))
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}

// clientEndless counts the bytes that are read from it.
type clientEndless struct{ atomic.Int64 }

func (e *clientEndless) Read(p []byte) (int, error) {
	e.Add(int64(len(p)))
	return len(p), nil
}

func TestTransportReadsLittleOfAnEndlessRefusal(t *testing.T) {
	var endless clientEndless
	body := &clientBody{Reader: &endless}
	withClientRig(t, []clientReply{{status: 429, body: body}, clientOK()}, func(t *testing.T, g *clientRig) {
		assert.Equal(t, 200, g.get())
		assert.LessOrEqual(t, endless.Load(), int64(64<<10))
		assert.EqualValues(t, 1, body.closed.Load())
	})
}

func TestTransportMarksARefusalThatItCutShort(t *testing.T) {
	body := io.NopCloser(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(net.ErrClosed)))
	withClientRig(t, []clientReply{{status: 429, body: body}}, func(t *testing.T, g *clientRig) {
		g.Limiter = clientLimiter(t)(ratelimit.NewTokenBucket(1, time.Hour))
		status, text, err := clientFetch(g, clientGet(t.Context()))
		assert.Equal(t, 429, status)
		assert.Equal(t, "start", text)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestTransportDoesNotRetryErrors(t *testing.T) {
	withClientRig(t, []clientReply{client429(), {err: net.ErrClosed}}, func(t *testing.T, g *clientRig) {
		assert.ErrorIs(t, g.fail(clientGet(t.Context())), net.ErrClosed)
		g.wantSent(0, 0)
	})
}

func TestTransportRejectsBadSettings(t *testing.T) {
	banning := clientLimiter(t)(ratelimit.NewTokenBucket(1, time.Second, ratelimit.WithBan(time.Hour)))
	unused := clientBase(func(*http.Request) (*http.Response, error) { return nil, errors.New("sent") })
	for want, transport := range map[string]*ratelimit.Transport{
		"MaxAttempts -1": {Base: unused, MaxAttempts: -1},
		"MaxWait -1s":    {Base: unused, MaxWait: -time.Second},
		"need a Limiter": {Base: unused, Cost: func(*http.Request) int64 { return 1 }},
		"bans":           {Base: unused, Limiter: banning},
	} {
		body := newClientBody("")
		_, _, err := clientFetch(transport, clientRequest(t.Context(), http.MethodPut, "http://api.test/", body))
		assert.ErrorContains(t, err, want)
		assert.EqualValues(t, 1, body.closed.Load())
	}
	_, _, err := clientFetch(&ratelimit.Transport{Base: unused}, &http.Request{})
	assert.ErrorContains(t, err, "no URL")
}

func TestTransportOnTheFakeClock(t *testing.T) {
	script := []clientReply{client429("Retry-After: 30"), clientLeft("0", "60"), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		clock := ratelimittest.NewClock(time.Unix(0, 0))
		g.Clock = clock
		for sent, wait := range []time.Duration{30 * time.Second, time.Minute} {
			g.beginMany(1)
			clock.Advance(wait - 1)
			synctest.Wait()
			assert.Len(t, g.sentAt, sent+1)
			clock.Advance(1)
			g.callers.Wait()
		}
		g.wantSent(0, 0, 0)
	})
}

func TestTransportReusesAndClosesConnections(t *testing.T) {
	var requests, connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1)%3 != 0 {
			w.Header().Set("Retry-After-Ms", "1")
			http.Error(w, strings.Repeat("slow down ", 1000), http.StatusTooManyRequests)
		}
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()

	client := &http.Client{Transport: &ratelimit.Transport{}}
	for round := range 2 {
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, http.StatusOK, resp.StatusCode)
		assert.EqualValues(t, round+1, connections.Load())
		client.CloseIdleConnections()
	}
}

func TestTransportAllocatesNothingUnthrottled(t *testing.T) {
	for _, reply := range []clientReply{clientOK(), clientLeft("99", "60")} {
		resp := &http.Response{StatusCode: http.StatusOK, Header: reply.header(), Body: http.NoBody}
		base := clientBase(func(*http.Request) (*http.Response, error) { return resp, nil })
		transport := &ratelimit.Transport{Base: base}
		req := clientGet(t.Context(), "Authorization: Bearer secret", "Api-Key: secret", "Traceparent: 1")
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			_, _ = transport.RoundTrip(req) //nolint:bodyclose // it has none
		}), reply.headers)
		tokens := []*http.Request{clientGet(t.Context(), "Cookie: a=1; b=1"), clientGet(t.Context(), "Cookie: a=1; b=2")}
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			for _, req := range tokens {
				_, _ = transport.RoundTrip(req) //nolint:bodyclose // it has none
			}
		}), reply.headers)
	}
}
