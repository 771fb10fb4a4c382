package policy_test

import (
	"errors"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/redisstore"
)

func TestEachAlgorithmHasItsOwnWait(t *testing.T) {
	for limit, wait := range map[string]string{
		"4/minute": "15",
		"{rate: 4/minute, algorithm: token bucket}":    "15",
		"{rate: 4/minute, algorithm: fixed_window}":    "50",
		"{rate: 4/minute, algorithm: Sliding-Log}":     "60",
		"{rate: 4/minute, algorithm: slidingCounter}":  "65",
		"{rate: 1/minute, burst: 4}":                   "60",
		"4/month":                                      "2419190",
		"4/day":                                        "21600",
		"{rate: 4/day, algorithm: fixed_window}":       "86390",
		"{rate: 4/day, time_zone: Asia/Tokyo}":         "53990",
		"{rate: 4/month, time_zone: America/New_York}": "17990",
		"{rate: 4/minute, ban: 1h}":                    "3600",
	} {
		s := newSite(t, oneLimit(limit))
		s.clock.Advance(10 * time.Second)
		assert.Equal(t, 4, s.admitted(4, "/"), limit)
		assert.Equal(t, wait, s.get("/").Header().Get("Retry-After"), limit)
	}
}

func TestLeakyBucketsAndQueuesWait(t *testing.T) {
	for _, limit := range []string{
		"{rate: 1/second, algorithm: leaky_bucket, burst: 3}",
		"{rate: 1/second, queue: 2s}",
		"{rate: 1/second, queue: {wait: 1m, waiters: 2}}",
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, oneLimit(limit))
			codes := make(chan int, 4)
			for range 4 {
				go func() { codes <- s.get("/").Code }()
				synctest.Wait()
			}
			assert.Equal(t, []int{200, 429}, []int{<-codes, <-codes}, limit)
			for range 2 {
				assert.Empty(t, codes, limit)
				s.clock.Advance(time.Second)
				synctest.Wait()
				assert.Equal(t, 200, <-codes, limit)
			}
		})
	}
}

func TestKeys(t *testing.T) {
	first := []string{"Caller", "a", "Account", "x", "Peer", "192.0.2.1:1"}
	others := [][]string{
		{"Caller", "b", "Account", "x", "Peer", "192.0.2.1:1"},
		{"Caller", "a", "Account", "y", "Peer", "192.0.2.1:1"},
		{"Caller", "a", "Account", "x", "Peer", "192.0.2.2:1"},
	}
	for key, want := range map[string][]int{
		"caller": {1, 0, 0}, "Account": {0, 1, 0}, "address": {0, 0, 1}, "all": {0, 0, 0},
		"[account, address]": {0, 1, 1},
	} {
		s := newSite(t, oneLimit("{rate: 1/hour, key: "+key+"}"), func(c *policy.Config) {
			c.Options = append(c.Options, ratelimit.WithKey(ratelimit.KeyForAll)) // the file overrides it
		})
		require.Equal(t, 1, s.admitted(2, "/", first...))
		for i, other := range others {
			assert.Equal(t, want[i], s.admitted(1, "/", other...), "%s, %v", key, other)
		}
	}
}

func TestUnknownCallersAreCountedByAddress(t *testing.T) {
	s := newSite(t, oneLimit("1/hour"))
	assert.Equal(t, 1, s.admitted(2, "/", "Caller", "192.0.2.1"))
	assert.Equal(t, 1, s.admitted(2, "/", "Peer", "192.0.2.1:1"))
	assert.Equal(t, 1, s.admitted(2, "/", "Peer", "192.0.2.2:1"))
}

func TestAFailingCallerGetsNoException(t *testing.T) {
	s := newSite(t, oneLimit("1/hour")+"exceptions: {callers: a, exempt: true}", func(c *policy.Config) {
		c.Caller = func(*http.Request) (string, error) { return "a", errors.New("expired") }
	})
	assert.Equal(t, http.StatusInternalServerError, s.get("/").Code)
}

func TestOnlyFailuresCount(t *testing.T) {
	s := newSite(t, oneLimit("{rate: 5/15m, failures_only: true}"))
	s.handler = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusSeeOther) }
	assert.Equal(t, 20, s.admitted(20, "/"))
	s.handler = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) }
	assert.Equal(t, 5, s.admitted(20, "/"))
}

func TestTheServersTroubleLocksNoOneOut(t *testing.T) {
	for status, want := range map[int]int{500: 5, 502: 20, 503: 20, 504: 20} {
		s := newSite(t, oneLimit("{rate: 5/15m, failures_only: true}"))
		s.handler = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
		assert.Equal(t, want, s.admitted(20, "/login"), status)
	}
}

func TestAFailureCountsWhateverItsStatus(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"redirect back": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login?failed", http.StatusFound) },
		"stated":        func(_ http.ResponseWriter, r *http.Request) { ratelimit.CountAs(r.Context(), http.StatusUnauthorized) },
	} {
		s := newSite(t, oneLimit("{rate: 5/15m, failures_only: true}"))
		s.handler = fail
		assert.Equal(t, 5, s.admitted(20, "/login"), name)
	}
}

