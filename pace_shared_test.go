package ratelimit_test

// This file tests how the Transport tells a real credential from a value that only looks like one.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/clientsim"
)

// labels are ways for a program to mark its nth request, none of which the server cares about.
var labels = map[string]func(r *http.Request, n int64){
	"a header": func(r *http.Request, n int64) { r.Header.Set("X-Job", fmt.Sprint(n)) },
	"two cookies beside a session": func(r *http.Request, n int64) {
		r.Header.Set("Cookie", fmt.Sprintf("balancer=%d; session=s; cors=%d", n, n))
	},
	"a parameter beside a key": func(r *http.Request, n int64) { r.URL.RawQuery = fmt.Sprint("key=k&projectKey=", n) },
	"fifty projects in turn":   func(r *http.Request, n int64) { r.URL.RawQuery = fmt.Sprint("projectKey=", n%50) },
}

// labelled returns a client that labels each request, and then gives it to a Transport.
func labelled(label func(*http.Request, int64)) func(http.RoundTripper) http.RoundTripper {
	return func(base http.RoundTripper) http.RoundTripper {
		var requests atomic.Int64
		transport := clientOnTransport(base)
		return clientBase(func(r *http.Request) (*http.Response, error) {
			label(r, requests.Add(1))
			return transport.RoundTrip(r)
		})
	}
}

// wantPacedDespite checks the usual targets, but allows for the refusals that it takes to see through a label.
func wantPacedDespite(t *testing.T, s clientsim.Scenario, label func(*http.Request, int64)) {
	result := s.Run(t, labelled(label))
	refusals := float64(result.Requests) * result.Refused / (1 - result.Refused)
	if refusals <= float64(3*s.Callers+8) {
		result.Refused = 0
	}
	assert.Empty(t, s.Misses(result))
}

func TestPaceIsNotLostToALabelThatChanges(t *testing.T) {
	for name, label := range labels {
		for _, s := range clientsim.Scenarios() {
			// A leaky bucket's queue holds back the answers that tell most, so there some requests run out of attempts.
			if s.Quota == 20 && (s.Algorithm != "leaky bucket" || s.Callers == 1) {
				t.Run(name+", "+s.String(), func(t *testing.T) { wantPacedDespite(t, s, label) })
			}
		}
	}
}

// Spaced evenly, a shared bucket stays full, and so looks like many separate ones.
func TestPaceIsNotLostToALabelOnASlowAPI(t *testing.T) {
	for _, s := range slices.Concat(
		clientsim.Grid(20, 10*time.Second, clientsim.Jittered), clientsim.VendorGrid(clientsim.OpenAI, 5, 5*time.Second, clientsim.Even),
	) {
		if s.Algorithm != "leaky bucket" && (s.Latency == s.Window*3/10 || s.Latency == 2*s.Window) {
			t.Run(s.String(), func(t *testing.T) { wantPacedDespite(t, s, labels["a header"]) })
		}
	}
	for _, s := range clientsim.Grid(7, 3*time.Second, clientsim.Streamed) {
		if s.Algorithm == "token bucket" && s.Load == clientsim.Greedy && s.Latency == s.Window {
			s.Headers = ratelimit.LegacyHeaders
			t.Run(s.String(), func(t *testing.T) { wantPacedDespite(t, s, labels["a header"]) })
		}
	}
}

// tenantAPI is a Transport in front of the middleware, which limits each account on its own. A token
// is an account's name, perhaps followed by a dot and more.
type tenantAPI struct {
	t         *testing.T
	transport *ratelimit.Transport
	limiter   ratelimit.Limiter

	hidesCounts atomic.Bool // Only Retry-After is sent.
	isDown      atomic.Bool // Every request is refused.
	refused     atomic.Int64
	waits       atomic.Int64
}

var tenantAlgorithms = map[string]limiterFunc{
	"token bucket": ratelimit.NewTokenBucket, "fixed window": ratelimit.NewFixedWindow,
	"sliding log": ratelimit.NewSlidingLog, "sliding counter": ratelimit.NewSlidingCounter,
}

