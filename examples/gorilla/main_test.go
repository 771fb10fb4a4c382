package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/examples/internal/servetest"
)

func TestMain(m *testing.M) { servetest.Main(m, main) }

func TestCurlLineShowsA429(t *testing.T) {
	assert.Equal(t, []string{"200", "200", "200", "200", "200", "429"}, servetest.Start(t).Curl(t))
}

func TestEachEndpointHasItsOwnCount(t *testing.T) {
	url := servetest.Start(t).URL
	assert.Equal(t, servetest.Tally{200: 3}, servetest.Request{URL: url + "/users/1"}.Repeat(t, 3))
	assert.Equal(t, servetest.Tally{200: 2, 429: 1}, servetest.Request{URL: url + "/users/2"}.Repeat(t, 3))
	assert.Equal(t, servetest.Tally{200: 3}, servetest.Request{URL: url + "/search"}.Repeat(t, 3))
}
