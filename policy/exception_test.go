package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/policy"
)

func TestExceptions(t *testing.T) {
	s := newSite(t, `
version: 1
trusted_proxies: 10.0.0.1
limits: {api: 10/hour, search: 11/hour}
plans: {paid: {api: 20/hour, search: 21/hour}}
default: api
routes: {/search: search}
exceptions:
  - {callers: [partner, 007], limits: {api: 30/hour}}
  - {callers: friend, plan: paid}
  - {addresses: [198.51.100.0/24, "2001:db8::/32", "::ffff:203.0.113.9", 10.0.0.0/8], exempt: true}
  - {addresses: 198.51.100.128/25, exempt: false}`)
	const forwarded = "X-Forwarded-For"
	for _, c := range []struct {
		why, path, want string
		headers         []string
	}{
		{"own limits", "/", "30", []string{"Caller", "partner"}},
		{"callers are text", "/", "30", []string{"Caller", "007"}},
		{"callers are exact", "/", "10", []string{"Caller", "Partner"}},
		{"before the plan", "/", "30", []string{"Caller", "partner", "Plan", "paid"}},
		{"on top of the plan", "/search", "21", []string{"Caller", "partner", "Plan", "paid"}},
		{"a plan", "/search", "21", []string{"Caller", "friend"}},
		{"a range", "/", "", []string{"Peer", "198.51.100.7:1"}},
		{"the narrowest range", "/", "10", []string{"Peer", "198.51.100.200:1"}},
		{"the caller before the range", "/", "30", []string{"Caller", "partner", "Peer", "198.51.100.7:1"}},
		{"IPv6", "/", "", []string{"Peer", "[2001:db8::1]:1"}},
		{"a mapped range", "/", "", []string{"Peer", "203.0.113.9:1"}},
		{"a mapped peer", "/", "", []string{"Peer", "[::ffff:198.51.100.7]:1"}},
		{"no address", "/", "10", []string{"Peer", "@"}},
		{"behind the proxy", "/", "", []string{"Peer", "10.0.0.1:1", forwarded, "198.51.100.7"}},
		{"a private client behind it", "/", "", []string{"Peer", "10.0.0.1:1", forwarded, "10.0.0.5"}},
		{"a forged header", "/", "10", []string{forwarded, "198.51.100.7"}},
		{"a private client", "/", "", []string{"Peer", "10.0.0.2:1"}},
		{"a proxy that is not trusted", "/", "10", []string{"Peer", "10.0.0.2:1", forwarded, "192.0.2.1"}},
		{"a malformed header", "/", "10", []string{"Peer", "10.0.0.1:1", forwarded, "unknown"}},
	} {
		assert.Equal(t, c.want, s.limit(c.path, c.headers...), c.why)
	}
}

func TestTheNarrowestRangeWins(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func() netip.Addr {
		return netip.AddrFrom4([4]byte{198, 18, byte(random.IntN(8)), byte(random.IntN(256))})
	}
	quotas := make(map[netip.Prefix]int)
	var text strings.Builder
	for len(quotas) < 300 {
		if p := netip.PrefixFrom(address(), 24+random.IntN(9)).Masked(); quotas[p] == 0 {
			quotas[p] = 1000 + len(quotas)
			fmt.Fprintf(&text, "  - {addresses: %v, limits: {api: %d/hour}}\n", p, quotas[p])
		}
	}
	s := newSite(t, oneLimit("999/hour")+"exceptions:\n"+text.String())
	for range 2000 {
		addr, want, bits := address(), 999, 0
		for p, quota := range quotas {
			if p.Contains(addr) && p.Bits() > bits {
				want, bits = quota, p.Bits()
			}
		}
		require.Equal(t, strconv.Itoa(want), s.limit("/", "Peer", addr.String()+":1"), addr)
	}
}

func TestErrorsNeverQuoteAnException(t *testing.T) {
	for _, exceptions := range []string{
		"- secret",
		"- secret: exempt",
		"secret: {api: 5/hour}",
		"- {callers: [secret, secret], exempt: true}",
		"- {callers: a, secret, exempt: true}",
		"- {callers: [*secret], exempt: true}",
		"- {callers: [!secret a], exempt: true}",
		"- {callers: [!secret!x a], exempt: true}",
		"- {callers: [@secret], exempt: true}",
		"- {callers: [!!int secret, !!int secret], exempt: true}",
		"- {callers: [{secret: 1}], exempt: true}",
		`- {callers: "secret, exempt: true}`,
		"- {addresses: secret, exempt: true}",
		"- {addresses: secret/8, exempt: true}",
		"- {callers: a, plan: secret}",
		"- {callers: a, exempt: secret}",
		"- {callers: a, deny: true, until: secret}",
		"- {callers: a, limits: {secret: 5/hour}}",
		"- {callers: a, limits: {api: secret}}",
		"- {callers: a, limits: {api: 5/secret}}",
	} {
		_, err := policy.Load(fileName, configFor(oneLimit("1/hour")+"exceptions:\n  "+exceptions))
		require.ErrorContains(t, err, "policy.yaml:6:", exceptions)
		assert.NotContains(t, err.Error(), "secret")
	}
}
