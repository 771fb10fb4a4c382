package admin

// This file tests which keys are shown in the clear.

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func TestAKeyIsNotShownForLookingLikeAnAddressOrTheKeyForAll(t *testing.T) {
	for setUpName, setUp := range setUps {
		for _, caller := range []string{"all", "unknown", elsewhere, "2001:db8::/56", "1:a12:" + elsewhere} {
			t.Run(setUpName+"/"+caller, func(t *testing.T) {
				s := setUp(t, must(ratelimit.NewMemoryStore(0)))
				s.send(4, home, caller, "X-Forwarded-For", caller)
				o := s.overview()
				hidden := name{Fingerprint: o.Bans[0].Client.Fingerprint, Hidden: true}
				assert.Equal(t, hidden, o.Bans[0].Client)
				assert.Equal(t, hidden, o.MostRefused[0].Client)
				assert.Equal(t, hidden, s.open(hidden).of("api").Client)
				assert.Equal(t, hidden, s.lookUp("caller="+caller).of("api").Client)
				s.change("reset", s.open(hidden), "api")
				assert.Contains(t, s.log.String(), `client="key `+hidden.Fingerprint)
			})
		}
	}
}

func TestAKeyWithAnAddressesTextIsAnotherClient(t *testing.T) {
	s := setUps["policy"](t, must(ratelimit.NewMemoryStore(0)))
	s.send(2, home, elsewhere)
	s.send(1, elsewhere, "")
	heaviest := requests(s.overview().Heaviest)
	assert.Len(t, heaviest, 3)
	assert.EqualValues(t, 1, heaviest[elsewhere])
}

func TestAKeyFunctionThatNeedsAUserIsNotTheKeyForAll(t *testing.T) {
	type userKey struct{}
	byUser := func(r *http.Request) (string, error) { return r.Context().Value(userKey{}).(string), nil }
	s := withRules(t, []ratelimit.Rule{{Limiter: daily(9, "api"), Key: byUser}}, Config{})
	limited := s.app
	s.app = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, "all")))
	})
	require.Equal(t, http.StatusOK, s.send(1, home, ""))
	assert.True(t, s.overview().Heaviest[0].Client.Hidden)
}

func TestAnAddressBehindAProxyIsShown(t *testing.T) {
	proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	for _, option := range []ratelimit.MiddlewareOption{
		ratelimit.WithClientIP(ratelimit.ClientIP{TrustedProxies: proxies}),
		ratelimit.WithKey(ratelimit.KeyByIP(proxies...)),
	} {
		s := withRules(t, []ratelimit.Rule{{Limiter: daily(9, "api")}}, Config{}, option)
		s.send(2, "10.0.0.1", "", "X-Forwarded-For", home)
		s.send(1, "10.0.0.1", "", "X-Forwarded-For", "2001:db8::1")
		rows := s.overview().Heaviest
		assert.Equal(t, map[string]int64{home: 2, "2001:db8::/56": 1}, requests(rows))
		assert.Equal(t, rows[0].Client, s.open(rows[0].Client).of("api").Client)
	}
}

func TestAKeyFromTheBodyIsNotShownAsAnAddress(t *testing.T) {
	byTokenOrAddress := func(r *http.Request) (string, error) {
		token, err := io.ReadAll(r.Body)
		if len(token) == 0 {
			return ratelimit.KeyByIP()(r)
		}
		return string(token), err
	}
	for _, token := range []string{"5f3a9c:0b7e41d2c6aa", elsewhere} {
		s := withRules(t, []ratelimit.Rule{{Limiter: daily(9, "api"), Key: byTokenOrAddress}}, Config{})
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(token))
		r.Header.Set("X-Forwarded-For", elsewhere)
		s.app.ServeHTTP(httptest.NewRecorder(), r)
		assert.True(t, s.overview().Heaviest[0].Client.Hidden, token)
		assert.NotContains(t, s.html(""), token)
	}
}

func TestAForwardedHeaderThatIsNoAddressIsNotKeptAsOne(t *testing.T) {
	byHeaderOrAddress := func(r *http.Request) (string, error) {
		address, err := ratelimit.KeyByIP()(r)
		return cmp.Or(r.Header.Get("X-Forwarded-For"), address), err
	}
	for _, text := range []string{strings.Repeat("1.", 8<<10), "fe80::1%secret", "all"} {
		s := withRules(t, []ratelimit.Rule{{Limiter: daily(9, "api"), Key: byHeaderOrAddress}}, Config{})
		s.send(1, home, "", "X-Forwarded-For", text)
		assert.True(t, s.overview().Heaviest[0].Client.Hidden)
		assert.Empty(t, s.page.(*page).history.Sightings()[0].Address)
	}
}

func TestASecondCallOfAKeyFunctionHasNoCredentialAndCannotWait(t *testing.T) {
	for _, caller := range []string{"all", elsewhere} {
		withCredential, withLiveContext := 0, 0
		key := func(r *http.Request) (string, error) {
			if r.Header.Get("Caller") != "" {
				withCredential++
			}
			if r.Context().Err() == nil {
				withLiveContext++
			}
			return byCaller(r)
		}
		s := withRules(t, []ratelimit.Rule{{Limiter: daily(1, "api"), Key: key}}, Config{})
		s.send(3, home, caller, "X-Forwarded-For", caller)
		assert.Equal(t, 3, withCredential, caller)
		assert.Equal(t, 3, withLiveContext, caller)
	}
}

func TestACallerNamedAllIsNotTitledEveryone(t *testing.T) {
	s := withPolicy(t, "limits: {site: {rate: 9/day, key: all}, api: 9/day}\ndefault: [site, api]", policy.Config{}, Config{})
	assert.Contains(t, s.html(s.post("do=lookup", "caller=all")), "<h1><bdi>key ")
}
