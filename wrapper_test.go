package ratelimit_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// takeFunc is a wrapper that replaces Take.
type takeFunc struct {
	ratelimit.Limiter
	take func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error)
}

func (l takeFunc) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	return l.take(ctx, key, cost)
}

func TestAWrapperLosesNothing(t *testing.T) {
	onBuiltinKinds(t, func(t *testing.T, g kindRig) {
		var events [2][]ratelimit.Event
		handler := func(i int, l ratelimit.Limiter) http.Handler {
			observe := func(_ *http.Request, e ratelimit.Event) {
				require.NotNil(t, e.Store)
				e.Store, e.StoreTime = nil, 0
				events[i] = append(events[i], e)
			}
			return ratelimit.Middleware(l, ratelimit.WithHeaders(everyDialect), ratelimit.WithObserver(observe))(silentHandler)
		}
		counting := &countingLimiter{Limiter: g.perMinute(2, ratelimit.WithName("api"))}
		bare, through := handler(0, g.perMinute(2, ratelimit.WithName("api"))), handler(1, counting)
		for range 3 {
			assert.Equal(t, hit(bare, asksForJSON), hit(through, asksForJSON))
		}
		assert.Equal(t, events[0], events[1])
		assert.EqualValues(t, 3, counting.takes.Load())
	})
	inTimeline(t, "a dry run of a wrapped queue does not wait", func(tl *timeline) {
		rule := limittest.Rule(wrappedLimiter{tl.queue(tl.drainedBucket(), time.Minute)}, "k", 1)
		rule.DryRun = true
		tl.expect(tl.request(tl.Context(), rule), true, 0)
	})
	inTimeline(t, "a wrapped queue for a limiter of one's own keeps its order", func(tl *timeline) {
		l := wrappedLimiter{tl.queue(ownLimiter{tl.must(ratelimit.NewTokenBucket(5, 5*time.Second))}, time.Minute)}
		tl.take(l, 3)
		large, small := tl.request(tl.Context(), limittest.Rule(l, "k", 5)), tl.request(tl.Context(), limittest.Rule(l, "k", 1))
		tl.expect(large, true, 3*time.Second)
		tl.expect(small, true, 4*time.Second)
	})
	t.Run("headroom earns no ban", func(t *testing.T) {
		l := newRig(t).fixed(10, time.Minute, ratelimit.WithBan(time.Hour))
		assert.Equal(t, 5, passing(enforcingOne(ratelimit.Rule{Limiter: wrappedLimiter{l}, Headroom: 50})(silentHandler), 20))
		assert.Equal(t, 5, passing(ratelimit.Middleware(l)(silentHandler), 5))
	})
	t.Run("a dry run leaves a limit in force alone", func(t *testing.T) {
		g := newRig(t)
		l := g.fixed(10, time.Minute)
		for _, pair := range [][2]ratelimit.Limiter{{l, wrappedLimiter{l}}, {wrappedLimiter{l}, l}, {wrappedLimiter{l}, wrappedLimiter{l}}} {
			hit(enforcing([]ratelimit.Rule{{Limiter: pair[0], DryRun: true}, {Limiter: pair[1]}})(silentHandler))
		}
		assert.EqualValues(t, 7, g.left(l, testClient))
	})
	t.Run("units in flight are released, with the context or without", func(t *testing.T) {
		l := must(ratelimit.NewInFlight(1))
		for _, through := range []ratelimit.Limiter{wrappedLimiter{l}, ownLimiter{l}} {
			assert.Equal(t, 3, passing(ratelimit.Middleware(through)(silentHandler), 3))
		}
	})
}

// scaled is a wrapper that changes the key and the cost, and holds a lock while it calls.
type scaled struct {
	ratelimit.Limiter
	mu sync.Mutex
}

func (l *scaled) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Limiter.Take(ctx, "tenant/"+key, 2*cost)
}

func (l *scaled) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Limiter.Adjust(ctx, "tenant/"+key, receipt, 2*delta)
}

