package modeltest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file runs one server whose link to its store fails and recovers.
//
// In an outage the server may refuse more than the reference would, so the reference follows its
// refusals. But whatever it admits must fit, and after each recovery the store must hold what was
// admitted and settled.

// Link is one server's way to a remote store.
type Link struct {
	// Store reaches the data through the link, and Witness reaches it directly.
	Store, Witness ratelimit.Store
	// Faults are the ways to disturb the link, by name.
	Faults map[string]func()
	// Recover ends all faults, and returns once Store has written what is pending.
	Recover func()
}

// RunWithFaults runs each seed on a link of its own. Several run at once, as they mostly wait.
func RunWithFaults(t *testing.T, seeds uint64, newLink func(*testing.T) Link) {
	if *seedCount > 0 {
		seeds = *seedCount
	}
	const lanes = 6
	var wg sync.WaitGroup
	for lane := range uint64(lanes) {
		wg.Go(func() {
			for seed := *firstSeed + lane; seed < *firstSeed+seeds; seed += lanes {
				t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { runWithFaults(t, seed, newLink(t)) })
			}
		})
	}
	wg.Wait()
}

func runWithFaults(t *testing.T, seed uint64, link Link) {
	d := dice{rand.New(rand.NewPCG(seed, 11))}
	w := drawWorld(d, seed, false)
	// A dry run does not show whether it was charged, so the reference could not follow it.
	for i, route := range w.routes {
		w.routes[i] = slices.DeleteFunc(route, func(u rule) bool { return u.dryRun })
	}
	r := newRun(t, seed, d, w, []ratelimit.Store{link.Store}, ratelimittest.NewClock(limittest.Start))
	r.reference.followsRefusals = true
	defer r.close()

	const rounds, calmSteps, disturbedSteps = 3, 12, 24
	for round := range rounds {
		for i := range calmSteps + disturbedSteps {
			if i == calmSteps || i > calmSteps && r.chance(5) {
				r.disturb(link)
			}
			r.step(round*(calmSteps+disturbedSteps) + i)
		}
		r.recoverAndCompare(link)
	}
	r.drain()
	r.recoverAndCompare(link)
	r.checkNothingLeaked()
}

func (r *run) disturb(link Link) {
	name := pick(r.dice, slices.Sorted(maps.Keys(link.Faults))...)
	r.logf("the link has a fault: %s", name)
	link.Faults[name]()
	r.isDisturbed = true
	for _, q := range r.inPhase(running) {
		q.metFault = true
	}
}

func (r *run) recoverAndCompare(link Link) {
	r.logf("the link recovers")
	link.Recover()
	r.isDisturbed = false
	for _, s := range r.slots {
		if s.isPrivate || s.algorithm == inFlight || r.reference.doubt != "" {
			continue
		}
		// A ban would hide the count, so the witness has none.
		withoutBan := *s.count
		withoutBan.ban = 0
		witness := r.system.newLimiter(&withoutBan, s.largest(), r.system.prefix+s.name, link.Witness)
		want := r.reference.meter(s).judge(r.reference.now, rule{count: s.count, size: s.largest()}, 0)
		got, err := witness.Take(r.t.Context(), s.key, 0)
		if err != nil || got.Remaining > want.remaining || got.Remaining < want.remaining-r.allowedExcess(s) {
			r.failf("the store says %+v, %v of %s/%s, but should say %+v", got, err, s.name, s.key, want)
		}
	}
}

// allowedExcess returns how many units the store may count beyond the reference. Where an outage
// keeps it from knowing better it errs on the strict side: a bucket's refund can be smaller, an
// overrun can count from the recovery, and the smaller of two sizes can be taken for both.
func (r *run) allowedExcess(s slot) int64 {
	isUnsure := len(s.sizes) > 1 || slices.ContainsFunc(r.requests, func(q *request) bool {
		return q.metFault && slices.ContainsFunc(q.rules, func(u rule) bool {
			isOverrun := q.isSettled && q.isSettledBy(u) && q.settledAt > u.cost
			isRefunded := q.losesRace || q.kept(u) < u.cost
			return u.slotOf(q.caller) == s && (isOverrun || isRefunded && s.isBucket())
		})
	})
	switch {
	case isUnsure:
		return s.largest()
	case s.isBucket(): // A unit that has partly drained is written back whole.
		return 1
	}
	return 0
}

// followArrival admits r if the library has. If r does not fit, it stays refused in the reference,
// and the comparison fails.
func (m *reference) followArrival(r *request) {
	t := &ticket{request: r, phase: refused}
	m.tickets = append(m.tickets, t)
	if r.seen.phase == running && !r.losesRace && len(m.obstacles(t)) == 0 {
		m.admit(t)
	}
}
