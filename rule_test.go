package ratelimit_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestRulesAreChargedAllOrNone(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		for name, build := range builtinKinds {
			site, user := g.limiter(build, 100, time.Minute), g.perMinute(5)
			h := enforcing([]ratelimit.Rule{{Limiter: site, Key: keyed("site")}, {Limiter: user}})(silentHandler)
			assert.Equal(t, 5, passing(h, 50), name)
			assert.EqualValues(t, 95, g.left(site, "site"), name)

			site, user = g.perMinute(100), g.limiter(build, 5, time.Minute)
			h = enforcing([]ratelimit.Rule{{Limiter: site, Key: keyed("site")}, {Limiter: user}})(silentHandler)
			assert.Equal(t, 5, passing(h, 50), name)
			assert.EqualValues(t, 95, g.left(site, "site"), name)
		}
	})
}

// bystander is a clock. Each time it is read, another caller looks at a shared limit. So it sees what
// the rest of the world could see in the middle of a decision.
type bystander struct {
	ratelimit.Clock
	shared  ratelimit.Limiter // nil until it is to start looking
	seen    chan int64        // the Remaining of each look that has finished
	started int
}

func (b *bystander) Now() time.Time {
	if b.shared != nil {
		b.started++
		go b.look()
		// A store may read the clock under its lock, and then the look cannot finish yet.
		for len(b.seen)+looksAtALock() < b.started {
			runtime.Gosched()
		}
	}
	return b.Clock.Now()
}

func (b *bystander) look() {
	d, _ := b.shared.Take(context.Background(), "site", 0) // An error shows as nothing remaining.
	b.seen <- d.Remaining
}

// looksAtALock counts the looks of bystanders that wait for a mutex.
func looksAtALock() (blocked int) {
	stacks := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "[sync.Mutex.Lock") && strings.Contains(stack, "(*bystander).look(") {
			blocked++
		}
	}
	return blocked
}

func TestRefusedUserNeverHoldsSharedQuota(t *testing.T) {
	onKeyedKinds(t, func(t *testing.T, g kindRig) {
		for name, dress := range map[string]func(ratelimit.Limiter) ratelimit.Limiter{
			"built-in": func(l ratelimit.Limiter) ratelimit.Limiter { return l },
			"wrapped":  func(l ratelimit.Limiter) ratelimit.Limiter { return wrappedLimiter{l} },
			"own":      func(l ratelimit.Limiter) ratelimit.Limiter { return ownLimiter{l} },
		} {
			clock := &bystander{Clock: g.Clock, seen: make(chan int64, 100)}
			site := ratelimit.Rule{Limiter: g.perMinute(200), Key: keyed("site")}
			user := ratelimit.Rule{Limiter: dress(g.must(ratelimit.NewTokenBucket(1, time.Minute, ratelimit.WithClock(clock))))}
			require.Equal(t, 1, passing(enforcingOne(user)(silentHandler), 1))

			clock.shared = site.Limiter
			for _, rules := range [][]ratelimit.Rule{{site, user}, {user, site}} {
				assert.Equal(t, 429, hit(enforcing(rules)(silentHandler)).Code, name)
			}
			require.GreaterOrEqual(t, clock.started, 2, name)
			for range clock.started {
				assert.EqualValues(t, 200, <-clock.seen, "while the user's %s limiter decided", name)
			}
			assert.EqualValues(t, 200, g.left(site.Limiter, "site"), name)
		}
	})
}

func TestRulesGiveTheLongestWait(t *testing.T) {
	g := newRig(t)
	second := ratelimit.Rule{Limiter: g.fixed(10, time.Second)}
	h := enforcing([]ratelimit.Rule{second, {Limiter: g.fixed(250, 24*time.Hour)}})(silentHandler)
	for i := range 25 {
		g.at(time.Duration(i) * time.Second)
		require.Equal(t, 10, passing(h, 10))
	}
	assert.Equal(t, "86376", toldBy(hit(h)).retryAfter, "both are spent")
	g.at(25 * time.Second)
	assert.Equal(t, told{429, "250", "0", "86375", "86375"}, toldBy(hit(h)))

	short := ratelimit.Rule{Limiter: ownLimiter{g.bucket(1, time.Minute)}}
	long := ratelimit.Rule{Limiter: ownLimiter{g.bucket(1, time.Hour)}}
	hit(enforcing([]ratelimit.Rule{short, long})(silentHandler))
	for _, rules := range [][]ratelimit.Rule{{short, long}, {long, short}, {second, long, short}} {
		assert.Equal(t, "3600", toldBy(hit(enforcing(rules)(silentHandler))).retryAfter)
	}
}

