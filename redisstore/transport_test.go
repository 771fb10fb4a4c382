package redisstore_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestWorkersShareABudgetOfTokens(t *testing.T) {
	server := redistest.Start(t)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, 100) }))
	defer api.Close()
	var budget ratelimit.Limiter
	var wg sync.WaitGroup
	for range 3 { // Only two estimates fit at a time, so the others wait for what those give back.
		budget = limiter(t, strict(server.Client()), ratelimit.NewSlidingLog, 10_000, time.Hour)
		worker := &http.Client{Transport: &ratelimit.Transport{
			Limiter: budget,
			Cost:    func(*http.Request) int64 { return 4000 },
			ActualCost: func(resp *http.Response) (tokens int64, err error) {
				_, err = fmt.Fscan(resp.Body, &tokens)
				return tokens, err
			},
		}}
		for range 4 {
			wg.Go(func() {
				if resp, err := worker.Get(api.URL); assert.NoError(t, err) {
					_, _ = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
			})
		}
	}
	wg.Wait()
	d, err := budget.Take(t.Context(), api.Listener.Addr().String(), 0)
	require.NoError(t, err)
	assert.EqualValues(t, 10_000-12*100, d.Remaining)
}

func TestWorkersShareAnOutboundBudget(t *testing.T) {
	server := redistest.Start(t)
	// sendFromWorkers has three workers, who share only Redis, send eight requests each.
	sendFromWorkers := func(quota int64, window time.Duration) (sent, failed int32) {
		var arrivals, failures atomic.Int32
		api := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrivals.Add(1) }))
		defer api.Close()
		var wg sync.WaitGroup
		for range 3 {
			budget := limiter(t, strict(server.Client()), ratelimit.NewSlidingLog, quota, window)
			worker := &http.Client{Transport: &ratelimit.Transport{Limiter: budget}}
			for range 8 {
				wg.Go(func() {
					if resp, err := worker.Get(api.URL); err == nil {
						resp.Body.Close()
					} else {
						assert.ErrorContains(t, err, "no room")
						failures.Add(1)
					}
				})
			}
		}
		wg.Wait()
		return arrivals.Load(), failures.Load()
	}

	sent, failed := sendFromWorkers(10, time.Hour)
	assert.EqualValues(t, 10, sent)
	assert.EqualValues(t, 14, failed)

	start := time.Now()
	sent, _ = sendFromWorkers(8, 200*time.Millisecond)
	assert.EqualValues(t, 24, sent)
	assert.GreaterOrEqual(t, time.Since(start), 400*time.Millisecond)
}
