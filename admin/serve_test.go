package admin

import (
	"context"
	"html"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func TestNewNamesWhatIsMissing(t *testing.T) {
	all := func(*http.Request) (string, bool) { return "", true }
	limiters := []ratelimit.Limiter{daily(1, "api")}
	for want, config := range map[string]Config{
		"Authorize":          {Tracker: NewTracker(), Limiters: limiters},
		"Config.Tracker":     {Authorize: all, Limiters: limiters},
		"NewTracker":         {Authorize: all, Tracker: new(Tracker), Limiters: limiters},
		"Policy or Limiters": {Authorize: all, Tracker: NewTracker()},
		"Limiters is nil":    {Authorize: all, Tracker: NewTracker(), Limiters: []ratelimit.Limiter{nil}},
	} {
		_, err := New(config)
		assert.ErrorContains(t, err, want)
	}
}

func TestOnlyAnAuthorisedPostFromThePageChangesAnything(t *testing.T) {
	s := withPolicy(t, banning, policy.Config{}, Config{})
	s.send(3, home, "")
	client := s.lookUp("address=" + home)
	reset, form := "do=reset&"+string(client.Query), "count="+client.of("api").Count

	for _, query := range []string{"", "format=json", "asset=style.css", string(client.Query)} {
		w := s.ask(http.MethodGet, query, "", "Staff", "no")
		assert.Equal(t, "Forbidden\n", w.Body.String())
		w = s.ask(http.MethodGet, query, "")
		assert.Equal(t, http.StatusOK, w.Code)
		assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
		assert.Regexp(t, `^default-src 'none';.*frame-ancestors 'none'`, w.Header().Get("Content-Security-Policy"))
	}
	for _, headers := range [][]string{{"Staff", "no"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://other.example"}} {
		assert.Equal(t, http.StatusForbidden, s.ask(http.MethodPost, reset, form, headers...).Code, headers)
	}
	s.ask(http.MethodGet, reset+"&"+form, form)
	assert.Equal(t, http.StatusMethodNotAllowed, s.ask(http.MethodPut, reset, form).Code)
	assert.EqualValues(t, 3, s.lookUp("address="+home).of("api").Usage.Used)
	assert.Empty(t, s.log.String())

	assert.Equal(t, http.StatusSeeOther, s.ask(http.MethodPost, reset, form, "Sec-Fetch-Site", "same-origin").Code)
	client = s.lookUp("address=" + home)
	assert.Zero(t, client.of("api").Usage.Used)
	assert.EqualValues(t, 3, client.of("address").Usage.Used)
}

func TestOnlyAChangeShowsItsNotice(t *testing.T) {
	s := withPolicy(t, banning, policy.Config{}, Config{})
	s.send(3, home, "")
	client, notice := s.lookUp("address="+home), changes["reset"].notice
	assert.NotContains(t, s.html(string(client.Query)+"&done=reset"), notice)

	next := s.post("do=reset&"+string(client.Query), "count="+client.of("api").Count)
	assert.Contains(t, s.html(next), notice)
	assert.NotContains(t, s.html(next), notice, "the link can be passed on")
}

func TestBadRequestsAreExplainedWithoutRepeatingThem(t *testing.T) {
	s := withPolicy(t, banning, policy.Config{}, Config{})
	client := string(s.lookUp("caller=secret").Query)
	for _, c := range []struct {
		method, query, form string
		status              int
		want                string
	}{
		{http.MethodPost, "do=lookup", "address=secret", 400, "not an IP address"},
		{http.MethodPost, "do=lookup", "address=10.0.0.0/8", 400, "not an IP address"},
		{http.MethodPost, "do=lookup&caller=secret", "", 400, "Give a caller"},
		{http.MethodPost, "do=lookup", "caller=" + strings.Repeat("secret", 3000), 400, "16 KiB"},
		{http.MethodPost, "do=secret", "", 400, "do=lookup"},
		{http.MethodPost, "do=reset&" + client, "count=secret", 404, "no such count"},
		{http.MethodPost, "do=lift&client=secret", "", 404, "does not remember"},
		{http.MethodGet, "lookup=secret", "", 404, "expired"},
		{http.MethodGet, "lookup=", "", 404, "expired"},
		{http.MethodGet, "asset=client.html", "", 404, "no such asset"},
	} {
		for _, format := range []string{"", "&format=json"} {
			w := s.ask(c.method, c.query+format, c.form)
			assert.Equal(t, c.status, w.Code, c.query)
			assert.Contains(t, w.Body.String(), c.want)
		}
	}
}

func TestLookupsAreFewAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := withPolicy(t, banning, policy.Config{}, Config{})
		var queries []string
		for range maxLookups + 1 {
			queries = append(queries, s.post("do=lookup", "caller=secret"))
		}
		assert.Equal(t, http.StatusNotFound, s.ask(http.MethodGet, queries[0], "").Code)
		assert.Equal(t, http.StatusOK, s.ask(http.MethodGet, queries[1], "").Code)
		time.Sleep(lookupLife)
		assert.Equal(t, http.StatusNotFound, s.ask(http.MethodGet, queries[maxLookups], "").Code)
	})
}

func TestLabelsAndNamesStayText(t *testing.T) {
	const markup = `"><script>alert('x')</script>`
	label := func(context.Context, string, string) string { return markup + "\n\xff" + strings.Repeat("é", 5000) }
	s := withRules(t, []ratelimit.Rule{{Limiter: daily(1, markup, ratelimit.WithBan(time.Hour)), Key: byCaller}}, Config{Label: label})
	s.send(2, home, "secret")
	client := s.overview().Bans[0].Client
	assert.Len(t, []rune(client.Label), maxLabelRunes)
	for _, query := range []string{"", "client=" + client.Fingerprint} {
		assert.NotContains(t, s.html(query), "<script")
		assert.Contains(t, html.UnescapeString(s.html(query)), markup)
	}
	s.change("lift", s.open(client), markup)
	assert.Equal(t, 1, strings.Count(s.log.String(), "\n"))
}

func TestOnlyAddressesAreShownAndFingerprintsAreKeyed(t *testing.T) {
	fingerprints := make(map[string]bool)
	for range 2 {
		s := withPolicy(t, banning, policy.Config{}, Config{})
		for _, caller := range []string{"fe80::1%secret", "\x00address\x00secret\x00192.0.2.1", "\x00address\x00\x00secret", "192.0.2.1 secret"} {
			s.send(4, home, caller)
		}
		for _, ban := range s.overview().Bans {
			assert.True(t, ban.Client.Hidden)
			assert.Contains(t, []string{"", home}, ban.Client.Address)
			s.open(ban.Client)
			fingerprints[ban.Client.Fingerprint] = true
		}
	}
	assert.Len(t, fingerprints, 8)
}
