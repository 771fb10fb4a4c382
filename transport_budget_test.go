package ratelimit_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func clientLimiter(t *testing.T) func(ratelimit.Limiter, error) ratelimit.Limiter {
	return func(l ratelimit.Limiter, err error) ratelimit.Limiter {
		require.NoError(t, err)
		return l
	}
}

func (g *clientRig) budgetOnePer(window time.Duration) {
	g.Limiter = clientLimiter(g.t)(ratelimit.NewTokenBucket(1, window))
}

func TestBudgetChargesEachAttempt(t *testing.T) {
	withClientRig(t, []clientReply{client429(), clientOK()}, func(t *testing.T, g *clientRig) {
		g.budgetOnePer(2 * time.Second)
		g.get()
		g.get()
		g.wantSent(0, 2, 4)
		assert.Contains(t, g.waits, clientWait("limiter", 2*time.Second, 2))
	})
}

func TestBudgetWaitsOutALeakyBucket(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(t *testing.T, g *clientRig) {
		g.Limiter = clientLimiter(t)(ratelimit.NewLeakyBucket(2, time.Second))
		g.beginMany(3)
		g.wantSent(0, 0.5, 1)
	})
}

// clientKeyLog is a user's own limiter that records its keys.
type clientKeyLog struct {
	ratelimit.Limiter
	keys []string
}

func (l *clientKeyLog) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	l.keys = append(l.keys, key)
	return l.Limiter.Take(ctx, key, cost)
}

func TestBudgetIsPerHostWhateverTheCredentials(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(t *testing.T, g *clientRig) {
		g.budgetOnePer(time.Second)
		g.get("Authorization: a")
		g.do(clientRequest(t.Context(), http.MethodGet, "http://other.test/", nil))
		g.get("Authorization: b")
		g.wantSent(0, 0, 1)
	})
}

func TestBudgetIsPerGroupAndSeesOnlyItsHash(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(t *testing.T, g *clientRig) {
		g.budgetOnePer(time.Second)
		log := &clientKeyLog{Limiter: g.Limiter}
		g.Limiter, g.Group = log, func(r *http.Request) string { return r.Header.Get("Token") }
		g.get("Token: abc")
		g.get("Token: xyz")
		g.get("Token: abc")
		g.wantSent(0, 0, 1)
		// Workers of any version must agree on it. This is the start of the SHA-256 of "abc".
		assert.Equal(t, "api.test ba7816bf8f01cfea414140de5dae2223", log.keys[0])
	})
}

func TestBudgetIsNeverOverspent(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(t *testing.T, g *clientRig) {
		g.budgetOnePer(time.Hour)
		g.get()
		body := newClientBody("")
		req := clientRequest(t.Context(), http.MethodPut, "http://api.test/", body)
		assert.ErrorContains(t, g.fail(req), "within 2m0s")
		assert.EqualValues(t, 1, body.closed.Load())
		assert.ErrorIs(t, g.fail(clientGet(g.within(time.Minute))), context.DeadlineExceeded)
		g.wantSent(0)
		assert.Zero(t, g.elapsed())
	})
}

func TestBudgetKeepsTheBoundsOfAUsersQueue(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(t *testing.T, g *clientRig) {
		g.budgetOnePer(time.Hour)
		g.Limiter = clientLimiter(t)(ratelimit.NewQueue(g.Limiter, 3*time.Hour, 1))
		g.beginMany(2)
		assert.ErrorContains(t, g.fail(clientGet(t.Context())), "no room")
		g.wantSent(0, 3600)
	})
}

func TestBudgetWaitersJoinAPauseThatStartsMeanwhile(t *testing.T) {
	script := []clientReply{client429("Retry-After: 5").after(time.Second / 2), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.budgetOnePer(time.Second)
		g.begin(clientPost(t.Context()))
		g.beginMany(3)
		g.wantSent(0, 5.5, 6.5, 7.5)
	})
}

func TestBudgetInFlightIsHeldUntilTheResponseIsConsumed(t *testing.T) {
	for name, consume := range map[string]func(io.ReadCloser, context.CancelFunc){
		"closed":    func(body io.ReadCloser, _ context.CancelFunc) { _ = body.Close() },
		"read":      func(body io.ReadCloser, _ context.CancelFunc) { _, _ = io.ReadAll(body) },
		"cancelled": func(_ io.ReadCloser, cancel context.CancelFunc) { cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			script := []clientReply{{status: 200, body: newClientBody("")}, clientOK().after(time.Second)}
			withClientRig(t, script, func(t *testing.T, g *clientRig) {
				g.Limiter = clientLimiter(t)(ratelimit.NewInFlight(1))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				resp, err := g.RoundTrip(clientGet(ctx))
				require.NoError(t, err)
				g.beginMany(2)
				time.Sleep(2500 * time.Millisecond)
				consume(resp.Body, cancel)
				time.Sleep(time.Second / 2)
				require.NoError(t, resp.Body.Close()) // gives nothing back a second time
				g.wantSent(0, 2.5, 3.5)
			})
		})
	}
}

