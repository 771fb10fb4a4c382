package limittest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// bareCharge is what the caller of Take keeps of a charge.
type bareCharge struct {
	key            string
	receipt, units int64
}

// Trace drives b with seeded random calls of every kind: plans that share usage, bans, settling, Adjust,
// resets, several rules and steps of the clock. It returns each decision to the microsecond, and some readings of usage.
func (b Backend) Trace(t *testing.T, construct Constructor, seed uint64, steps int) (decisions []string) {
	f, random, ctx := b.fixture(t), rand.New(rand.NewPCG(seed, 0)), context.Background()
	quota := []int64{1, 3, 10, 150, 999_983, 333_333_333_333}[seed%6]
	window := []time.Duration{7 * time.Microsecond, 1234567 * time.Microsecond, day, 31*day + second, 366 * day}[seed%5]
	plans := []ratelimit.Limiter{
		f.limiter(construct, quota, window),
		f.limiter(construct, 3*quota, window),
		f.limiter(construct, quota, window, withBan(window/2+time.Microsecond-window/2%time.Microsecond)),
	}
	note := func(what string, d ratelimit.Decision) {
		up := func(d time.Duration) time.Duration { return d/time.Microsecond + min(d%time.Microsecond, 1) }
		decisions = append(decisions, fmt.Sprintf("%d %s: %t %d/%d reset %d retry %d delay %d",
			len(decisions), what, d.Allowed, d.Remaining, d.Limit, up(d.ResetAfter), up(d.RetryAfter), up(d.Delay)))
	}
	var open []*ratelimit.Reservation
	var taken []bareCharge
	for range steps {
		l, key := plans[max(random.IntN(6)-3, 0)], string(rune('a'+random.IntN(2)))
		cost := []int64{0, 1, 1, 1, random.Int64N(quota + 2), random.Int64N(quota/10 + 1)}[random.IntN(6)]
		switch action := random.IntN(100); {
		case action < 30:
			span := window / []time.Duration{100, 100, 30, 3}[random.IntN(4)]
			f.clock.Advance(time.Duration(random.Int64N(int64(span) + 2000)).Truncate(time.Microsecond))
		case action < 32:
			f.clock.Advance(time.Duration(random.Int64N(int64(6*window)) - int64(3*window)).Truncate(time.Microsecond))
		case action < 33:
			require.NoError(t, l.Reset(ctx, key))
		case action < 43 && len(open) > 0:
			i := max(len(open)-1-random.IntN(4), 0)
			require.NoError(t, open[i].Settle(ctx, []int64{0, 0, cost, cost, 4 * cost}[random.IntN(5)]))
			open = append(open[:i], open[i+1:]...)
			for _, plan := range plans[:2] {
				decisions = append(decisions, fmt.Sprintf("%d usage: %d", len(decisions), f.usageOf(plan, key).Used))
			}
		case action < 53:
			// The tried rule has a leaky bucket's delay, but does not wait it out.
			gate := f.limiter(token, 2, window, ratelimit.WithName(f.name+"gate"))
			tried := Rule(l, key, cost)
			tried.DryRun, tried.Headroom = true, random.IntN(3)*20
			_, events := Serve(ctx, tried, Rule(gate, key, 1), tried, Rule(gate, key, random.Int64N(2)))
			for _, e := range events {
				note(string(e.Outcome), e.Decision)
			}
		case action < 63 && len(taken) > 0: // A charge can be refunded in parts.
			c := &taken[max(len(taken)-1-random.IntN(4), 0)]
			units := []int64{c.units, c.units, c.units / 2}[random.IntN(3)]
			require.NoError(t, l.Adjust(ctx, c.key, c.receipt, -units))
			c.units -= units
		case action < 78:
			d := f.takeKey(l, key, cost)
			if d.Allowed {
				taken = append(taken, bareCharge{key, d.Receipt, cost})
			}
			note(fmt.Sprint("bare take ", cost), d)
		default:
			r, err := ratelimit.Reserve(ctx, l, key, cost)
			require.NoError(t, err)
			open = append(open, r)
			note(fmt.Sprint("take ", cost), r.Decision)
		}
	}
	return decisions
}

// BusyTrace drives one token bucket with many overlapping charges, refunds and changes of plan, so that its history
// fills up. It returns the receipts, and how long the bucket needs to refill after each call.
func (b Backend) BusyTrace(t *testing.T, seed uint64, steps int) (seen []int64) {
	f, random := b.fixture(t), rand.New(rand.NewPCG(seed, 6))
	unit := []time.Duration{time.Microsecond, 7 * time.Microsecond, time.Millisecond, second}[seed%4]
	slow := f.limiter(token, 3, 7*unit, burst(100_000))
	plans := []ratelimit.Limiter{slow, f.resize(slow, 5, burst(100_000)), f.resize(slow, 21, burst(100_000))}
	l, overlap := slow, []int{4, 30, 120}[seed%3]
	var running []func()
	for range steps {
		f.clock.Advance((time.Duration(random.Int64N(int64(unit)<<(seed%5))) * time.Duration(random.IntN(2))).Truncate(time.Microsecond))
		switch action := random.IntN(400); {
		case action == 0:
			f.reset(l)
		case action < 2:
			f.clock.Advance(1000 * unit)
		case action < 2+int(seed/4%3)*40:
			l = plans[random.IntN(len(plans))]
		case len(running) > random.IntN(overlap):
			i := random.IntN(len(running))
			refund := running[i]
			running = slices.Delete(running, i, i+1)
			refund()
		case action%2 == 0:
			cost := 1 + random.Int64N(20)
			settle := f.reserve(l, cost)
			running = append(running, func() { settle(random.Int64N(cost) * random.Int64N(2)) })
		default:
			d := f.take(l, 12)
			half := func() { require.NoError(t, l.Adjust(t.Context(), "k", d.Receipt, -6)) }
			receipt := algo.Receipt{Stamp: d.Receipt}.Unpacked()
			running, seen = append(running, half, half), append(seen, algo.CeilMicro(receipt.Stamp), receipt.Mark)
		}
		seen = append(seen, algo.CeilMicro(int64(f.take(slow, 0).ResetAfter)))
	}
	return seen
}
