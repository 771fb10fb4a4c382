package admin

// This file tests which keys are shown in the clear.

import (
	"context"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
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
