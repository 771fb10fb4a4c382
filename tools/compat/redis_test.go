package compat_test

// This file checks that a server of the first release and one of this tree share a limit in one Redis.

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// bursts has each path of testdata/shared.yaml, and how many requests it admits at once.
var bursts = map[string]int{
	"/token_bucket": 6, "/leaky_bucket": 1, "/fixed_window": 6, "/sliding_log": 6, "/sliding_counter": 6,
	"/day": 6, "/month": 6, "/ban": 6, "/account": 6, "/joined": 6,
}

// limitSources has the server's flags for the two ways to make limits.
var limitSources = map[string][]string{"code": nil, "policy": {"-policy", "testdata/shared.yaml"}}

// from returns a request of the client with the given number. Odd clients have IPv6.
func from(client int, path string) request {
	peer := fmt.Sprintf("192.0.2.%d:1", client)
	if client%2 == 1 {
		peer = fmt.Sprintf("[2001:db8:%d::1]:1", client)
	}
	return request{"GET " + path, map[string]string{"Peer": peer, "Account": fmt.Sprint("user", client), "Status": "200"}}
}

// The servers take turns on Redis's own clock, as they do in a rolling upgrade.
func TestReleasesShareALimit(t *testing.T) {
	releasedBuild, currentBuild := builds(t)
	for source, flags := range limitSources {
		t.Run(source, func(t *testing.T) {
			flags := append([]string{"-redis", redistest.Start(t).Addr}, flags...)
			servers := []server{start(t, releasedBuild, flags...), start(t, currentBuild, flags...)}
			for path, burst := range bursts {
				for first := range servers {
					turn := func(n int) response { return servers[(first+n)%2].send(t, from(first, path)) }
					for n := range burst {
						got := turn(n)
						require.Equal(t, http.StatusOK, got.Status, path)
						require.Equal(t, strconv.Itoa(burst-1-n), got.Header.Get("RateLimit-Remaining"), path)
					}
					assert.Equal(t, http.StatusTooManyRequests, turn(burst).Status, path)
					assert.Equal(t, http.StatusTooManyRequests, turn(burst+1).Status, path)
				}
			}
		})
	}
}

// Over many windows, calendar periods and bans, a mix of servers must answer as a released server does alone.
func TestMixedServersAnswerAsOne(t *testing.T) {
	releasedBuild, currentBuild := builds(t)
	for source, flags := range limitSources {
		t.Run(source, func(t *testing.T) {
			on := func(redis *redistest.Server) []string {
				return append([]string{"-fake-clock", "-redis", redis.Addr}, flags...)
			}
			alone, shared := start(t, releasedBuild, on(redistest.Start(t))...), redistest.Start(t)
			mixed := []server{start(t, releasedBuild, on(shared)...), start(t, currentBuild, on(shared)...)}

			random := rand.New(rand.NewPCG(3, 4))
			now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
			refused := map[string]int{}
			for range 150 {
				now = now.Add(pick(random, time.Second, time.Second, time.Minute, time.Hour, 9*time.Hour, 300*time.Hour))
				client, picked := random.IntN(2), pick(random, mixed...)
				for path := range bursts {
					r := from(client, path)
					r.header["At"] = now.Format(time.RFC3339)
					for range 2 {
						want := alone.send(t, r)
						require.Equal(t, want, picked.send(t, r), "%+v", r)
						if want.Status == http.StatusTooManyRequests {
							refused[path]++
						}
					}
				}
			}
			assert.Len(t, refused, len(bursts), "each limit must have refused a request")
		})
	}
}
