package policy_test

import (
	"bytes"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/redisstore"
)

// peer is the address of a request that names none.
var peer = netip.MustParseAddr("192.0.2.1")

func (s *site) view(t *testing.T, client policy.Client) *policy.View {
	t.Helper()
	view, err := s.Lookup(t.Context(), client)
	require.NoError(t, err)
	return view
}

func (s *site) usage(t *testing.T, client policy.Client) map[string]policy.LimitUsage {
	t.Helper()
	all, err := s.view(t, client).Usage(t.Context())
	require.NoError(t, err)
	byName := make(map[string]policy.LimitUsage)
	for _, u := range all {
		byName[u.Name] = u
	}
	return byName
}

func TestUsageShowsAnExceptionsQuota(t *testing.T) {
	s := newSite(t, oneLimit("10/hour")+`
plans: {paid: {api: 20/day}}
exceptions:
  - {callers: partner, limits: {api: 30/minute}}
  - {addresses: 192.0.2.1, plan: paid}
  - {callers: monitor, exempt: true}`)
	s.admitted(4, "/", "Caller", "partner")
	s.admitted(2, "/")
	s.admitted(1, "/", "Caller", "a", "Plan", "paid", "Peer", "192.0.2.2:1")
	assert.Equal(t, ratelimit.Usage{Limit: 30, Used: 4}, s.usage(t, policy.Client{Caller: "partner", Address: peer})["api"].Usage)
	assert.Equal(t, ratelimit.Usage{Limit: 20, Used: 2}, s.usage(t, policy.Client{Address: peer})["api"].Usage)
	assert.Equal(t, ratelimit.Usage{Limit: 20, Used: 1}, s.usage(t, policy.Client{Caller: "a", Plan: "paid"})["api"].Usage)
	assert.Equal(t, "paid", s.view(t, policy.Client{Address: peer}).Plan)
	assert.Equal(t, "default", s.view(t, policy.Client{Caller: "partner"}).Plan)
	assert.True(t, s.view(t, policy.Client{Caller: "monitor"}).Exempt)
	assert.True(t, s.usage(t, policy.Client{Caller: "monitor"})["api"].Unlimited)
}

func TestAViewReachesTheCountOfEveryKindOfKey(t *testing.T) {
	setUps := map[string]func(*policy.Config){
		"Caller": func(*policy.Config) {},
		"WithKey": func(c *policy.Config) {
			c.Caller, c.Options = nil, []ratelimit.MiddlewareOption{ratelimit.WithKey(c.Caller)}
		},
		"no caller": func(c *policy.Config) { c.Caller = nil },
	}
	for setUp, edit := range setUps {
		keys := []string{"null", "address", "all", "account", "[account, address]", "[all, account]", "[address, address]"}
		if setUp == "Caller" {
			keys = append(keys, "caller", "[caller, address]", "[account, caller]")
		}
		for _, key := range keys {
			for _, c := range []struct{ caller, account, from, named string }{
				{"a", "x", "192.0.2.7", "::ffff:192.0.2.7"},
				{"", "", "192.0.2.7", "192.0.2.7"},
				{"192.0.2.7", "192.0.2.7", "192.0.2.7", "192.0.2.7"},
				{"", "x", "2001:db8:1:100::1", "2001:db8:1:ff00::2"},
				{"a", "", "2001:db8:1:100::1", "2001:db8:1:ff00::2%eth0"},
			} {
				s := newSite(t, oneLimit("{rate: 2/hour, ban: 1d, key: "+key+"}")+"ipv6_prefix: 48\ntrusted_proxies: 192.0.2.1", edit)
				client := policy.Client{Address: netip.MustParseAddr(c.named), Keys: map[string]string{"Account": c.account}}
				if setUp != "no caller" {
					client.Caller = c.caller
				}
				headers := []string{"Caller", c.caller, "Account", c.account, "X-Forwarded-For", c.from}
				why := []any{"%s, key %s, %v", setUp, key, c}
				require.Equal(t, 2, s.admitted(3, "/", headers...), why...)
				require.NotZero(t, s.usage(t, client)["api"].BannedUntil, why...)

				require.NoError(t, s.view(t, client).LiftBan(t.Context(), "api"))
				require.Equal(t, ratelimit.Usage{Limit: 2, Used: 2}, s.usage(t, client)["api"].Usage, why...)
				require.NoError(t, s.view(t, client).Reset(t.Context(), "API"))
				require.Equal(t, 2, s.admitted(3, "/", headers...), why...)
			}
		}
	}
}

const keyedPolicy = `
version: 1
limits:
  api: 9/hour
  network: {rate: 9/hour, key: address, dry_run: true}
  login: {rate: 9/hour, key: [account, address], ban: 1h}
  site: {rate: 9/hour, key: all}
default: [api, network, login, site]
`

