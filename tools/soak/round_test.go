package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

// This file has the policy, and the load of one round.

const (
	// billedQuota is large enough for a hot key to be prepaid. A round spends most of it beforehand.
	billedQuota = 100_000
	estimate    = 3
	// mostSettled and mostSpent bound what a handler asks for.
	mostSettled, mostSpent = 6, 12

	pacedQuota, pacedWindow = 10, 250 * time.Millisecond
	inFlightLimit           = 3
	loginQuota              = 3
	loginWindow, loginBan   = time.Hour, 24 * time.Hour

	// The rounds' keys and the policy's changing limit have this many names, which are used again and again.
	// A server rightly keeps some state for each name, so only a fixed set lets its heap come to rest.
	names = 20
)

var (
	// The billed limits restore nothing during a round, so their usage is the sum of the charges.
	billed = []string{"month", "token_bucket", "fixed_window", "sliding_log", "sliding_counter"}
	// The paced limits have short windows and queues.
	paced = []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_counter"}
)

// writePolicy writes a version of the policy. Versions differ in the name of one limit, and by 1 in some quotas.
func (f *fleet) writePolicy(version int) {
	limits := []string{
		fmt.Sprintf("month: %d/month", billedQuota),
		fmt.Sprintf("site: %d/%v", billedQuota, f.window),
		fmt.Sprintf("running: {in_flight: %d, all_servers: true, queue: 50ms}", inFlightLimit),
		fmt.Sprintf("login: {rate: %d/%v, algorithm: sliding_log, failures_only: true, ban: %v}", loginQuota, loginWindow, loginBan),
		"churn: 2/second", fmt.Sprintf("new-%d: 5/second", version),
	}
	routes := []string{"/running/flat: [running, site]", "/login/: login", fmt.Sprintf("/churn/: [churn, running, new-%d]", version)}
	for _, name := range billed {
		if name != "month" {
			limits = append(limits, fmt.Sprintf("%s: {rate: %d/%v, algorithm: %[1]s}", name, billedQuota-version%2, f.window))
		}
		routes = append(routes, fmt.Sprintf("/%s/flat: [%[1]s, site]", name),
			fmt.Sprintf("/%s/: [{limit: %[1]s, estimate: true, cost: %d}, site]", name, estimate),
			fmt.Sprintf("/%s/opening: [{limit: %[1]s, estimate: true}]", name))
	}
	for _, name := range paced {
		limits = append(limits, fmt.Sprintf("paced-%s: {rate: %d/%v, algorithm: %[1]s, queue: 100ms}", name, pacedQuota, pacedWindow))
		routes = append(routes, fmt.Sprintf("/paced-%s/: paced-%[1]s", name))
	}
	text := fmt.Sprintf("version: 1\nlimits:\n  %s\ndefault: churn\nroutes:\n  %s\n", strings.Join(limits, "\n  "), strings.Join(routes, "\n  "))
	assert.NoError(f, os.WriteFile(f.settings.PolicyPath+".new", []byte(text), 0o600))
	assert.NoError(f, os.Rename(f.settings.PolicyPath+".new", f.settings.PolicyPath))
}

// keyKind is one of a round's keys.
type keyKind string

const (
	roomy keyKind = "roomy" // never runs out
	tight keyKind = "tight" // is meant to run out at some time in the round
	hot   keyKind = "hot"   // likewise, and gets enough requests to be prepaid
)

// account is one key of one limit.
type account struct{ limit, key string }

// entry is an order and its outcome. If the process was killed before it answered, the outcome is nil.
type entry struct {
	Order
	*Outcome
	process *process
}

// span is a time in Unix nanoseconds.
type span struct{ from, until int64 }

// round is some load on unused keys, with one fault in it.
type round struct {
	*fleet
	strain               strain
	hotLimit, pacedLimit string
	// left is what each billed account may still spend when the round starts.
	left map[account]int64
	// outages are the times at which a fault keeps a process from the store.
	outages map[*process]span
	witness witness

	mu      sync.Mutex
	entries []entry
}

func (r *round) key(kind keyKind) string { return fmt.Sprintf("%s-%d", kind, r.rounds%names) }

// runRound returns what the audit of a new round finds.
func (f *fleet) runRound(fault fault, strain strain) []finding {
	f.rounds++
	r := &round{fleet: f, strain: strain, left: map[account]int64{}, outages: map[*process]span{}}
	r.hotLimit, r.pacedLimit = billed[f.rounds%len(billed)], "paced-"+paced[f.rounds%len(paced)]
	if f.rounds > names {
		r.resetKeys()
	}
	r.open(account{r.hotLimit, r.key(hot)}, 400+f.demand[hot])
	for _, limit := range billed {
		r.left[account{limit, r.key(roomy)}] = billedQuota
		r.open(account{limit, r.key(tight)}, 40+f.demand[tight]/int64(len(billed)))
	}
	r.runLoad(fault)
	for i := range f.servers {
		f.servers[i].link.Restore()
		f.servers[i].tell("SetBusy", false)
		f.servers[i].tell("Flush", false)
	}
	f.demand = map[keyKind]int64{}
	for _, e := range r.entries {
		if _, isBilled := r.left[account{e.Limit, e.Key}]; isBilled {
			kind, _, _ := strings.Cut(e.Key, "-")
			f.demand[keyKind(kind)] += max(e.Units, 1)
		}
	}
	return r.audit()
}

// resetKeys makes the keys of an earlier round unused again. Each server does so, which also clears its last
// known state.
func (r *round) resetKeys() {
	for _, kind := range []keyKind{roomy, tight, hot} {
		delete(r.orphans, r.key(kind))
		for i := range r.servers {
			p := r.servers[i].process.Load()
			// A stall of the machine can cause an outage, in which Reset fails.
			testutil.Await(r, "a key to be reset", func() bool { return p.Call("Server.Reset", r.key(kind), new(bool)) == nil })
		}
	}
}

