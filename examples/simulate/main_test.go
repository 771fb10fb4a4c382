package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResults(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printResults(&out))
	assert.Equal(t, `Token bucket, 1 a second, burst 5
  t=0: 5 of 7 pass
  t=2: 2 of 3 pass
  t=10: 5 of 10 pass
  in all: 12
Fixed window, 10 a minute
  t=59.9: 10 of 10 pass
  t=60: 10 of 10 pass
  in all: 20
Sliding log, 10 a minute
  t=59.9: 10 of 10 pass
  t=60: 0 of 10 pass
  in all: 10
Sliding counter, 10 a minute
  t=59.9: 10 of 10 pass
  t=60: 0 of 10 pass
  in all: 10
Fixed window, 100 a minute, spent, at t=30
  status 429
  RateLimit-Limit: 100
  RateLimit-Remaining: 0
  RateLimit-Reset: 30
  Retry-After: 30
Full jitter, base 500ms, cap 30s
  draw 0.2360: wait 0.12 s
  draw 0.1032: wait 0.10 s
  draw 0.3961: wait 0.79 s
  draw 0.1550: wait 0.62 s
  draw 0.0665: wait 0.53 s
  draw 0.4016: wait 6.43 s
`, out.String())
}

func TestCommittedPictureIsCurrent(t *testing.T) {
	committed, err := os.ReadFile("../" + picturePath)
	require.NoError(t, err)
	drawn, err := drawPicture()
	require.NoError(t, err)
	assert.Equal(t, string(drawn), string(committed), "redraw it: go run -C examples ./simulate")
}
