package limittest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// This file holds the cases in which features meet: open charges, bans, refunds and resets.

// Running is a request whose handler runs until End is called.
type Running struct {
	end  chan int
	done chan struct{}
}

// Begin sends a request through rules, and returns once its handler runs. It returns nil if the
// request is not admitted.
func Begin(rules ...ratelimit.Rule) *Running {
	r, started := &Running{make(chan int), make(chan struct{})}, make(chan struct{})
	h := enforce(rules)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		close(started)
		w.WriteHeader(<-r.end)
	}))
	go func() {
		defer close(r.done)
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}()
	select {
	case <-started:
		return r
	case <-r.done:
		return nil
	}
}

// End makes the handler answer with status, and returns when the middleware has.
func (r *Running) End(status int) {
	r.end <- status
	<-r.done
}

func enforce(rules []ratelimit.Rule) func(http.Handler) http.Handler {
	return ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })
}

// FailuresOnly makes rule give its charge back unless the status is 400 or more.
func FailuresOnly(rule ratelimit.Rule) ratelimit.Rule {
	rule.Refund = func(status int) bool { return status < http.StatusBadRequest }
	return rule
}

// Estimating makes rule's cost an estimate.
func Estimating(rule ratelimit.Rule) ratelimit.Rule {
	rule.Estimate = true
	return rule
}

// AtOnce sends n requests through the rules that choose gives each. The first handlers, of which
// there must be so many, do not answer until they all run and the other requests have had time to
// be refused. It returns how many requests reached a handler.
func AtOnce(n, first, status int, choose func(i int) []ratelimit.Rule) int {
	var reached atomic.Int64
	var sent, ended sync.WaitGroup
	release := make(chan struct{})
	sent.Add(n)
	for i := range n {
		h := enforce(choose(i))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if reached.Add(1) == int64(first) {
				sent.Wait()
				time.Sleep(20 * time.Millisecond) // A real store needs the time to answer the others.
				close(release)
			}
			<-release
			w.WriteHeader(status)
		}))
		ended.Go(func() {
			sent.Done()
			h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", nil))
		})
	}
	ended.Wait()
	return int(reached.Load())
}

// login returns the rules for an account, and the limiter of the address.
func (f *fixture) login() (rules func(account string) []ratelimit.Rule, byAddress ratelimit.Limiter) {
	accounts := f.limiter(log, 5, 15*minute)
	byAddress = f.limiter(token, 20, hour, withBan(hour), ratelimit.WithName(f.name+"address"))
	return func(account string) []ratelimit.Rule {
		return []ratelimit.Rule{FailuresOnly(Rule(accounts, account, 1)), FailuresOnly(Rule(byAddress, "k", 1))}
	}, byAddress
}

func (f *fixture) begin(rules ...ratelimit.Rule) *Running {
	f.Helper()
	r := Begin(rules...)
	require.NotNil(f, r, "the request was refused")
	return r
}

// undelayed returns a limiter whose requests a stopped clock does not hold up.
func (f *fixture) undelayed(construct Constructor, quota int64, window time.Duration, opts ...ratelimit.Option) ratelimit.Limiter {
	return withoutDelay{f.limiter(construct, quota, window, opts...)}
}

// withoutDelay is also a user's wrapper, so the cases that use it show that those lose nothing.
type withoutDelay struct{ ratelimit.Limiter }

func (l withoutDelay) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	d, err := l.Limiter.Take(ctx, key, cost)
	d.Delay = 0
	return d, err
}

