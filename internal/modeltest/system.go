package modeltest

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file builds a world from the library's public API, and drives it one event at a time.

const never = ratelimit.Never

// system is the library under test.
type system struct {
	t       *testing.T
	clock   *ratelimittest.Clock // nil in a synctest bubble
	prefix  string               // of the limits' names
	plain   map[plan]ratelimit.Limiter
	values  map[value]ratelimit.Limiter
	handler http.Handler
	calls   []*call // by the request's id
	// progress is signalled whenever a call has done something.
	progress chan struct{}
}

// plan is a count at one size on one server, and value is a rule's limiter on one.
type plan struct {
	*count
	size   int64
	server int
}

type value struct {
	rule
	server int
}

// call is a request on its way through the library.
type call struct {
	rules  []ratelimit.Rule
	caller string
	cancel context.CancelFunc
	orders chan order
	delay  time.Duration

	mu      sync.Mutex
	outcome outcome
}

// order tells a running call what to do next. Without a status or a panic, it settles at cost.
type order struct {
	status int
	panics bool
	cost   int64
}

type callKey struct{}

func callOf(r *http.Request) *call { return r.Context().Value(callKey{}).(*call) }

type wrapper struct{ ratelimit.Limiter }

// raceLoser is a user's limiter whose last unit always goes to someone else just after the look.
type raceLoser struct{ ratelimit.Limiter }

func (raceLoser) Take(_ context.Context, _ string, cost int64) (ratelimit.Decision, error) {
	if cost == 0 {
		return ratelimit.Decision{Allowed: true, Limit: 1, Remaining: 1}, nil
	}
	return ratelimit.Decision{Limit: 1, RetryAfter: lostRaceWait, ResetAfter: lostRaceWait}, nil
}

func newSystem(t *testing.T, w *world, servers []ratelimit.Store, clock *ratelimittest.Clock) *system {
	s := &system{
		t: t, clock: clock, plain: map[plan]ratelimit.Limiter{}, values: map[value]ratelimit.Limiter{},
		prefix: rand.Text(), progress: make(chan struct{}, 1),
	}
	local := limittest.Memory.NewStore(t)
	for _, c := range w.counts {
		for _, size := range c.sizes {
			for server, store := range servers {
				switch {
				case server > 0 && (c.isPrivate || c.algorithm == inFlight):
					s.plain[plan{c, size, server}] = s.plain[plan{c, size, 0}]
					continue
				case c.isPrivate:
					store = nil
				case c.algorithm == inFlight && clock != nil:
					store = local
				}
				s.plain[plan{c, size, server}] = s.newLimiter(c, size, s.prefix+c.name, store)
			}
		}
	}
	opts := []ratelimit.MiddlewareOption{
		ratelimit.WithKey(func(r *http.Request) (string, error) { return callOf(r).caller, nil }),
		ratelimit.WithRefusal(func(_ http.ResponseWriter, r *http.Request, d ratelimit.Decision) {
			s.report(callOf(r), outcome{phase: refused, retryAfter: d.RetryAfter})
		}),
		ratelimit.WithErrorHandler(func(_ http.ResponseWriter, r *http.Request, err error) { s.reportError(callOf(r), err) }),
		ratelimit.WithObserver(func(r *http.Request, e ratelimit.Event) {
			if c := callOf(r); e.Outcome == ratelimit.Delayed {
				c.delay = max(c.delay, e.Decision.Delay)
			}
		}),
	}
	if w.refundWait != defaultRefundWait {
		opts = append(opts, ratelimit.WithRefundWait(w.refundWait.maxWait, w.refundWait.maxWaiters))
	}
	s.handler = ratelimit.Enforce(func(r *http.Request) []ratelimit.Rule { return callOf(r).rules }, opts...)(http.HandlerFunc(s.handle))
	return s
}

func (s *system) newLimiter(c *count, size int64, name string, store ratelimit.Store) (l ratelimit.Limiter) {
	opts := []ratelimit.Option{ratelimit.WithName(name), ratelimit.WithLogger(slog.New(slog.DiscardHandler))}
	if store != nil {
		opts = append(opts, ratelimit.WithStore(store))
	}
	if s.clock != nil {
		opts = append(opts, ratelimit.WithClock(s.clock))
	}
	if c.ban > 0 {
		opts = append(opts, ratelimit.WithBan(c.ban))
	}
	var err error
	switch {
	case c.algorithm == inFlight:
		l, err = ratelimit.NewInFlight(size, opts...)
	case c.isBucket():
		l, err = limittest.Algorithms[c.algorithm](c.quota, c.window, append(opts, ratelimit.WithBurst(size))...)
	default:
		l, err = limittest.Algorithms[c.algorithm](size, c.window, opts...)
	}
	require.NoError(s.t, err)
	return l
}

func (s *system) limiter(u rule, server int) ratelimit.Limiter {
	if l := s.values[value{u, server}]; l != nil {
		return l
	}
	l := s.plain[plan{u.count, u.size, server}]
	if u.wrapsCount {
		l = wrapper{l}
	}
	if u.isQueued() {
		var err error
		l, err = ratelimit.NewQueue(l, u.queue.maxWait, u.queue.maxWaiters)
		require.NoError(s.t, err)
	}
	if u.wrapsQueue {
		l = wrapper{l}
	}
	s.values[value{u, server}] = l
	return l
}