// withTenantAPI runs test in simulated time, once for each algorithm.
func withTenantAPI(t *testing.T, quota int64, window time.Duration, test func(*testing.T, *tenantAPI)) {
	for name, build := range tenantAlgorithms {
		t.Run(fmt.Sprintf("%s, %d per %v", name, quota, window), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newTenantAPI(t, clientLimiter(t)(build(quota, window)))) })
		})
	}
}

func newTenantAPI(t *testing.T, limiter ratelimit.Limiter) *tenantAPI {
	api := &tenantAPI{t: t, limiter: limiter}
	api.transport = &ratelimit.Transport{Base: api.network(), MaxAttempts: 1}
	api.transport.OnWait = func(context.Context, ratelimit.Wait) { api.waits.Add(1) }
	return api
}

func (api *tenantAPI) network() clientBase {
	server := ratelimit.Middleware(api.limiter, ratelimit.WithKey(func(r *http.Request) (string, error) {
		account, _, _ := strings.Cut(r.Header.Get("X-Vendor-Pass"), ".")
		return account, nil
	}))(emptyAPI)
	return func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		if api.isDown.Load() {
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(http.StatusTooManyRequests)
		} else {
			server.ServeHTTP(w, r)
		}
		resp := w.Result()
		if api.hidesCounts.Load() {
			resp.Header = http.Header{"Retry-After": resp.Header["Retry-After"]}
		}
		if resp.StatusCode == http.StatusTooManyRequests {
			api.refused.Add(1)
			time.Sleep(time.Millisecond)
		} else {
			time.Sleep(5 * time.Millisecond)
		}
		return resp, nil
	}
}

// get makes a request with a token, and reports whether it had to wait.
func (api *tenantAPI) get(token string, headers ...string) (hasWaited bool) {
	start := time.Now()
	_, _, err := clientFetch(api.transport, clientGet(api.t.Context(), append(headers, "X-Vendor-Pass: "+token)...))
	assert.NoError(api.t, err)
	return time.Since(start) > 5*time.Millisecond
}

// spendElsewhere uses an account's quota as another process would.
func (api *tenantAPI) spendElsewhere(account string, cost int64) {
	_, err := api.limiter.Take(api.t.Context(), account, cost)
	require.NoError(api.t, err)
}

// exhaust starts more requests with a token than its quota allows, and leaves the last ones waiting.
func (api *tenantAPI) exhaust(token string, quota int) {
	for range quota + 2 {
		go func() { _, _, _ = clientFetch(api.transport, clientGet(api.t.Context(), "X-Vendor-Pass: "+token)) }()
		time.Sleep(6 * time.Millisecond)
	}
}

// wantApart checks that a tenant at its limit holds up neither a known tenant nor a new one.
func (api *tenantAPI) wantApart(quota int) {
	api.t.Helper()
	api.get("known")
	api.exhaust("greedy", quota)
	assert.False(api.t, api.get("known"), "a known tenant waited")
	assert.False(api.t, api.get("new"), "a new tenant waited")
}

// Other processes use the same tokens, so the counts are anywhere, and many tokens are refused at once.
func TestPaceKeepsThousandsOfTokensApart(t *testing.T) {
	const tenants = 2000
	for _, c := range []struct {
		callers          int
		quota, leastUsed int64
		hidesCounts      bool
	}{{1, 5, 0, false}, {50, 5, 1, false}, {1000, 5, 0, false}, {100, 5000, 1, false}, {1000, 5, 0, true}} {
		withTenantAPI(t, c.quota, time.Minute, func(t *testing.T, api *tenantAPI) {
			api.hidesCounts.Store(c.hidesCounts)
			random := rand.New(rand.NewPCG(1, 1))
			for tenant := range tenants {
				api.spendElsewhere(strconv.Itoa(tenant), min(c.leastUsed+random.Int64N(c.quota*6/5), c.quota))
			}
			start := time.Now()
			var wg sync.WaitGroup
			for caller := range c.callers {
				wg.Go(func() {
					for tenant := caller; tenant < tenants; tenant += c.callers {
						api.get(strconv.Itoa(tenant))
					}
				})
			}
			wg.Wait()
			// Where quick refusals overtake all other answers, new tokens may wait for those answers.
			assert.LessOrEqual(t, time.Since(start), time.Duration(tenants/c.callers+2)*5*time.Millisecond, "%+v", c)
			if c.callers == 1 {
				assert.Zero(t, api.waits.Load(), "%+v", c)
			}
			api.spendElsewhere("greedy", c.quota-5)
			api.wantApart(5)
		})
	}
}