// open spends all of an account but a random part of the expected demand.
func (r *round) open(a account, demand int64) {
	r.left[a] = min(demand/10+rand.Int64N(demand/2), billedQuota/2)
	var outcome Outcome
	require.NoError(r, r.auditor.Serve(Order{Limit: a.limit, Key: a.key, Billing: opening, Units: billedQuota - r.left[a]}, &outcome))
	require.Equal(r, billedQuota-r.left[a], outcome.Cost)
}

// runLoad keeps every kind of client busy on every server, before, during and after the fault.
func (r *round) runLoad(fault fault) {
	ctx, stop := context.WithCancel(r.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	repeat := func(pause time.Duration, step func()) {
		clients.Go(func() {
			for ctx.Err() == nil {
				step()
				time.Sleep(pause)
			}
		})
	}
	repeat(5*time.Millisecond, func() { r.witness.ping(ctx, r.store) })
	repeat(300*time.Millisecond, func() {
		r.writePolicy(rand.IntN(names))
		r.servers[rand.IntN(fleetSize)].tell("Reload", false)
	})
	for i := range r.servers {
		s := &r.servers[i]
		r.applyStrain(s)
		s.tell("SetBusy", r.strain.busyCPUs)
		for _, kind := range []struct {
			clients int
			pause   time.Duration
			next    func() Order
		}{
			{8, 15 * time.Millisecond, r.hotOrder}, {6, 20 * time.Millisecond, r.billedOrder}, {3, 30 * time.Millisecond, r.pacedOrder},
			{4, 20 * time.Millisecond, r.runningOrder}, {4, 20 * time.Millisecond, r.loginOrder}, {1, 10 * time.Millisecond, churnOrder},
		} {
			for range kind.clients {
				repeat(kind.pause, func() { r.send(s.process.Load(), kind.next()) })
			}
		}
	}
	r.letRun()
	fault.cause(r)
	r.letRun()
}

// letRun waits for some more load: for a short time, and on a slow machine for enough requests.
func (r *round) letRun() {
	count := func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.entries)
	}
	enough := count() + 120
	time.Sleep(250 * time.Millisecond)
	testutil.Await(r, "requests to be answered", func() bool { return count() >= enough })
}

func (r *round) send(p *process, order Order) {
	if p.isKilled.Load() {
		return
	}
	e := entry{order, new(Outcome), p}
	if !p.call("Serve", order, e.Outcome) {
		e.Outcome = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = append(r.entries, e)
}

func pick[T any](choices ...T) T { return choices[rand.IntN(len(choices))] }

// patience makes one client in eight hang up after a moment.
func patience() time.Duration {
	if rand.IntN(8) > 0 {
		return 0
	}
	return 1 + rand.N(pick(time.Millisecond, 30*time.Millisecond))
}

// notice returns the share of the limit at which half of what was left is spent.
func (r *round) notice(a account) float64 { return (billedQuota - float64(r.left[a])/2) / billedQuota }

func (r *round) hotOrder() Order {
	a := account{r.hotLimit, r.key(hot)}
	return Order{Limit: a.limit, Key: a.key, Billing: flat, Notice: r.notice(a)}
}

func (r *round) billedOrder() Order {
	a := account{pick(billed...), r.key(pick(roomy, tight, tight))}
	o := Order{Limit: a.limit, Key: a.key, Billing: pick(flat, settled, spent), Patience: patience(), Notice: r.notice(a)}
	switch o.Billing {
	case settled:
		o.Units, o.Hold = rand.Int64N(mostSettled+1), rand.N(10*time.Millisecond)
	case spent:
		o.Units, o.Hold = 1+rand.Int64N(mostSpent), rand.N(10*time.Millisecond)
	}
	return o
}

func (r *round) pacedOrder() Order {
	return Order{Limit: r.pacedLimit, Key: r.key(tight), Billing: flat, Patience: patience()}
}

func (r *round) runningOrder() Order {
	return Order{Limit: "running", Key: r.key(tight), Billing: flat, Hold: rand.N(40 * time.Millisecond), Patience: patience()}
}

// loginOrder is from a user who always has the right password, or from one who never has.
func (r *round) loginOrder() Order {
	if rand.IntN(4) == 0 {
		return Order{Limit: "login", Key: r.key(tight), Billing: failed}
	}
	return Order{Limit: "login", Key: r.key(roomy), Billing: passed, Hold: rand.N(30 * time.Millisecond), Patience: 200 * time.Millisecond}
}

// churnOrder has a key that never returns, and that must not stay in any heap.
func churnOrder() Order { return Order{Limit: "churn", Key: fmt.Sprint(rand.Uint64()), Billing: flat} }

// witness pings the store, to tell whether a slow machine has made it or the links stall by accident.
type witness struct {
	isPaused atomic.Bool
	// last is when the last ping was answered, in Unix nanoseconds, or 0 after a pause.
	last    atomic.Int64
	longest time.Duration // between two answers
}

func (w *witness) pause() { w.isPaused.Store(true) }

func (w *witness) resume() {
	w.last.Store(0)
	w.isPaused.Store(false)
}

func (w *witness) ping(ctx context.Context, store *sharedStore) {
	if w.isPaused.Load() || store.ping(ctx) != nil {
		return
	}
	now := time.Now().UnixNano()
	last := w.last.Swap(now)
	if last != 0 && !w.isPaused.Load() {
		w.longest = max(w.longest, time.Duration(now-last))
	}
}
