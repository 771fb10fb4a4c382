package migrating_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// This file checks the rows for golang.org/x/time/rate.

func bucket(n int64, window time.Duration, burst int64, opts ...ratelimit.Option) ratelimit.Limiter {
	return must(ratelimit.NewTokenBucket(n, window, append([]ratelimit.Option{ratelimit.WithBurst(burst)}, opts...)...))
}

func agreeOnAllow(t *testing.T, pause time.Duration, peer *rate.Limiter, ours ratelimit.Limiter) {
	agree(t, pause, func(*rand.Rand) (bool, bool) { return peer.Allow(), take(t, ours, 1).Allowed })
}

// spent returns two empty buckets that refill one unit a second.
func spent(t *testing.T, burst int, opts ...ratelimit.Option) (*rate.Limiter, ratelimit.Limiter) {
	peer, ours := rate.NewLimiter(1, burst), bucket(1, time.Second, int64(burst), opts...)
	require.True(t, peer.AllowN(time.Now(), burst) && take(t, ours, int64(burst)).Allowed)
	return peer, ours
}

// left returns what each side has left.
func left(t *testing.T, peer *rate.Limiter, ours ratelimit.Limiter) []float64 {
	return []float64{peer.Tokens(), float64(take(t, ours, 0).Remaining)}
}

// timeOf returns how long call takes.
func timeOf(call func()) time.Duration {
	start := time.Now()
	call()
	return time.Since(start)
}