func TestInFlightIsNotKeptInTheApplicationsStore(t *testing.T) {
	store, err := ratelimit.NewMemoryStore(0)
	require.NoError(t, err)
	s := newSite(t, `
version: 1
limits: {api: 100/hour, busy: {in_flight: 2}}
plans: {paid: {busy: 5}}
default: [api, busy]`, func(c *policy.Config) { c.Store = store })
	depth := 0
	s.handler = func(_ http.ResponseWriter, r *http.Request) {
		depth++
		assert.EqualValues(t, 1, store.Stats().Keys)
		s.get("/", "Plan", r.Header.Get("Plan"))
	}
	s.get("/")
	assert.Equal(t, 2, depth)
	s.get("/", "Plan", "paid")
	assert.Equal(t, 2+5, depth)
}

func TestInFlightIsCountedAcrossServersIfTheLimitSaysSo(t *testing.T) {
	redis := redistest.Start(t)
	for limit, want := range map[string]int{"{in_flight: 1}": http.StatusOK, "{in_flight: 1, all_servers: true}": http.StatusTooManyRequests} {
		onRedis := func(c *policy.Config) { c.Store = redisstore.New(redis.Client()) }
		one, other, got := newSite(t, oneLimit(limit), onRedis), newSite(t, oneLimit(limit), onRedis), 0
		one.handler = func(http.ResponseWriter, *http.Request) { got = other.get("/").Code }
		one.get("/")
		assert.Equal(t, want, got, limit)
		assert.Equal(t, http.StatusOK, other.get("/").Code, limit)
	}
}

func TestDryRunOnlyReports(t *testing.T) {
	var outcomes []ratelimit.Outcome
	s := newSite(t, oneLimit("{rate: 1/hour, dry_run: yes}"),
		observing(func(e ratelimit.Event) { outcomes = append(outcomes, e.Outcome) }))
	for range 2 {
		w := s.get("/")
		assert.Equal(t, http.StatusOK, w.Code)
		assert.Empty(t, w.Header())
	}
	assert.Equal(t, []ratelimit.Outcome{ratelimit.Admitted, ratelimit.WouldRefuse}, outcomes)
}

func TestCostsEstimatesAndHeadroom(t *testing.T) {
	s := newSite(t, oneLimit("100/hour")+`
routes:
  /costly: {limit: api, cost: 30}
  /settled: {limit: api, cost: 50, estimate: true}
  /low: {limit: api, headroom: 20%}`)
	s.handler = func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, ratelimit.Settle(r.Context(), 7))
	}
	assert.Equal(t, 3, s.admitted(100, "/costly", "Caller", "a"))
	assert.Equal(t, 8, s.admitted(100, "/settled", "Caller", "b"))
	assert.Equal(t, 80, s.admitted(100, "/low", "Caller", "c"))
	assert.Equal(t, 20, s.admitted(100, "/", "Caller", "c"))
}

func TestAnEstimateIsCappedAtEachPlansLimit(t *testing.T) {
	s := newSite(t, oneLimit("100/minute")+`
plans: {paid: {api: 3000/minute}}
routes: {/complete: {limit: api, cost: 1024, estimate: true}}`)
	assert.Equal(t, 1, s.admitted(9, "/complete", "Caller", "a"))
	assert.Equal(t, "60", s.get("/complete", "Caller", "a").Header().Get("Retry-After"))
	assert.Equal(t, 2, s.admitted(9, "/complete", "Caller", "b", "Plan", "paid"))
}

func TestPlans(t *testing.T) {
	s := newSite(t, oneLimit("{rate: 10/hour, burst: 2}")+`
plans:
  free: {api: 20/hour}
  Pro Plus: {api: {rate: 1000/hour, burst: 50}}
  staff: {api: unlimited}
  trial:`)
	for plan, want := range map[string]string{
		"": "2", "gold": "2", "default": "2", "trial": "2", strconv.Quote(string(make([]byte, 99))): "2",
		"free": "20", "FREE": "20", "pro plus": "50", "staff": "",
	} {
		assert.Equal(t, want, s.limit("/", "Plan", plan), plan)
	}
	_, found := s.Limiter("api", "staff")
	assert.False(t, found)
	_, found = s.Limiter("absent", "free")
	assert.False(t, found)

	assert.Equal(t, 20, s.admitted(99, "/", "Caller", "a", "Plan", "free"))
	assert.Equal(t, 30, s.admitted(99, "/", "Caller", "a", "Plan", "Pro Plus"), "usage follows the customer")
}

func TestAGatewayBehindAPolicy(t *testing.T) {
	for upstream, want := range map[string]string{"2": "2", "50": "9"} {
		s := newSite(t, oneLimit("10/minute"))
		s.handler = ratelimit.Gateway(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Add("RateLimit-Remaining", upstream)
		})).ServeHTTP
		assert.Equal(t, []string{want}, s.get("/").Header().Values("RateLimit-Remaining"))
	}
}

func TestHeaderDialects(t *testing.T) {
	for dialects, want := range map[string]http.Header{
		"none":   {},
		"list":   {"Ratelimit-Limit": {"2;w=60"}, "Ratelimit-Remaining": {"1"}, "Ratelimit-Reset": {"30"}},
		"[IETF]": {"Ratelimit-Policy": {`"api";q=2;w=60`}, "Ratelimit": {`"api";r=1;a=1;t=30;w=30`}},
	} {
		assert.Equal(t, want, newSite(t, oneLimit("2/minute")+"headers: "+dialects).get("/").Header(), dialects)
	}
}
