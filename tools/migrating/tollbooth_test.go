package migrating_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/didip/tollbooth/v8"
	"github.com/didip/tollbooth/v8/limiter"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// This file checks the rows for tollbooth.

func booth(n float64) *limiter.Limiter { return tollbooth.NewLimiter(n, nil) }

func besidePerIP(peer *limiter.Limiter, opts ...ratelimit.MiddlewareOption) pair {
	return pair{tollbooth.HTTPMiddleware(peer), ratelimit.PerIP(int64(peer.GetMax()), time.Second, append(opts, quietly)...)}
}

// besideListed pairs peer with a limit of 2 a second on the requests whose key is a or b.
func besideListed(peer *limiter.Limiter, key ratelimit.KeyFunc) pair {
	rules := []ratelimit.Rule{{Limiter: bucket(2, time.Second, 2), Key: ratelimit.JoinKeys(key, ratelimit.KeyByIP())}}
	return pair{tollbooth.HTTPMiddleware(peer), ratelimit.Enforce(func(r *http.Request) []ratelimit.Rule {
		if value, _ := key(r); value != "a" && value != "b" {
			return nil
		}
		return rules
	})}
}

func besideSlowBucket(peer *limiter.Limiter) pair {
	return pair{tollbooth.HTTPMiddleware(peer), ratelimit.PerIP(1, time.Duration(float64(time.Second)/peer.GetMax()))}
}