var rateRows = onFakeTime(checks{
	"A *Limiter that other code also uses": func(t *testing.T) {
		alone, shared := rate.NewLimiter(4, 5), rate.NewLimiter(4, 5)
		ours := must(ratelimit.FromRate(shared))
		agree(t, time.Second/2, func(random *rand.Rand) (bool, bool) {
			if key := []string{"", "a", "b"}[random.IntN(3)]; key != "" {
				return alone.Allow(), must(ours.Take(t.Context(), key, 1)).Allowed
			}
			return alone.Allow(), shared.Allow()
		})
	},
	"NewLimiter(10, b)": func(t *testing.T) {
		agreeOnAllow(t, 250*time.Millisecond, rate.NewLimiter(10, 6), bucket(10, time.Second, 6))
	},
	"NewLimiter(Every(d), b)": func(t *testing.T) {
		agreeOnAllow(t, 3*time.Second, rate.NewLimiter(rate.Every(4*time.Second), 2), bucket(1, 4*time.Second, 2))
	},
	"A map of limiters, and its clean-up": func(t *testing.T) {
		peers, ours := map[string]*rate.Limiter{"a": rate.NewLimiter(2, 3), "b": rate.NewLimiter(2, 3)}, bucket(2, time.Second, 3)
		agree(t, time.Second, func(random *rand.Rand) (bool, bool) {
			key := []string{"a", "b"}[random.IntN(2)]
			return peers[key].Allow(), must(ours.Take(t.Context(), key, 1)).Allowed
		})
	},
	"Allow(), AllowN(now, n)": func(t *testing.T) {
		peer, ours := spent(t, 5)
		agree(t, 2500*time.Millisecond, func(random *rand.Rand) (bool, bool) {
			n := random.IntN(7)
			return peer.AllowN(time.Now(), n), take(t, ours, int64(n)).Allowed
		})
	},
	"Wait(ctx), WaitN(ctx, n)": func(t *testing.T) {
		costs := []int{1, 3, 2, 1, 3}
		var peerWaits, ourWaits []time.Duration
		peer := rate.NewLimiter(2, 3)
		for _, n := range costs {
			peerWaits = append(peerWaits, timeOf(func() { require.NoError(t, peer.WaitN(t.Context(), n)) }))
		}
		ours := must(ratelimit.NewQueue(bucket(2, time.Second, 3), time.Minute, 9))
		for _, n := range costs {
			ourWaits = append(ourWaits, timeOf(func() { require.True(t, take(t, ours, int64(n)).Allowed) }))
		}
		assert.Equal(t, peerWaits, ourWaits)
		assert.Equal(t, 1500*time.Millisecond, ourWaits[4])
	},
	"Reserve().Delay()": func(t *testing.T) {
		smooth, bursting := rate.NewLimiter(1, 1), rate.NewLimiter(1, 3)
		ours := must(ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(3)))
		for i := range time.Duration(3) {
			assert.Equal(t, []time.Duration{i * time.Second, i * time.Second, 0},
				[]time.Duration{smooth.Reserve().Delay(), take(t, ours, 1).Delay, bursting.Reserve().Delay()})
		}
		assert.Equal(t, []bool{true, false}, []bool{smooth.Reserve().OK(), take(t, ours, 1).Allowed})

		peer, tokens := spent(t, 3)
		assert.Equal(t, peer.ReserveN(time.Now(), 2).Delay(), take(t, tokens, 2).RetryAfter)
	},
	"Reservation.Cancel()": func(t *testing.T) {
		for after, want := range map[time.Duration][]float64{0: {5, 5}, time.Second: {2, 5}} {
			peer, ours := rate.NewLimiter(1, 5), bucket(1, time.Second, 5)
			peers, our := peer.ReserveN(time.Now(), 4), must(ratelimit.Reserve(t.Context(), ours, "k", 4))
			time.Sleep(after)
			peers.Cancel()
			require.NoError(t, our.Settle(t.Context(), 0))
			assert.Equal(t, want, left(t, peer, ours), after)
		}
	},
	"Tokens()": func(t *testing.T) {
		peer, ours := spent(t, 5)
		time.Sleep(2500 * time.Millisecond)
		assert.Equal(t, []float64{2.5, 2}, left(t, peer, ours))
		peer.ReserveN(time.Now(), 4)
		require.NoError(t, must(ratelimit.Reserve(t.Context(), ours, "k", 1)).Settle(t.Context(), 4))
		assert.Equal(t, []float64{-1.5, 0}, left(t, peer, ours))
	},
	"SetLimit, SetBurst": func(t *testing.T) {
		shared := oneCount()
		peer, _ := spent(t, 8, shared...)
		peer.SetBurst(10)
		assert.Equal(t, []float64{0, 2}, left(t, peer, bucket(1, time.Second, 10, shared...)))

		shared = oneCount()
		peer, _ = spent(t, 8, shared...)
		peer.SetLimit(4)
		faster, slower := bucket(4, time.Second, 8, shared...), bucket(1, time.Second, 8, shared...)
		time.Sleep(time.Second)
		assert.Equal(t, []float64{4, 4}, left(t, peer, faster))

		require.True(t, peer.AllowN(time.Now(), 4) && take(t, faster, 4).Allowed)
		peer.SetLimit(1)
		time.Sleep(time.Second)
		assert.Equal(t, []float64{1, 4}, left(t, peer, slower))
	},
	"The time argument of AllowN and the like": func(t *testing.T) {
		clock := ratelimittest.NewClock(time.Now().AddDate(9, 0, 0))
		peer, ours := rate.NewLimiter(1, 3), bucket(1, time.Second, 3, ratelimit.WithClock(clock))
		agree(t, time.Hour, func(random *rand.Rand) (bool, bool) {
			clock.Advance(time.Duration(random.IntN(4)) * time.Second / 4)
			return peer.AllowN(clock.Now(), 1), take(t, ours, 1).Allowed
		})
	},
	"Inf": func(t *testing.T) {
		peer, ours := rate.NewLimiter(rate.Inf, 0), ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return nil })
		for range 100 {
			require.True(t, peer.Allow())
			require.Equal(t, 200, serve(ours).Code)
		}
	},

	"Arithmetic": func(t *testing.T) { agreeOnAllow(t, time.Second, rate.NewLimiter(0.5, 1), bucket(1, 2*time.Second, 1)) },
	"Reserve without enough tokens": func(t *testing.T) {
		peer, ours := spent(t, 5)
		assert.Equal(t, 2*time.Second, peer.ReserveN(time.Now(), 2).Delay())
		assert.False(t, must(ratelimit.Reserve(t.Context(), ours, "k", 2)).Allowed)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []float64{0, 2}, left(t, peer, ours))
	},
	"ReserveN above the burst": func(t *testing.T) {
		peer, ours := rate.NewLimiter(1, 5), bucket(1, time.Second, 5)
		assert.Equal(t, []bool{false, false, true},
			[]bool{peer.ReserveN(time.Now(), 6).OK(), take(t, ours, 6).Allowed, must(ratelimit.Reserve(t.Context(), ours, "k", 6)).Allowed})
		assert.Equal(t, []float64{5, 0}, left(t, peer, ours))
	},
	"A wait that cannot end in time": func(t *testing.T) {
		peer, ours := spent(t, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		assert.Error(t, peer.Wait(ctx))
		d, err := must(ratelimit.NewQueue(ours, time.Minute, 9)).Take(ctx, "k", 1)
		assert.NoError(t, err)
		assert.False(t, d.Allowed)
	},
	"Waiters": func(t *testing.T) {
		for _, bounds := range []struct {
			wait    time.Duration
			waiters int
		}{{time.Hour, 3}, {3 * time.Second, 99}} {
			peer, ours := spent(t, 1)
			ours = must(ratelimit.NewQueue(ours, bounds.wait, bounds.waiters))
			var peerServed, ourServed atomic.Int64
			var wg sync.WaitGroup
			for range 50 {
				wg.Go(func() { peerServed.Add(int64(oneIf(peer.Wait(t.Context()) == nil))) })
				wg.Go(func() { ourServed.Add(int64(oneIf(take(t, ours, 1).Allowed))) })
			}
			wg.Wait()
			assert.Equal(t, []int64{50, 3}, []int64{peerServed.Load(), ourServed.Load()})
		}
	},
	"Rate 0": func(t *testing.T) {
		peer, ours := rate.NewLimiter(0, 2), bucket(0, time.Second, 2)
		var got admitted
		for range 5 {
			got = got.plus(admitted{oneIf(peer.Allow()), oneIf(take(t, ours, 1).Allowed)})
			time.Sleep(time.Hour)
		}
		assert.Equal(t, admitted{2, 0}, got)
	},
})
