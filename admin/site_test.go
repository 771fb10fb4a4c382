package admin

// This file has the application that the tests run, and an operator for its page.

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

const home, elsewhere = "203.0.113.7", "198.51.100.1"

var byCaller = ratelimit.KeyByHeader("Caller")

// site fails its test if the word "secret" ever leaves the page, in a body, a header or the log.
type site struct {
	t         *testing.T
	app, page http.Handler
	policy    *policy.Policy
	files     fstest.MapFS
	log       strings.Builder
}

var answerOK = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func (s *site) mount(config Config) {
	config.Authorize = func(r *http.Request) (string, bool) { return "on-call", r.Header.Get("Staff") == "yes" }
	config.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	var err error
	s.page, err = New(config)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NotContains(s.t, s.log.String(), "secret") })
}

func withPolicy(t *testing.T, file string, config policy.Config, page Config) *site {
	s := &site{t: t, files: fstest.MapFS{"p": {Data: []byte("version: 1\n" + file)}}}
	page.Tracker = NewTracker()
	config.FS, config.Caller, config.Options = s.files, byCaller, append(config.Options, page.Tracker.Option())
	config.Logger = slog.New(slog.DiscardHandler)
	var err error
	s.policy, err = policy.Load("p", config)
	require.NoError(t, err)
	s.app, page.Policy = s.policy.Middleware(answerOK), s.policy
	s.mount(page)
	return s
}

// withRules gives the page the limiters of the rules, unless it has some.
func withRules(t *testing.T, rules []ratelimit.Rule, page Config, opts ...ratelimit.MiddlewareOption) *site {
	s := &site{t: t}
	page.Tracker = NewTracker()
	if page.Limiters == nil {
		for _, rule := range rules {
			page.Limiters = append(page.Limiters, rule.Limiter)
		}
	}
	s.app = ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules }, append(opts, page.Tracker.Option())...)(answerOK)
	s.mount(page)
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// send sends the application n requests, and returns the last status. The headers are names and values in turn.
func (s *site) send(n int, address, caller string, headers ...string) (status int) {
	r := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/"}, RemoteAddr: address + ":1", Header: http.Header{"Caller": {caller}}}
	setHeaders(r, headers)
	for range n {
		w := httptest.NewRecorder()
		s.app.ServeHTTP(w, r)
		status = w.Code
	}
	return status
}

func setHeaders(r *http.Request, headers []string) {
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
}

func (s *site) ask(method, query, form string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/any/where?"+query, strings.NewReader(form))
	setHeaders(r, append([]string{"Staff", "yes", "Content-Type", "application/x-www-form-urlencoded"}, headers...))
	s.page.ServeHTTP(w, r)
	assert.NotContains(s.t, w.Body.String()+w.Header().Get("Location"), "secret")
	return w
}

// read returns a page's data, and checks that its HTML is whole.
func read[T any](s *site, query string) (data T) {
	s.t.Helper()
	w := s.ask(http.MethodGet, query+"&format=json", "")
	require.Equal(s.t, http.StatusOK, w.Code, w.Body.String())
	require.NoError(s.t, json.Unmarshal(w.Body.Bytes(), &data))
	assert.Contains(s.t, s.html(query), "</html>")
	return data
}

func (s *site) html(query string) string { return s.ask(http.MethodGet, query, "").Body.String() }

func (s *site) overview() overview { return read[overview](s, "") }

// post returns the query that a POST redirects to.
func (s *site) post(query, form string) string {
	s.t.Helper()
	w := s.ask(http.MethodPost, query, form)
	require.Equal(s.t, http.StatusSeeOther, w.Code, w.Body.String())
	next, isRelative := strings.CutPrefix(w.Header().Get("Location"), "?")
	require.True(s.t, isRelative)
	return next
}

func (s *site) lookUp(form string) clientReport {
	s.t.Helper()
	return read[clientReport](s, s.post("do=lookup", form))
}

func (s *site) open(client name) clientReport {
	return read[clientReport](s, "client="+client.Fingerprint)
}

// change presses a button of a limit, and returns the page that follows.
func (s *site) change(action string, c clientReport, limit string) clientReport {
	s.t.Helper()
	return read[clientReport](s, s.post("do="+action+"&"+string(c.Query), "count="+c.of(limit).Count))
}

// of returns the last count under a limit.
func (c clientReport) of(limit string) (found countReport) {
	for _, count := range c.Counts {
		if count.Limit == limit {
			found = count
		}
	}
	found.Usage = cmp.Or(found.Usage, &usageReport{Used: -1})
	return found
}

func (o overview) totals() map[string]outcomes {
	totals := make(map[string]outcomes)
	for _, l := range o.Limits {
		totals[l.Name] = l.outcomes
	}
	return totals
}

func requests(rows []clientRow) map[string]int64 {
	counts := make(map[string]int64)
	for _, row := range rows {
		counts[row.Client.String()] = row.Requests
	}
	return counts
}