func TestBudgetInFlightComesBackAfterAnErrorOrARefusal(t *testing.T) {
	script := []clientReply{{err: net.ErrClosed}, client429(), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.Limiter = clientLimiter(t)(ratelimit.NewInFlight(1))
		assert.ErrorIs(t, g.fail(clientGet(t.Context())), net.ErrClosed)
		assert.Equal(t, 200, g.get())
		g.wantSent(0, 0, 0)
	})
}

func TestBudgetInFlightComesBackAfterAPanic(t *testing.T) {
	withClientRig(t, []clientReply{clientLeft("1", "60")}, func(t *testing.T, g *clientRig) {
		g.Limiter = clientLimiter(t)(ratelimit.NewInFlight(1))
		g.Base = clientBase(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPost {
				panic("broken")
			}
			return g.serve(r)
		})
		g.get()
		assert.Panics(t, func() { g.do(clientPost(t.Context())) })
		g.get()
		g.wantSent(0, 0)
	})
}

// wantMethodsOf checks that got has each method of original.
func wantMethodsOf(t *testing.T, original, got any) {
	for method := range reflect.TypeOf(original).Methods() {
		assert.True(t, reflect.ValueOf(got).MethodByName(method.Name).IsValid(), "%T lost %s", original, method.Name)
	}
}

func TestBudgetKeepsTheMethodsOfAnUpgradedConnection(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			heard, _ := io.ReadAll(conn) // It ends only with CloseWrite.
			_, _ = conn.Write(heard)
		}
	}))
	defer echo.Close()
	var original io.ReadCloser
	budget := clientLimiter(t)(ratelimit.NewInFlight(1))
	transport := &ratelimit.Transport{Limiter: budget, Base: clientBase(func(r *http.Request) (*http.Response, error) {
		resp, err := echo.Client().Transport.RoundTrip(r)
		require.NoError(t, err)
		original = resp.Body
		return resp, nil
	})}
	resp, err := transport.RoundTrip(clientRequest(t.Context(), http.MethodGet, echo.URL, nil, "Connection: Upgrade", "Upgrade: echo"))
	require.NoError(t, err)
	defer resp.Body.Close()
	wantMethodsOf(t, original, resp.Body)
	host := strings.TrimPrefix(echo.URL, "http://")
	assert.Zero(t, budgetLeft(t, budget, host))

	conn, ok := resp.Body.(interface {
		io.Writer
		CloseWrite() error
	})
	require.True(t, ok)
	_, err = io.WriteString(conn, "hello")
	require.NoError(t, err)
	require.NoError(t, conn.CloseWrite())
	heard, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(heard))
	assert.EqualValues(t, 1, budgetLeft(t, budget, host))
}

type halfClosingConn struct{ net.Conn }

func (halfClosingConn) CloseWrite() error { return nil }

func TestBudgetKeepsTheMethodsOfAConnectionFromAnotherBase(t *testing.T) {
	conn, peer := net.Pipe()
	defer peer.Close()
	for _, body := range []io.ReadCloser{conn, halfClosingConn{conn}, struct{ io.ReadWriteCloser }{conn}} {
		budget := clientLimiter(t)(ratelimit.NewInFlight(1))
		transport := &ratelimit.Transport{Limiter: budget, Base: clientBase(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: body}, nil
		})}
		resp, err := transport.RoundTrip(clientGet(t.Context()))
		require.NoError(t, err)
		wantMethodsOf(t, body, resp.Body)
		wrapper, ok := resp.Body.(interface{ Unwrap() io.ReadCloser })
		require.True(t, ok)
		assert.Equal(t, body, wrapper.Unwrap())
		require.NoError(t, resp.Body.Close())
		assert.EqualValues(t, 1, budgetLeft(t, budget, "api.test"))
	}
}

func budgetLeft(t *testing.T, budget ratelimit.Limiter, host string) int64 {
	d, err := budget.Take(t.Context(), host, 0)
	require.NoError(t, err)
	return d.Remaining
}
