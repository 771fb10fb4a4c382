package migrating_test

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/ratelimittest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// This file checks the rows for ulule/limiter.

// pastWindow is a pause after which the windows of both sides have ended. ulule's includes its last instant.
const pastWindow = time.Minute + time.Millisecond

// ululeStore is memory.NewStore without its clean-up goroutine, which would outlive a bubble.
func ululeStore() limiter.Store { return memory.NewStoreWithOptions(limiter.StoreOptions{}) }

func ulule(n int64, opts ...limiter.Option) *limiter.Limiter {
	return limiter.New(ululeStore(), limiter.Rate{Period: time.Minute, Limit: n}, opts...)
}

func window(n int64, opts ...ratelimit.Option) ratelimit.Limiter {
	return must(ratelimit.NewFixedWindow(n, time.Minute, opts...))
}

func besideWindow(peer *limiter.Limiter, opts ...ratelimit.MiddlewareOption) pair {
	return pair{stdlib.NewMiddleware(peer).Handler, ratelimit.Middleware(window(peer.Rate.Limit), append(opts, quietly)...)}
}

// onRedis returns a limit of 3 on each side. Our clock is stopped, so that no window ends during a test.
func onRedis(t *testing.T, server *redistest.Server) pair {
	client := redis.NewClient(&redis.Options{Addr: server.Client().Options().Addr, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { client.Close() })
	peer := limiter.New(must(ululeredis.NewStore(client)), limiter.Rate{Period: time.Hour, Limit: 3})
	ours := window(3, ratelimit.WithName("api"), ratelimit.WithStore(redisstore.New(client, redisstore.WithTimeout(5*time.Second))),
		ratelimit.WithClock(ratelimittest.NewClock(time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC))), quietly)
	return pair{stdlib.NewMiddleware(peer).Handler, ratelimit.Middleware(ours)}
}

// brokenStore is a store of ulule's that always fails.
type brokenStore struct{ limiter.Store }

func (brokenStore) Get(context.Context, string, limiter.Rate) (limiter.Context, error) {
	return limiter.Context{}, errSecret
}