func TestUsageNamesTheKeysThatAreMissing(t *testing.T) {
	s := newSite(t, keyedPolicy)
	for _, c := range []struct {
		client              policy.Client
		api, network, login []string
	}{
		{policy.Client{}, []string{"caller"}, []string{"address"}, []string{"account", "address"}},
		{policy.Client{Caller: "a", Keys: map[string]string{"account": ""}}, nil, []string{"address"}, []string{"address"}},
		{policy.Client{Address: peer}, nil, nil, []string{"account"}},
	} {
		usage := s.usage(t, c.client)
		assert.Equal(t, c.api, usage["api"].Missing)
		assert.Equal(t, c.network, usage["network"].Missing)
		assert.Equal(t, c.login, usage["login"].Missing)
		assert.Zero(t, usage["login"].Usage)
		assert.True(t, usage["site"].Shared && usage["network"].DryRun)
	}
}

func TestAChangeReachesOnlyTheClientOrFails(t *testing.T) {
	s, ctx := newSite(t, keyedPolicy), t.Context()
	s.get("/", "Caller", "a", "Account", "x")
	used := func() [4]int64 {
		u := s.usage(t, policy.Client{Caller: "a", Address: peer, Keys: map[string]string{"account": "x"}})
		return [4]int64{u["api"].Used, u["network"].Used, u["login"].Used, u["site"].Used}
	}
	view := s.view(t, policy.Client{Caller: "a"})
	assert.ErrorContains(t, view.Reset(ctx, "api", "apj"), `no limit is named "apj"`)
	assert.ErrorContains(t, view.Reset(ctx, "api", "login"), `"login" needs the client's account and address`)
	assert.ErrorContains(t, view.LiftBan(ctx), `"login" needs`, "no limit with a ban can be reached")
	assert.ErrorContains(t, s.view(t, policy.Client{}).Reset(ctx), "needs the client's caller")
	assert.Equal(t, [4]int64{1, 1, 1, 1}, used())
	require.NoError(t, view.Reset(ctx))
	assert.Equal(t, [4]int64{0, 1, 1, 1}, used())
	require.NoError(t, view.Reset(ctx, "site"))
	assert.Equal(t, [4]int64{0, 1, 1, 0}, used())

	for problem, keys := range map[string]map[string]string{
		`no key named "user"`: {"user": "x"}, `no key named "caller"`: {"caller": "x"}, "two spellings": {"account": "x", "Account": "y"},
	} {
		_, err := s.Lookup(ctx, policy.Client{Keys: keys})
		assert.ErrorContains(t, err, problem)
	}
	_, err := mustLoad(oneLimit("1/s")).Lookup(ctx, policy.Client{Caller: "a"})
	assert.ErrorContains(t, err, "the application supplies none")
}

func TestAViewActsOnRedisForAllServers(t *testing.T) {
	redis := redistest.Start(t)
	newServer := func() *site {
		return newSite(t, oneLimit("{rate: 1/month, ban: 1h}"), loggingTo(new(bytes.Buffer)),
			knowing(customers{"a": {Quotas: quotas{"api": 3}, Anchor: start.AddDate(0, 0, -9)}}),
			func(c *policy.Config) { c.Store = redisstore.New(redis.Client()) })
	}
	one, other, client := newServer(), newServer(), policy.Client{Caller: "a"}
	assert.Equal(t, 3, one.admitted(2, "/", "Caller", "a")+other.admitted(2, "/", "Caller", "a"))
	assert.NotZero(t, one.usage(t, client)["api"].BannedUntil)

	require.NoError(t, one.view(t, client).LiftBan(t.Context()))
	usage := other.usage(t, client)["api"]
	assert.Zero(t, usage.BannedUntil)
	assert.EqualValues(t, 3, usage.Used)
	assert.Equal(t, 23, usage.End.Day())
	require.NoError(t, one.view(t, client).Reset(t.Context()))
	assert.Equal(t, http.StatusOK, other.get("/", "Caller", "a").Code)

	redis.Stop()
	_, err := one.view(t, client).Usage(t.Context())
	assert.ErrorIs(t, err, ratelimit.ErrUnavailable)
}

func TestAViewDescribesTheCustomersOwnLimit(t *testing.T) {
	s := newSite(t, oneLimit("{rate: 1/month, time_zone: Europe/Berlin}")+"plans: {paid: {api: 2/month}}",
		knowing(customers{"a": {Plan: "paid", Quotas: quotas{"api": 3}, Anchor: start.AddDate(0, 0, -9)}}))
	const want = "3 per calendar month (Europe/Berlin), from day 23 at 01:00:00"
	assert.Equal(t, want, s.usage(t, policy.Client{Caller: "a"})["api"].Description)
}