func TestAWrapperHasTheLastWord(t *testing.T) {
	inTimeline(t, "on the key and the cost", func(tl *timeline) {
		inner := tl.must(ratelimit.NewFixedWindow(4, time.Hour))
		rule := limittest.FailuresOnly(ratelimit.Rule{Limiter: &scaled{Limiter: inner}})
		visits := tl.route(time.Second, rule, rule).sendMany(3, "k")
		assert.Equal(tl, []time.Duration{0, time.Second, 2 * time.Second}, tl.starts(visits...))
		assert.EqualValues(tl, 4, must(inner.Take(tl.Context(), "tenant/k", 0)).Remaining)
	})
	t.Run("when it admits what the limit refuses", func(t *testing.T) {
		g := newRig(t)
		l := g.fixed(1, time.Minute)
		lenient := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			d, err := l.Take(ctx, key, cost)
			d.Allowed, d.RetryAfter = true, 0
			return d, err
		}}
		hit(ratelimit.Middleware(l)(silentHandler))
		assert.Equal(t, 3, passing(countingFailures(lenient)(silentHandler), 3))
		assert.Zero(t, g.left(l, testClient), "their refunds take no one else's units")
	})
	t.Run("when it asks two limits", func(t *testing.T) {
		g := newRig(t)
		first, second := g.fixed(3, time.Minute, ratelimit.WithBan(time.Hour)), g.fixed(1, time.Minute)
		both := takeFunc{first, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			if d, err := first.Take(ctx, key, cost); err != nil || !d.Allowed {
				return d, err
			}
			return second.Take(ctx, key, cost)
		}}
		for _, want := range []int{401, 429, 429} {
			assert.Equal(t, want, hit(countingFailures(both)(answering(401))).Code)
		}
		assert.Equal(t, "3600", toldBy(hit(countingFailures(both)(silentHandler))).retryAfter, "what it kept is final")
	})
	t.Run("when it first asks a limiter of its own", func(t *testing.T) {
		g := newRig(t)
		sampler, l := g.fixed(1, time.Minute), g.fixed(5, time.Minute, ratelimit.WithName("login"), ratelimit.WithBan(time.Hour))
		rules := []ratelimit.Rule{limittest.FailuresOnly(ratelimit.Rule{Limiter: takeFunc{l,
			func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
				must(sampler.Take(ctx, "log", 1))
				return l.Take(ctx, key, cost)
			}}})}
		running := limittest.Begin(rules...)
		assert.Equal(t, []string{"login admitted", "login settled"}, outcomesOf(observed(rules...)()))
		assert.Equal(t, time.Second, must(l.Take(t.Context(), testClient, 5)).RetryAfter)
		running.End(http.StatusOK)
	})
	inTimeline(t, "on the deadline of a queue inside it", func(tl *timeline) {
		q := tl.queue(tl.drainedBucket(), time.Minute)
		hasty := takeFunc{q, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			return q.Take(ctx, key, cost)
		}}
		tl.expect(tl.request(tl.Context(), limittest.Rule(hasty, "k", 1)), false, 0)
	})
	inTimeline(t, "and its own refunds do not keep a waiter busy", func(tl *timeline) {
		a, b := tl.must(ratelimit.NewFixedWindow(5, time.Hour)), tl.drainedBucket()
		both := &countingLimiter{Limiter: takeFunc{a, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			first, second := must(a.Take(ctx, key, cost)), must(b.Take(ctx, key, cost))
			if !second.Allowed {
				return second, a.Adjust(context.Background(), key, first.Receipt, -cost)
			}
			return first, nil
		}}}
		tl.expect(tl.take(tl.queue(both, time.Minute), 1), true, time.Second)
		assert.Less(tl, both.takes.Load(), int64(20))
	})
	t.Run("but its panic leaves nothing held", func(t *testing.T) {
		g, inFlight := newRig(t), must(ratelimit.NewInFlight(1))
		panicking := takeFunc{take: func(_ context.Context, _ string, cost int64) (ratelimit.Decision, error) {
			if cost > 0 {
				panic("take")
			}
			return ratelimit.Decision{Allowed: true, Limit: 1, Remaining: 1}, nil
		}}
		h := enforcing([]ratelimit.Rule{{Limiter: wrappedLimiter{inFlight}}, {Limiter: panicking}})(silentHandler)
		assert.PanicsWithValue(t, "take", func() { hit(h) })
		assert.EqualValues(t, 1, g.left(inFlight, testClient))
	})
	t.Run("and may keep the context", func(t *testing.T) {
		g := newRig(t)
		l, other := g.fixed(5, time.Minute), g.fixed(5, time.Minute)
		var kept context.Context
		hit(ratelimit.Middleware(takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			kept = ctx
			return l.Take(ctx, key, cost)
		}})(silentHandler))
		assert.EqualValues(t, 3, must(other.Take(kept, "k", 2)).Remaining)
	})
}

