package main

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/stretchr/testify/assert"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/clientsim"
)

// With -v it prints the table of docs/client.md.
func TestClientBesideRetryablehttp(t *testing.T) {
	header := []string{"Limit", "ours: failed", "refused", "quota used",
		"retryablehttp: failed", "refused", "quota used"}
	for _, s := range clientsim.Scenarios() {
		ours := s.Run(t, func(base http.RoundTripper) http.RoundTripper { return &ratelimit.Transport{Base: base} })
		peer := s.Run(t, newRetryable)
		cells := []string{s.String()}
		for _, r := range []clientsim.Result{ours, peer} {
			cells = append(cells, fmt.Sprintf("%d of %d", r.Failed, r.Requests),
				fmt.Sprintf("%.1f%%", 100*r.Refused), fmt.Sprintf("%.0f%%", 100*r.Used))
		}
		printRow(header, cells)
		assert.Zero(t, ours.Failed, s.String())
		assert.LessOrEqual(t, ours.Refused, min(peer.Refused, 0.01), s.String())
		assert.GreaterOrEqual(t, ours.Used, 0.85, s.String())
	}
}

var gridSeed = flag.Uint64("grid", 0, "run the client's whole grid of latencies, which takes a minute, with this `seed`")
var gridUnix = flag.Bool("unix", false, "give the grid's resets as Unix times")

// With -v it prints the worst cells that docs/client.md names.
func TestClientGrid(t *testing.T) {
	if *gridSeed == 0 {
		t.Skip("needs -grid")
	}
	var cells []clientsim.Scenario
	for _, path := range []clientsim.Path{clientsim.Even, clientsim.Jittered, clientsim.Streamed, clientsim.Distant} {
		cells = slices.Concat(cells, clientsim.Grid(10, time.Second, path), clientsim.Grid(30, 2*time.Second, path),
			clientsim.Grid(20, 10*time.Second, path), clientsim.Grid(60, time.Minute, path))
	}
	worst, worstCell := map[string]float64{}, map[string]string{}
	note := func(measure string, value float64, s clientsim.Scenario) {
		if old, ok := worst[measure]; !ok || value > old {
			worst[measure], worstCell[measure] = value, s.String()
		}
	}
	for _, s := range cells {
		s.Seed += 1000 * *gridSeed
		if *gridUnix {
			s.Headers = ratelimit.LegacyHeaders
		}
		// Some callers stand in line for several windows, which can be longer than the default allows.
		r := s.Run(t, func(base http.RoundTripper) http.RoundTripper {
			return &ratelimit.Transport{Base: base, MaxWait: 30 * s.Window}
		})
		assert.Empty(t, s.Misses(r), "%v, seed %d", s, s.Seed)
		note("requests failed", float64(r.Failed), s)
		note("attempts refused, %", 100*r.Refused, s)
		switch s.Load {
		case clientsim.Greedy:
			note("quota unused, %", 100-100*r.Used, s)
		case clientsim.Steady, clientsim.Bursty:
			assert.Zero(t, s.Run(t, func(base http.RoundTripper) http.RoundTripper { return base }).Failed, "plain client, %v", s)
			note("mean wait under the limit, % of the window", 100*float64(r.MeanWait)/float64(s.Window), s)
		}
	}
	t.Logf("%d cells", len(cells))
	for _, measure := range slices.Sorted(maps.Keys(worst)) {
		t.Logf("%s: %.2f (%s)", measure, worst[measure], worstCell[measure])
	}
}

// With -v it prints the cells that miss a target.
func TestClientOnVendorsBuckets(t *testing.T) {
	if *gridSeed == 0 {
		t.Skip("needs -grid")
	}
	var cells []clientsim.Scenario
	for _, vendor := range []clientsim.Vendor{clientsim.OpenAI, clientsim.Anthropic} {
		for _, limit := range []struct{ quota, seconds int64 }{{3, 3}, {4, 6}, {5, 5}, {5, 60}, {8, 5}, {10, 2}, {10, 10}, {20, 60}} {
			for _, path := range []clientsim.Path{clientsim.Even, clientsim.Jittered, clientsim.Distant} {
				cells = append(cells, clientsim.VendorGrid(vendor, limit.quota, time.Duration(limit.seconds)*time.Second, path)...)
			}
		}
	}
	missed := 0
	for _, s := range cells {
		s.Seed += 1000 * *gridSeed
		r := s.Run(t, func(base http.RoundTripper) http.RoundTripper {
			return &ratelimit.Transport{Base: base, MaxWait: 30 * s.Window}
		})
		assert.Zero(t, r.Failed, s.String())
		if misses := s.Misses(r); len(misses) > 0 {
			t.Log(s, misses)
			assert.Less(t, s.Quota, int64(5), "only the smallest buckets may miss a target")
			missed++
		}
	}
	t.Logf("%d of %d cells miss a target", missed, len(cells))
}

func TestClientAgainstPeersServers(t *testing.T) {
	const quota, window, callers, each = 10, time.Second, 8, 5
	gcra := must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(0)),
		throttled.RateQuota{MaxRate: throttled.PerDuration(quota, window), MaxBurst: quota - 1}))
	counter := ulule.New(ululememory.NewStore(), ulule.Rate{Period: window, Limit: quota})
	for name, limit := range map[string]wrapper{
		"httprate":  httprate.LimitByIP(quota, window), //nolint:staticcheck // what most of its users run
		"throttled": (&throttled.HTTPRateLimiterCtx{RateLimiter: gcra}).RateLimit,
		"ulule":     ululehttp.NewMiddleware(counter).Handler,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var attempts atomic.Int64
			limited := limit(nothing)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				attempts.Add(1)
				limited.ServeHTTP(w, r)
			}))
			defer server.Close()
			client := &http.Client{Transport: &ratelimit.Transport{Base: server.Client().Transport}}
			start := time.Now()
			var wg sync.WaitGroup
			for range callers {
				wg.Go(func() {
					for range each {
						if resp, err := client.Get(server.URL); assert.NoError(t, err) {
							assert.Equal(t, http.StatusOK, resp.StatusCode)
							assert.NoError(t, resp.Body.Close())
						}
					}
				})
			}
			wg.Wait()
			assert.Greater(t, time.Since(start), window, "the server did not limit")
			t.Logf("%d requests took %d attempts and %v", callers*each, attempts.Load(), time.Since(start))
		})
	}
}
