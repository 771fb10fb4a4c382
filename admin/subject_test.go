package admin

// This file tests that a row or a lookup leads to the right client, with the right counts.

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func TestADenialIsListedUnderWhatTheFileDenies(t *testing.T) {
	s := withPolicy(t, banning+`
exceptions:
  - {addresses: [192.0.2.66, "2001:db8::5"], deny: true}
  - {callers: ann, deny: true}
`, policy.Config{}, Config{Label: showKey})
	s.send(2, "192.0.2.66", "bob")
	s.send(1, "192.0.2.66", "cy")
	s.send(2, home, "ann")
	s.send(1, "[2001:db8::5]", "")

	rows := s.overview().MostRefused
	require.Equal(t, map[string]int64{"192.0.2.66": 3, "ann": 2, "2001:db8::/56": 1}, requests(rows))
	assert.True(t, s.open(rows[0].Client).Denied)
	assert.True(t, s.open(rows[1].Client).Denied)
	assert.Contains(t, s.html("client="+rows[2].Client.Fingerprint), "has recently denied", "only a part of the network is denied")
	assert.NotContains(t, s.html(s.post("do=lookup", "caller=bob")), "denie")
}

func TestARowHasTheSizeThatItsAddressIsGranted(t *testing.T) {
	s := withPolicy(t, banning+`
exceptions: [{addresses: [192.0.2.66, "2001:db8::5"], limits: {api: 40/day}}]
`, policy.Config{}, Config{})
	s.send(9, "192.0.2.66", "secret-1")
	s.send(9, "[2001:db8::5]", "")
	s.send(1, home, "secret-2")

	assert.Equal(t, usageReport{Limit: 40, Used: 9}, *s.lookUp("caller=secret-1").of("api").Usage)
	assert.Equal(t, usageReport{Limit: 40, Used: 9}, *s.lookUp("address=2001:db8::/56").of("api").Usage)
	assert.Contains(t, s.lookUp("caller=secret-2").of("api").Description, "3 per day")
}

func TestAnUnknownCallerIsOneClient(t *testing.T) {
	const file = "limits: {api: 9/day, pair: {rate: 9/day, key: [caller, address]}}\ndefault: [api, pair]"
	s := withPolicy(t, file, policy.Config{}, Config{})
	s.send(2, home, "")
	rows := s.overview().Heaviest
	require.Len(t, rows, 1)
	assert.Equal(t, []string{"api", "pair"}, rows[0].Limits)
	for _, count := range s.lookUp("address=" + home).Counts {
		assert.Equal(t, rows[0].Client, count.Client, count.Limit)
	}
}

func TestKeysJoinedWithoutTheAddressAreTakenApart(t *testing.T) {
	s := withRules(t, []ratelimit.Rule{
		{Limiter: daily(9, "team"), Key: ratelimit.JoinKeys(byCaller, ratelimit.KeyByHeader("Team"))},
		{Limiter: daily(9, "origin"), Key: ratelimit.JoinKeys(byCaller, ratelimit.KeyByHeader("Real-Ip"))},
	}, Config{Label: showKey})
	s.send(2, home, "ann", "Team", "red", "Real-Ip", elsewhere)

	assert.Equal(t, map[string]int64{"ann, red": 2, "ann, " + elsewhere: 2}, requests(s.overview().Heaviest))
	assert.EqualValues(t, 2, s.lookUp("caller=ann").of("team").Usage.Used)
	assert.EqualValues(t, 2, s.lookUp("address="+elsewhere).of("origin").Usage.Used)
	assert.Zero(t, s.lookUp("caller=an").of("team").Usage.Used)
}

func TestALimitInCodeShowsNoEmptyCountBesideTheRealOne(t *testing.T) {
	s := withRules(t, []ratelimit.Rule{
		{Limiter: daily(9, "api"), Key: byCaller},
		{Limiter: daily(9, "address")},
	}, Config{})
	s.send(2, home, "secret-1")
	s.send(2, elsewhere, "")
	for _, form := range []string{"caller=secret-1&address=" + home, "address=" + elsewhere} {
		counts := s.lookUp(form).Counts
		assert.Len(t, counts, 2, form)
		for _, count := range counts {
			assert.EqualValues(t, 2, count.Usage.Used, form)
			assert.Empty(t, count.Description, "it has not been resized")
		}
	}
	assert.Len(t, s.lookUp("caller=secret-2&address=192.0.2.1").Counts, 2, "one for each limit, though none is used")
}

func TestTheFormCannotHideTheActionFromAuthorize(t *testing.T) {
	tracker, lim := NewTracker(), daily(9, "api")
	s := &site{t: t, app: ratelimit.Middleware(lim, tracker.Option())(answerOK)}
	s.page = must(New(Config{
		Tracker: tracker, Limiters: []ratelimit.Limiter{lim},
		Authorize: func(r *http.Request) (string, bool) { return "reader", r.FormValue("do") != "reset" },
	}))
	s.send(2, home, "")
	client := s.lookUp("address=" + home)

	w := s.ask(http.MethodPost, "do=reset&"+string(client.Query), "do=lookup&count="+client.of("api").Count)
	assert.Equal(t, http.StatusBadRequest, w.Code)
	assert.EqualValues(t, 2, s.lookUp("address="+home).of("api").Usage.Used)
}

func TestALookupShowsTheSharedCountOfALimitInCodeThatRefusesEveryone(t *testing.T) {
	s := withRules(t, []ratelimit.Rule{
		{Limiter: daily(9, "api"), Key: byCaller},
		{Limiter: daily(2, "site"), Key: ratelimit.KeyForAll},
	}, Config{})
	require.Equal(t, http.StatusTooManyRequests, s.send(3, home, "secret-1"))
	for _, form := range []string{"caller=secret-1", "address=" + home, "caller=all"} {
		found := s.lookUp(form)
		assert.Len(t, found.Counts, 2, form)
		assert.True(t, found.of("site").Client.Everyone, form)
		assert.EqualValues(t, 2, found.of("site").Usage.Used, form)
	}
}
