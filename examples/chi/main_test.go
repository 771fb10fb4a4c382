package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/examples/internal/servetest"
)

func TestMain(m *testing.M) { servetest.Main(m, main) }

func TestCurlLineShowsA429(t *testing.T) {
	assert.Equal(t, []string{"200", "200", "200", "200", "200", "429"}, servetest.Start(t).Curl(t))
}

func TestInventedKeyIsLimitedByAddress(t *testing.T) {
	orders := servetest.Request{URL: servetest.Start(t).URL + "/orders",
		Header: http.Header{"X-Api-Key": {"invented"}}}
	response := orders.Send(t)
	assert.Equal(t, 401, response.Status)
	assert.Equal(t, "999", response.Header.Get("RateLimit-Remaining"))

	orders.Header.Set("X-API-Key", demoKey)
	assert.Equal(t, []string{"4"}, orders.Send(t).Header.Values("RateLimit-Remaining"))
}