type wrappedStore struct {
	ratelimit.Store
	tags []string // It is not comparable.
}

func TestAWrappedStoreIsTheSameStore(t *testing.T) {
	g, store := newRig(t), must(ratelimit.NewMemoryStore(0))
	on := func(s ratelimit.Store) ratelimit.Rule {
		return ratelimit.Rule{Limiter: g.fixed(10, time.Minute, ratelimit.WithName("api"), ratelimit.WithStore(s)), Cost: costing(6)}
	}
	mine := wrappedStore{store, []string{"mine"}}
	assert.Equal(t, told{429, "10", "10", "", ""}, toldBy(hit(enforcing([]ratelimit.Rule{on(mine), on(store)})(silentHandler))))
	assert.Equal(t, mine, observed(on(mine))()[0].Store)
}

func hashing(key ratelimit.KeyFunc) ratelimit.KeyFunc {
	return func(r *http.Request) (string, error) {
		text, err := key(r.Clone(r.Context()))
		return fmt.Sprintf("%x", sha256.Sum256([]byte(text))), err
	}
}

func passingOn(key ratelimit.KeyFunc) ratelimit.KeyFunc {
	return func(r *http.Request) (string, error) { return key(r) }
}

func TestAWrappedKeyFuncTellsClientsApart(t *testing.T) {
	byHeader := ratelimit.KeyByHeader("A")
	for name, key := range map[string]ratelimit.KeyFunc{
		"address":            hashing(ratelimit.KeyByIP()),
		"joined":             hashing(ratelimit.JoinKeys(ratelimit.KeyByIP(), byHeader)),
		"joined with nil":    hashing(ratelimit.JoinKeys(nil, byHeader)),
		"hashed then joined": ratelimit.JoinKeys(hashing(ratelimit.KeyByIP()), byHeader),
	} {
		direct, proxied := oncePerKey(key), oncePerKey(key, behindProxy)
		for _, client := range []string{"203.0.113.7", "203.0.113.8"} {
			assert.Equal(t, 1, passing(direct, 2, withHeader("A", "a"), fromPeer(client+":1")), name)
			assert.Equal(t, 1, passing(proxied, 2, withHeader("A", "a"), fromPeer("10.0.0.1:1"), withHeader("X-Forwarded-For", client)), name)
		}
	}
}