func (s *system) now() time.Duration {
	if s.clock != nil {
		return time.Duration(s.clock.Now().UnixNano())
	}
	return time.Duration(time.Now().UnixNano())
}

func (s *system) report(c *call, o outcome) {
	c.mu.Lock()
	o.chargedAt = max(o.chargedAt, c.outcome.chargedAt)
	c.outcome = o
	c.mu.Unlock()
	select {
	case s.progress <- struct{}{}:
	default:
	}
}

func (s *system) reportError(c *call, err error) {
	assert.ErrorIs(s.t, err, context.Canceled)
	s.report(c, outcome{phase: cancelled})
}

func (s *system) outcome(r *request) outcome {
	c := s.calls[r.id]
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.outcome
}

// await returns once the library has nothing more to do. Outside a bubble no request waits, so that
// is when the call that was just started or given an order has reported.
func (s *system) await() {
	if s.clock != nil {
		<-s.progress
		return
	}
	synctest.Wait()
	select {
	case <-s.progress:
	default:
	}
}

func (s *system) arrive(r *request) {
	ctx, cancel := context.WithCancel(context.Background())
	c := &call{caller: r.caller, cancel: cancel, orders: make(chan order), outcome: outcome{phase: waiting}}
	s.calls = append(s.calls, c)
	for i, u := range r.rules {
		built := limittest.Rule(s.limiter(u, r.server), r.slot(i).key, u.cost)
		built.Headroom, built.Estimate, built.DryRun = u.headroom, u.estimate, u.dryRun
		if u.perCaller {
			built.Key = nil
		}
		if u.refund {
			built.Refund = func(status int) bool { return status == http.StatusOK }
		}
		c.rules = append(c.rules, built)
	}
	if r.losesRace {
		c.rules = append(c.rules, ratelimit.Rule{Limiter: raceLoser{}})
	}
	if r.isDirect {
		go s.reserve(ctx, c, r.slot(0).key, r.rules[0].cost)
	} else {
		go s.serve(ctx, c)
	}
	s.await()
	// A remote store is told that another store has agreed along with this server's next call.
	for i := 0; s.clock != nil && i < len(r.rules); i++ {
		s.take(r.slot(i), r.rules[i].size, r.server, 0)
	}
}

func (s *system) serve(ctx context.Context, c *call) {
	defer func() {
		if p := recover(); p != nil {
			assert.Equal(s.t, http.ErrAbortHandler, p)
		}
		c.mu.Lock()
		hasRun := c.outcome.phase == running
		c.mu.Unlock()
		if hasRun {
			s.report(c, outcome{phase: ended})
		}
	}()
	r := &http.Request{Method: http.MethodGet, RemoteAddr: "192.0.2.1:1", Body: http.NoBody}
	s.handler.ServeHTTP(httptest.NewRecorder(), r.WithContext(context.WithValue(ctx, callKey{}, c)))
}

func (s *system) handle(w http.ResponseWriter, r *http.Request) {
	c := callOf(r)
	s.report(c, outcome{phase: running, chargedAt: s.now() - c.delay})
	for o := range c.orders {
		switch {
		case o.panics:
			panic(http.ErrAbortHandler)
		case o.status != 0:
			w.WriteHeader(o.status)
			return
		}
		if err := ratelimit.Settle(r.Context(), o.cost); !errors.Is(err, ratelimit.ErrSettled) {
			assert.NoError(s.t, err)
		}
		s.report(c, outcome{phase: running})
	}
}

func (s *system) reserve(ctx context.Context, c *call, key string, cost int64) {
	reservation, err := ratelimit.Reserve(ctx, c.rules[0].Limiter, key, cost)
	switch {
	case err != nil:
		s.reportError(c, err)
	case !reservation.Allowed:
		s.report(c, outcome{phase: refused, retryAfter: reservation.RetryAfter})
	default:
		s.report(c, outcome{phase: running, chargedAt: s.now()})
		if o, ok := <-c.orders; ok {
			assert.NoError(s.t, reservation.Settle(ctx, o.cost))
			s.report(c, outcome{phase: ended})
		}
	}
}

func (s *system) tell(r *request, o order) {
	s.calls[r.id].orders <- o
	s.await()
}

func (s *system) cancel(r *request) {
	s.calls[r.id].cancel()
	s.await()
}

func (s *system) reset(at slot, server int) {
	require.NoError(s.t, s.plain[plan{at.count, at.largest(), server}].Reset(context.Background(), at.key))
	if s.clock == nil {
		s.await()
	}
}

// sleep lets time pass up to until. It returns early if a call does something.
func (s *system) sleep(until time.Duration) {
	if s.clock != nil {
		s.clock.Advance(until - s.now())
		return
	}
	select {
	case <-time.After(until - s.now()):
	case <-s.progress:
	}
	s.await()
}

// take calls the slot's limiter of the given size directly, past any queue.
func (s *system) take(at slot, size int64, server int, cost int64) ratelimit.Decision {
	d, err := s.plain[plan{at.count, size, server}].Take(context.Background(), at.key, cost)
	require.NoError(s.t, err)
	return d
}

// stop ends the goroutines of all calls, so that a failed run can end too.
func (s *system) stop() {
	for _, c := range slices.Backward(s.calls) {
		c.cancel()
		close(c.orders)
	}
}