var tollboothRows = onFakeTime(checks{
	"HTTPMiddleware(NewLimiter(n, nil))": func(t *testing.T) { besidePerIP(booth(4)).agree(t, 375*time.Millisecond, ann, bob) },
	"LimitHandler": func(t *testing.T) {
		beside := func(peer *limiter.Limiter) pair {
			return pair{func(next http.Handler) http.Handler { return tollbooth.LimitHandler(peer, next) }, ratelimit.PerIP(4, time.Second)}
		}
		beside(booth(4).SetIPLookup(limiter.IPLookup{Name: "RemoteAddr"})).agree(t, 375*time.Millisecond, ann, bob)
		assert.Equal(t, admitted{50, 4}, beside(booth(4)).send(50))
	},
	"SetBurst(b)": func(t *testing.T) {
		pair{tollbooth.HTTPMiddleware(booth(4).SetBurst(9)), ratelimit.Middleware(bucket(4, time.Second, 9))}.agree(t, 875*time.Millisecond, ann, bob)
	},
	"SetIPLookup": func(t *testing.T) {
		fresh := func() pair {
			return besidePerIP(booth(1).SetIPLookup(limiter.IPLookup{Name: forwardedFor}), behindProxy)
		}
		fresh().agree(t, time.Second, proxied(forwardedFor, "203.0.113.1"), proxied(forwardedFor, "203.0.113.1, 203.0.113.2"))
		assert.Equal(t, admitted{2, 1}, fresh().sendEach(header(forwardedFor, "203.0.113.1"), header(forwardedFor, "203.0.113.2")))
		assert.Equal(t, admitted{1, 2},
			fresh().sendEach(proxied(forwardedFor, "203.0.113.1, 10.0.0.2"), proxied(forwardedFor, "203.0.113.2, 10.0.0.2")))
	},
	"SetMethods": func(t *testing.T) {
		method := func(name string) edit { return func(r *http.Request) { r.Method = name } }
		besidePerIP(booth(2).SetMethods([]string{"POST", "PUT"}),
			ratelimit.WithExempt(func(r *http.Request) bool { return r.Method != http.MethodPost && r.Method != http.MethodPut }),
		).agree(t, time.Second, method("GET"), method("POST"), method("PUT"))
	},
	"SetHeader, SetBasicAuthUsers": func(t *testing.T) {
		besideListed(booth(2).SetHeader("User", []string{"a", "b"}), byUser).
			agree(t, time.Second, userA, userB, all(userA, bob), header("User", "c"), ann)
		as := func(name string) edit { return func(r *http.Request) { r.SetBasicAuth(name, "") } }
		byAccount := func(r *http.Request) (string, error) {
			name, _, _ := r.BasicAuth()
			return name, nil
		}
		besideListed(booth(2).SetBasicAuthUsers([]string{"a", "b"}), byAccount).agree(t, time.Second, as("a"), as("b"), all(as("a"), bob), as("c"), ann)
	},
	"SetContextValue": func(t *testing.T) {
		inContext := func(r *http.Request) {
			*r = *r.WithContext(context.WithValue(r.Context(), "User", "a")) //nolint:revive,staticcheck // tollbooth's keys are strings.
		}
		fromContext := func(r *http.Request) (string, error) { return fmt.Sprint(r.Context().Value("User")), nil }
		fresh := func() pair { return besideListed(booth(2).SetContextValue("User", []string{"a", "b"}), fromContext) }
		assert.Equal(t, admitted{9, 2}, fresh().send(9, inContext))
		assert.Equal(t, admitted{2, 2}, fresh().send(9, inContext, userA))
	},
	"SetMessage, SetStatusCode, SetOnLimitReached": func(t *testing.T) {
		var refusals []string
		peer := booth(1).SetMessage("later").SetStatusCode(http.StatusTeapot).
			SetOnLimitReached(func(http.ResponseWriter, *http.Request) { refusals = append(refusals, "peer") })
		p := besidePerIP(peer, refuseWithTeapot, ratelimit.WithObserver(func(_ *http.Request, e ratelimit.Event) {
			if e.Outcome == ratelimit.Refused {
				refusals = append(refusals, "ours")
			}
		}))
		p.send(1)
		p.bothSendTeapots(t)
		assert.Equal(t, []string{"peer", "ours"}, refusals)
	},
	"LimitByKeys(lmt, keys)": func(t *testing.T) {
		peer, ours := booth(2), bucket(2, time.Second, 2)
		agree(t, 750*time.Millisecond, func(random *rand.Rand) (bool, bool) {
			key := []string{"a", "b"}[random.IntN(2)]
			return tollbooth.LimitByKeys(peer, []string{key}) == nil, must(ours.Take(t.Context(), key, 1)).Allowed
		})
	},
	"ExpirableOptions, SetTokenBucketExpirationTTL": func(t *testing.T) {
		for _, peer := range []*limiter.Limiter{
			tollbooth.NewLimiter(1.0/64, &limiter.ExpirableOptions{DefaultExpirationTTL: 9 * time.Second}),
			booth(1.0 / 64).SetTokenBucketExpirationTTL(9 * time.Second),
		} {
			assert.Equal(t, admitted{6, 1}, besideSlowBucket(peer).sendForAMinute())
		}
	},

	"Default key": func(t *testing.T) {
		assert.Equal(t, admitted{2, 1}, besidePerIP(booth(1)).sendEach(path("/a"), path("/b")))
		besidePerIP(booth(2).SetIgnoreURL(true)).agree(t, time.Second, path("/a"), path("/b"), bob)
	},
	"Rate": func(t *testing.T) { besideSlowBucket(booth(0.25)).agree(t, 3*time.Second, ann) },
	"No address found, or a listed header missing": func(t *testing.T) {
		assert.Equal(t, admitted{9, 1}, besidePerIP(booth(1).SetIPLookup(limiter.IPLookup{Name: forwardedFor}), behindProxy).send(9, from("10.0.0.1")))
		assert.Equal(t, admitted{9, 1}, besidePerIP(booth(1).SetHeader("User", nil), ratelimit.WithKey(ratelimit.KeyByHeader("User"))).send(9))
	},
	"IPv6": func(t *testing.T) { assert.Equal(t, admitted{2, 1}, besidePerIP(booth(1)).sendEach(oneHome...)) },
	"Headers": func(t *testing.T) {
		p := besideSlowBucket(booth(0.25))
		p.send(1)
		assert.Equal(t, []string{"1", "4"}, p.headers("RateLimit-Reset"))
		assert.Equal(t, []string{"", "4"}, p.headers("Retry-After"))
		peer, ours := p.once(bob)
		assert.Contains(t, peer.Header().Get("X-Rate-Limit-Request-Remote-Addr"), "192.0.2.2")
		assert.NotContains(t, fmt.Sprint(ours.Header()), "192.0.2.2")
	},
})
