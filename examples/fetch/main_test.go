package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFetchesPastTheQuota(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, "", 14, 4))
	assert.Contains(t, out.String(), "fetched 14 of 14")
	assert.Contains(t, out.String(), "waiting")
}

func TestReportsFailures(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	assert.ErrorContains(t, run(io.Discard, server.URL, 3, 1), "/pages/1: 404")
	assert.ErrorContains(t, run(io.Discard, server.URL, 3, 0), "-workers 0")
}
