package redisstore

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// newOp returns an op at that time, by a clock of the limit's own.
func newOp(t *testing.T, d *driver, limit algo.Limit, key string, now time.Time) remote.Op {
	t.Helper()
	spec := &store.Spec{Limit: limit.Derive(), ID: fmt.Sprint(limit.Kind, limit.Calendar != nil), Clock: ratelimittest.NewClock(now)}
	binding, err := d.Bind(spec)
	require.NoError(t, err)
	return remote.Op{Spec: spec, Binding: binding, Limit: &spec.Limit, Digest: new(remote.Config).Digest(key, &limit), Now: now.UnixNano()}
}

func send(t *testing.T, d *driver, b *remote.Batch) []remote.Reply {
	t.Helper()
	b.Replies = make([]remote.Reply, len(b.Calls))
	require.NoError(t, d.Send(t.Context(), b))
	return b.Replies
}

// The script holds writes back until its batch ends. Callers must not be able to tell.
func TestABatchAnswersAsItsCallsWouldOneByOne(t *testing.T) {
	client := redistest.Start(t).Client()
	results := func(kind algo.Kind, seed uint64, batchSize int) (all []remote.Result) {
		d, random := &New(client, WithPrefix(fmt.Sprint(seed, "/", batchSize))).driver, rand.New(rand.NewPCG(seed, 3))
		now, b := time.Unix(1e9, 0), &remote.Batch{Sender: fmt.Sprint(kind)}
		limit := algo.Limit{Kind: kind, Quota: 40, Burst: 40, Window: int64(time.Minute)}
		var recent [4]int64
		for i := range 600 {
			now = now.Add([]time.Duration{0, time.Second, time.Second, 2 * time.Second}[random.IntN(4)])
			recent[i%len(recent)] = now.UnixNano()
			action := random.IntN(100)
			if action == 0 {
				now = now.Add([]time.Duration{-time.Hour, -time.Second, time.Hour}[random.IntN(3)])
			}
			verb, op := remote.Take, newOp(t, d, limit, string(rune('a'+random.IntN(12)/11)), now)
			switch {
			case action < 85:
				op.Cost = random.Int64N(3)
				op.Need = op.Cost
			case action == 85:
				verb = remote.Reset
			default:
				verb, op.Receipt.Stamp, op.Cost = remote.Adjust, recent[random.IntN(len(recent))], []int64{-50, -1, 1}[random.IntN(3)]
			}
			if b.Calls = append(b.Calls, &remote.Call{Verb: verb, Ops: []remote.Op{op}}); len(b.Calls) == batchSize {
				b.Sequence++
				for _, reply := range send(t, d, b) {
					reply.Results[0].Order, reply.Results[0].Era = 0, 0
					all = append(all, reply.Results[0])
				}
				b.Calls = nil
			}
		}
		return all
	}
	for kind := algo.TokenBucket; kind <= algo.SlidingCounter; kind++ {
		for seed := range uint64(2) {
			want := results(kind, seed, 1)
			for _, size := range []int{5, 120} {
				require.Equal(t, want, results(kind, seed, size), "kind %d, seed %d, batches of %d", kind, seed, size)
			}
		}
	}
}

// All the calls of a batch have one time by the server's clock.
func TestBareReceiptsTellTheSidesOfAResetInOneBatchApart(t *testing.T) {
	d := &New(redistest.Start(t).Client()).driver
	for kind := algo.TokenBucket; kind <= algo.SlidingCounter; kind++ {
		op := newOp(t, d, algo.Limit{Kind: kind, Quota: 5, Burst: 5, Window: int64(algo.MaxWindow)}, "k", time.Time{})
		op.Spec.Clock = nil
		call := func(verb remote.Verb, cost, receipt int64) *remote.Call {
			op.Cost, op.Need, op.Receipt = cost, cost, algo.Receipt{Stamp: receipt}.Unpacked()
			return &remote.Call{Verb: verb, Ops: []remote.Op{op}}
		}
		b := &remote.Batch{Sender: fmt.Sprint(kind), Sequence: 1}
		b.Calls = []*remote.Call{call(remote.Take, 5, 0), call(remote.Reset, 0, 0), call(remote.Take, 5, 0)}
		taken := send(t, d, b)
		for _, refund := range []struct{ call, left int64 }{{0, 0}, {2, 5}} {
			b.Sequence++
			b.Calls = []*remote.Call{call(remote.Adjust, -5, taken[refund.call].Results[0].Receipt), call(remote.Look, 0, 0)}
			require.Equal(t, refund.left, send(t, d, b)[1].Results[0].Remaining, "kind %d", kind)
		}
	}
}

func TestAServerInAnotherPeriodTurnsACallAwayWhole(t *testing.T) {
	const day = 24 * time.Hour
	d, now := &New(redistest.Start(t).Client()).driver, time.Unix(0, 0).Add(20_000*day)
	limit := algo.Limit{Kind: algo.FixedWindow, Quota: 100, Burst: 100, Window: int64(day)}
	plain := newOp(t, d, limit, "", now)
	limit.Calendar = &algo.Calendar{Zone: time.UTC}
	daily := newOp(t, d, limit, "", now)
	plain.Cost, plain.Need, daily.Cost, daily.Need = 1, 1, 1, 1
	for i, skew := range []time.Duration{-400 * day, -3 * day, 2 * day} {
		daily.Optional = i%2 == 0
		call := &remote.Call{Verb: remote.Take, Ops: []remote.Op{plain, daily}, CalendarAt: now.Add(skew).UnixNano()}
		b := &remote.Batch{Sender: fmt.Sprint(i), Sequence: 1, Calls: []*remote.Call{call}}
		reply := send(t, d, b)[0]
		require.Equal(t, remote.NotRun, reply.Status)
		b.Sequence, call.CalendarAt = 2, reply.CalendarAt
		reply = send(t, d, b)[0]
		require.Equal(t, remote.Done, reply.Status)
		for _, result := range reply.Results {
			require.EqualValues(t, 99-i, result.Remaining, skew)
		}
	}
}

