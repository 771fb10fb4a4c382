package main

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/examples/internal/servetest"
)

func TestMain(m *testing.M) { servetest.Main(m, main) }

func attempt(server servetest.Process, account, password string) servetest.Request {
	return servetest.Request{URL: server.URL + "/login", Form: "account=" + account + "&password=" + password}
}

func TestCurlLineShowsA429(t *testing.T) {
	assert.Equal(t, []string{"401", "401", "401", "401", "401", "429"}, servetest.Start(t).Curl(t))
}

func TestOnlyFailuresCount(t *testing.T) {
	server := servetest.Start(t)
	assert.Equal(t, servetest.Tally{200: 30}, attempt(server, "demo", "open-sesame").Repeat(t, 30))
	assert.Equal(t, servetest.Tally{401: 5, 429: 45},
		servetest.InParallel(t, 25, 1, attempt(server, "demo", "guess"), attempt(server, "+DEMO", "guess")))

	locked := attempt(server, "demo", "open-sesame").Send(t)
	assert.Equal(t, 429, locked.Status)
	assert.NotContains(t, locked.Header, "Retry-After")
	assert.NotContains(t, locked.Header, "Ratelimit-Remaining")
}

func TestOneAddressCannotTryManyAccounts(t *testing.T) {
	server := servetest.Start(t)
	var attempts []servetest.Request
	for i := range 30 {
		attempts = append(attempts, attempt(server, "user"+strconv.Itoa(i), "guess"))
	}
	assert.Equal(t, servetest.Tally{401: 20, 429: 10}, servetest.InParallel(t, 1, 1, attempts...))
}
