package policy_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

type (
	customers = map[string]policy.Customer
	quotas    = map[string]int64
)

func lookingUp(lookup func(caller string) (policy.Customer, error)) func(*policy.Config) {
	return func(c *policy.Config) {
		c.Customer = func(_ context.Context, caller string) (policy.Customer, error) { return lookup(caller) }
	}
}

func knowing(all customers) func(*policy.Config) {
	return lookingUp(func(caller string) (policy.Customer, error) { return all[caller], nil })
}

func loggingTo(logged *bytes.Buffer) func(*policy.Config) {
	return func(c *policy.Config) { c.Logger = slog.New(slog.NewTextHandler(logged, nil)) }
}

func TestAnExceptionComesBeforeOwnQuotasAndThoseBeforeAPlan(t *testing.T) {
	own := quotas{"API": 77}
	s := newSite(t, oneLimit("10/hour")+`
plans: {paid: {api: {rate: 20/minute, burst: 5}}, staff: {api: unlimited}}
exceptions:
  - {callers: capped, limits: {api: 3/hour}}
  - {callers: freed, limits: {api: unlimited}}
  - {callers: [moved, moved-own], plan: paid}`, knowing(customers{
		"paid": {Plan: "Paid"}, "staff": {Plan: "staff"}, "retired": {Plan: "gone"}, "moved": {Plan: "staff"},
		"own": {Quotas: own}, "paid-own": {Plan: "paid", Quotas: own}, "staff-own": {Plan: "staff", Quotas: own},
		"capped": {Quotas: own}, "freed": {Quotas: own}, "moved-own": {Quotas: own}, "none": {Quotas: quotas{"api": 0}},
	}))
	const paid = "20 per minute, burst 5"
	for caller, want := range map[string]struct{ header, description string }{
		"new": {"10", "10 per hour"}, "retired": {"10", "10 per hour"}, "paid": {"5", paid}, "moved": {"5", paid},
		"staff": {"", "no limit"}, "freed": {"", "no limit"}, "capped": {"3", "3 per hour"}, "none": {"0", "0 per hour"},
		"own": {"77", "77 per hour"}, "staff-own": {"77", "77 per hour"},
		"paid-own": {"5", "77 per minute, burst 5"}, "moved-own": {"5", "77 per minute, burst 5"},
	} {
		assert.Equal(t, want.header, s.limit("/", "Caller", caller), caller)
		assert.Equal(t, want.description, s.usage(t, policy.Client{Caller: caller})["api"].Description, caller)
	}
	assert.Equal(t, "5", s.limit("/", "Caller", "new", "Plan", "paid"), "Config.Plan decides if the lookup names no plan")
	assert.Equal(t, "5", s.limit("/", "Caller", "paid", "Plan", "staff"))
}

func TestAFailedLookupIsA503AndChargesNothing(t *testing.T) {
	var logged bytes.Buffer
	failure := errors.New("no row for key-secret")
	s := newSite(t, "version: 1\nlimits: {api: 10/hour, site: {rate: 10/hour, key: all}}\ndefault: [api, site]",
		loggingTo(&logged), lookingUp(func(string) (policy.Customer, error) { return policy.Customer{}, failure }))
	s.handler = func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }
	for range 3 {
		w := s.get("/", "Caller", "key-secret")
		assert.Equal(t, http.StatusServiceUnavailable, w.Code)
		assert.Equal(t, "1", w.Header().Get("Retry-After"))
		assert.Empty(t, w.Header().Get("RateLimit-Limit"))
		assert.NotContains(t, w.Body.String(), "secret")
	}
	assert.Equal(t, 1, bytes.Count(logged.Bytes(), []byte("the lookup of a customer failed")))
	assert.NotContains(t, logged.String(), "secret")

	client := policy.Client{Caller: "key-secret"}
	_, err := s.Lookup(t.Context(), client)
	require.ErrorIs(t, err, failure)
	require.ErrorIs(t, err, ratelimit.ErrUnavailable)
	assert.NotContains(t, err.Error(), "secret")

	failure = nil
	usage := s.usage(t, client)
	assert.Zero(t, usage["api"].Used+usage["site"].Used+s.usage(t, policy.Client{Address: peer})["api"].Used)
}

func TestTheErrorHandlerSeesAFailedLookup(t *testing.T) {
	errSuspended := errors.New("suspended")
	s := newSite(t, oneLimit("10/hour"), loggingTo(new(bytes.Buffer)),
		lookingUp(func(string) (policy.Customer, error) { return policy.Customer{}, errSuspended }),
		func(c *policy.Config) {
			c.Options = append(c.Options, ratelimit.WithErrorHandler(func(w http.ResponseWriter, _ *http.Request, err error) {
				assert.ErrorIs(t, err, errSuspended)
				w.WriteHeader(http.StatusPaymentRequired)
			}))
		})
	assert.Equal(t, http.StatusPaymentRequired, s.get("/", "Caller", "a").Code)
}

