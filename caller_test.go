package ratelimit_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// liveServer is a real server that reports when its handler chain has returned.
type liveServer struct {
	*httptest.Server
	t        *testing.T
	returned chan struct{}
}

func serveLive(t *testing.T, writeTimeout time.Duration, h http.Handler) *liveServer {
	s := &liveServer{t: t, returned: make(chan struct{}, 100)}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { s.returned <- struct{}{} }()
		h.ServeHTTP(w, r)
	}))
	s.Config.WriteTimeout = writeTimeout
	s.Start()
	t.Cleanup(s.Close)
	return s
}

// write opens a connection and sends text.
func (s *liveServer) write(text string) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = io.WriteString(conn, text)
	require.NoError(s.t, err)
	return conn, bufio.NewReader(conn)
}

func (s *liveServer) awaitReturns(n int) {
	for range n {
		select {
		case <-s.returned:
		case <-time.After(20 * time.Second):
			require.FailNow(s.t, "a request is still waiting")
		}
	}
}

func readResponse(t *testing.T, r *bufio.Reader) (status int, body string) {
	resp, err := http.ReadResponse(r, nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(text)
}

func post(headers, body string) string {
	return "POST / HTTP/1.1\r\nHost: a\r\n" + headers + "\r\n\r\n" + body
}

func postSized(body string) string { return post(fmt.Sprint("Content-Length: ", len(body)), body) }

func postChunked(body string) string {
	return post("Transfer-Encoding: chunked", fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(body), body))
}

var echoHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
	_, _ = w.Write(body)
})

// blocked returns a queued limit that is in use until release is called.
func blocked(t *testing.T, maxWait time.Duration) (limit wrapper, release func()) {
	l := must(ratelimit.NewInFlight(1))
	held := must(ratelimit.Reserve(t.Context(), l, "all", 1))
	return enforcingOne(forAll(must(ratelimit.NewQueue(l, maxWait, 10)), 0)), func() {
		time.Sleep(50 * time.Millisecond) // The server needs the time to start waiting.
		require.NoError(t, held.Settle(t.Context(), 0))
	}
}

func TestAWaitEndsWhenTheClientHangsUp(t *testing.T) {
	for name, rule := range map[string]func() ratelimit.Rule{
		"queue": func() ratelimit.Rule {
			l := must(ratelimit.NewTokenBucket(1, time.Minute))
			must(l.Take(t.Context(), "all", 1))
			return forAll(must(ratelimit.NewQueue(l, time.Hour, 10)), 0)
		},
		"leaky bucket": func() ratelimit.Rule {
			l := must(ratelimit.NewLeakyBucket(1, time.Minute, ratelimit.WithBurst(10)))
			must(l.Take(t.Context(), "all", 1))
			return forAll(l, 0)
		},
		"refund": func() ratelimit.Rule {
			rule := limittest.FailuresOnly(forAll(must(ratelimit.NewSlidingLog(1, time.Hour)), 0))
			running := limittest.Begin(rule)
			t.Cleanup(func() { running.End(http.StatusOK) })
			return rule
		},
	} {
		t.Run(name, func(t *testing.T) {
			var reached atomic.Int64
			limit := enforcingOne(rule(), ratelimit.WithRefundWait(time.Hour, 10))
			s := serveLive(t, 0, limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) })))
			largest := strings.Repeat("x", 64<<10)
			requests := []string{
				postSized(""), postSized("small"), postChunked("small"), postSized(largest), postChunked(largest),
				post("Content-Length: 1000", "cut short"),
			}
			var conns []net.Conn
			for _, request := range requests {
				conn, _ := s.write(request)
				conns = append(conns, conn)
			}
			time.Sleep(50 * time.Millisecond)
			assert.Empty(t, s.returned)
			for _, conn := range conns {
				require.NoError(t, conn.Close())
			}
			s.awaitReturns(len(conns))
			assert.Zero(t, reached.Load())
		})
	}
}

func TestTheHandlerGetsAWaitersBodyUnchanged(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{1, 5000, 64 << 10, 64<<10 + 1, 100_000} {
		for _, encode := range []func(string) string{postSized, postChunked} {
			limit, release := blocked(t, time.Minute)
			body := make([]byte, size)
			_, _ = random.Read(body)
			request := encode(string(body))
			conn, replies := serveLive(t, 0, limit(echoHandler)).write(request[:len(request)-1])
			release()
			for _, text := range []string{request[len(request)-1:], request} { // The connection stays usable.
				_, err := io.WriteString(conn, text)
				require.NoError(t, err)
				_, echoed := readResponse(t, replies)
				require.Zero(t, strings.Compare(echoed, string(body)), "%d bytes", size)
			}
		}
	}
}

func TestTheHandlerGetsTheErrorOfAWaitersBody(t *testing.T) {
	limit, release := blocked(t, time.Minute)
	_, replies := serveLive(t, 0, limit(echoHandler)).write(post("Transfer-Encoding: chunked", "2\r\nok\r\nnot hex\r\n"))
	release()
	status, body := readResponse(t, replies)
	assert.Equal(t, http.StatusBadRequest, status)
	assert.Equal(t, "ok", body)
}

