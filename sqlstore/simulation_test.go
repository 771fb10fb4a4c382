package sqlstore

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file simulates a shared store, for the tests of internal/remote in the simulated_*_test.go files.
// The store is this package's transactions on a map, and time is that of a synctest bubble. So those tests
// can check exact times and counts of round trips, which no test on a real server can.

const (
	ms      = time.Millisecond
	year    = 365 * 24 * time.Hour
	timeout = 250 * ms
	// probed is long enough for a process to notice that an outage is over, and to write back.
	probed = 300 * ms
)

// simulation is a store, and the processes that use it.
type simulation struct {
	*testing.T
	// mu guards the rest, and the links and records of all processes.
	mu        sync.Mutex
	rows      map[id]stored
	order     int64
	lead      time.Duration // of the store's clock
	processes []*process
	wg        sync.WaitGroup
}

func simulate(t *testing.T, test func(*simulation)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{T: t, rows: map[id]stored{}}
		defer func() {
			for _, p := range s.processes {
				p.set(func(l *link) { l.fault, l.isHit = remote.ErrClosed, nil })
			}
			time.Sleep(time.Minute)
		}()
		test(s)
	})
}

// simulateAs is simulate in a subtest.
func simulateAs(t *testing.T, name string, test func(*simulation)) {
	t.Run(name, func(t *testing.T) { simulate(t, test) })
}

func (s *simulation) run(b *remote.Batch) (replies []remote.Reply, now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := newTransaction(b, nil)
	var found []stored
	for _, key := range t.ids {
		if row, exists := s.rows[key]; exists {
			found = append(found, row)
		}
	}
	t.read(found, max(time.Now().Add(s.lead).UnixMicro(), s.order))
	replies = t.run(b)
	s.order = t.order
	saved, removed := t.changes()
	for _, row := range saved {
		s.rows[row.id] = row
	}
	for _, key := range removed {
		delete(s.rows, key)
	}
	return replies, t.now * micro
}

// meanwhile starts f, and returns when it has ended or waits.
func (s *simulation) meanwhile(f func()) {
	s.wg.Go(f)
	synctest.Wait()
}

// The faults of a link.
var (
	errCut       = errors.New("the link is cut")
	errSilent    = errors.New("the store is silent")
	errReplyLost = errors.New("the reply is lost")
	errLate      = errors.New("the reply comes after the timeout, and the driver waits for it")
	errTurnsAway = errors.New("the store runs no call")
)

// link is how a process reaches the store.
type link struct {
	roundTrip time.Duration
	fault     error
	isHit     func(*remote.Batch) bool // by the fault; nil for all
	isBrief   bool
	// With isSharded there are two servers, and a key's is the last bit of its digest.
	isSharded bool
	turnover  func() int64
}

// process is a remote.Store and its driver.
type process struct {
	*simulation
	driver // It gives Bind and Tick.
	*Store
	link         link
	trips        []trip
	underWay     int
	mostUnderWay int
	log          bytes.Buffer
}

// trip is a batch as it was sent.
type trip struct {
	at                time.Time
	sender            string
	brief             time.Duration
	isTrial, isAsking bool
	calls             []remote.Call
}

func (s *simulation) process(edits ...func(*remote.Config)) *process {
	config := remote.Config{Name: "the store", Timeout: timeout, Senders: 2, Unavailable: ratelimit.ErrUnavailable}
	for _, edit := range edits {
		edit(&config)
	}
	p := &process{simulation: s, link: link{roundTrip: ms}}
	backend := remote.New(p, config)
	p.Store = &Store{engine.NewHandle(backend), backend}
	s.processes = append(s.processes, p)
	return p
}

func withHotKeys(c *remote.Config) { c.HotKeys = true }
func failOpen(c *remote.Config)    { c.Mode = remote.FailOpen }
func failClosed(c *remote.Config)  { c.Mode = remote.FailClosed }

func (p *process) set(edit func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit(&p.link)
}

func (p *process) linkNow() (now link) {
	p.set(func(l *link) { now = *l })
	return now
}

func (p *process) fail(fault error) { p.set(func(l *link) { l.fault = fault }) }

// mend ends the fault, and waits for the write-back.
func (p *process) mend() {
	p.fail(nil)
	time.Sleep(probed)
	require.False(p, p.Stats().Outage)
}

func (p *process) IsSharded() bool     { return p.linkNow().isSharded }
func (p *process) CanBeBrief() bool    { return p.link.isBrief }
func (*process) Node(shard int) string { return strconv.Itoa(shard) }

func (p *process) Shard(key *remote.Digest) int {
	if p.IsSharded() {
		return int(key[len(key)-1] & 1)
	}
	return 0
}

func (p *process) Turnover(int) int64 {
	if turnover := p.linkNow().turnover; turnover != nil {
		return turnover()
	}
	return 0
}