// Under load, two counts that fall side by side look much like one.
func TestPaceKeepsTwoBusyTokensApart(t *testing.T) {
	for _, callers := range []int{1, 3, 8} {
		withTenantAPI(t, 200, time.Minute, func(t *testing.T, api *tenantAPI) {
			api.spendElsewhere("b", 1)
			var wg sync.WaitGroup
			for caller := range callers {
				wg.Go(func() {
					for i := range 240 / callers {
						api.get([]string{"a", "b"}[(caller+i/2)%2])
					}
				})
			}
			wg.Wait()
			api.exhaust("a", 100)
			assert.False(t, api.get("b"))
		})
	}
}

func TestPacePacesEachTenantThatLabelsItsRequests(t *testing.T) {
	withTenantAPI(t, 20, 10*time.Second, func(t *testing.T, api *tenantAPI) {
		var jobs atomic.Int64
		get := func(tenant string) bool { return api.get(tenant, fmt.Sprint("X-Job: ", jobs.Add(1))) }
		var wg sync.WaitGroup
		for tenant := range 5 {
			wg.Go(func() {
				for range 100 {
					get(strconv.Itoa(tenant))
				}
			})
		}
		for i := range 15 {
			time.Sleep(2 * time.Second)
			assert.False(t, get("modest"))
			assert.False(t, get(fmt.Sprint("new", i)))
		}
		wg.Wait()
		assert.Zero(t, api.refused.Load())
	})
}

func TestPaceHoldsNoOtherAccountForTokensThatShareOne(t *testing.T) {
	withTenantAPI(t, 40, time.Minute, func(t *testing.T, api *tenantAPI) {
		api.get("known")
		for i := range 30 {
			api.get(fmt.Sprint("team.", i%2))
		}
		api.exhaust("team.0", 10)
		assert.False(t, api.get("new"))
		assert.False(t, api.get("known"))
	})
}

// Only a job's first request is evidence here, so this takes about ten jobs to learn.
func TestPaceLearnsALabelThatSeveralRequestsCarry(t *testing.T) {
	withTenantAPI(t, 20, 10*time.Second, func(t *testing.T, api *tenantAPI) {
		var requests atomic.Int64
		refusals := func() int64 {
			var wg sync.WaitGroup
			for range 12 {
				wg.Go(func() {
					for range 20 {
						api.get("token", fmt.Sprint("X-Job: ", requests.Add(1)/5))
					}
				})
			}
			wg.Wait()
			return api.refused.Swap(0)
		}
		assert.Less(t, refusals(), int64(80))
		assert.Zero(t, refusals())
	})
}

func TestPaceLearnsALabelWithFewValues(t *testing.T) {
	withTenantAPI(t, 30, time.Minute, func(t *testing.T, api *tenantAPI) {
		get := func(n int) { api.get("token", fmt.Sprint("X-Project: ", n%3)) }
		for range 2 { // The second round confirms what the first suggests.
			time.Sleep(3 * time.Minute)
			for n := range 20 {
				get(n)
			}
		}
		var wg sync.WaitGroup
		for n := range 30 {
			wg.Go(func() { get(n) })
		}
		wg.Wait()
		assert.Zero(t, api.refused.Load())
	})
}

func TestPaceLetsGoOfATokenWhoseCountFittedByChance(t *testing.T) {
	withTenantAPI(t, 40, time.Minute, func(t *testing.T, api *tenantAPI) {
		api.get("other")
		team := func(requests int) {
			for i := range requests {
				api.get(fmt.Sprint("team.", i%2))
			}
		}
		team(20)
		api.spendElsewhere("other", 19)
		api.get("other")
		team(10)
		api.get("other")
		api.exhaust("team.0", 10)
		assert.False(t, api.get("other"))
	})
}

