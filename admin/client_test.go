package admin

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/redisstore"
)

const banning = "limits: {api: {rate: 3/day, ban: 1h}, address: {rate: 50/day, key: address}}\ndefault: [api, address]"

func daily(quota int64, name string, opts ...ratelimit.Option) ratelimit.Limiter {
	return must(ratelimit.NewTokenBucket(quota, 24*time.Hour, append(opts, ratelimit.WithName(name))...))
}

// setUps make the same limits from a file and in code.
var setUps = map[string]func(*testing.T, ratelimit.Store) *site{
	"policy": func(t *testing.T, store ratelimit.Store) *site {
		return withPolicy(t, banning, policy.Config{Store: store}, Config{})
	},
	"code": func(t *testing.T, store ratelimit.Store) *site {
		in, quiet := ratelimit.WithStore(store), ratelimit.WithLogger(slog.New(slog.DiscardHandler))
		return withRules(t, []ratelimit.Rule{
			{Limiter: daily(3, "api", in, quiet, ratelimit.WithBan(time.Hour)), Key: byCaller},
			{Limiter: daily(50, "address", in, quiet)},
		}, Config{})
	},
}

func TestAnOperatorOnOneServerLetsAClientBackInOnAnother(t *testing.T) {
	redis := redistest.Start(t)
	for setUpName, setUp := range setUps {
		memory := must(ratelimit.NewMemoryStore(0))
		for storeName, newStore := range map[string]func() ratelimit.Store{
			"memory": func() ratelimit.Store { return memory },
			"Redis":  func() ratelimit.Store { return redisstore.New(redis.Client(), redisstore.WithPrefix(setUpName)) },
		} {
			for caller, form := range map[string]string{"secret-1": "caller=secret-1", "": "address=" + home} {
				t.Run(setUpName+"/"+storeName+"/"+form, func(t *testing.T) {
					a, b := setUp(t, newStore()), setUp(t, newStore())
					require.Equal(t, http.StatusTooManyRequests, a.send(4, home, caller))
					bans := a.overview().Bans
					require.Len(t, bans, 1)
					assert.True(t, bans[0].Confirmed)
					assert.Empty(t, b.overview().Bans, "b has not met the ban")

					client := b.lookUp(form)
					assert.WithinDuration(t, time.Now().Add(time.Hour), client.of("api").Usage.BannedUntil, time.Minute)
					client = b.change("lift", client, "api")
					assert.Equal(t, usageReport{Limit: 3, Used: 3}, *client.of("api").Usage)
					assert.Empty(t, a.overview().Bans)

					b.change("reset", client, "api")
					assert.Equal(t, http.StatusOK, a.send(3, home, caller))
					assert.Regexp(t, `operator=on-call action="lift a ban" limit=api client=.+\n.*action="reset a count"`, b.log.String())
				})
			}
		}
	}
}

func TestDuringAnOutageNothingIsGuessed(t *testing.T) {
	redis := redistest.Start(t)
	for name, setUp := range setUps {
		t.Run(name, func(t *testing.T) {
			link := redis.Link(t)
			s := setUp(t, redisstore.New(link.ClientWithoutRetries(), redisstore.WithPrefix(name)))
			s.send(4, home, "secret-1")
			client := s.lookUp("caller=secret-1")
			store := s.overview().Stores[0]
			assert.True(t, store.Shared && store.Healthy && store.ReadSeconds > 0)

			link.Cut()
			assert.False(t, s.overview().Stores[0].Healthy, "without any traffic")
			s.send(1, elsewhere, "")
			o := s.overview()
			assert.Equal(t, outcomes{Admitted: 4, Refused: 1, StoreFailed: 1}, o.totals()["api"])
			require.Len(t, o.Bans, 1)
			assert.False(t, o.Bans[0].Confirmed)
			assert.Equal(t, http.StatusServiceUnavailable, s.ask(http.MethodGet, string(client.Query), "").Code)
			for action := range changes {
				w := s.ask(http.MethodPost, "do="+action+"&"+string(client.Query), "count="+client.of("api").Count)
				assert.Equal(t, http.StatusServiceUnavailable, w.Code)
			}
			assert.Equal(t, 2, strings.Count(s.log.String(), "change failed"))

			link.Restore()
			testutil.Await(t, "the store", func() bool { return s.overview().Stores[0].Healthy })
			assert.Zero(t, s.change("lift", client, "api").of("api").Usage.BannedUntil)
		})
	}
}

// stalling is a user's limiter that stops answering.
type stalling struct {
	ratelimit.Limiter
	isStalled *bool
}

func (s stalling) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	if *s.isStalled {
		<-ctx.Done()
		return ratelimit.Decision{}, ctx.Err()
	}
	return s.Limiter.Take(ctx, key, cost)
}

func TestALimitThatCannotBeReadHidesNoOther(t *testing.T) {
	check := func(t *testing.T, limiter ratelimit.Limiter, fail func()) {
		s := withRules(t, []ratelimit.Rule{{Limiter: limiter}, {Limiter: daily(9, "local")}}, Config{})
		s.send(2, home, "")
		fail()
		client := s.lookUp("address=" + home)
		assert.Equal(t, "The store cannot be reached.", client.of("shared").Error)
		assert.Contains(t, client.Warning, "shared")
		assert.Contains(t, s.html(string(client.Query)), "The store cannot be reached.")
		assert.EqualValues(t, 2, client.of("local").Usage.Used)
		assert.Zero(t, s.change("reset", client, "local").of("local").Usage.Used)
	}
	link := redistest.Start(t).Link(t)
	store := redisstore.New(link.ClientWithoutRetries())
	check(t, daily(9, "shared", ratelimit.WithStore(store), ratelimit.WithLogger(slog.New(slog.DiscardHandler))), link.Cut)
	synctest.Test(t, func(t *testing.T) {
		isStalled := false
		check(t, stalling{daily(9, "shared"), &isStalled}, func() { isStalled = true })
	})
}

