package ratelimit_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

func TestBudgetIsSharedThroughRedis(t *testing.T) {
	addr := redistest.Start(t).Addr
	// sendFromWorkers has three workers, who share only Redis, send eight requests each.
	sendFromWorkers := func(quota int64, window time.Duration) (sent, failed int32) {
		var arrivals, failures atomic.Int32
		base := clientBase(func(*http.Request) (*http.Response, error) {
			arrivals.Add(1)
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		})
		var wg sync.WaitGroup
		for range 3 {
			rdb := redis.NewClient(&redis.Options{Addr: addr})
			defer rdb.Close()
			store := redisstore.New(rdb, redisstore.WithTimeout(10*time.Second))
			budget := clientLimiter(t)(ratelimit.NewSlidingLog(quota, window,
				ratelimit.WithName("partner"), ratelimit.WithStore(store)))
			worker := &ratelimit.Transport{Base: base, Limiter: budget}
			for range 8 {
				wg.Go(func() {
					if _, _, err := clientFetch(worker, clientGet(t.Context())); err != nil {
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