func TestPaceTakesNoRetryForANewToken(t *testing.T) {
	script := append(slices.Repeat([]clientReply{client429("Retry-After: 5").after(time.Millisecond)}, 25), clientOK())
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		for _, token := range []string{"a", "b", "c", "d", "e"} {
			g.begin(clientGet(t.Context(), "X-Vendor-Pass: "+token))
		}
		time.Sleep(17 * time.Second)
		g.do(clientPost(t.Context(), "X-Vendor-Pass: new"))
		assert.InDelta(t, 17, g.elapsed(), 0.01)
	})
}

func TestPaceRecoversFromCountsThatFellByChance(t *testing.T) {
	for _, window := range []time.Duration{time.Second, time.Minute} {
		withTenantAPI(t, 20, window, func(_ *testing.T, api *tenantAPI) {
			for tenant := range int64(15) {
				api.spendElsewhere(fmt.Sprint(tenant), tenant)
				api.get(fmt.Sprint(tenant))
			}
			for tenant := range 4 {
				api.get(fmt.Sprint("unused", tenant))
			}
			api.wantApart(20)
		})
	}
}

func TestPaceRecoversFromAnOutageThatRefusedEveryToken(t *testing.T) {
	outage := func(api *tenantAPI) {
		api.get("old")
		api.isDown.Store(true)
		for tenant := range 10 {
			api.get(strconv.Itoa(tenant))
		}
		api.isDown.Store(false)
		assert.False(api.t, api.get("old"))
		time.Sleep(time.Minute)
	}
	withTenantAPI(t, 5, time.Minute, func(_ *testing.T, api *tenantAPI) {
		outage(api)
		api.get("first")
		api.wantApart(5)
	})
	// Without counts nothing can disprove the guess. So it holds only for a token's first request, and not for long.
	withTenantAPI(t, 5, time.Minute, func(t *testing.T, api *tenantAPI) {
		api.hidesCounts.Store(true)
		outage(api)
		api.wantApart(5)
		time.Sleep(10 * time.Minute)
		api.spendElsewhere("spent", 5)
		api.get("spent")
		assert.False(t, api.get("newer"))
	})
}

// Refusals come back sooner than other answers, so at first all tokens seem to be refused.
func TestPaceReleasesThoseWhoWaitForAWrongGuess(t *testing.T) {
	withTenantAPI(t, 5, time.Minute, func(t *testing.T, api *tenantAPI) {
		for tenant := range 20 {
			api.spendElsewhere(strconv.Itoa(tenant), int64(tenant%2*5))
			go api.get(strconv.Itoa(tenant))
		}
		time.Sleep(2 * time.Millisecond)
		start := time.Now()
		api.get("new")
		assert.Less(t, time.Since(start), 10*time.Millisecond)
	})
}

// No client can tell these tenants from labels on one quota, until it tries the next one.
func TestPaceHoldsNoTenantLongForOthersThatLookLikeOne(t *testing.T) {
	for name, usedBy := range map[string]func(tenant int64) int64{
		"falling counts":        func(tenant int64) int64 { return min(tenant, 20) },
		"one unit left in each": func(int64) int64 { return 19 },
		"all refused":           func(int64) int64 { return 20 },
	} {
		for _, hidesCounts := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", hides counts ", hidesCounts), func(t *testing.T) {
				withTenantAPI(t, 20, time.Hour, func(t *testing.T, api *tenantAPI) {
					api.transport.MaxWait = 2 * time.Hour
					api.hidesCounts.Store(hidesCounts)
					for tenant := range int64(100) {
						api.spendElsewhere(fmt.Sprint(tenant), usedBy(tenant))
						require.False(t, api.get(fmt.Sprint(tenant)), "tenant %d waited", tenant)
					}
					assert.False(t, api.get("12"), "a known tenant waited")
					assert.False(t, api.get("new"), "a new tenant waited")
				})
			})
		}
	}
}

// A tenant that has waited for a wrong guess finds its quota back, which alone proves nothing.
func TestPaceDropsAGuessThatItsOwnPausesHide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newTenantAPI(t, clientLimiter(t)(ratelimit.NewFixedWindow(100, 10*time.Second)))
		start := time.Now()
		for tenant := range 60 {
			api.spendElsewhere(fmt.Sprint(tenant), 100)
			api.get(fmt.Sprint(tenant))
		}
		assert.Less(t, time.Since(start), 13*time.Second)
	})
}

