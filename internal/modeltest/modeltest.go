// Package modeltest compares the library with a slow and obvious reference, on seeded random mixes
// of all its features. It uses only the public API, so any store can be put through it.
//
// A run draws a world of limits and routes, and makes one event happen at a time. After each it
// compares who runs, waits or is refused, each Retry-After, and what remains of each key. If the
// outcome comes to depend on the order of goroutines, the run goes on with the invariants alone.
//
// A failure prints the world and the events. The flag -model.seeds sets the number of runs, and
// -model.seed the first of them.
package modeltest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

var (
	firstSeed = flag.Uint64("model.seed", 0, "the first seed of the model test")
	seedCount = flag.Uint64("model.seeds", 0, "how many seeds the model test runs, if not its usual number")
)

// Backend is a store under test.
type Backend struct {
	// Servers returns one Store for each server, all on the same data. Every run uses new names.
	Servers func(*testing.T) []ratelimit.Store
	// IsRemote is set for a store that cannot work in a synctest bubble. Its runs have a fake clock,
	// and no request waits in them.
	IsRemote bool
	// Tick is the store's unit of time.
	Tick time.Duration
	// Seeds is the usual number of runs.
	Seeds uint64
}

// Tally counts how often each notable thing has happened.
type Tally map[string]int

// Run runs the seeds on b, up to the first that fails. It also fails if the usual seeds no longer
// reach each of the situations that are named.
func (b Backend) Run(t *testing.T, situations ...string) {
	seeds, tally := b.Seeds, Tally{}
	if *seedCount > 0 {
		seeds = *seedCount
	}
	for seed := *firstSeed; seed < *firstSeed+seeds; seed++ {
		if b.IsRemote {
			b.runSeed(t, seed, tally, ratelimittest.NewClock(limittest.Start))
		} else {
			synctest.Test(t, func(t *testing.T) { b.runSeed(t, seed, tally, nil) })
		}
	}
	t.Log(tally)
	for _, situation := range situations {
		if tally[situation] == 0 && seeds >= b.Seeds {
			t.Errorf("no run has reached %q", situation)
		}
	}
}

// run is one seed on one backend.
type run struct {
	dice
	*world
	t         *testing.T
	seed      uint64
	tick      time.Duration
	servers   int
	slots     []slot
	system    *system
	reference *reference

	requests       []*request
	resetAt        map[slot]time.Duration
	lastRetryAfter time.Duration
	began          time.Duration
	trace          []string
	// isDisturbed is set from a fault on the link to the store until its recovery.
	isDisturbed bool
}

func newRun(t *testing.T, seed uint64, d dice, w *world, servers []ratelimit.Store, clock *ratelimittest.Clock) *run {
	r := &run{
		dice: d, world: w, t: t, seed: seed, tick: time.Microsecond, servers: len(servers), slots: w.slots(),
		system:    newSystem(t, w, servers, clock),
		reference: &reference{world: w, tally: Tally{}, meters: map[slot]*meter{}},
		resetAt:   map[slot]time.Duration{},
	}
	r.began = r.system.now()
	return r
}

// close prints the run if it has failed, and ends its calls.
func (r *run) close() {
	if r.t.Failed() {
		r.t.Logf("repeat with -model.seed=%d -model.seeds=1\n%v%s", r.seed, r.world, strings.Join(r.trace, "\n"))
	}
	r.system.stop()
}

func (b Backend) runSeed(t *testing.T, seed uint64, tally Tally, clock *ratelimittest.Clock) {
	d := dice{rand.New(rand.NewPCG(seed, 10))}
	w := drawWorld(d, seed, !b.IsRemote)
	r := newRun(t, seed, d, w, b.Servers(t), clock)
	r.tick, r.reference.tally = b.Tick, tally
	defer r.close()
	steps := 100
	if w.isCrowd {
		steps = 300
	}
	for i := range steps {
		r.step(i)
	}
	r.drain()
	r.checkNothingLeaked()
}

func (r *run) logf(format string, args ...any) {
	r.trace = append(r.trace, fmt.Sprintf("%12v  ", r.system.now()-r.began)+fmt.Sprintf(format, args...))
}

func (r *run) failf(format string, args ...any) {
	r.t.Helper()
	r.t.Fatalf("seed %d: %s", r.seed, fmt.Sprintf(format, args...))
}

func (r *run) inPhase(p phase) []*request {
	return slices.DeleteFunc(slices.Clone(r.requests), func(q *request) bool { return q.seen.phase != p })
}

// follow notes what the library has made of an event, gives the event to the reference, and checks.
func (r *run) follow(event func()) {
	moved := r.observe()
	if m := r.reference; m.doubt == "" {
		m.now = r.system.now()
		event()
		m.proceed()
		if m.doubt == "" {
			m.tally["events compared"]++
			r.compareRequests(moved)
			if !m.followsRefusals {
				r.compareSlots()
			}
		} else {
			m.tally[m.doubt]++
			r.logf("from here on only invariants hold: %s", m.doubt)
		}
	}
	r.reference.tally["events"]++
	for _, s := range r.slots {
		if slices.ContainsFunc(moved, func(q *request) bool { return q.seen.phase == running && q.enforces(s) }) {
			r.checkNeverTooMany(s)
		}
	}
	r.checkWaiters()
	if r.t.Failed() {
		r.failf("a call has failed")
	}
}

// observe returns the requests whose phase has changed.
func (r *run) observe() (moved []*request) {
	for _, q := range r.requests {
		if p := q.seen.phase; p == refused || p == cancelled || p == ended {
			continue
		}
		if seen := r.system.outcome(q); seen != q.seen {
			q.seen, moved = seen, append(moved, q)
			if seen.phase == refused {
				r.lastRetryAfter = seen.retryAfter
				r.logf("  #%d is refused for %v", q.id, seen.retryAfter)
			} else {
				r.logf("  #%d is %s", q.id, seen.phase)
			}
		}
	}
	return moved
}

// agree reports whether two waits are the same, to the store's tick.
func (r *run) agree(want, got time.Duration) bool {
	return want == got || want != never && got != never && ceilDiv(want, r.tick) == ceilDiv(got, r.tick)
}

func (r *run) compareRequests(moved []*request) {
	for _, t := range r.reference.tickets {
		if t.phase != t.seen.phase {
			r.failf("%v is %s, but should be %s", t.request, t.seen.phase, t.phase)
		}
	}
	for _, q := range moved {
		want, got := r.reference.tickets[q.id].retryAfter, q.seen.retryAfter
		if q.seen.phase == refused && (got <= 0 || want != 0 && !r.agree(want, got)) {
			r.failf("%v is told to wait %v, not %v", q, got, want)
		}
	}
}

func (r *run) compareSlots() {
	for _, s := range r.slots {
		// The choice is not drawn, so that the events stay the same whether or not they are compared.
		size, server := s.sizes[len(r.trace)%len(s.sizes)], len(r.requests)%r.servers
		want := r.reference.meter(s).judge(r.reference.now, rule{count: s.count, size: size}, 0)
		got := r.system.take(s, size, server, 0)
		if got.Allowed != want.fits || got.Remaining != want.remaining || !r.agree(want.wait, got.RetryAfter) {
			r.failf("a look at %s/%s of size %d says %+v, but should say %+v", s.name, s.key, size, got, want)
		}
	}
}