func TestManyRulesOnOneRequest(t *testing.T) {
	g := newRig(t)
	var rules []ratelimit.Rule
	for quota := int64(30); quota >= 3; quota-- {
		rules = append(rules, ratelimit.Rule{Limiter: g.fixed(quota, time.Minute)})
	}
	assert.Equal(t, 3, passing(enforcing(rules)(silentHandler), 10))
	assert.EqualValues(t, 27, g.left(rules[0].Limiter, testClient))
}

func TestRuleWithAQueueChargesTheOthersOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := newRig(t), time.Now()
		minute := g.must(ratelimit.NewSlidingLog(10, time.Minute))
		queued := g.must(ratelimit.NewQueue(g.must(ratelimit.NewTokenBucket(1, time.Second)), 5*time.Second,
			10))
		assert.Equal(t, 2, passingAtOnce(enforcing([]ratelimit.Rule{{Limiter: minute},
			{Limiter: queued}})(silentHandler), 2))
		assert.Equal(t, time.Second, time.Since(start))
		assert.EqualValues(t, 8, g.left(minute, testClient))
	})
}

func TestUsageFollowsACustomerAcrossPlans(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		store, err := ratelimit.NewMemoryStore(0)
		require.NoError(t, err)
		plan := func(name string, quota int64) http.Handler {
			l := g.per(quota, time.Hour, ratelimit.WithName(name), ratelimit.WithStore(store))
			return ratelimit.Middleware(l)(silentHandler)
		}
		assert.Equal(t, 10, passing(plan("raised", 10), 50))
		assert.Equal(t, 10, passing(plan("raised", 20), 50))
		assert.Equal(t, "20", toldBy(hit(plan("raised", 20))).limit)

		require.Equal(t, 80, passing(plan("lowered", 100), 80))
		got := toldBy(hit(plan("lowered", 10)))
		assert.Equal(t, told{429, "10", "0", got.reset, got.reset}, got)
		assert.Equal(t, 20, passing(plan("lowered", 100), 50), "reloaded unchanged")
	})
}

func TestRuleKeyOverridesTheMiddlewares(t *testing.T) {
	g := newRig(t)
	l := g.fixed(5, time.Minute)
	hit(enforcing([]ratelimit.Rule{{Limiter: l}, {Limiter: l, Key: keyed("own"), Cost: costing(2)}},
		ratelimit.WithKey(keyed("shared")))(silentHandler))
	assert.Equal(t, []int64{4, 3, 5}, []int64{g.left(l, "shared"), g.left(l, "own"), g.left(l, testClient)})
}

func TestBanIsNotExtendedByAttempts(t *testing.T) {
	onKeyedKinds(t, func(t *testing.T, g kindRig) {
		h := ratelimit.Middleware(g.per(10, time.Second, ratelimit.WithBan(time.Hour)))(silentHandler)
		require.Equal(t, 10, passing(h, 10))
		assert.Equal(t, told{429, "10", "0", "3600", "3600"}, toldBy(hit(h)))
		g.at(2 * time.Second)
		assert.Equal(t, "3598", toldBy(hit(h)).retryAfter)
		assert.Equal(t, 200, hit(h, fromPeer("192.0.2.2:1")).Code)
		g.at(time.Hour - 1)
		assert.Equal(t, told{429, "10", "0", "1", "1"}, toldBy(hit(h)))
		g.at(time.Hour)
		assert.Equal(t, 200, hit(h).Code)
	})
}

func TestHeadroomIsLeftForOtherRules(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(10)
		analytics := enforcingOne(ratelimit.Rule{Limiter: l, Headroom: 30})(silentHandler)
		assert.Equal(t, 7, passing(analytics, 20))
		got := toldBy(hit(analytics))
		assert.Equal(t, told{429, "7", "0", got.reset, got.reset}, got)
		assert.Equal(t, 3, passing(ratelimit.Middleware(l)(silentHandler), 20))

		nothing := enforcingOne(ratelimit.Rule{Limiter: g.perMinute(10), Headroom: 100})(silentHandler)
		assert.Equal(t, told{429, "0", "0", "", ""}, toldBy(hit(nothing)))
	})
}

func TestSameLimiterAndKeyTwiceChargesTwice(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(5)
		huge := ratelimit.Rule{Limiter: l, Cost: costing(math.MaxInt64)}
		assert.Equal(t, told{429, "5", "5", "", ""},
			toldBy(hit(enforcing([]ratelimit.Rule{huge, huge, huge})(silentHandler))))
		assert.Equal(t, 2, passing(enforcing([]ratelimit.Rule{{Limiter: l}, {Limiter: l}})(silentHandler), 5))
		assert.EqualValues(t, 1, g.left(l, testClient))
	})
}