func TestPaceHoldsNoTenantLongInTheLineOfAWrongGuess(t *testing.T) {
	withTenantAPI(t, 20, time.Minute, func(t *testing.T, api *tenantAPI) {
		for tenant := range int64(19) {
			api.spendElsewhere(fmt.Sprint(tenant), tenant)
			api.get(fmt.Sprint(tenant))
		}
		api.get("18")
		for range 20 {
			go func() { _, _, _ = clientFetch(api.transport, clientGet(t.Context(), "X-Vendor-Pass: 18")) }()
		}
		synctest.Wait()
		start := time.Now()
		api.get("new")
		assert.Less(t, time.Since(start), 13*time.Second)
		time.Sleep(10 * time.Millisecond) // The answer has disproved the guess, and woken the others.
		assert.Zero(t, api.refused.Load(), "a tenant did not wait for its own quota")
	})
}

func TestPaceTriesANewTokenBesideAnAccountThatRotatesItsOwn(t *testing.T) {
	withTenantAPI(t, 20, time.Hour, func(t *testing.T, api *tenantAPI) {
		api.transport.MaxWait = 2 * time.Hour
		for i := range 100 {
			api.get(fmt.Sprint("team.", i/2))
		}
		time.Sleep(3 * time.Hour)
		api.exhaust("team.49", 20)
		assert.False(t, api.get("new"))
	})
}

func TestPaceKeepsATokenApartThatRanOutTogetherWithOthers(t *testing.T) {
	withTenantAPI(t, 40, time.Hour, func(t *testing.T, api *tenantAPI) {
		api.transport.MaxWait = 2 * time.Hour
		team := func(requests int) {
			for i := range requests {
				api.get(fmt.Sprint("team.", i%2))
			}
		}
		api.spendElsewhere("other", 10)
		api.get("other")
		team(40)
		for range 29 {
			api.get("other")
		}
		team(1)
		api.get("other")
		time.Sleep(3 * time.Hour)
		team(40)
		assert.False(t, api.get("other"))
	})
}

func TestPaceLearnsALabelOnALongWindow(t *testing.T) {
	withTenantAPI(t, 20, time.Minute, func(t *testing.T, api *tenantAPI) {
		api.transport.MaxAttempts = 5
		var jobs atomic.Int64
		refusals := func() int64 {
			var wg sync.WaitGroup
			for range 8 {
				wg.Go(func() {
					for range 20 {
						api.get("token", fmt.Sprint("X-Job: ", jobs.Add(1)))
					}
				})
			}
			wg.Wait()
			return api.refused.Swap(0)
		}
		assert.Less(t, refusals(), int64(80))
		assert.LessOrEqual(t, refusals(), int64(1))
	})
}

func TestPacePausesLabelledRequestsWithoutCounts(t *testing.T) {
	withTenantAPI(t, 20, 10*time.Second, func(t *testing.T, api *tenantAPI) {
		api.hidesCounts.Store(true)
		refusals := func(account string, label func(int) string) int64 {
			for job := range 200 {
				api.get(account, label(job))
			}
			return api.refused.Swap(0)
		}
		plain := refusals("a", func(int) string { return "Accept: text/plain" })
		assert.LessOrEqual(t, refusals("b", func(job int) string { return fmt.Sprint("X-Job: ", job) }), plain+12)
	})
}

func TestPaceRemembersABoundedNumberOfNamesAndValues(t *testing.T) {
	resp := &http.Response{StatusCode: http.StatusOK}
	transport := &ratelimit.Transport{Base: clientBase(func(*http.Request) (*http.Response, error) { return resp, nil })}
	before, req := liveHeap(), clientGet(t.Context())
	for i := range 100_000 {
		req.Header.Set("Cookie", fmt.Sprintf("name%d=%d", i/3, i))
		_, err := transport.RoundTrip(req) //nolint:bodyclose // it has none
		require.NoError(t, err)
	}
	assert.Less(t, liveHeap()-before, int64(3<<20))
	runtime.KeepAlive(transport)
}
