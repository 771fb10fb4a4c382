package ratelimit

import (
	"cmp"
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// decide fills in the decisions of ops, and with commit charges all of them or none. An optional
// op is charged only along with the others, and neither its refusal nor its error stops them.
func decide(ctx context.Context, ops []store.Op, commit bool) error {
	for i := range ops {
		if !inMemory(&ops[i]) {
			return decideApart(ctx, ops, commit)
		}
	}
	memory.Take(ops, commit)
	return nil
}

func inMemory(op *store.Op) bool {
	_, ok := op.Counter.(*memory.Counter)
	return ok
}

// group is some of a request's ops that can commit together.
type group struct {
	id      any
	ops     []store.Op // copies: a store's interface would move the originals to the heap
	indexes []int
}

// decideApart looks at all groups, takes from each, and gives back on a refusal. So only a lost
// race holds quota, and only for a round trip. The first group needs no look, as its take is one.
func decideApart(ctx context.Context, ops []store.Op, commit bool) error {
	var buffer [4]group
	groups := groupOps(buffer[:0], ops)
	for i := 1; i < len(groups); i++ {
		if g := &groups[i]; !commit || !g.optional() {
			blocked, err := g.take(ctx, ops, false)
			if err != nil {
				return err
			}
			commit = commit && !blocked
		}
	}
	for i := range groups {
		if blocked, err := groups[i].take(ctx, ops, commit); blocked || err != nil || !commit {
			giveBack(ctx, ops)
			return err
		}
	}
	return nil
}

// groupOps puts first the groups that cost a round trip, and last those that cannot refuse.
func groupOps(groups []group, ops []store.Op) []group {
	for i := range ops {
		op := &ops[i]
		if op.Counter == nil {
			continue // a dry run that has failed already
		}
		id := op.Counter.Group(op.Key)
		at := slices.IndexFunc(groups, func(g group) bool { return g.id == id })
		if at < 0 {
			at, groups = len(groups), append(groups, group{id: id})
		}
		g := &groups[at]
		g.ops, g.indexes = append(g.ops, *op), append(g.indexes, i)
	}
	slices.SortStableFunc(groups, func(a, b group) int { return a.rank() - b.rank() })
	return groups
}

func (g *group) rank() int {
	_, custom := g.id.(*customCounter)
	switch {
	case g.optional():
		return 3
	case inMemory(&g.ops[0]):
		return 2
	case custom:
		return 1
	}
	return 0
}

func (g *group) optional() bool {
	return !slices.ContainsFunc(g.ops, func(op store.Op) bool { return !op.Optional })
}

// take decides the group, and copies the answers to ops.
func (g *group) take(ctx context.Context, ops []store.Op, commit bool) (blocked bool, err error) {
	failed := g.ops[0].Counter.Take(ctx, g.ops, commit)
	for i, index := range g.indexes {
		op := &g.ops[i]
		if op.Err = cmp.Or(op.Err, failed); !op.Optional {
			err = cmp.Or(err, op.Err)
		}
		blocked = blocked || op.Blocks()
		ops[index] = *op
	}
	return blocked, err
}

// giveBack undoes the charges of a request that will not be served.
func giveBack(ctx context.Context, ops []store.Op) {
	for i := range ops {
		op := &ops[i]
		if op.Charged && op.Cost > 0 {
			// A charge that cannot be undone stands, which is the safe side.
			if op.Counter.Adjust(context.WithoutCancel(ctx), op.Key, op.Receipt, -op.Cost) == nil {
				op.Remaining = min(op.Remaining+op.Cost, op.Limit)
			}
		}
		op.Charged = false
	}
}
