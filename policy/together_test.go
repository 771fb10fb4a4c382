package policy_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/policy"
)

// crowd is a site in a bubble, whose handler takes 100 ms.
type crowd struct {
	*site
	wg       sync.WaitGroup
	admitted atomic.Int64
}

func withCrowd(t *testing.T, text string, story func(*testing.T, *crowd), edits ...func(*policy.Config)) {
	synctest.Test(t, func(t *testing.T) {
		c := &crowd{site: newSite(t, text, append(edits, func(c *policy.Config) { c.Clock = nil })...)}
		c.handler = func(http.ResponseWriter, *http.Request) {
			c.admitted.Add(1)
			time.Sleep(100 * time.Millisecond)
		}
		story(t, c)
		c.wg.Wait()
	})
}

// sendAtOnce returns when each of n requests has been admitted or refused, or waits.
func (c *crowd) sendAtOnce(n int, target string, headers func(i int) []string) {
	for i := range n {
		c.wg.Go(func() { c.get(target, headers(i)...) })
	}
	synctest.Wait()
}

func TestCallersBehindOneAddressTakeTurns(t *testing.T) {
	withCrowd(t, oneLimit("{in_flight: 2, key: all, queue: 20s}"), func(t *testing.T, c *crowd) {
		c.sendAtOnce(300, "/", func(int) []string { return []string{"Caller", "noisy"} })
		start := time.Now()
		assert.Equal(t, http.StatusOK, c.get("/", "Caller", "quiet").Code)
		assert.Equal(t, 200*time.Millisecond, time.Since(start))
	})
}

func TestRightPasswordsFromOneAddressAllGetIn(t *testing.T) {
	const login = `version: 1
trusted_proxies: 192.0.2.1
limits:
  account: {rate: 5/15m, algorithm: sliding_log, key: account, failures_only: true}
  address: {rate: 20/hour, key: address, failures_only: true, ban: 1h}
default: [account, address]
`
	for _, accounts := range []int{1, 25} {
		withCrowd(t, login, func(t *testing.T, c *crowd) {
			c.sendAtOnce(25, "/", func(i int) []string {
				return []string{"Account", strconv.Itoa(i % accounts), "Caller", strconv.Itoa(i), "X-Forwarded-For", "203.0.113.7"}
			})
			address, _ := c.Limiter("address", "")
			during, _ := address.Take(t.Context(), "203.0.113.7", 0)
			assert.EqualValues(t, 20-min(5*accounts, 20), during.Remaining)
			c.wg.Wait()
			assert.EqualValues(t, 25, c.admitted.Load())
			after, _ := address.Take(t.Context(), "203.0.113.7", 0)
			assert.EqualValues(t, 20, after.Remaining)
		})
	}
}

func TestThePolicyLogsToItsLogger(t *testing.T) {
	var logged bytes.Buffer
	s := newSite(t, oneLimit("1/hour"), func(c *policy.Config) { c.Logger = slog.New(slog.NewTextHandler(&logged, nil)) })
	s.admitted(2, "/", "Peer", "10.0.0.1:1", "X-Forwarded-For", "203.0.113.7")
	assert.Contains(t, logged.String(), "If it is your proxy")
}
