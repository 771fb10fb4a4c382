package engine

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/internal/store"
)

// This file charges all or nothing where no one store can do that in a single step.

// group is some of a request's ops that can commit together. A user's limiter is a group by itself.
type group struct {
	id   any
	ops  []*Op
	rank int
}

// takeApart looks at all groups, takes from each, and gives back on a refusal. So only a lost race
// holds quota, and only for a round trip. Until the last group has agreed the charges are open.
func (r *Request) takeApart(ctx context.Context, commit bool) error {
	var buffer [4]group
	groups, owns := r.groups(buffer[:0])
	// The first group needs no look, as its take is one. But only a look can tell whether two
	// users' limiters are on one count.
	firstLook := 1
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
		if err := r.takeGroup(ctx, g, commit); err != nil || !commit || g.blocks() {
			return err
		}
	}
	isAgreed = true
	for i := range r.Ops {
		r.Ops[i].agree(ctx)
	}
	return nil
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

// findRank puts first the groups that cost a round trip, so that nothing local is held meanwhile, and
// last those that cannot refuse.
func (g group) findRank() int {
	switch op := g.ops[0]; {
	case g.isOptional():
		return 3
	case op.via != nil:
		return 1
	case slices.ContainsFunc(g.ops, func(op *Op) bool { return !op.Counter.IsNear(op.Key) }):
		return 0
	}
	return 2
}

func (g group) isOptional() bool {
	return !slices.ContainsFunc(g.ops, func(op *Op) bool { return !op.Optional })
}

func (g group) blocks() bool { return slices.ContainsFunc(g.ops, (*Op).Blocks) }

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

// agree closes the charge of op, if it was open only until all groups had agreed.
func (op *Op) agree(ctx context.Context) {
	if !op.Charged || op.Open == store.Final || op.MayReturn != store.Final && !op.Held {
		return
	}
	var c Charge
	c.Hold(op)
	c.close(ctx, true)
	op.Open = store.Final
}