var togetherCases = map[string]func(*fixture){
	"right passwords for one account all get in": func(f *fixture) {
		rules, byAddress := f.login()
		assert.Equal(f, 25, AtOnce(25, 5, http.StatusOK, func(int) []ratelimit.Rule { return rules("ann") }))
		assert.EqualValues(f, 20, f.take(byAddress, 0).Remaining)
	},
	"right passwords for many accounts all get in": func(f *fixture) {
		rules, byAddress := f.login()
		assert.Equal(f, 25, AtOnce(25, 20, http.StatusOK, func(i int) []ratelimit.Rule { return rules(strconv.Itoa(i)) }))
		assert.EqualValues(f, 20, f.take(byAddress, 0).Remaining)
	},
	"wrong passwords for one account stop at its limit": func(f *fixture) {
		rules, byAddress := f.login()
		assert.Equal(f, 5, AtOnce(50, 5, http.StatusUnauthorized, func(int) []ratelimit.Rule { return rules("ann") }))
		assert.EqualValues(f, 15, f.take(byAddress, 0).Remaining)
		_, retryAfter := f.serve(rules("ann")...)
		assert.Equal(f, "900", retryAfter)
	},
	"wrong passwords for many accounts earn the ban once they have failed": func(f *fixture) {
		rules, byAddress := f.login()
		assert.Equal(f, 20, AtOnce(50, 20, http.StatusUnauthorized, func(i int) []ratelimit.Rule { return rules(strconv.Itoa(i)) }))
		assert.Equal(f, hour, f.take(byAddress, 0).RetryAfter)
	},
	"running estimates cause no long wait": func(f *fixture) {
		rule := Estimating(Rule(f.limiter(Calendar(f.T, ratelimit.Month, "UTC"), 10_000, 0), "k", 4000))
		one, other := f.begin(rule), f.begin(rule)
		status, retryAfter := f.serve(rule)
		assert.Equal(f, http.StatusTooManyRequests, status)
		assert.Equal(f, "1", retryAfter)
		one.End(http.StatusOK)
		other.End(http.StatusOK)
		_, retryAfter = f.serve(rule)
		assert.Equal(f, "2419200", retryAfter, "estimates that stand are final")
	},
	"an open charge does not lengthen the wait that final ones cause": func(f *fixture) {
		l := f.limiter(token, 10, 10*minute)
		f.take(l, 5)
		defer f.begin(Estimating(Rule(l, "k", 5))).End(http.StatusOK)
		assert.Equal(f, 2*minute, f.take(l, 7).RetryAfter)
	},
	"an open entry does not lengthen the wait of a log": func(f *fixture) {
		l := f.limiter(log, 4, hour)
		for i := range 3 {
			f.at(time.Duration(i) * minute)
			f.take(l, 1)
		}
		defer f.begin(Estimating(Rule(l, "k", 1))).End(http.StatusOK)
		assert.Equal(f, 58*minute, f.take(l, 2).RetryAfter)
	},
	"a plan with a small burst sees the open charges of a larger one": func(f *fixture) {
		small, large := f.limiter(token, 3, 12*second, burst(1), withBan(hour)), f.limiter(token, 3, 12*second)
		for range 2 {
			defer f.begin(FailuresOnly(Rule(large, "k", 1))).End(http.StatusOK)
		}
		assert.Equal(f, second, f.take(small, 1).RetryAfter)
	},
	"a request gives back all its slots of a leaky bucket": func(f *fixture) {
		l := f.limiter(leaky, 1, minute, burst(5))
		brief, err := ratelimit.NewQueue(l, second, 1)
		require.NoError(f, err)
		status, _ := f.serve(Rule(brief, "k", 1), Rule(brief, "k", 1))
		assert.Equal(f, http.StatusTooManyRequests, status)
		assert.EqualValues(f, 5, f.take(l, 0).Remaining)
	},
	"one overrun earns one ban": func(f *fixture) {
		l := f.limiter(log, 5, 15*minute, withBan(10*minute))
		f.take(l, 5)
		assert.Equal(f, 15*minute, f.take(l, 1).RetryAfter)
		f.at(15*minute - second)
		assert.Equal(f, second, f.take(l, 1).RetryAfter)
		f.at(15 * minute)
		assert.True(f, f.take(l, 1).Allowed)
		f.at(29 * minute)
		assert.Equal(f, 4, f.passes(l, 4))
		assert.Equal(f, 10*minute, f.take(l, 1).RetryAfter, "a new overrun earns a new one")
	},
	"a bucket that refunds have emptied takes no earlier refund": func(f *fixture) {
		l := f.limiter(token, 10, 10*second)
		large, small := f.reserve(l, 9), f.reserve(l, 1)
		large(0)
		f.at(second)
		assert.Equal(f, 10, f.passes(l, 10))
		small(0)
		assert.Zero(f, f.passes(l, 1))
	},
	"two refunds cannot claim the same undrained unit": func(f *fixture) {
		l := f.limiter(token, 1, second, burst(3))
		a, b, c := f.reserve(l, 1), f.reserve(l, 1), f.reserve(l, 1)
		a(0)
		f.at(second)
		passed := f.passes(l, 3)
		b(0)
		passed += f.passes(l, 3)
		c(0)
		assert.Equal(f, 3, passed+f.passes(l, 3))
	},
	"hundreds of refunds at once all come back, in any order": func(f *fixture) {
		l := f.limiter(token, 701, hour)
		var settle []func(int64)
		for range 300 {
			settle = append(settle, f.reserve(l, 2))
		}
		for i := range settle {
			settle[i*127%300](0)
		}
		assert.EqualValues(f, 701, f.take(l, 0).Remaining)
	},
	"a bucket that refunds have lowered takes back only what was left": func(f *fixture) {
		l := f.limiter(token, 14, 14*second)
		large, small := f.reserve(l, 9), f.reserve(l, 5)
		large(0)
		f.at(3 * second)
		later := f.reserve(l, 12)
		small(0)
		assert.EqualValues(f, 2, f.take(l, 0).Remaining)
		later(0)
		assert.EqualValues(f, 14, f.take(l, 0).Remaining, "a later charge comes back whole")
	},
}

