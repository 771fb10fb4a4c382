package ratelimit_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func TestReadQuotaReadsEveryDialectOfTheMiddleware(t *testing.T) {
	const reset = 45 * time.Second
	every := ratelimit.DefaultHeaders | ratelimit.ListHeaders | ratelimit.LegacyHeaders | ratelimit.IETFHeaders
	for headers := ratelimit.Headers(1); headers <= every; headers++ {
		clock := ratelimittest.NewClock(time.Unix(1_800_000_015, 0))
		onClock, oddName := ratelimit.WithClock(clock), ratelimit.WithName(`a "b", c=d;`)
		rules := []ratelimit.Rule{
			{Limiter: clientLimiter(t)(ratelimit.NewFixedWindow(100, time.Hour, onClock))},
			{Limiter: clientLimiter(t)(ratelimit.NewFixedWindow(2, time.Minute, onClock, oddName))},
		}
		choose := func(*http.Request) []ratelimit.Rule { return rules }
		server := ratelimit.Enforce(choose, ratelimit.WithHeaders(headers))(http.NotFoundHandler())
		for _, want := range []ratelimit.Quota{
			{Known: true, Remaining: 1, ResetAfter: reset},
			{Known: true, ResetAfter: reset, RetryAfter: reset},
			{Known: true, ResetAfter: reset, RetryAfter: reset, Refused: true},
		} {
			w := httptest.NewRecorder()
			server.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			got := ratelimit.ReadQuota(&http.Response{StatusCode: w.Code, Header: w.Header()}, clock.Now())
			assert.Equal(t, want, got, "dialects %04b", headers)
		}
	}
}