// A shared store holds hashes of these texts, so they must never change.
func TestKeysKeepTheirText(t *testing.T) {
	const space, client = "\x00address\x00", "203.0.113.7"
	byIP, a := ratelimit.KeyByIP(), keyed("a")
	joined := space + space + "0:1:a\x00" + client
	for i, c := range []struct {
		key  ratelimit.KeyFunc
		want string
	}{
		{nil, client},
		{byIP, client},
		{keyed(""), space + "\x00" + client},
		{ratelimit.JoinKeys(byIP), space + "\x00" + client},
		{ratelimit.JoinKeys(a), "a"},
		{ratelimit.JoinKeys(a, a), "1:a1:a"},
		{ratelimit.JoinKeys(nil, a), joined},
		{ratelimit.JoinKeys(byIP, a), joined},
		{passingOn(ratelimit.JoinKeys(passingOn(byIP), a)), joined},
		{ratelimit.JoinKeys(ratelimit.JoinKeys(byIP, a)), joined},
		{ratelimit.JoinKeys(ratelimit.JoinKeys(byIP, a), a), space + space + "14:" + space + "0:1:a1:a\x00" + client},
		{ratelimit.JoinKeys(keyed(client), a), "11:" + client + "1:a"},
		{ratelimit.JoinKeys(ratelimit.KeyByIP(netip.MustParsePrefix("10.0.0.0/8")), a), "11:" + client + "1:a"},
		{keyed(space + space + "0:1:a\x00" + testClient), space + space + space + "0:1:a\x00" + testClient + "\x00" + client},
	} {
		var got []string
		l := must(ratelimit.NewTokenBucket(9, time.Hour))
		recording := takeFunc{l, func(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
			got = append(got, key)
			return l.Take(ctx, key, cost)
		}}
		passing(ratelimit.Middleware(recording, ratelimit.WithKey(c.key))(silentHandler), 2, fromPeer(client+":1"))
		passing(ratelimit.Middleware(recording, ratelimit.WithKey(c.key), behindProxy)(silentHandler), 1,
			fromPeer("10.0.0.1:1"), withHeader("X-Forwarded-For", client))
		assert.Equal(t, []string{c.want, c.want, c.want}, got, i)
	}
}

func TestTheHandlerGetsTheFormThatAKeyFuncHasRead(t *testing.T) {
	var users []string
	read := func(r *http.Request) string { users = append(users, r.PostFormValue("user")); return users[0] }
	rule := ratelimit.Rule{
		Limiter: newRig(t).fixed(5, time.Minute),
		Key:     func(r *http.Request) (string, error) { return read(r), nil },
		Cost:    func(r *http.Request) int64 { return int64(len(read(r))) },
	}
	hit(enforcingOne(rule, behindProxy)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { read(r) })),
		withMethod(http.MethodPost), withHeader("Content-Type", "application/x-www-form-urlencoded"),
		func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader("user=ann")) })
	assert.Equal(t, []string{"ann", "ann", "ann"}, users)
}

// flakyLimiter fails its first Adjust.
type flakyLimiter struct {
	ratelimit.Limiter
	hasFailed bool
}

var errFlaky = errors.New("try again")

func (l *flakyLimiter) Adjust(ctx context.Context, key string, receipt, delta int64) error {
	if !l.hasFailed {
		l.hasFailed = true
		return errFlaky
	}
	return l.Limiter.Adjust(ctx, key, receipt, delta)
}

func TestASettleThatFailedCanBeCalledAgain(t *testing.T) {
	g := newRig(t)
	flaky, steady := &flakyLimiter{Limiter: g.fixed(100, time.Minute)}, g.fixed(100, time.Minute)
	rules := []ratelimit.Rule{limittest.Estimating(limittest.Rule(steady, "k", 50)), limittest.Estimating(limittest.Rule(flaky, "k", 50))}
	hit(enforcing(rules)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.ErrorIs(t, ratelimit.Settle(r.Context(), 10), errFlaky)
		assert.NoError(t, ratelimit.Settle(r.Context(), 10))
		assert.ErrorIs(t, ratelimit.Settle(r.Context(), 10), ratelimit.ErrSettled)
	})))
	assert.Equal(t, []int64{90, 90}, []int64{g.left(steady, "k"), g.left(flaky, "k")})
}

func TestTheMiddlewareLogsToTheChosenLogger(t *testing.T) {
	var chosen bytes.Buffer
	byDefault, logger := captureSlog(t), ratelimit.WithLogger(slog.New(slog.NewTextHandler(&chosen, nil)))
	hit(enforcingOne(ratelimit.Rule{}, logger)(silentHandler))
	passing(ratelimit.PerIP(1, time.Hour, logger)(silentHandler), 2, fromPeer("10.0.0.1:1"), withHeader("X-Forwarded-For", testClient))
	assert.Contains(t, chosen.String(), "limiter is nil")
	assert.Contains(t, chosen.String(), "If it is your proxy")
	assert.Empty(t, byDefault.String())
}
