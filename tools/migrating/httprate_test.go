//nolint:staticcheck // Those who migrate still call httprate's deprecated functions.
package migrating_test

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// This file checks the rows for httprate. Its series pause for whole windows, where neither side has to round.

func counter(n int64, opts ...ratelimit.Option) ratelimit.Limiter {
	return must(ratelimit.NewSlidingCounter(n, time.Minute, opts...))
}

func counting(n int64, opts ...ratelimit.MiddlewareOption) middleware {
	return ratelimit.Middleware(counter(n), append(opts, quietly)...)
}

func byIP(n int, opts ...ratelimit.MiddlewareOption) pair {
	return pair{httprate.LimitByIP(n, time.Minute), counting(int64(n), opts...)}
}

func byKey(n int, peer httprate.KeyFunc, ours ratelimit.KeyFunc) pair {
	return pair{httprate.LimitBy(n, time.Minute, peer), counting(int64(n), ratelimit.WithKey(ours))}
}

// numbered is a request with n in a header, where our side reads it.
func numbered(n int) edit { return header("N", strconv.Itoa(n)) }

func numberOf(r *http.Request) int { return must(strconv.Atoi(r.Header.Get("N"))) }

var httprateRows = onFakeTime(checks{
	"LimitByIP(n, window)": func(t *testing.T) {
		assert.Equal(t, admitted{5, 5}, byIP(5).sendForAMinute())
		assert.Equal(t, admitted{5, 9}, pair{httprate.LimitByIP(5, time.Minute), ratelimit.PerIP(5, time.Minute)}.sendForAMinute())
		byIP(5).agree(t, time.Minute, ann, bob)

		p := byIP(6)
		p.send(6)
		time.Sleep(90 * time.Second)
		assert.Equal(t, admitted{3, 3}, p.send(6), "half of the last window still counts")
	},
	"LimitBy(n, window, key)": func(t *testing.T) {
		byKey(5, byUser, byUser).agree(t, time.Minute, userA, userB, all(userA, bob))
	},
	"LimitAll(n, window), Limit without a key": func(t *testing.T) {
		pair{httprate.LimitAll(5, time.Minute), counting(5, ratelimit.WithKey(ratelimit.KeyForAll))}.agree(t, time.Minute, ann, bob)
		pair{httprate.Limit(5, time.Minute), counting(5, ratelimit.WithKey(ratelimit.KeyForAll))}.agree(t, time.Minute, ann, bob)
	},
	"LimitByRealIP, KeyByRealIP": func(t *testing.T) {
		fresh := func() pair { return pair{httprate.LimitByRealIP(1, time.Minute), counting(1, behindProxy)} }
		fresh().agree(t, time.Minute, proxied(forwardedFor, "203.0.113.1"), proxied(forwardedFor, "203.0.113.2"))
		for _, name := range []string{"True-Client-IP", "X-Real-IP", forwardedFor} {
			assert.Equal(t, admitted{2, 1}, fresh().sendEach(header(name, "203.0.113.1"), header(name, "203.0.113.2")), name)
		}
		assert.Equal(t, admitted{2, 1},
			fresh().sendEach(proxied(forwardedFor, "203.0.113.1, 192.0.2.9"), proxied(forwardedFor, "203.0.113.2, 192.0.2.9")))
	},
	"KeyByEndpoint": func(t *testing.T) {
		paths := []edit{path("/users/1"), path("/users/2"), path("/home")}
		assert.Equal(t, admitted{3, 2}, byKey(1, httprate.KeyByEndpoint, ratelimit.KeyByRoute("/users/{id}", "/home")).sendEach(paths...))
		byKey(3, httprate.KeyByEndpoint, func(r *http.Request) (string, error) { return r.URL.Path, nil }).agree(t, time.Minute, paths...)
	},
	"JoinKeys, WithKeyFuncs": func(t *testing.T) {
		pair{
			httprate.Limit(3, time.Minute, httprate.WithKeyFuncs(byUser, httprate.KeyByIP)),
			counting(3, ratelimit.WithKey(ratelimit.JoinKeys(byUser, ratelimit.KeyByIP()))),
		}.agree(t, time.Minute, userA, userB, all(userA, bob))
		byTeam := func(r *http.Request) (string, error) { return r.Header.Get("Team"), nil }
		assert.Equal(t, admitted{1, 2}, byKey(1, httprate.JoinKeys(byUser, byTeam), ratelimit.JoinKeys(byUser, byTeam)).
			sendEach(all(header("User", "a:b"), header("Team", "c")), all(userA, header("Team", "b:c"))))
	},
	"WithLimitHandler, WithErrorHandler": func(t *testing.T) {
		pair{httprate.Limit(0, time.Minute, httprate.WithLimitHandler(teapot)), counting(0, refuseWithTeapot)}.bothSendTeapots(t)
		pair{
			httprate.LimitBy(1, time.Minute, failingKey, httprate.WithErrorHandler(teapotForError)),
			counting(1, ratelimit.WithKey(failingKey), ratelimit.WithErrorHandler(teapotForError)),
		}.bothSendTeapots(t)
	},
	"WithResponseHeaders": func(t *testing.T) {
		named := func(names httprate.ResponseHeaders, dialects ratelimit.Headers) pair {
			return pair{httprate.Limit(5, time.Minute, httprate.WithResponseHeaders(names)), counting(5, ratelimit.WithHeaders(dialects))}
		}
		assert.Equal(t, []string{"4", "4"}, named(httprate.ResponseHeaders{Remaining: "RateLimit-Remaining"}, ratelimit.DefaultHeaders).headers("RateLimit-Remaining"))
		peer, ours := named(httprate.ResponseHeaders{}, ratelimit.NoHeaders).once()
		assert.Empty(t, peer.Header())
		assert.Empty(t, ours.Header())
	},
	"WithIncrement(ctx, n)": func(t *testing.T) {
		costing := func(n int) edit {
			return all(numbered(n), func(r *http.Request) { *r = *r.WithContext(httprate.WithIncrement(r.Context(), n)) })
		}
		fresh := func() pair {
			return pair{httprate.LimitByIP(9, time.Minute), enforcing(ratelimit.Rule{Limiter: counter(9), Cost: func(r *http.Request) int64 { return int64(numberOf(r)) }})}
		}
		fresh().agree(t, time.Minute, costing(0), costing(1), costing(4), costing(10))
		p := fresh()
		p.send(1, costing(9))
		_, ours := p.once(costing(-2))
		assert.Equal(t, 500, ours.Code)
		assert.Equal(t, admitted{2, 0}, p.send(5, costing(1)))
	},
	"WithRequestLimit(ctx, n)": func(t *testing.T) {
		onPlan := func(n int) edit {
			return all(numbered(n), func(r *http.Request) { *r = *r.WithContext(httprate.WithRequestLimit(r.Context(), n)) })
		}
		shared := oneCount()
		plans := map[int]ratelimit.Limiter{0: counter(0, shared...), 3: counter(3, shared...), 8: counter(8, shared...)}
		p := pair{httprate.LimitByIP(1, time.Minute), ratelimit.Enforce(func(r *http.Request) []ratelimit.Rule {
			return []ratelimit.Rule{{Limiter: plans[numberOf(r)]}}
		})}
		p.agree(t, time.Minute, onPlan(3), onPlan(8))
		assert.Equal(t, admitted{1, 0}, p.send(2, onPlan(0), bob))
	},
	"WithLimitCounter": func(t *testing.T) {
		peers, ours := httprate.WithLimitCounter(httprate.NewLocalLimitCounter(time.Minute)), oneCount()
		var servers [2]pair
		for i := range servers {
			servers[i] = pair{httprate.LimitBy(5, time.Minute, httprate.KeyByIP, peers), ratelimit.Middleware(counter(5, ours...))}
		}
		assert.Equal(t, admitted{5, 5}, servers[0].send(4).plus(servers[1].send(4)))
	},
	"OnLimit, RespondOnLimit in a handler": func(t *testing.T) {
		peer, ours := httprate.NewRateLimiter(5, time.Minute), counter(5)
		agree(t, time.Minute, func(random *rand.Rand) (bool, bool) {
			w, call := httptest.NewRecorder(), []func(http.ResponseWriter, *http.Request, string) bool{peer.OnLimit, peer.RespondOnLimit}[random.IntN(2)]
			isRefused := call(w, httptest.NewRequest(http.MethodGet, "/", nil), "k")
			assert.NotEmpty(t, w.Header())
			return !isRefused, take(t, ours, 1).Allowed
		})
	},
	"Status(key)": func(t *testing.T) {
		peer, ours := httprate.NewRateLimiter(5, time.Minute), counter(5)
		peer.OnLimit(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil), "k")
		take(t, ours, 1)
		for range 2 {
			_, used, err := peer.Status("k")
			assert.Equal(t, []any{1.0, nil, int64(4)}, []any{used, err, take(t, ours, 0).Remaining})
		}
	},

	"Rounding": func(t *testing.T) {
		p := byIP(5)
		p.sendForAMinute()
		for range 5 {
			assert.Equal(t, admitted{5, 4}, p.sendForAMinute())
		}
	},
	"Windows start": func(t *testing.T) {
		time.Sleep(50 * time.Second)
		p := byIP(6)
		p.send(6)
		time.Sleep(40 * time.Second)
		assert.Equal(t, admitted{0, 3}, p.send(6))
	},
	"Retry-After": func(t *testing.T) {
		p := byIP(6)
		p.send(6)
		time.Sleep(50 * time.Second)
		assert.Equal(t, []string{"60", "20"}, p.headers("Retry-After"))
		time.Sleep(20 * time.Second)
		assert.Equal(t, admitted{1, 1}, p.send(2))
	},
	"X-RateLimit-Reset": func(t *testing.T) {
		in := func(d time.Duration) string { return strconv.FormatInt(time.Now().Add(d).Unix(), 10) }
		p := byIP(6, ratelimit.WithHeaders(ratelimit.LegacyHeaders))
		assert.Equal(t, []string{in(time.Minute), in(2 * time.Minute)}, p.headers("X-RateLimit-Reset"))
		p.send(5)
		assert.Equal(t, []string{in(time.Minute), in(70 * time.Second)}, p.headers("X-RateLimit-Reset"))
	},
	"IPv6":      func(t *testing.T) { assert.Equal(t, admitted{2, 1}, byIP(1).sendEach(oneHome...)) },
	"Empty key": func(t *testing.T) { assert.Equal(t, admitted{1, 2}, byKey(1, byUser, byUser).sendEach(ann, bob, bob)) },
	"An error": func(t *testing.T) {
		peer, ours := byKey(1, failingKey, failingKey).once()
		assert.Equal(t, []int{428, 500}, []int{peer.Code, ours.Code})
		assert.Contains(t, peer.Body.String(), errSecret.Error())
		assert.NotContains(t, ours.Body.String(), errSecret.Error())
	},
})
