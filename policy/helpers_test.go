package policy_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

const fileName = "policy.yaml"

var start = time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC)

func files(text string) fstest.MapFS { return fstest.MapFS{fileName: {Data: []byte(text)}} }

// configFor believes the request's headers Caller, Plan and Account.
func configFor(text string) policy.Config {
	return policy.Config{
		Caller: ratelimit.KeyByHeader("Caller"),
		Plan:   func(r *http.Request) string { return r.Header.Get("Plan") },
		Keys:   map[string]ratelimit.KeyFunc{"account": ratelimit.KeyByHeader("Account")},
		FS:     files(text),
	}
}

// site is a policy on a fake clock, in front of a handler that a test may replace.
type site struct {
	*policy.Policy
	files   fstest.MapFS
	clock   *ratelimittest.Clock
	handler http.HandlerFunc
	server  http.Handler
}

func newSite(t *testing.T, text string, edits ...func(*policy.Config)) *site {
	t.Helper()
	s := &site{files: files(text), clock: ratelimittest.NewClock(start)}
	s.handler = func(http.ResponseWriter, *http.Request) {}
	config := configFor(text)
	config.FS, config.Clock = s.files, s.clock
	for _, edit := range edits {
		edit(&config)
	}
	var err error
	s.Policy, err = policy.Load(fileName, config)
	require.NoError(t, err)
	s.server = s.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.handler(w, r)
	}))
	return s
}

func observing(observe func(ratelimit.Event)) func(*policy.Config) {
	return func(c *policy.Config) {
		c.Options = append(c.Options, ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) { observe(e) }))
	}
}

func (s *site) reload(text string) error {
	s.files[fileName].Data = []byte(text)
	return s.Reload()
}

// newRequest takes headers as names and values in turn. The one named Peer is the socket's address.
func newRequest(method, target string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, target, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if peer := r.Header.Get("Peer"); peer != "" {
		r.RemoteAddr = peer
	}
	return r
}

func (s *site) send(method, target string, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.server.ServeHTTP(w, newRequest(method, target, headers...))
	return w
}

func (s *site) get(target string, headers ...string) *httptest.ResponseRecorder {
	return s.send(http.MethodGet, target, headers...)
}

// limit returns the quota that a request is shown, which is empty if it is exempt.
func (s *site) limit(target string, headers ...string) string {
	return s.get(target, headers...).Header().Get("RateLimit-Limit")
}

// admitted sends n requests, and counts those that were not refused.
func (s *site) admitted(n int, target string, headers ...string) (count int) {
	for range n {
		if s.get(target, headers...).Code != http.StatusTooManyRequests {
			count++
		}
	}
	return count
}

// oneLimit is a policy whose only limit, api, is on line 3 and applies to everything.
func oneLimit(limit string) string {
	return "version: 1\nlimits:\n  api: " + limit + "\ndefault: api\n"
}
