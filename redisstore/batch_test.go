package redisstore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// The script holds writes back until its batch ends. Callers must not be able to tell.
func TestABatchAnswersAsItsCallsWouldOneByOne(t *testing.T) {
	client := redistest.Start(t).Client()
	replies := func(kind algo.Kind, seed uint64, batchSize int) (all []string) {
		s, random := New(client, WithPrefix(fmt.Sprint(seed, "/", batchSize))), rand.New(rand.NewPCG(seed, 3))
		clock, sender := ratelimittest.NewClock(time.Unix(1e9, 0)), newSender(s)
		limit := algo.Limit{Kind: kind, Quota: 40, Burst: 40, Window: int64(time.Minute)}
		bound, err := backend{s}.Bind(&store.Spec{Limit: limit, ID: fmt.Sprint(kind), Clock: clock})
		require.NoError(t, err)
		c, b := bound.(*counter), &batch{ctx: context.Background()}
		var recent [4]int64
		for i := range 600 {
			clock.Advance([]time.Duration{0, time.Second, time.Second, 2 * time.Second}[random.IntN(4)])
			recent[i%len(recent)] = clock.Now().UnixNano()
			key := string(rune('a' + random.IntN(12)/11))
			var next *call
			switch action := random.IntN(100); {
			case action == 0:
				clock.Advance([]time.Duration{-time.Hour, -time.Second, time.Hour}[random.IntN(3)])
				fallthrough
			case action < 85:
				cost := random.Int64N(3)
				next = takeCall([]*store.Op{{Counter: c, Limit: &c.spec.Limit, Key: key, Cost: cost, Need: cost}}, true, 0)
			case action == 85:
				next = c.resetCall(key)
			default:
				change := store.Change{Limit: &c.spec.Limit, Key: key}
				change.Receipt.Stamp, change.Delta = recent[random.IntN(len(recent))], []int64{-50, -1, 1}[random.IntN(3)]
				next = c.adjustCall(&change, 0)
			}
			if next.tag, b.calls = 0, append(b.calls, next); len(b.calls) == batchSize {
				require.NoError(t, sender.send(b))
				for _, sent := range b.calls {
					all = append(all, sent.reply)
				}
				b.calls = nil
			}
		}
		return all
	}
	for kind := algo.TokenBucket; kind <= algo.SlidingCounter; kind++ {
		for seed := range uint64(2) {
			want := replies(kind, seed, 1)
			for _, size := range []int{5, 120} {
				require.Equal(t, want, replies(kind, seed, size), "kind %d, seed %d, batches of %d", kind, seed, size)
			}
		}
	}
}

func TestABatchIsSentAgainForAServerInAnotherPeriod(t *testing.T) {
	const day = 24 * time.Hour
	s, now := New(redistest.Start(t).Client(), WithTimeout(time.Minute)), time.Unix(0, 0).Add(20_000*day)
	bind := func(id string, calendar *algo.Calendar) *counter {
		limit := algo.Limit{Kind: algo.FixedWindow, Quota: 100, Burst: 100, Window: int64(day), Calendar: calendar}
		bound, err := backend{s}.Bind(&store.Spec{Limit: limit, ID: id, Clock: ratelimittest.NewClock(now)})
		require.NoError(t, err)
		return bound.(*counter)
	}
	plain, daily := bind("plain", nil), bind("daily", &algo.Calendar{Zone: time.UTC})
	for i, skew := range []time.Duration{-400 * day, -3 * day, -2 * day, day, 2 * day} {
		ops := []*store.Op{
			{Counter: plain, Limit: &plain.spec.Limit, Cost: 1, Need: 1},
			{Counter: daily, Limit: &daily.spec.Limit, Cost: 1, Need: 1, Optional: i%2 == 0},
		}
		require.NoError(t, plain.take(t.Context(), ops, true, now.Add(skew).UnixNano()))
		for _, op := range ops {
			require.NoError(t, op.Err)
			require.NoError(t, op.Outage)
			require.EqualValues(t, 99-i, op.Remaining, skew)
		}
	}
}
