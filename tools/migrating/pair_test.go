package migrating_test

import (
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// This file sends the same requests to a peer's middleware and to ours.

type (
	middleware = func(http.Handler) http.Handler
	edit       = func(*http.Request)
)

type pair struct{ peer, ours middleware }

// admitted is how many requests each side let through.
type admitted struct{ peer, ours int }

func (a admitted) plus(b admitted) admitted { return admitted{a.peer + b.peer, a.ours + b.ours} }

func serve(limit middleware, edits ...edit) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	for _, edit := range edits {
		edit(r)
	}
	limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
	return w
}

func (p pair) once(edits ...edit) (peer, ours *httptest.ResponseRecorder) {
	return serve(p.peer, edits...), serve(p.ours, edits...)
}

// send sends n requests at one instant.
func (p pair) send(n int, edits ...edit) (total admitted) {
	for range n {
		peer, ours := p.once(edits...)
		total = total.plus(admitted{oneIf(peer.Code == http.StatusOK), oneIf(ours.Code == http.StatusOK)})
	}
	return total
}

// sendEach sends one request of each kind.
func (p pair) sendEach(kinds ...edit) (total admitted) {
	for _, kind := range kinds {
		total = total.plus(p.send(1, kind))
	}
	return total
}

// sendForAMinute sends a request in each second of a minute.
func (p pair) sendForAMinute() (total admitted) {
	for range 60 {
		total = total.plus(p.send(1))
		time.Sleep(time.Second)
	}
	return total
}

// agree requires the same answers to a random series of requests of these kinds.
func (p pair) agree(t *testing.T, pause time.Duration, kinds ...edit) {
	agree(t, pause, func(random *rand.Rand) (peer, ours bool) {
		got := p.send(1, kinds[random.IntN(len(kinds))])
		return got.peer == 1, got.ours == 1
	})
}

// agree requires the same answers to a series of calls, with pauses now and then. It must have both answers.
func agree(t *testing.T, pause time.Duration, call func(*rand.Rand) (peer, ours bool)) {
	t.Helper()
	random, seen := rand.New(rand.NewPCG(1, 4)), map[bool]bool{}
	for step := range 300 {
		peer, ours := call(random)
		require.Equal(t, peer, ours, "call %d", step)
		seen[peer] = true
		if random.IntN(20) == 0 {
			time.Sleep(pause * time.Duration(1+random.IntN(3)))
		}
	}
	assert.Len(t, seen, 2, "the calls must be both admitted and refused")
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func from(address string) edit {
	return func(r *http.Request) { r.RemoteAddr = net.JoinHostPort(address, "1000") }
}

func header(name, value string) edit { return func(r *http.Request) { r.Header.Set(name, value) } }

func path(path string) edit { return func(r *http.Request) { r.URL.Path = path } }

func all(edits ...edit) edit {
	return func(r *http.Request) {
		for _, edit := range edits {
			edit(r)
		}
	}
}

// proxied is a request through a proxy of ours, which has written this header.
func proxied(name, value string) edit { return all(from("10.0.0.1"), header(name, value)) }

const forwardedFor = "X-Forwarded-For"

var (
	ann, bob     = from("192.0.2.1"), from("192.0.2.2")
	userA, userB = header("User", "a"), header("User", "b")
	// oneHome has two addresses in one /64, and one in another /64 of the same /56.
	oneHome = []edit{from("2001:db8:0:1::1"), from("2001:db8:0:1::2"), from("2001:db8:0:2::1")}

	proxies     = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	behindProxy = ratelimit.WithClientIP(ratelimit.ClientIP{TrustedProxies: proxies})
	quietly     = ratelimit.WithLogger(slog.New(slog.DiscardHandler))

	errSecret = errors.New("secret")
)

func byUser(r *http.Request) (string, error) { return r.Header.Get("User"), nil }

func failingKey(*http.Request) (string, error) { return "", errSecret }

func teapot(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusTeapot)
	_, _ = io.WriteString(w, "later")
}

func teapotForError(w http.ResponseWriter, r *http.Request, _ error) { teapot(w, r) }

var refuseWithTeapot = ratelimit.WithRefusal(func(w http.ResponseWriter, r *http.Request, _ ratelimit.Decision) { teapot(w, r) })

func (p pair) bothSendTeapots(t *testing.T) {
	peer, ours := p.once()
	assert.Equal(t, []any{418, "later", 418, "later"}, []any{peer.Code, peer.Body.String(), ours.Code, ours.Body.String()})
}

// headers sends a request, and returns one header of the peer's response and of ours.
func (p pair) headers(name string) []string {
	peer, ours := p.once()
	return []string{peer.Header().Get(name), ours.Header().Get(name)}
}

func enforcing(rule ratelimit.Rule) middleware {
	return ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return []ratelimit.Rule{rule} }, quietly)
}

// oneCount returns the options with which limiters share their counts.
func oneCount() []ratelimit.Option {
	return []ratelimit.Option{ratelimit.WithName("api"), ratelimit.WithStore(must(ratelimit.NewMemoryStore(0)))}
}

func take(t *testing.T, l ratelimit.Limiter, cost int64) ratelimit.Decision {
	return must(l.Take(t.Context(), "k", cost))
}