func TestACallerThatFailsIsNotAnonymous(t *testing.T) {
	s := newSite(t, oneLimit("{rate: 10/hour, key: address}"), knowing(nil), loggingTo(new(bytes.Buffer)), func(c *policy.Config) {
		c.Caller = func(*http.Request) (string, error) { return "", errors.New("bad token") }
	})
	assert.Equal(t, http.StatusInternalServerError, s.get("/").Code)

	_, err := policy.Load(fileName, policy.Config{
		FS:       files(oneLimit("1/s")),
		Customer: func(context.Context, string) (policy.Customer, error) { return policy.Customer{}, nil },
	})
	assert.ErrorContains(t, err, "needs Config.Caller")
}

func TestABadQuotaIsA500(t *testing.T) {
	for problem, own := range map[string]quotas{
		"no such limit": {"apj": 5}, "one count for all": {"site": 5}, "another spelling": {"api": 1, "API": 2},
		"-1 is not between": {"api": -1}, "1000000000001 is not between": {"api": 1e12 + 1},
	} {
		var logged bytes.Buffer
		s := newSite(t, "version: 1\nlimits: {api: 10/hour, site: {rate: 10/hour, key: all}}\ndefault: [api, site]",
			loggingTo(&logged), knowing(customers{"a": {Quotas: own}}))
		assert.Equal(t, http.StatusInternalServerError, s.get("/", "Caller", "a").Code, problem)
		assert.Contains(t, logged.String(), problem)
		assert.Zero(t, s.usage(t, policy.Client{})["site"].Used)
		_, err := s.Lookup(t.Context(), policy.Client{Caller: "a"})
		assert.ErrorContains(t, err, problem)
	}
}

func TestTheLookupIsMadeOnceAndOnlyIfALimitMayApply(t *testing.T) {
	calls := 0
	s := newSite(t, `
version: 1
limits: {api: 10/hour, month: 10/month, trial: {rate: 1/hour, dry_run: true}}
default: [api, month]
routes: {/health: exempt, /api: api, /trial: trial}
exceptions:
  - {callers: monitor, exempt: true}
  - {callers: freed, limits: {api: unlimited}}
  - {callers: abuser, deny: true}`, loggingTo(new(bytes.Buffer)),
		lookingUp(func(string) (policy.Customer, error) {
			calls++
			return policy.Customer{}, errors.New("down")
		}),
		func(c *policy.Config) {
			c.Options = append(c.Options, ratelimit.WithExempt(func(r *http.Request) bool { return r.URL.Path == "/code" }))
		})
	for _, c := range []struct {
		path, caller  string
		calls, status int
	}{
		{"/", "a", 1, 503}, {"/", "", 0, 200}, {"/health", "a", 0, 200}, {"/code", "a", 0, 200}, {"/", "monitor", 0, 200},
		{"/api", "freed", 0, 200}, {"/", "freed", 1, 503}, {"/", "abuser", 0, 403}, {"/trial", "a", 1, 200},
	} {
		calls = 0
		assert.Equal(t, c.status, s.get(c.path, "Caller", c.caller).Code, c)
		assert.Equal(t, c.calls, calls, c)
	}
}

func TestAnAnchorMovesOnlyTheCallersCalendars(t *testing.T) {
	anchor := time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)
	s := newSite(t, `
version: 1
limits:
  own: {rate: 2/month, time_zone: Europe/Berlin}
  joined: {rate: 9/month, key: [caller, account]}
  daily: {rate: 9/day, time_zone: UTC}
  site: {rate: 9/month, key: all}
  network: {rate: 9/month, key: address}
  team: {rate: 9/month, key: account}
  rolling: 9/day
default: [own, joined, daily, site, network, team, rolling]
exceptions: {callers: a, limits: {own: 3/month}}`, knowing(customers{"a": {Anchor: anchor}}))
	headers := []string{"Caller", "a", "Account", "x"}
	assert.Equal(t, 3, s.admitted(5, "/", headers...))
	usage := s.usage(t, policy.Client{Caller: "a", Address: peer, Keys: map[string]string{"account": "x"}})
	const march = "2027-03-01T00:00:00Z"
	for name, end := range map[string]string{
		"own": "2027-02-28T10:00:00+01:00", "joined": "2027-02-28T09:00:00Z", "daily": "2027-02-01T09:00:00Z",
		"site": march, "network": march, "team": march, "rolling": "0001-01-01T00:00:00Z",
	} {
		assert.Equal(t, end, usage[name].End.Format(time.RFC3339), name)
		assert.EqualValues(t, 3, usage[name].Used, name)
	}
	assert.Equal(t, "9 per calendar day (UTC), from 09:00:00", usage["daily"].Description)
	s.clock.Advance(usage["own"].End.Sub(start) - time.Second)
	assert.Zero(t, s.admitted(1, "/", headers...))
	s.clock.Advance(time.Second)
	assert.Equal(t, 3, s.admitted(5, "/", headers...))
}