func TestAWaiterIsRefusedWithoutItsBody(t *testing.T) {
	for name, headers := range map[string]string{
		"no 100 is sent":             "Content-Length: 5\r\nExpect: 100-continue",
		"a slow body is not awaited": "Content-Length: 5",
	} {
		limit, _ := blocked(t, 50*time.Millisecond)
		_, replies := serveLive(t, 0, limit(echoHandler)).write(post(headers, ""))
		status, _ := readResponse(t, replies)
		assert.Equal(t, http.StatusTooManyRequests, status, name)
	}
}

func TestAWaitEndsBeforeTheWriteTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	status := func(t *testing.T, limit wrapper) int {
		_, replies := serveLive(t, timeout, limit(silentHandler)).write(postSized("body"))
		status, _ := readResponse(t, replies)
		return status
	}
	delayed := func(delay time.Duration) (wrapper, ratelimit.Limiter) {
		l := must(ratelimit.NewLeakyBucket(1, delay, ratelimit.WithBurst(5)))
		must(l.Take(t.Context(), "all", 1))
		return enforcingOne(forAll(l, 0)), l
	}
	t.Run("a known wait is not begun", func(t *testing.T) {
		limit, l := delayed(time.Hour)
		assert.Equal(t, http.StatusTooManyRequests, status(t, limit))
		assert.EqualValues(t, 4, must(l.Take(t.Context(), "all", 0)).Remaining)
		bucket := must(ratelimit.NewTokenBucket(1, time.Hour))
		must(bucket.Take(t.Context(), "all", 1))
		assert.Equal(t, http.StatusTooManyRequests, status(t, enforcingOne(forAll(must(ratelimit.NewQueue(bucket, 2*time.Hour, 5)), 0))))
	})
	t.Run("an unknown one ends in time for the refusal, also after another middleware's wait", func(t *testing.T) {
		outer, _ := delayed(timeout / 2)
		inner, _ := blocked(t, time.Hour)
		assert.Equal(t, http.StatusTooManyRequests, status(t, func(h http.Handler) http.Handler { return outer(inner(h)) }))
	})
}

func TestAWrappedBodyIsNeverReadBesideTheHandler(t *testing.T) {
	for rest, want := range map[string]int{"more than ten bytes": http.StatusRequestEntityTooLarge, "": http.StatusServiceUnavailable} {
		limit, release := blocked(t, time.Minute)
		conn, replies := serveLive(t, 0, http.MaxBytesHandler(limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "close", w.Header().Get("Connection"), "the read that went over the limit is over")
			if _, err := io.ReadAll(r.Body); errors.As(err, new(*http.MaxBytesError)) {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
			}
		})), 10)).write(post("Content-Length: 100", ""))
		release()
		time.Sleep(50 * time.Millisecond)
		_, err := io.WriteString(conn, rest)
		require.NoError(t, err)
		status, _ := readResponse(t, replies)
		assert.Equal(t, want, status)
		assert.Equal(t, http.StatusOK, hit(limit(silentHandler)).Code, "nothing is left in flight")
	}
}

func TestAHandlerCanTurnAwayALargeUploadThatWaited(t *testing.T) {
	limit, release := blocked(t, time.Minute)
	_, replies := serveLive(t, 0, limit(answering(http.StatusRequestEntityTooLarge))).write(post("Content-Length: 10000000", "start"))
	release()
	status, _ := readResponse(t, replies)
	assert.Equal(t, http.StatusRequestEntityTooLarge, status)
}

func TestOuterMiddlewareSeesThePatternOfACopiedRequest(t *testing.T) {
	mux, r := http.NewServeMux(), requestWith(withPath("/x"))
	mux.Handle("/x", silentHandler)
	ratelimit.PerIP(1, time.Hour, ratelimit.WithDecision())(mux).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, "/x", r.Pattern)
}

// overtaken lets another request in between its answer and whatever the engine does next.
type overtaken struct {
	ratelimit.Limiter
	other func()
}

func (l overtaken) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	defer l.other()
	return l.Limiter.Take(ctx, key, cost)
}

func TestADelayThatIsTooLongTakesNoSlot(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(10)))
		tl.take(l, 3)
		ctx, cancel := context.WithTimeout(tl.Context(), 1500*time.Millisecond)
		defer cancel()
		_, events := limittest.Serve(ctx, limittest.Rule(overtaken{l, func() { must(l.Take(tl.Context(), "k", 1)) }}, "k", 1))
		assert.Equal(tl, ratelimit.Refused, events[0].Outcome)
		assert.Equal(tl, 1500*time.Millisecond+1, events[0].Decision.RetryAfter)
		assert.EqualValues(tl, 6, tl.take(l, 0).Remaining)
	})
}
