package engine

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/internal/store"
)

// This file charges all of a request's ops or none, when no single store can do that in one step.

// group holds the ops of a request that can commit together. A user's limiter is a group by itself.
type group struct {
	id   any
	ops  []*Op
	rank int
}

// takeApart decides the ops group by group. It first looks at the groups, then charges each in turn,
// and gives the charges back if one refuses. So a refused request holds quota only if it loses a race,
// and only for a round trip. The charges stay open until the last group has agreed.
func (r *Request) takeApart(ctx context.Context, commit bool) error {
	var buffer [4]group
	groups, owns := r.groups(buffer[:0])
	// The groups before firstLook need no look. If the first group refuses, nothing has been charged yet.
	// If the first group that needs a round trip refuses, only prepaid units have, and those are free to
	// give back. With two users' limiters all groups need a look, to learn whether they share a count.
	firstLook := max(slices.IndexFunc(groups, func(g group) bool { return g.rank == farRank }), 0) + 1
	if owns > 1 {
		firstLook = 0
	}
	for _, g := range groups[min(firstLook, len(groups)):] {
		if commit && g.isOptional() {
			continue
		}
		if err := r.takeGroup(ctx, g, false); err != nil {
			return err
		}
		commit = commit && !g.blocks()
	}
	if !commit && firstLook == 0 {
		return nil
	}
	isAgreed := false
	defer func() { // It also runs if a user's limiter panics.
		if !isAgreed {
			r.Ops.GiveBack(ctx)
		}
	}()
	for i, g := range groups {
		if i+1 < len(groups) && !groups[i+1].isOptional() {
			g.awaitAgreement()
		}
		err := r.takeGroup(ctx, g, commit)
		commit = commit && !g.blocks()
		if err != nil || !commit && i+1 >= firstLook { // The later groups have the answers of their looks.
			return err
		}
	}
	isAgreed = true
	r.agree(ctx)
	return nil
}

// agree closes the charges that were open only until the request was admitted, unless they await its delay.
func (r *Request) agree(ctx context.Context) {
	isDelayed := r.awaitsDelay && r.isDelayed()
	for i := range r.Ops {
		if op := &r.Ops[i]; !isDelayed || !op.hasThresholds() {
			op.agree(ctx)
		}
	}
}

// groups returns the groups in the order in which they are charged, and how many are users' limiters.
func (r *Request) groups(groups []group) (_ []group, owns int) {
	for i := range r.Ops {
		op := &r.Ops[i]
		if !op.IsSet() {
			continue
		}
		op.Answer = store.Answer{}
		var id any = op
		if op.via == nil {
			id = op.Counter.Group(op.Key)
		} else {
			op.forgetFindings()
			owns++
		}
		at := slices.IndexFunc(groups, func(g group) bool { return g.id == id })
		if at < 0 {
			at, groups = len(groups), append(groups, group{id: id})
		}
		groups[at].ops = append(groups[at].ops, op)
	}
	for i := range groups {
		groups[i].rank = groups[i].findRank()
	}
	slices.SortStableFunc(groups, func(a, b group) int { return a.rank - b.rank })
	return groups, owns
}

// Groups are charged in order of rank. Round trips come early, so that no units in memory are held
// while they last. Groups that cannot refuse come last.
const (
	nearRank     = iota // in a remote store, but likely to be decided in this process
	farRank             // needs a round trip
	ownRank             // a user's limiter
	localRank           // in memory
	optionalRank        // only dry runs
)

func (g group) findRank() int {
	switch op := g.ops[0]; {
	case g.isOptional():
		return optionalRank
	case op.via != nil:
		return ownRank
	case !op.Count.remote:
		return localRank
	case slices.ContainsFunc(g.ops, func(op *Op) bool { return !op.Counter.IsNear(op.Key) }):
		return farRank
	}
	return nearRank
}

func (g group) isOptional() bool {
	return !slices.ContainsFunc(g.ops, func(op *Op) bool { return !op.Optional })
}

func (g group) blocks() bool { return slices.ContainsFunc(g.ops, (*Op).Blocks) }

// takeGroup decides the ops of g. It returns the first error of an op that is not optional.
func (r *Request) takeGroup(ctx context.Context, g group, commit bool) error {
	if op := g.ops[0]; op.via != nil {
		op.Err = r.takeOwn(ctx, op, commit)
		if op.Optional {
			return nil
		}
		return op.Err
	}
	batch := r.batch[:0]
	for _, op := range g.ops {
		batch = append(batch, &op.Op)
	}
	return takeBatch(ctx, batch, commit)
}

// awaitAgreement makes the group's charges open, because a later group may still refuse.
func (g group) awaitAgreement() {
	for _, op := range g.ops {
		op.Open = max(op.Open, store.Provisional)
	}
}

// agree closes the charge of op, if it was open only until all groups had agreed, or until a delay was over.
func (op *Op) agree(ctx context.Context) {
	if !op.Charged || op.Open == store.Final || op.MayReturn != store.Final && !op.Held {
		return
	}
	var c charge
	c.Hold(op)
	// Only the reading of a calendar quota has to be exact, so only that is worth waiting for the store.
	c.close(ctx, c.reading == nil || c.size.Calendar == nil)
	if op.Measures {
		op.Reading = c.takeReading()
	}
	op.Open = store.Final
}