func (p *process) Send(ctx context.Context, b *remote.Batch) error {
	sent := trip{at: time.Now(), sender: b.Sender, brief: b.Brief, isTrial: b.IsTrial, isAsking: b.OnlyIfRun}
	for _, call := range b.Calls {
		sent.calls = append(sent.calls, remote.Call{Verb: call.Verb, Shard: call.Shard, Ops: call.Ops})
	}
	p.set(func(*link) {
		p.trips = append(p.trips, sent)
		p.underWay++
		p.mostUnderWay = max(p.mostUnderWay, p.underWay)
	})
	defer p.set(func(*link) { p.underWay-- })
	if b.Brief > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.Brief)
		defer cancel()
	}
	l := p.linkNow()
	if l.isHit != nil && !l.isHit(b) {
		l.fault = nil
	}
	switch {
	case errors.Is(l.fault, errSilent):
		return pause(ctx, year)
	case errors.Is(l.fault, errLate):
		ctx, l.roundTrip, l.fault = context.Background(), timeout+10*ms, nil
	case errors.Is(l.fault, errTurnsAway):
		for i := range b.Replies {
			b.Replies[i].Status = remote.NotRun
		}
		return pause(ctx, l.roundTrip)
	case l.fault != nil && !errors.Is(l.fault, errReplyLost):
		return l.fault
	}
	if err := pause(ctx, l.roundTrip/2); err != nil {
		return err
	}
	replies, now := p.run(b)
	if err := errors.Join(pause(ctx, l.roundTrip/2), l.fault); err != nil {
		return err
	}
	copy(b.Replies, replies)
	b.StoreTime = now
	return nil
}

func pause(ctx context.Context, length time.Duration) error {
	if length == 0 {
		return nil
	}
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sent returns the batches since the last call.
func (p *process) sent() (trips []trip) {
	synctest.Wait()
	p.set(func(*link) { trips, p.trips = p.trips, nil })
	return trips
}

// sizes returns the number of calls in each batch.
func sizes(trips []trip) (n []int) {
	for _, t := range trips {
		n = append(n, len(t.calls))
	}
	return n
}

// costs returns the cost of each op with the verb.
func costs(trips []trip, verb remote.Verb) (all []int64) {
	for _, t := range trips {
		for _, call := range t.calls {
			for _, op := range call.Ops {
				if call.Verb == verb && !t.isAsking {
					all = append(all, op.Cost)
				}
			}
		}
	}
	return all
}

// Write takes in the log.
func (p *process) Write(text []byte) (n int, err error) {
	p.set(func(*link) { n, err = p.log.Write(text) })
	return n, err
}

// logged returns the lines since the last call.
func (p *process) logged() (lines []string) {
	synctest.Wait()
	p.set(func(*link) {
		lines = slices.Collect(strings.Lines(p.log.String()))
		p.log.Reset()
	})
	return lines
}

type constructor = func(int64, time.Duration, ...ratelimit.Option) (ratelimit.Limiter, error)

func inFlight(limit int64, _ time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
	return ratelimit.NewInFlight(limit, opts...)
}

func daily(quota int64, _ time.Duration, opts ...ratelimit.Option) (ratelimit.Limiter, error) {
	return ratelimit.NewCalendarWindow(quota, ratelimit.Day, time.UTC, opts...)
}

// limit is a limiter in a process, with shorthands for the key "k".
type limit struct {
	ratelimit.Limiter
	t *testing.T
	// elsewhere makes the same limiter in a new process.
	elsewhere func() limit
}

func (p *process) limit(construct constructor, quota int64, window time.Duration, opts ...ratelimit.Option) limit {
	own := []ratelimit.Option{ratelimit.WithName("api"), ratelimit.WithStore(p.Store), ratelimit.WithLogger(slog.New(slog.NewTextHandler(p, nil)))}
	l, err := construct(quota, window, append(own, opts...)...)
	require.NoError(p, err)
	return limit{l, p.T, func() limit { return p.process(failClosed).limit(construct, quota, window, opts...) }}
}

// hourly is a fixed window, which starts with the simulation.
func (p *process) hourly(quota int64, opts ...ratelimit.Option) limit {
	return p.limit(ratelimit.NewFixedWindow, quota, time.Hour, opts...)
}

func (l limit) take(cost int64) ratelimit.Decision { return l.takeKey("k", cost) }

func (l limit) takeKey(key string, cost int64) ratelimit.Decision {
	l.t.Helper()
	d, err := l.Take(l.t.Context(), key, cost)
	require.NoError(l.t, err)
	return d
}

// reserve returns the function that settles the reservation.
func (l limit) reserve(estimate int64) (settle func(cost int64) error) {
	l.t.Helper()
	r, err := ratelimit.Reserve(l.t.Context(), l.Limiter, "k", estimate)
	require.NoError(l.t, err)
	require.True(l.t, r.Allowed)
	return func(cost int64) error { return r.Settle(l.t.Context(), cost) }
}

// stored returns what the store counts for the key.
func (l limit) stored() int64 {
	l.t.Helper()
	d := l.elsewhere().take(0)
	return d.Limit - d.Remaining
}

// The cases that every store must pass also run here, where they need no database.
func TestTheSimulatedStoreKeepsTheLaws(t *testing.T) {
	limittest.Backend{Tick: time.Microsecond, NewStore: func(t *testing.T) ratelimit.Store {
		p := (&simulation{T: t, rows: map[id]stored{}}).process(failClosed, func(c *remote.Config) { c.Timeout = time.Minute })
		p.link.roundTrip, p.link.isBrief = 0, true
		return p.Store
	}}.Run(t)
}
