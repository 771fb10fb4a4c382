package servetest

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// Router serves, behind limit, GET /ok with the body "ok" and GET /denied with a 401.
// Both call served with their request.
type Router func(limit func(http.Handler) http.Handler, served func(*http.Request)) http.Handler

// CheckAdapter checks a framework's adapter, which route uses.
func CheckAdapter(t *testing.T, route Router) {
	start := func(rule ratelimit.Rule, served func(*http.Request)) (ok, denied Request) {
		var err error
		rule.Limiter, err = ratelimit.NewTokenBucket(3, time.Hour)
		require.NoError(t, err)
		limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return []ratelimit.Rule{rule} })
		server := httptest.NewServer(route(limit, served))
		t.Cleanup(server.Close)
		return Request{URL: server.URL + "/ok"}, Request{URL: server.URL + "/denied"}
	}

	calls := make(chan *http.Request, 20)
	ok, denied := start(ratelimit.Rule{Key: ratelimit.KeyByRoute("/ok", "/denied")},
		func(r *http.Request) { calls <- r })
	first := ok.Send(t)
	assert.Equal(t, "ok", first.Body)
	assert.Equal(t, "2", first.Header.Get("RateLimit-Remaining"))
	assert.Equal(t, Tally{200: 2, 429: 2}, ok.Repeat(t, 4))
	assert.Equal(t, "Too Many Requests\n", ok.Send(t).Body)
	assert.Len(t, calls, 3, "a refused request must not reach its handler")
	assert.Equal(t, 401, denied.Send(t).Status, "another endpoint has its own count")

	succeeded := func(status int) bool { return status < 400 }
	ok, denied = start(ratelimit.Rule{Refund: succeeded}, func(*http.Request) {})
	assert.Equal(t, Tally{200: 5}, ok.Repeat(t, 5))
	assert.LessOrEqual(t, strings.Count(denied.Send(t).Body, "Unauthorized"), 1, "an error is sent once")
	assert.Equal(t, Tally{401: 2, 429: 2}, denied.Repeat(t, 4))

	ok, _ = start(ratelimit.Rule{Estimate: true}, func(r *http.Request) {
		assert.NoError(t, ratelimit.Settle(r.Context(), 3))
	})
	assert.Equal(t, Tally{200: 1, 429: 1}, ok.Repeat(t, 2))
}
