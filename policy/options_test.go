package policy_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func inCode(options ...ratelimit.MiddlewareOption) func(*policy.Config) {
	return func(c *policy.Config) { c.Options = append(c.Options, options...) }
}

var behindProxy = ratelimit.WithClientIP(ratelimit.ClientIP{
	TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, Header: "X-Real-IP", IPv6Prefix: 48,
})

func TestTheFileOverridesOnlyTheClientIPFieldsThatItSets(t *testing.T) {
	for file, want := range map[string]string{
		"":                               "2001:db8:1::/48",
		"ipv6_prefix: 64":                "2001:db8:1:2::/64",
		"trust_unix_socket: true":        "2001:db8:1::/48",
		"proxy_header: X-Forwarded-For":  "203.0.113.7",
		"trusted_proxies: 192.0.2.0/24":  "10.0.0.1",
		"trusted_proxies: []":            "10.0.0.1",
		"trusted_hops: 2":                "198.51.100.9",
		"trusted_proxies: [0.0.0.0/0]":   "2001:db8:1::/48",
		"trusted_hops: 0\nheaders: ietf": "2001:db8:1::/48",
	} {
		s := newSite(t, oneLimit("{rate: 1/hour, key: address}")+file, inCode(behindProxy))
		s.get("/", "Peer", "10.0.0.1:1", "X-Real-IP", "198.51.100.9, 2001:db8:1:2::1", "X-Forwarded-For", "203.0.113.7")
		api, _ := s.Limiter("api", "")
		look, err := api.Take(t.Context(), want, 0)
		require.NoError(t, err)
		assert.Zero(t, look.Remaining, file)
	}
}

func TestOptionsInCodeApplyAgainWhenTheFileStopsSettingThem(t *testing.T) {
	const exception = "exceptions: {addresses: 203.0.113.7, limits: {api: 9/hour}}\n"
	s := newSite(t, oneLimit("1/hour")+exception+"trusted_proxies: []\nheaders: default",
		inCode(behindProxy, ratelimit.WithHeaders(ratelimit.LegacyHeaders)))
	proxied := []string{"Peer", "10.0.0.1:1", "X-Real-IP", "203.0.113.7"}
	assert.Equal(t, "1", s.limit("/", proxied...))

	require.NoError(t, s.reload(oneLimit("1/hour")+exception))
	header := s.get("/", proxied...).Header()
	assert.Equal(t, "9", header.Get("X-RateLimit-Limit"), "exceptions find the address as the limits do")
	assert.Empty(t, header.Get("RateLimit-Limit"))
	for _, client := range []string{"203.0.113.8", "203.0.113.9"} {
		assert.Equal(t, 1, s.admitted(2, "/", "Peer", "10.0.0.1:1", "X-Real-IP", client))
	}
}

func TestWithKeyAppliesToLimitsThatNameNoKey(t *testing.T) {
	const file = "version: 1\nlimits: {a: 1/h, b: {rate: 1/h, key: address}}\ndefault: a\nroutes: {/b: b}"
	byTeam := inCode(ratelimit.WithKey(ratelimit.KeyByHeader("Team")))
	twoTeams := func(s *site, path string) int {
		return s.admitted(2, path, "Team", "x", "Caller", "c") + s.admitted(2, path, "Team", "y", "Caller", "c")
	}
	s := newSite(t, file, byTeam, func(c *policy.Config) { c.Caller = nil })
	assert.Equal(t, 2, twoTeams(s, "/"))
	assert.Equal(t, 1, twoTeams(s, "/b"))
	assert.Equal(t, 1, twoTeams(newSite(t, file, byTeam), "/"), "Caller comes first")
}

func TestTrustedHops(t *testing.T) {
	s := newSite(t, oneLimit("1/hour")+`
trusted_hops: 2
proxy_header: X-Forwarded-For
exceptions: {addresses: [198.51.100.9, 192.0.2.0/24], exempt: true}`)
	via := func(header string) int { return s.admitted(3, "/", "X-Forwarded-For", header) }
	assert.Equal(t, 3, via("198.51.100.9, 203.0.113.200"))
	assert.Equal(t, 1, via("198.51.100.9, 203.0.113.7, 203.0.113.200"))
	assert.Equal(t, 0, via("198.51.100.8, 203.0.113.7, 203.0.113.201"))
	assert.Equal(t, 1, via("198.51.100.9"), "too few entries earn neither the client's exception nor the proxy's")
}

func TestNoOneClaimsAnExceptionThroughAProxy(t *testing.T) {
	const exceptions = "\nexceptions: {addresses: [198.51.100.9, 100.64.0.0/10, 10.0.0.0/8], exempt: true}"
	s := newSite(t, oneLimit("1/hour")+"trusted_proxies: [0.0.0.0/0, '::/0']"+exceptions)
	assert.Equal(t, "1", s.limit("/", "X-Forwarded-For", "198.51.100.9"))
	assert.Equal(t, "1", s.limit("/", "Peer", "10.0.0.1:1", "X-Forwarded-For", "198.51.100.9, 203.0.113.7"))
	assert.Empty(t, s.limit("/", "Peer", "10.0.0.1:1", "X-Forwarded-For", "198.51.100.9"))

	s = newSite(t, oneLimit("1/hour")+exceptions)
	assert.Empty(t, s.limit("/", "Peer", "100.64.0.1:1"))
	assert.Equal(t, "1", s.limit("/", "Peer", "100.64.0.1:1", "CF-Connecting-IP", "203.0.113.7"))
}
