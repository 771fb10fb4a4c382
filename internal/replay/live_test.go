package replay

// This file compares replays with the real middleware, on goroutines that really sleep.

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/policy"
)

const livePolicy = `
limits:
  api: {rate: 40/minute, burst: 15}
  site: {rate: 200/minute, key: all, algorithm: sliding_log}
  jobs: {in_flight: 2, key: all, queue: {wait: 3s, waiters: 4}}
  paced: {rate: 1/2s, key: all, burst: 2, queue: 5s}
  leaky: {rate: 1/3s, burst: 2, algorithm: leaky_bucket}
  login: {rate: 2/minute, key: address, failures_only: true, ban: 20s}
plans: {paid: {api: 100/minute}}
default: [api, site]
routes:
  /low: [{limit: api, cost: 3}, {limit: site, headroom: 70%}]
  /jobs: jobs
  /paced: paced
  /leaky: [api, leaky]
  /login: [api, login]
`

// serveLive sends random requests through the policy. It returns the server's log, the log of a server
// without limits, and what the first server did.
func serveLive(t *testing.T, seed uint64) (limited, unlimited *bytes.Buffer, did Tally) {
	limits, err := policy.Load("p", policy.Config{
		FS:     files(livePolicy),
		Caller: func(r *http.Request) (string, error) { return r.Header.Get("Caller"), nil },
		Plan:   func(r *http.Request) string { return r.Header.Get("Plan") },
	})
	require.NoError(t, err)
	limited, unlimited = new(bytes.Buffer), new(bytes.Buffer)
	logOfLimited, logOfUnlimited := slog.New(slog.NewJSONHandler(limited, nil)), slog.New(slog.NewJSONHandler(unlimited, nil))
	random := rand.New(rand.NewPCG(seed, 0))
	var running sync.WaitGroup
	var mu sync.Mutex
	for range 600 {
		time.Sleep(time.Duration(random.ExpFloat64()*150e6) + 1)
		r := httptest.NewRequest(http.MethodGet, []string{"/", "/low", "/jobs", "/paced", "/leaky", "/login"}[random.IntN(6)], nil)
		r.RemoteAddr = fmt.Sprintf("192.0.2.%d:1", random.IntN(4))
		r.Header.Set("Caller", []string{"", "a", "b"}[random.IntN(3)])
		r.Header.Set("Plan", map[string]string{"a": "paid"}[r.Header.Get("Caller")])
		takes, status := time.Duration(random.ExpFloat64()*2e9), []int{200, 200, 200, 503, 401}[random.IntN(5)]
		start := time.Now()
		write := func(log *slog.Logger, status int) {
			log.Info("request", "ip", r.RemoteAddr, "method", r.Method, "path", r.URL.Path, "status", status,
				"duration", time.Since(start), "caller", r.Header.Get("Caller"), "plan", r.Header.Get("Plan"))
		}
		running.Go(func() {
			time.Sleep(takes)
			write(logOfUnlimited, status)
		})
		running.Go(func() {
			w, wait := httptest.NewRecorder(), time.Duration(0)
			limits.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				wait = time.Since(start)
				time.Sleep(takes)
				w.WriteHeader(status)
			})).ServeHTTP(w, r)
			write(logOfLimited, w.Code)
			mu.Lock()
			defer mu.Unlock()
			did.add(w.Code == http.StatusTooManyRequests, wait)
		})
	}
	running.Wait()
	return limited, unlimited, did
}

func TestAReplayDoesWhatTheMiddlewareDid(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			limited, unlimited, did := serveLive(t, seed)
			config := Config{Format: accesslog.Format{Caller: "caller", Plan: "plan"}}
			before := replayOf(t, livePolicy, unlimited, config)
			config.RanPolicy = true
			after := replayOf(t, livePolicy, limited, config)

			assert.Equal(t, did.Refused, after.Logged429Refused, "seed %d", seed)
			for _, r := range []*Report{before, after} {
				assert.Equal(t, []int64{did.Requests, did.Refused, did.Waited}, []int64{r.Requests, r.Refused, r.Waited}, "seed %d", seed)
				assert.InDelta(t, did.WaitSeconds, r.WaitSeconds, 1e-6, "seed %d", seed)
				for _, l := range r.Limits {
					assert.Positive(t, l.Refused, "seed %d does not test %s", seed, l.Name)
				}
			}
		})
	}
}

func TestASlowLogEndsNoWaitEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, server := io.Pipe()
		go func() {
			others := times(600, line(0.6, `"ip":"192.0.2.2"`)) + times(2, line(61, `"ip":"192.0.2.2"`))
			_, _ = io.WriteString(server, line(0, `"duration":3.0`)+line(0.5)+others)
			time.Sleep(time.Minute) // The second request is waiting for the first one's refund meanwhile.
			server.Close()
		}()
		r := replayOf(t, "limits: {a: {rate: 1/hour, failures_only: true}}\ndefault: a", log, Config{Format: accesslog.Format{Time: "start"}})
		assert.Equal(t, Tally{604, 0, 1, 2.5, 2.5}, r.Tally)
	})
}
