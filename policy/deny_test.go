package policy_test

import (
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func TestADenialIsA403ThatChargesNothing(t *testing.T) {
	var events []ratelimit.Event
	s := newSite(t, oneLimit("{rate: 9/hour, key: all}")+"exceptions: {callers: abuser, deny: true}",
		observing(func(e ratelimit.Event) { events = append(events, e) }))
	s.handler = func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }
	w := s.get("/", "Caller", "abuser")
	assert.Equal(t, http.StatusForbidden, w.Code)
	assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
	assert.Empty(t, w.Header().Get("Retry-After")+w.Header().Get("RateLimit-Limit"))
	assert.Zero(t, s.usage(t, policy.Client{})["api"].Used)
	require.Len(t, events, 1)
	assert.Equal(t, "(denied)", events[0].Name)
	assert.Equal(t, ratelimit.Refused, events[0].Outcome)
	assert.NotContains(t, s.JSON(), "abuser")

	require.NoError(t, s.reload(oneLimit("9/hour")+"exceptions: {addresses: 192.0.2.9, deny: true}"))
	s.handler = func(http.ResponseWriter, *http.Request) {}
	assert.Equal(t, http.StatusOK, s.get("/", "Caller", "abuser").Code)
	assert.Equal(t, http.StatusForbidden, s.get("/", "Peer", "192.0.2.9:1").Code)
}

func TestADenialAsksForTheCallerOnce(t *testing.T) {
	calls := 0
	s := newSite(t, oneLimit("9/hour")+"exceptions: {callers: abuser, deny: true}", func(c *policy.Config) {
		c.Caller = func(*http.Request) (string, error) {
			calls++
			return "abuser", nil
		}
	})
	assert.Equal(t, http.StatusForbidden, s.get("/").Code)
	assert.Equal(t, 1, calls)
}

func TestNothingButANarrowerRangeGetsAroundADenial(t *testing.T) {
	s := newSite(t, oneLimit("9/hour")+`
trusted_proxies: 172.16.0.1
plans: {staff: {api: unlimited}}
routes: {/health: exempt}
exceptions:
  - {addresses: [203.0.113.0/24, "2001:db8::/32", 10.0.0.0/8], deny: true}
  - {addresses: [203.0.113.7, 10.0.0.7], deny: false}
  - {addresses: 198.51.100.1, exempt: true}
  - {callers: partner, exempt: true}
  - {callers: abuser, deny: true}`, func(c *policy.Config) {
		c.Options = append(c.Options, ratelimit.WithExempt(func(r *http.Request) bool { return r.URL.Path == "/code" }))
	})
	const denied, forwarded = "203.0.113.9:1", "X-Forwarded-For"
	for why, c := range map[string]struct {
		status  int
		headers []string
	}{
		"a range":                    {403, []string{"Peer", denied}},
		"an exempt caller":           {403, []string{"Peer", denied, "Caller", "partner"}},
		"an unlimited plan":          {403, []string{"Peer", denied, "Plan", "staff"}},
		"IPv6":                       {403, []string{"Peer", "[2001:db8::1]:1"}},
		"a mapped peer":              {403, []string{"Peer", "[::ffff:203.0.113.9]:1"}},
		"behind the proxy":           {403, []string{"Peer", "172.16.0.1:1", forwarded, "203.0.113.9"}},
		"posing as a proxy":          {403, []string{"Peer", "10.0.0.2:1", forwarded, "192.0.2.1"}},
		"a proxy in a narrow range":  {403, []string{"Peer", "10.0.0.7:1", forwarded, "192.0.2.1"}},
		"from an exempt address":     {403, []string{"Peer", "198.51.100.1:1", "Caller", "abuser"}},
		"a narrower range":           {200, []string{"Peer", "203.0.113.7:1"}},
		"a denied address, forged":   {200, []string{forwarded, "203.0.113.9"}},
		"the caller, from elsewhere": {200, []string{"Caller", "partner"}},
	} {
		for _, path := range []string{"/", "/health", "/code"} {
			assert.Equal(t, c.status, s.get(path, c.headers...).Code, "%s at %s", why, path)
		}
	}
	view := s.view(t, policy.Client{Caller: "partner", Address: netip.MustParseAddr("203.0.113.9")})
	assert.True(t, view.Denied)
	assert.False(t, view.Exempt)
}

func TestAnExceptionEndsByThePolicysClock(t *testing.T) {
	s := newSite(t, oneLimit("10/hour")+`
exceptions:
  - {addresses: 192.0.2.1, deny: true, until: 2027-02-01 01:00}
  - {callers: a, limits: {api: 30/hour}, until: 2027-02-01 02:00}
  - {addresses: 192.0.2.0/28, exempt: true, until: 2027-02-01 03:00}
  - {addresses: 192.0.2.0/24, limits: {api: 20/hour}, until: 2027-02-01 04:00}
  - {callers: b, deny: true, until: 2027-02-02}`)
	assert.Equal(t, start.AddDate(0, 0, 1), s.view(t, policy.Client{Caller: "b", Address: peer}).Until, "the longer denial")
	for hour, want := range []struct {
		status int
		limit  string
	}{{403, ""}, {200, "30"}, {200, ""}, {200, "20"}} {
		assert.Equal(t, start.Add(time.Duration(hour+1)*time.Hour), s.view(t, policy.Client{Caller: "a", Address: peer}).Until)
		for _, step := range []time.Duration{time.Hour - 1, 1} {
			w := s.get("/", "Caller", "a")
			assert.Equal(t, want.status, w.Code, hour)
			assert.Equal(t, want.limit, w.Header().Get("RateLimit-Limit"), hour)
			s.clock.Advance(step)
		}
	}
	assert.Equal(t, "10", s.limit("/", "Caller", "a"))
}

func TestWithoutAClockAnExceptionEndsByTheSystems(t *testing.T) {
	withCrowd(t, oneLimit("9/hour")+"exceptions: {callers: a, deny: true, until: 2000-01-02}", func(t *testing.T, c *crowd) {
		assert.Equal(t, http.StatusForbidden, c.get("/", "Caller", "a").Code)
		time.Sleep(24 * time.Hour)
		assert.Equal(t, http.StatusOK, c.get("/", "Caller", "a").Code)
	})
}
