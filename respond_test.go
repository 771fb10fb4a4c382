package ratelimit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

var asksForJSON = withHeader("Accept", "application/json")

func TestRefusalFollowsAccept(t *testing.T) {
	h := ratelimit.PerIP(0, time.Minute)(silentHandler)
	for accept, wantsJSON := range map[string]bool{
		"application/json":                  true,
		"Application/Problem+JSON":          true,
		"application/json, text/plain, */*": true,
		"text/html, application/json;q=0.5": true,
		"application/json; charset=utf-8":   true,
		"text/html\napplication/json":       true,
		"":                                  false,
		"*/*":                               false,
		"text/html,application/xml;q=0.9":   false,
		"application/json;q=0":              false,
		"application/json ; Q=0.000":        false,
		"application/jsonp":                 false,
		strings.Repeat(";,", 1<<19):         false,
	} {
		w := hit(h, withHeader("Accept", strings.Split(accept, "\n")...))
		assert.Equal(t, 429, w.Code)
		assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
		if wantsJSON {
			assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"), "%.40s", accept)
			assert.True(t, json.Valid(w.Body.Bytes()))
		} else {
			assert.Equal(t, "text/plain; charset=utf-8", w.Header().Get("Content-Type"), "%.40s", accept)
			assert.Equal(t, "Too Many Requests\n", w.Body.String())
		}
	}
}

func TestProblemHasTheNamesOfTheHeaders(t *testing.T) {
	g, structured := newRig(t), ratelimit.WithHeaders(ratelimit.IETFHeaders)
	named := func(name string, quota int64) ratelimit.Rule {
		return ratelimit.Rule{Limiter: g.fixed(quota, time.Minute, ratelimit.WithName(name))}
	}
	for want, limit := range map[string]struct{ outer, inner []ratelimit.Rule }{
		`["api"]`:               {nil, []ratelimit.Rule{named("api", 9), named("api", 0)}},
		`["api","API-3"]`:       {nil, []ratelimit.Rule{named("api", 0), named("api", 9), named("API", 0)}},
		`["api-2"]`:             {[]ratelimit.Rule{named("api", 9)}, []ratelimit.Rule{named("api", 0)}},
		`["custom","custom-2"]`: {nil, []ratelimit.Rule{{Limiter: ownLimiter{named("a", 0).Limiter}}, {Limiter: ownLimiter{named("b", 0).Limiter}}}},
	} {
		w := hit(enforcing(limit.outer, structured)(enforcing(limit.inner, structured)(silentHandler)), asksForJSON)
		assert.Contains(t, w.Body.String(), `"violated-policies":`+want)
		for name := range strings.SplitSeq(strings.Trim(want, "[]"), ",") {
			assert.Contains(t, w.Header().Get("RateLimit"), name+";r=0;")
		}
	}
}

func TestProblemNamesTheViolatedLimits(t *testing.T) {
	g := newRig(t)
	rules := []ratelimit.Rule{
		{Limiter: g.fixed(0, time.Minute, ratelimit.WithName(`a"],"b\`))},
		{Limiter: g.fixed(9, time.Minute)},
		{Limiter: g.fixed(0, time.Hour)},
		{Limiter: g.fixed(0, time.Second), DryRun: true},
	}
	const common = `"type":"https://iana.org/assignments/http-problem-types#quota-exceeded",` +
		`"title":"Too Many Requests","status":429`
	assert.JSONEq(t, `{`+common+`,"violated-policies":["a\"],\"b\\","0-per-3600s"]}`,
		hit(enforcing(rules)(silentHandler), asksForJSON).Body.String())
	assert.JSONEq(t, `{`+common+`}`,
		hit(enforcing(rules, ratelimit.WithHeaders(ratelimit.NoHeaders))(silentHandler),
			asksForJSON).Body.String())
}

func TestRefusalIsNotCachedWhateverWasSetBefore(t *testing.T) {
	limited := ratelimit.PerIP(0, time.Minute)(silentHandler)
	w := hit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=3600")
		limited.ServeHTTP(w, r)
	}))
	assert.Equal(t, []string{"no-store"}, w.Header().Values("Cache-Control"))
}

func TestRefusalShowsNoKey(t *testing.T) {
	h := ratelimit.PerIP(0, time.Minute, ratelimit.WithKey(keyed("secret")),
		ratelimit.WithHeaders(everyDialect))
	w := hit(h(silentHandler), asksForJSON)
	assert.NotContains(t, fmt.Sprint(w.Header(), w.Body), "secret")
}

func TestRefusalCanBeReplaced(t *testing.T) {
	h := ratelimit.Middleware(newRig(t).fixed(1, time.Minute), ratelimit.WithRefusal(
		func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
			http.Error(w, d.RetryAfter.String(), http.StatusForbidden)
		}))(silentHandler)
	require.Equal(t, 200, hit(h).Code)
	w := hit(h)
	assert.Equal(t, told{403, "1", "0", "60", "60"}, toldBy(w))
	assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
	assert.Equal(t, "1m0s\n", w.Body.String())
}

func TestErrorOfUsersCodeIsNeitherShownNorLogged(t *testing.T) {
	failure, l := errors.New("bad token secret"), newRig(t).fixed(9, time.Minute)
	for name, rule := range map[string]ratelimit.Rule{
		"key":     {Limiter: l, Key: func(*http.Request) (string, error) { return "", failure }},
		"limiter": {Limiter: brokenLimiter{err: failure}},
		"wrapped route": {Limiter: l, Key: func(r *http.Request) (string, error) {
			_, err := ratelimit.KeyByRoute()(r)
			return "", fmt.Errorf("for secret: %w", err)
		}},
	} {
		logged, h := captureSlog(t), enforcingOne(rule)(silentHandler)
		for range 3 {
			w := hit(h)
			assert.Equal(t, told{status: 500}, toldBy(w), name)
			assert.Equal(t, "Internal Server Error\n", w.Body.String(), name)
			assert.Equal(t, "no-store", w.Header().Get("Cache-Control"), name)
		}
		assert.Equal(t, 1, strings.Count(logged.String(), "level=ERROR"), name)
		assert.NotContains(t, logged.String(), "secret", name)
	}
}

func TestErrorOfARuleIsLogged(t *testing.T) {
	logged := captureSlog(t)
	assert.Equal(t, 500, hit(enforcingOne(ratelimit.Rule{})(silentHandler)).Code)
	assert.Contains(t, logged.String(), "the limiter is nil")
}

func TestUnavailableStoreGives503(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	logged := captureSlog(t)
	for _, err := range []error{fmt.Errorf("dial: %w", ratelimit.ErrUnavailable), context.Canceled} {
		w := hit(ratelimit.Middleware(brokenLimiter{err: err})(silentHandler), withContext(ended))
		assert.Equal(t, told{status: 503, retryAfter: "1"}, toldBy(w))
	}
	assert.Empty(t, logged.String())
}

func TestErrorHandlerGetsTheUsersOwnError(t *testing.T) {
	failure, logged := errors.New("no session"), captureSlog(t)
	var got error
	hit(ratelimit.Middleware(brokenLimiter{err: failure}, ratelimit.WithErrorHandler(
		func(_ http.ResponseWriter, _ *http.Request, err error) { got = err }))(silentHandler))
	assert.ErrorIs(t, got, failure)
	assert.Empty(t, logged.String())
}