var ululeRows = onFakeTime(checks{
	"New(memory.NewStore(), Rate{Period: p, Limit: n})": func(t *testing.T) {
		time.Sleep(30 * time.Second)
		assert.Equal(t, admitted{5, 10}, besideWindow(ulule(5)).sendForAMinute())
		log := ratelimit.Middleware(must(ratelimit.NewSlidingLog(5, time.Minute)))
		assert.Equal(t, admitted{5, 5}, pair{stdlib.NewMiddleware(ulule(5)).Handler, log}.sendForAMinute())
	},
	`NewRateFromFormatted("1000-H")`: func(t *testing.T) {
		p := pair{
			stdlib.NewMiddleware(limiter.New(ululeStore(), must(limiter.NewRateFromFormatted("1000-H")))).Handler,
			ratelimit.Middleware(must(ratelimit.NewFixedWindow(1000, time.Hour))),
		}
		assert.Equal(t, admitted{1000, 1000}, p.send(1001))
		time.Sleep(time.Hour - time.Second)
		assert.Equal(t, admitted{0, 0}, p.send(1))
		time.Sleep(2 * time.Second)
		assert.Equal(t, admitted{1, 1}, p.send(1))
	},
	"stdlib.NewMiddleware(l).Handler": func(t *testing.T) { besideWindow(ulule(5)).agree(t, pastWindow, ann, bob) },
	"Get, Increment(ctx, key, n), Peek": func(t *testing.T) {
		peer, ours, ctx := ulule(9), window(9), t.Context()
		assert.Equal(t, []int64{8, 8}, []int64{must(peer.Get(ctx, "k")).Remaining, take(t, ours, 1).Remaining})
		assert.Equal(t, []int64{5, 5}, []int64{must(peer.Increment(ctx, "k", 3)).Remaining, take(t, ours, 3).Remaining})
		assert.Equal(t, []int64{5, 5}, []int64{must(peer.Peek(ctx, "k")).Remaining, take(t, ours, 0).Remaining})
		assert.Equal(t, []bool{true, false}, []bool{must(peer.Increment(ctx, "k", 6)).Reached, take(t, ours, 6).Allowed})
		assert.Equal(t, []int64{0, 5}, []int64{must(peer.Peek(ctx, "k")).Remaining, take(t, ours, 0).Remaining})
	},
	"Reset": func(t *testing.T) {
		peer, ours := ulule(2), window(2)
		p := pair{stdlib.NewMiddleware(peer).Handler, ratelimit.Middleware(ours)}
		p.send(3, ann)
		must(peer.Reset(t.Context(), "192.0.2.1"))
		require.NoError(t, ours.Reset(t.Context(), "192.0.2.1"))
		assert.Equal(t, admitted{2, 2}, p.send(3, ann))
	},
	"Context.Reached, Context.Reset": func(t *testing.T) {
		peer, ours := ulule(2), window(2)
		for i := range 4 {
			state, d := must(peer.Get(t.Context(), "k")), take(t, ours, 1)
			assert.Equal(t, []bool{i >= 2, i >= 2}, []bool{state.Reached, !d.Allowed})
			assert.Equal(t, state.Reset, time.Now().Add(d.ResetAfter).Unix())
			time.Sleep(10 * time.Second)
		}
	},
	"WithTrustForwardHeader": func(t *testing.T) {
		fresh := func() pair { return besideWindow(ulule(1, limiter.WithTrustForwardHeader(true)), behindProxy) }
		fresh().agree(t, pastWindow, proxied(forwardedFor, "203.0.113.1"), proxied(forwardedFor, "203.0.113.2, 10.0.0.2"))
		assert.Equal(t, admitted{2, 1}, fresh().sendEach(header(forwardedFor, "203.0.113.1"), header(forwardedFor, "203.0.113.2")))
		assert.Equal(t, admitted{2, 1},
			fresh().sendEach(proxied(forwardedFor, "203.0.113.1, 192.0.2.9"), proxied(forwardedFor, "203.0.113.2, 192.0.2.9")))
	},
	"WithClientIPHeader": func(t *testing.T) {
		const name = "CF-Connecting-IP"
		p := besideWindow(ulule(1, limiter.WithClientIPHeader(name)), ratelimit.WithClientIP(ratelimit.ClientIP{TrustedProxies: proxies, Header: name}))
		p.agree(t, pastWindow, proxied(name, "203.0.113.1"), proxied(name, "203.0.113.2"))
		assert.Equal(t, admitted{2, 1}, p.sendEach(header(name, "203.0.113.3"), header(name, "203.0.113.4")))
	},
	"WithIPv6Mask": func(t *testing.T) {
		assert.Equal(t, admitted{3, 1}, besideWindow(ulule(1)).sendEach(oneHome...))
		besideWindow(ulule(3, limiter.WithIPv6Mask(net.CIDRMask(64, 128))), ratelimit.WithClientIP(ratelimit.ClientIP{IPv6Prefix: 64})).
			agree(t, pastWindow, oneHome...)
	},
	"WithIPv4Mask": func(t *testing.T) {
		byNetwork := func(r *http.Request) (string, error) {
			network, err := ratelimit.ClientIP{}.Addr(r).Prefix(24)
			return network.String(), err
		}
		besideWindow(ulule(3, limiter.WithIPv4Mask(net.CIDRMask(24, 32))), ratelimit.WithKey(byNetwork)).agree(t, pastWindow, ann, bob, from("203.0.113.1"))
	},
	"WithKeyGetter, WithExcludedKey": func(t *testing.T) {
		user := func(r *http.Request) string { return r.Header.Get("User") }
		p := pair{
			stdlib.NewMiddleware(ulule(1), stdlib.WithKeyGetter(user), stdlib.WithExcludedKey(func(key string) bool { return key == "staff" })).Handler,
			ratelimit.Middleware(window(1), ratelimit.WithKey(byUser), ratelimit.WithExempt(func(r *http.Request) bool { return user(r) == "staff" })),
		}
		p.agree(t, pastWindow, userA, userB, all(userA, bob), header("User", "staff"))
		assert.Equal(t, admitted{1, 2}, p.sendEach(ann, bob, bob))
	},
	"WithLimitReachedHandler, WithErrorHandler": func(t *testing.T) {
		pair{stdlib.NewMiddleware(ulule(0), stdlib.WithLimitReachedHandler(teapot)).Handler, ratelimit.Middleware(window(0), refuseWithTeapot)}.bothSendTeapots(t)
		pair{
			stdlib.NewMiddleware(limiter.New(brokenStore{}, limiter.Rate{}), stdlib.WithErrorHandler(teapotForError)).Handler,
			ratelimit.Middleware(window(1), ratelimit.WithKey(failingKey), ratelimit.WithErrorHandler(teapotForError)),
		}.bothSendTeapots(t)
	},

	"Headers": func(t *testing.T) {
		p := besideWindow(ulule(1))
		assert.Equal(t, []string{"0", ""}, p.headers("X-RateLimit-Remaining"))
		assert.Equal(t, []string{"", "0"}, p.headers("RateLimit-Remaining"))
		assert.Equal(t, []string{"", "60"}, p.headers("Retry-After"))
	},
}).and(checks{
	"The Redis store": func(t *testing.T) {
		server := redistest.Start(t)
		assert.Equal(t, admitted{3, 3}, onRedis(t, server).send(2).plus(onRedis(t, server).send(2)))
	},
	"A store's error": func(t *testing.T) {
		server := redistest.Start(t)
		p := onRedis(t, server)
		p.send(2)
		server.Stop()
		assert.Panics(t, func() { serve(p.peer) })
		assert.Equal(t, []int{200, 429}, []int{serve(p.ours).Code, serve(p.ours).Code})
	},
})
