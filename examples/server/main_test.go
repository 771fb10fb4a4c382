package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/examples/internal/servetest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestMain(m *testing.M) { servetest.Main(m, main) }

func TestCurlLineShowsA429(t *testing.T) {
	assert.Equal(t, []string{"200", "200", "200", "200", "200", "429"}, servetest.Start(t).Curl(t))
}

func TestFlagsSetTheLimitOfEveryPath(t *testing.T) {
	server := servetest.Start(t, "-quota", "2", "-window", "2h")
	first := servetest.Request{URL: server.URL + "/any/path"}.Send(t)
	assert.Equal(t, "Hello\n", first.Body)
	assert.Equal(t, "3600", first.Header.Get("RateLimit-Reset"))
	assert.Equal(t, servetest.Tally{200: 1, 429: 2}, servetest.Request{URL: server.URL}.Repeat(t, 3))
}

func TestBadFlagIsNamed(t *testing.T) {
	for flag, want := range map[string]string{"-quota=-3": "quota -3", "-hops=-1": "hops -1", "-redis=no-port": "Redis at no-port"} {
		out, err := servetest.Command(t, flag).CombinedOutput()
		assert.EqualError(t, err, "exit status 1")
		assert.Contains(t, string(out), want)
	}
}

func TestTwoProcessesOnOneRedisAdmitOneQuota(t *testing.T) {
	// No token comes back within the test, and a busy machine does not count as an outage.
	flags := []string{"-quota", "300", "-window", "2400h", "-redis-timeout", "1m", "-redis",
		redistest.Start(t).Addr}
	a := servetest.Request{URL: servetest.Start(t, flags...).URL}
	b := servetest.Request{URL: servetest.Start(t, flags...).URL}
	assert.Equal(t, servetest.Tally{200: 300, 429: 700}, servetest.InParallel(t, 20, 25, a, b))
}