func TestUsageOutlastsAReloadAndAChangeOfQuota(t *testing.T) {
	all := customers{"a": {Quotas: quotas{"api": 3}, Anchor: start.AddDate(0, 0, -9)}}
	s := newSite(t, oneLimit("1/month"), knowing(all))
	assert.Equal(t, 3, s.admitted(9, "/", "Caller", "a"))
	require.NoError(t, s.reload(oneLimit("2/month")))
	all["a"].Quotas["api"] = 5
	assert.Equal(t, 2, s.admitted(9, "/", "Caller", "a"))
}

func TestSpendAndSettleNameTheFilesLimits(t *testing.T) {
	s := newSite(t, `
version: 1
limits: {Input: 100/month, output: 100/month}
plans: {staff: {input: unlimited}}
default: [{limit: input, cost: 10, estimate: true}, {limit: output, cost: 100, estimate: true}]`,
		knowing(customers{"a": {Quotas: quotas{"output": 1000}, Anchor: start.AddDate(0, 0, -9)}, "b": {Plan: "staff"}}))
	s.handler = func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, ratelimit.Settle(r.Context(), 7, "input"))
		for range 50 {
			_, err := ratelimit.Spend(r.Context(), 30, "output")
			assert.NoError(t, err)
		}
	}
	for caller, want := range map[string][2]int64{"a": {7, 990}, "b": {0, 90}} {
		s.get("/", "Caller", caller)
		usage := s.usage(t, policy.Client{Caller: caller})
		assert.Equal(t, want, [2]int64{usage["input"].Used, usage["output"].Used}, caller)
	}
}

func TestAnOwnQuotaKeepsTheQueue(t *testing.T) {
	withCrowd(t, oneLimit("{in_flight: 1, queue: 5s}"), func(t *testing.T, c *crowd) {
		c.sendAtOnce(7, "/", func(int) []string { return []string{"Caller", "a"} })
		assert.EqualValues(t, 3, c.admitted.Load())
		c.wg.Wait()
		assert.EqualValues(t, 7, c.admitted.Load())
	}, knowing(customers{"a": {Quotas: quotas{"api": 3}}}))
}

func TestNothingButTheCountIsKeptForACustomer(t *testing.T) {
	s := newSite(t, oneLimit("1/month"), lookingUp(func(caller string) (policy.Customer, error) {
		n, err := strconv.ParseInt(caller, 10, 64)
		return policy.Customer{Quotas: quotas{"api": n}, Anchor: start.Add(time.Duration(n) * time.Minute)}, err
	}))
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties the pools.
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const count = 10_000
	before := heap()
	for n := 1; n <= count; n++ {
		require.Equal(t, strconv.Itoa(n), s.limit("/", "Caller", strconv.Itoa(n)))
	}
	assert.Less(t, (heap()-before)/count, int64(100))
	runtime.KeepAlive(s)
}

func TestAnUnknownPlanGetsTheDefaultLimitsAndIsLoggedOnceForEachLoad(t *testing.T) {
	var logged bytes.Buffer
	text := oneLimit("1/hour") + "plans: {paid: {api: 2/hour}}"
	s := newSite(t, text, loggingTo(&logged), knowing(customers{
		"good": {Plan: "Paid"}, "plain": {Plan: "Default"}, "secret-caller": {Plan: "secret-plan"},
	}))
	for _, caller := range []string{"good", "plain", "new", ""} {
		s.get("/", "Caller", caller)
	}
	assert.Empty(t, logged.String())

	const warning = `so it gets the default limits" plans="[default paid]"`
	for range 2 {
		assert.Equal(t, "1", s.limit("/", "Caller", "secret-caller"))
	}
	assert.Equal(t, 1, strings.Count(logged.String(), warning))

	require.NoError(t, s.reload(text))
	assert.Equal(t, "1", s.limit("/", "Plan", "secret-plan"))
	assert.Equal(t, 2, strings.Count(logged.String(), warning))
	assert.NotContains(t, logged.String(), "secret")
}