func TestARowCanBeActedOnWithoutItsKey(t *testing.T) {
	const file = "limits: {login: {rate: 1/day, key: [account, address], ban: 1h}}\ndefault: login"
	s := withPolicy(t, file, policy.Config{Keys: map[string]ratelimit.KeyFunc{"account": ratelimit.KeyByHeader("Account")}}, Config{})
	s.send(2, "[2001:db8:0:1::5]", "", "Account", "secret-1")
	ban := s.overview().Bans[0]
	assert.Equal(t, name{Fingerprint: ban.Client.Fingerprint, Address: "2001:db8::/56", Hidden: true}, ban.Client)

	for _, form := range []string{"address=2001:db8::9", "address=2001:db8::/56", "key.account=secret-1", "key.account=secret-1&address=2001:db8::9"} {
		client := s.lookUp(form)
		require.Len(t, client.Counts, 1, form)
		assert.Equal(t, ban.Count, client.Counts[0].Count, form)
	}
	assert.Contains(t, s.lookUp("address=" + home).Counts[0].Note, "account")

	client := read[clientReport](s, s.post("do=lift&client="+ban.Client.Fingerprint, "count="+ban.Count))
	assert.Equal(t, usageReport{Limit: 1, Used: 1}, *client.of("login").Usage)
	assert.Contains(t, s.log.String(), "key "+ban.Client.Fingerprint+" at 2001:db8::/56")
}

func TestAClientIsReadAtItsOwnSize(t *testing.T) {
	const file = "limits: {api: 5/day, other: 7/month}\nplans: {paid: {api: 50/day}}\ndefault: api\nroutes: {/other: other}"
	s := withPolicy(t, file, policy.Config{Plan: func(r *http.Request) string { return r.Header.Get("Plan") }}, Config{})
	s.send(9, home, "secret-1", "Plan", "paid")
	row := s.open(s.overview().Heaviest[0].Client)
	assert.Equal(t, usageReport{Limit: 50, Used: 9}, *row.of("api").Usage)
	assert.EqualValues(t, 7, row.of("other").Usage.Limit, "a limit that it has not met")
	assert.EqualValues(t, 50, s.lookUp("caller=secret-2&plan=paid").of("api").Usage.Limit)

	s = withPolicy(t, file, policy.Config{Customer: func(_ context.Context, caller string) (policy.Customer, error) {
		if caller != "secret-1" {
			return policy.Customer{}, errors.New("no customer " + caller)
		}
		return policy.Customer{Quotas: map[string]int64{"api": 20}}, nil
	}}, Config{})
	assert.EqualValues(t, 20, s.lookUp("caller=secret-1").of("api").Usage.Limit)
	assert.Contains(t, s.html(s.post("do=lookup", "caller=secret-2")), "the lookup of a customer failed")

	base := must(ratelimit.NewCalendarWindow(5, ratelimit.Month, time.UTC, ratelimit.WithName("calls")))
	own := must(ratelimit.Resize(base, 20, ratelimit.WithAnchor(time.Now().Add(-49*time.Hour))))
	s = withRules(t, []ratelimit.Rule{{Limiter: own, Key: byCaller}}, Config{Limiters: []ratelimit.Limiter{base}})
	s.send(8, home, "secret-1")
	usage := s.lookUp("caller=secret-1").of("calls").Usage
	assert.Equal(t, [2]int64{8, 20}, [2]int64{usage.Used, usage.Limit})
}

func TestLimitsInCodeFollowTheMiddlewaresIPv6Prefix(t *testing.T) {
	lim := daily(5, "api")
	s := withRules(t, []ratelimit.Rule{{Limiter: lim}}, Config{}, ratelimit.WithClientIP(ratelimit.ClientIP{IPv6Prefix: 64}))
	must(lim.Take(t.Context(), "2001:db8:0:1::/64", 2))
	assert.EqualValues(t, 2, s.lookUp("address=2001:db8:0:1::5").of("api").Usage.Used)
}

// prefixing is a user's limiter that changes the key, and whose errors hold it.
type prefixing struct{ ratelimit.Limiter }

func (p prefixing) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	return p.Limiter.Take(ctx, "tenant/"+key, cost)
}

func (prefixing) Reset(_ context.Context, key string) error { return errors.New("cannot reset " + key) }

func TestAWrapperIsGivenTheKeysThatItKnows(t *testing.T) {
	s := withRules(t, []ratelimit.Rule{{Limiter: prefixing{daily(2, "api", ratelimit.WithBan(time.Hour))}, Key: byCaller}}, Config{})
	s.send(3, home, "secret-1")
	client := s.change("lift", s.open(s.overview().Bans[0].Client), "api")
	require.Len(t, client.Counts, 1)
	assert.Equal(t, usageReport{Limit: 2, Used: 2}, *client.of("api").Usage)
	assert.Equal(t, http.StatusInternalServerError, s.ask(http.MethodPost, "do=reset&"+string(client.Query), "count="+client.of("api").Count).Code)
}

func TestAKeyTooLongToKeepIsListedAndCanBeLookedUp(t *testing.T) {
	s := withPolicy(t, banning, policy.Config{}, Config{})
	key := strings.Repeat("secret", 300)
	s.send(4, home, key)
	o := s.overview()
	assert.Empty(t, o.Bans[0].Count)
	assert.Contains(t, s.open(o.MostRefused[0].Client).of("api").Note, "too long")
	s.change("reset", s.lookUp("caller="+key), "api")
	assert.Equal(t, http.StatusOK, s.send(1, home, key))
	assert.Empty(t, s.overview().Bans)
}