func TestRulesInOppositeOrdersDoNotDeadlock(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		a, b := ratelimit.Rule{Limiter: g.perMinute(1000)}, ratelimit.Rule{Limiter: g.perMinute(1000)}
		var wg sync.WaitGroup
		for _, rules := range [][]ratelimit.Rule{{a, b}, {b, a}} {
			wg.Go(func() { assert.Equal(t, 300, passingAtOnce(enforcing(rules)(silentHandler), 300)) })
		}
		wg.Wait()
		assert.Equal(t, []int64{400, 400},
			[]int64{g.left(a.Limiter, testClient), g.left(b.Limiter, testClient)})
	})
}

// badRules each fail a request, with an error that holds their name.
func badRules(l ratelimit.Limiter) map[string]ratelimit.Rule {
	return map[string]ratelimit.Rule{
		"limiter is nil": {},
		"cost -3":        {Limiter: l, Cost: costing(-3)},
		"headroom -1":    {Limiter: l, Headroom: -1},
		"headroom 101":   {Limiter: l, Headroom: 101},
		"no session": {Limiter: l,
			Key: func(*http.Request) (string, error) { return "", errors.New("no session") }},
		"out of order": {Limiter: brokenLimiter{err: errors.New("out of order")}},
	}
}

func TestBadRuleFailsTheRequestAndChargesNothing(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(5)
		require.Equal(t, 200, hit(ratelimit.Middleware(l)(silentHandler)).Code)
		for text, bad := range badRules(l) {
			h := enforcing([]ratelimit.Rule{{Limiter: l}, bad}, ratelimit.WithErrorHandler(
				func(w http.ResponseWriter, _ *http.Request, err error) {
					http.Error(w, err.Error(), http.StatusBadGateway)
				},
			))(silentHandler)
			w := hit(h)
			assert.Equal(t, told{status: 502}, toldBy(w))
			assert.Contains(t, w.Body.String(), text)
			assert.EqualValues(t, 4, g.left(l, testClient), text)
		}
	})
}

func TestDryRunChangesNoResponse(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		trial := ratelimit.Rule{Limiter: g.perMinute(2), DryRun: true}
		all := ratelimit.WithHeaders(everyDialect)
		with := enforcing([]ratelimit.Rule{trial, {Limiter: g.fixed(4, time.Minute)}}, all)(silentHandler)
		without := ratelimit.Middleware(g.fixed(4, time.Minute), all)(silentHandler)
		for range 6 {
			assert.Equal(t, hit(without, asksForJSON), hit(with, asksForJSON))
		}
		assert.Zero(t, g.left(trial.Limiter, testClient))
		assert.Equal(t, hit(silentHandler), hit(enforcingOne(trial, all)(silentHandler)))
	})
}

func TestDryRunThatFailsChangesNoResponse(t *testing.T) {
	captureSlog(t)
	g := newRig(t)
	for text, bad := range badRules(g.fixed(5, time.Minute)) {
		bad.DryRun = true
		assert.Equal(t, told{status: 200}, toldBy(hit(enforcingOne(bad)(silentHandler))), text)
		h := enforcing([]ratelimit.Rule{bad, {Limiter: g.fixed(1, time.Minute)}})(silentHandler)
		assert.Equal(t, told{200, "1", "0", "60", ""}, toldBy(hit(h)), text)
		assert.Equal(t, 429, hit(h).Code, text)
	}
}

func TestDryRunNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := newRig(t), time.Now()
		h := enforcing([]ratelimit.Rule{
			{Limiter: g.must(ratelimit.NewLeakyBucket(60, time.Minute)), DryRun: true},
			{Limiter: g.must(ratelimit.NewQueue(g.must(ratelimit.NewTokenBucket(1, time.Second)), time.Minute,
				9)), DryRun: true},
		})(silentHandler)
		assert.Equal(t, 5, passing(h, 5))
		assert.Zero(t, time.Since(start))
	})
}

func TestDryRunLeavesALimitInForceAlone(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(100)
		inForce := ratelimit.Rule{Limiter: l, Cost: costing(10), Estimate: true}
		trial := inForce
		trial.DryRun = true
		hit(enforcing([]ratelimit.Rule{trial, inForce})(settling(t, 20)))
		hit(enforcing([]ratelimit.Rule{inForce, trial})(settling(t, 20)))
		assert.EqualValues(t, 60, g.left(l, testClient))
	})
}
