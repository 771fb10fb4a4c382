package algo

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// queued is a charge in a bucket that keeps every charge by itself.
type queued struct {
	Receipt
	plan *Limit
	// left is the part that has not drained, and refundable the part that has not been given back.
	left, refundable int64
}

// twinBuckets makes the same calls on a bucket with a ledger, and on an exact queue. All rates are whole
// units a second, and time passes in whole seconds.
type twinBuckets struct {
	*testing.T
	random         *rand.Rand
	state          State
	book           Ledger
	now, order     int64
	ordersRise     bool
	queue, running []*queued
	// due and lost count the units that exact refunds would have given, and how many of those were not given.
	due, lost int64
}

func newTwinBuckets(t *testing.T, seed uint64) *twinBuckets {
	return &twinBuckets{T: t, random: rand.New(rand.NewPCG(seed, 3)), now: 1.8e18}
}

func planOf(rate int64) *Limit {
	return new(Limit{Kind: TokenBucket, Quota: rate, Window: 1e9, Burst: 1e6}.Derive())
}

// nextOrder falls now and then, as it does when a store's clock is set back, unless ordersRise is set.
func (b *twinBuckets) nextOrder() int64 {
	b.order++
	if b.ordersRise {
		return b.order
	}
	return b.order + b.random.Int64N(2)*1e9
}

// catchUp drains the queue, from its front, to the level of the state.
func (b *twinBuckets) catchUp(level int64) {
	for _, c := range slices.Backward(b.queue) {
		c.left = min(c.left, level)
		level -= c.left
	}
	b.queue = slices.DeleteFunc(b.queue, func(c *queued) bool { return c.left == 0 })
}

func (b *twinBuckets) charge(plan *Limit, units int64, isBare bool) {
	if plan.ChangesRate(&b.state, plan.Quota) {
		plan.NoteRate(&b.book.History, b.state, plan.Quota, b.now, b.nextOrder())
	}
	var d Decision
	plan.Decide(&d, &b.state, b.now, units, units, plan.Burst)
	b.catchUp(plan.unitsIn(&b.state) - units)
	c := &queued{Receipt{Stamp: Pack(d.Receipt, plan.Mark(&b.book.History, d.Receipt))}, plan, units, units}
	if !isBare {
		c.Order, c.At, c.Era = b.nextOrder(), b.now, b.book.Era
	}
	b.queue, b.running = append(b.queue, c), append(b.running, c)
}

// refund gives back some of a running charge. A bare receipt may be used again, and under another plan.
func (b *twinBuckets) refund(otherPlan *Limit) {
	i := b.random.IntN(len(b.running))
	c := b.running[i]
	units, plan := c.refundable, c.plan
	if b.random.IntN(3) == 0 {
		units = 1 + b.random.Int64N(units)
	}
	c.refundable -= units
	if c.IsBare() {
		plan = otherPlan
	}
	if !c.IsBare() || c.refundable == 0 {
		b.running = slices.Delete(b.running, i, i+1)
	}
	before := b.state
	stored := planOf(max(before.Rate, 1)) // A refund leaves the plan as it is.
	b.catchUp(stored.Used(&before, b.now))
	plan.Adjust(&b.state, &b.book, b.now, b.nextOrder(), c.Receipt, -units)
	after := b.state
	given := stored.unitsIn(&before) - stored.Used(&after, b.now)
	require.LessOrEqual(b, given, c.left, "order %d", b.order)
	b.due, b.lost = b.due+min(units, c.left), b.lost+min(units, c.left)-given
	c.left -= given
}

func (b *twinBuckets) reset(plan *Limit) {
	plan.Reset(&b.state, &b.book, b.now, b.nextOrder())
	b.state = State{}
	b.catchUp(0)
}

func TestAFewOverlappingChargesAreRefundedExactly(t *testing.T) {
	for seed := range uint64(200) {
		b, plan := newTwinBuckets(t, seed), planOf(1)
		for range 40 {
			if b.random.IntN(200) < int(seed)-100 {
				plan = planOf(1 << b.random.IntN(3))
			}
			b.now += b.random.Int64N(1+int64(seed%7)) * 1e9
			switch action := b.random.IntN(30); {
			case action == 0:
				b.reset(plan)
			case action < 9 && len(b.running) > 0:
				b.refund(plan)
			default:
				b.charge(plan, 1+b.random.Int64N(12), b.random.IntN(2) == 0)
			}
		}
		require.Zero(t, b.lost, "seed %d", seed)
	}
}

func TestNoRefundIsMoreThanAnExactOne(t *testing.T) {
	for seed := range uint64(60) {
		b, plans := newTwinBuckets(t, seed), []*Limit{planOf(2), planOf(1), planOf(4)}[:1+seed%3]
		plan, mostRuns := plans[0], 0
		for range 3000 {
			b.now += b.random.Int64N(1+int64(seed%5)) * 1e9
			switch action := b.random.IntN(1000); {
			case action == 0:
				b.reset(plan)
			case action < 6 && seed%2 == 1:
				b.now += b.random.Int64N(3000) * 1e9
			case action < 1+int(seed%4)*30:
				plan = plans[b.random.IntN(len(plans))]
			case len(b.running) > b.random.IntN(200):
				b.refund(plan)
			default:
				b.charge(plan, 4+4*b.random.Int64N(8), b.random.IntN(2) == 0)
			}
			if seed >= 40 && len(b.running) > 0 { // Receipts can also come out too early.
				c := b.running[b.random.IntN(len(b.running))]
				c.Receipt = c.Unpacked()
				c.Era, c.Mark = 0, b.random.Int64N(c.Mark+1)
			}
			mostRuns = max(mostRuns, len(b.book.Runs))
			require.True(t, b.book.CanRead())
		}
		if len(plans) == 1 && seed < 40 && seed%2 == 0 {
			require.Equal(t, MaxLedgerEntries, mostRuns, "seed %d joined no runs", seed)
			require.Less(t, b.lost, b.due/25, "seed %d", seed)
		}
	}
}
