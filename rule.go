package ratelimit

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// Rule applies one Limiter to a request. Two rules with the same limiter and key both charge it.
type Rule struct {
	Limiter Limiter
	Key     KeyFunc                   // nil: the middleware's key, by default the client's address
	Cost    func(*http.Request) int64 // nil: 1

	// Estimate makes the cost a reservation, which the handler corrects with [Settle].
	Estimate bool
	// Refund reports whether a response with this status is free. The cost is charged first and
	// given back afterwards, so parallel requests cannot slip through. A handler gets no refund
	// if it panics, or if it hijacks the connection or loses its client before sending a status.
	Refund func(status int) bool
	// Headroom is the percentage of the limit, 0 to 100, that this rule leaves to rules without any.
	Headroom int
	// DryRun counts, and reports refusals to the observer, but changes no response and never waits.
	// Give it a limiter of its own.
	DryRun bool
}

// request is one caller's rules, with an op for each.
type request struct {
	rules  []Rule
	ops    []store.Op
	waited time.Duration
}

// sumNeeds makes each op allow for the earlier ones that charge the same state. A dry run that
// shares its state with a rule in force only looks.
func (q *request) sumNeeds() {
	var seen [idBits / 64]uint64 // spares nearly every op the search
	for i := range q.ops {
		l := builtin(q.rules[i].Limiter)
		if l == nil {
			continue
		}
		if word, bit := &seen[l.idBit/64], uint64(1)<<(l.idBit%64); *word&bit == 0 {
			*word |= bit
			continue
		}
		for j := range i {
			earlier, later := &q.ops[j], &q.ops[i]
			if earlier.Key != later.Key || !sameState(q.rules[j].Limiter, l) {
				continue
			}
			switch {
			case earlier.Optional == later.Optional:
				later.Need = wide.Add(later.Need, earlier.Cost)
			case earlier.Optional:
				earlier.Cost = 0
			default:
				later.Cost = 0
			}
		}
	}
}

func sameState(a, b Limiter) bool {
	x, y := builtin(a), builtin(b)
	return x != nil && y != nil && x.spec.ID == y.spec.ID && x.store == y.store
}

// tightest returns the index of the op that the caller should hear of, or -1 if all are dry runs:
// the refusal with the longest wait, or else the limit with the least left.
func (q *request) tightest() int {
	best := -1
	for i := range q.ops {
		if op := &q.ops[i]; !op.Optional && (best < 0 || tighter(&op.Decision, &q.ops[best].Decision)) {
			best = i
		}
	}
	return best
}

func tighter(a, b *algo.Decision) bool {
	switch {
	case a.Allowed != b.Allowed:
		return b.Allowed
	case !a.Allowed:
		return a.RetryAfter > b.RetryAfter
	case (a.Receipt == algo.Held) != (b.Receipt == algo.Held):
		return b.Receipt == algo.Held // the room left in flight would hide the caller's quota
	case a.Remaining != b.Remaining:
		return a.Remaining < b.Remaining
	}
	return a.ResetAfter > b.ResetAfter
}