func TestABatchThatIsAskedAboutNeverRunsLater(t *testing.T) {
	d := &New(redistest.Start(t).Client()).driver
	op := newOp(t, d, algo.Limit{Kind: algo.FixedWindow, Quota: 9, Burst: 9, Window: int64(time.Hour)}, "", time.Unix(1e9, 0))
	op.Cost, op.Need = 1, 1
	b := &remote.Batch{Sender: "s", Sequence: 1, Calls: []*remote.Call{{Verb: remote.Take, Ops: []remote.Op{op}}}}
	ran := send(t, d, b)
	b.OnlyIfRun = true
	require.Equal(t, ran, send(t, d, b))

	b.Sequence = 2
	require.Equal(t, remote.NotRun, send(t, d, b)[0].Status)
	b.OnlyIfRun = false
	require.Equal(t, remote.NotRun, send(t, d, b)[0].Status)
	b.Sequence = 3
	require.EqualValues(t, 7, send(t, d, b)[0].Results[0].Remaining)
}

// An optional op that is alone in its call is decided like any other, but never by the shortcut.
func TestTheShortcutAgreesWithTheGeneralScript(t *testing.T) {
	type outcome struct {
		results []remote.Result
		stored  []string
		hours   []time.Duration
	}
	client := redistest.Start(t).Client()
	run := func(kind algo.Kind, seed uint64, isGeneral bool) (all []outcome) {
		d, random := &New(client, WithPrefix(fmt.Sprint(seed, isGeneral))).driver, rand.New(rand.NewPCG(seed, 5))
		const window = 1000 * time.Hour
		now, b := time.Unix(1e9, 0), &remote.Batch{Sender: fmt.Sprint(kind)}
		for range 250 {
			now = now.Add([]time.Duration{0, 1000, window / 7, window / 7, window / 2, window, 2 * window, -window / 9}[random.IntN(8)])
			quota, cost, action := []int64{12, 12, 12, 12, 12, 20}[random.IntN(6)], 1+random.Int64N(5), random.IntN(20)
			limit := algo.Limit{Kind: kind, Quota: quota, Burst: quota, Window: int64(window)}
			b.Sequence, b.Calls = b.Sequence+1, nil
			for range 1 + random.IntN(6) {
				verb, op := remote.Take, newOp(t, d, limit, string(rune('a'+random.IntN(2))), now)
				op.Cost, op.Need, op.Optional = cost, cost, isGeneral
				switch action {
				case 0:
					verb = remote.Adjust
				case 1:
					op.Open = store.Refundable
				case 2:
					op.Headroom, op.Need = 25, cost+2
				}
				b.Calls = append(b.Calls, &remote.Call{Verb: verb, Ops: []remote.Op{op}})
			}
			d.hasLongLog.Store(false)
			require.Equal(t, action > 1 && !isGeneral, d.hasShortcut(b.Calls[0]))
			var o outcome
			for i, reply := range send(t, d, b) {
				key := strings.TrimSuffix(d.ledgerKey(&b.Calls[i].Ops[0]), ledgerSuffix)
				reply.Results[0].Order, reply.Results[0].Era = 0, 0
				o.results, o.stored = append(o.results, reply.Results[0]), append(o.stored, client.Get(t.Context(), key).Val())
				o.hours = append(o.hours, client.PTTL(t.Context(), key).Val().Round(time.Hour))
			}
			all = append(all, o)
		}
		return all
	}
	for kind := algo.TokenBucket; kind <= algo.SlidingCounter; kind++ {
		want, got := run(kind, uint64(kind), true), run(kind, uint64(kind), false)
		for i := range want {
			require.Equal(t, want[i], got[i], "kind %d, batch %d", kind, i)
		}
	}
}

func TestARenewalKeepsAChargeOpenForLonger(t *testing.T) {
	client := redistest.Start(t).Client()
	d := &New(client).driver
	for kind := algo.TokenBucket; kind <= algo.SlidingCounter; kind++ {
		op := newOp(t, d, algo.Limit{Kind: kind, Quota: 5, Burst: 5, Window: int64(time.Hour)}, "k", time.Unix(1e9, 0))
		op.Cost, op.Need, op.Open = 2, 2, store.Provisional
		b := &remote.Batch{Sender: fmt.Sprint(kind), Sequence: 1, Calls: []*remote.Call{{Verb: remote.Take, Ops: []remote.Op{op}}}}
		op.Cost, op.Open, op.Receipt = 0, store.Final, send(t, d, b)[0].Results[0].FullReceipt().Unpacked()
		finalAt := func() int64 {
			ledger := client.Get(t.Context(), d.ledgerKey(&op)).Val()
			return numberAt(ledger, len(ledger)-8)
		}
		before := finalAt()
		b.Sequence, b.Calls = 2, []*remote.Call{{Verb: remote.Renew, Ops: []remote.Op{op}}}
		require.NoError(t, send(t, d, b)[0].Results[0].Err)
		require.Greater(t, finalAt(), before, "kind %d", kind)
		require.Equal(t, b.StoreTime/micro+remote.OpenFor.Microseconds(), finalAt(), "kind %d", kind)
	}
}