var togetherCasesForEachAlgorithm = map[string]func(*fixture, Constructor){
	"open charges start no ban until they are final": func(f *fixture, construct Constructor) {
		l := f.undelayed(construct, 2, hour, withBan(day))
		one, other := f.begin(FailuresOnly(Rule(l, "k", 1))), f.begin(Estimating(Rule(l, "k", 1)))
		assert.Equal(f, second, f.take(l, 1).RetryAfter)
		one.End(http.StatusUnauthorized)
		assert.Equal(f, second, f.take(l, 1).RetryAfter)
		other.End(http.StatusOK)
		assert.Equal(f, day, f.take(l, 1).RetryAfter)
	},
	"an open charge that no longer counts excuses nothing": func(f *fixture, construct Constructor) {
		l := f.undelayed(construct, 2, minute, withBan(day))
		defer f.begin(Estimating(Rule(l, "k", 2))).End(http.StatusOK)
		f.at(2 * minute)
		f.take(l, 2)
		assert.Equal(f, day, f.take(l, 1).RetryAfter)
	},
	"a hundred open charges close exactly": func(f *fixture, construct Constructor) {
		l := f.undelayed(construct, 100, hour, withBan(day))
		var all []*Running
		for range 100 {
			all = append(all, f.begin(Estimating(Rule(l, "k", 1))))
		}
		slices.Reverse(all) // The newest ends last: a leaky bucket could take back no other after it.
		for i := range all {
			require.Equal(f, second, f.take(l, 1).RetryAfter, i)
			all[(i+1)*37%100].End(http.StatusOK)
		}
		assert.Equal(f, day, f.take(l, 1).RetryAfter)
	},
	"a refund from before a reset gives nothing back": func(f *fixture, construct Constructor) {
		l := f.limiter(construct, 5, minute)
		before := f.reserve(l, 5)
		require.NoError(f, l.Reset(f.Context(), "k"))
		after := f.reserve(l, 5)
		before(0)
		assert.Zero(f, f.take(l, 0).Remaining)
		after(2)
		assert.EqualValues(f, 3, f.take(l, 0).Remaining)
	},
	"a reset forgets the open charges": func(f *fixture, construct Constructor) {
		l := f.undelayed(construct, 2, hour, withBan(day))
		running := f.begin(FailuresOnly(Rule(l, "k", 2)))
		require.NoError(f, l.Reset(f.Context(), "k"))
		f.take(l, 2)
		assert.Equal(f, day, f.take(l, 1).RetryAfter)
		running.End(http.StatusOK)
	},
}
