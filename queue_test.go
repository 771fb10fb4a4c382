package ratelimit_test

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// timeline runs callers in a bubble, where time starts on a window's boundary.
type timeline struct {
	*testing.T
	start time.Time
	wg    sync.WaitGroup
}

// turn is how and when a caller's Take ended.
type turn struct {
	ratelimit.Decision
	err error
	at  time.Duration
}

func inTimeline(t *testing.T, name string, story func(*timeline)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { story(&timeline{T: t, start: time.Now()}) })
	})
}

func (tl *timeline) must(l ratelimit.Limiter, err error) ratelimit.Limiter {
	require.NoError(tl, err)
	return l
}

func (tl *timeline) queue(l ratelimit.Limiter, maxWait time.Duration) ratelimit.Limiter {
	return tl.must(ratelimit.NewQueue(l, maxWait, 1000))
}

func (tl *timeline) sleepUntil(at time.Duration) { time.Sleep(time.Until(tl.start.Add(at))) }

// arrive lets a caller in, and returns once it has ended or is waiting.
func (tl *timeline) arrive(call func() (ratelimit.Decision, error)) *turn {
	result := new(turn)
	tl.wg.Go(func() {
		result.Decision, result.err = call()
		result.at = time.Since(tl.start)
	})
	synctest.Wait()
	return result
}

func (tl *timeline) takeWith(ctx context.Context, l ratelimit.Limiter, cost int64) *turn {
	return tl.arrive(func() (ratelimit.Decision, error) { return l.Take(ctx, "k", cost) })
}

func (tl *timeline) take(l ratelimit.Limiter, cost int64) *turn {
	return tl.takeWith(tl.Context(), l, cost)
}

func (tl *timeline) request(ctx context.Context, rules ...ratelimit.Rule) *turn {
	return tl.arrive(func() (ratelimit.Decision, error) {
		w, _ := limittest.Serve(ctx, rules...)
		return ratelimit.Decision{Allowed: w.Code == http.StatusOK}, nil
	})
}

// expect waits for all callers, and checks how one ended.
func (tl *timeline) expect(got *turn, allowed bool, at time.Duration) {
	tl.Helper()
	tl.wg.Wait()
	assert.NoError(tl, got.err)
	assert.Equal(tl, allowed, got.Allowed)
	assert.Equal(tl, at, got.at)
}

func (tl *timeline) drainedBucket() ratelimit.Limiter { return tl.drainedBucketFor("k") }

// countingLimiter is a user's own Limiter, which counts its calls of Take.
type countingLimiter struct {
	ratelimit.Limiter
	takes atomic.Int64
}

func (c *countingLimiter) Take(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	c.takes.Add(1)
	return c.Limiter.Take(ctx, key, cost)
}

func TestQueue(t *testing.T) {
	const ms = time.Millisecond
	inTimeline(t, "first come, first served", func(tl *timeline) {
		q := tl.queue(tl.drainedBucket(), time.Minute)
		var turns []*turn
		for _, at := range []time.Duration{0, 100 * ms, 200 * ms, 1000 * ms, 2000 * ms, 2500 * ms} {
			tl.sleepUntil(at)
			turns = append(turns, tl.take(q, 1))
		}
		for i, got := range turns {
			tl.expect(got, true, time.Duration(i+1)*time.Second)
		}
	})
	inTimeline(t, "a small cost does not overtake a large one", func(tl *timeline) {
		q := tl.queue(tl.must(ratelimit.NewTokenBucket(5, 5*time.Second)), time.Minute)
		tl.take(q, 3)
		large, small := tl.take(q, 5), tl.take(q, 1)
		tl.expect(large, true, 3*time.Second)
		tl.expect(small, true, 4*time.Second)
	})
	inTimeline(t, "a cancelled waiter gives its place back", func(tl *timeline) {
		q := tl.queue(tl.drainedBucket(), time.Minute)
		ctx, cancel := context.WithCancel(tl.Context())
		first, second, third, fourth := tl.takeWith(ctx, q, 1), tl.take(q, 1), tl.takeWith(ctx, q, 1), tl.take(q, 1)
		tl.sleepUntil(500 * ms)
		cancel()
		tl.expect(second, true, time.Second)
		tl.expect(fourth, true, 2*time.Second)
		for _, cancelled := range []*turn{first, third} {
			assert.Equal(tl, turn{err: context.Canceled, at: 500 * ms}, *cancelled)
		}
	})
	inTimeline(t, "the only waiter cancels", func(tl *timeline) {
		l := tl.drainedBucket()
		ctx, cancel := context.WithCancel(tl.Context())
		tl.takeWith(ctx, tl.queue(l, time.Minute), 1)
		tl.sleepUntil(500 * ms)
		cancel()
		tl.sleepUntil(time.Second)
		tl.expect(tl.take(l, 1), true, time.Second)
		tl.expect(tl.take(l, 1), false, time.Second)
	})
	inTimeline(t, "a context's deadline refuses at once", func(tl *timeline) {
		q := tl.queue(tl.drainedBucket(), time.Minute)
		ctx, cancel := context.WithTimeout(tl.Context(), 1500*ms)
		defer cancel()
		first, second := tl.takeWith(ctx, q, 1), tl.takeWith(ctx, q, 1)
		tl.expect(first, true, time.Second)
		tl.expect(second, false, 0)
		assert.Equal(tl, 2*time.Second, second.RetryAfter)
	})
	inTimeline(t, "a full line refuses, for its key alone", func(tl *timeline) {
		q := tl.must(ratelimit.NewQueue(tl.drainedBucket(), time.Minute, 2))
		_, second, third := tl.take(q, 1), tl.take(q, 1), tl.take(q, 1)
		other := tl.arrive(func() (ratelimit.Decision, error) { return q.Take(tl.Context(), "other", 1) })
		tl.expect(second, true, 2*time.Second)
		tl.expect(third, false, 0)
		tl.expect(other, true, 0)
	})
	inTimeline(t, "what can never fit does not wait", func(tl *timeline) {
		q := tl.queue(tl.drainedBucket(), time.Hour)
		alone, _, behind := tl.take(q, 2), tl.take(q, 1), tl.take(q, 2)
		for _, got := range []*turn{alone, behind, tl.take(tl.queue(tl.must(ratelimit.NewSlidingLog(0, time.Second)), time.Hour), 1)} {
			tl.expect(got, false, 0)
			assert.Equal(tl, ratelimit.Never, got.RetryAfter)
		}
		assert.ErrorContains(tl, tl.take(q, -1).err, "cost -1")
	})
	inTimeline(t, "a short patience ends behind a long one", func(tl *timeline) {
		inner := tl.must(ratelimit.NewInFlight(1))
		tl.take(inner, 1)
		patient, hasty := tl.take(tl.queue(inner, 10*time.Second), 1), tl.take(tl.queue(inner, 2*time.Second), 1)
		tl.expect(hasty, false, 2*time.Second+1)
		tl.expect(patient, false, 10*time.Second)
	})
	inTimeline(t, "a release or a reset wakes the first waiter", func(tl *timeline) {
		l := tl.must(ratelimit.NewInFlight(1))
		q := tl.queue(l, 800*ms)
		held, err := ratelimit.Reserve(tl.Context(), l, "k", 1)
		require.NoError(tl, err)
		first, second, third := tl.take(q, 1), tl.take(q, 1), tl.take(q, 1)
		tl.sleepUntil(300 * ms)
		require.NoError(tl, held.Settle(tl.Context(), 1))
		tl.sleepUntil(400 * ms)
		require.NoError(tl, l.Reset(tl.Context(), "k"))
		tl.expect(first, true, 300*ms)
		tl.expect(second, true, 400*ms)
		tl.expect(third, false, 800*ms)
	})
	inTimeline(t, "a user's limiter is asked a few times for each waiter", func(tl *timeline) {
		l := &countingLimiter{Limiter: tl.drainedBucket()}
		q := tl.queue(l, time.Hour)
		var last *turn
		for range 200 {
			last = tl.take(q, 1)
		}
		tl.expect(last, true, 200*time.Second)
		assert.LessOrEqual(tl, l.takes.Load(), int64(4*200))
	})
	inTimeline(t, "a rate.Limiter can be waited for", func(tl *timeline) {
		q := tl.queue(tl.must(ratelimit.FromRate(rate.NewLimiter(2, 1))), time.Minute)
		_, _, third := tl.take(q, 1), tl.take(q, 1), tl.take(q, 1)
		tl.expect(third, true, time.Second)
	})
	inTimeline(t, "a waiting request holds no other limit", func(tl *timeline) {
		perMinute := tl.must(ratelimit.NewFixedWindow(10, time.Minute))
		rules := []ratelimit.Rule{
			limittest.Rule(perMinute, "k", 1),
			limittest.Rule(tl.queue(tl.must(ratelimit.NewTokenBucket(1, time.Second)), time.Minute), "k", 1),
		}
		first, second := tl.request(tl.Context(), rules...), tl.request(tl.Context(), rules...)
		assert.EqualValues(tl, 9, tl.take(perMinute, 0).Remaining)
		tl.expect(first, true, 0)
		tl.expect(second, true, time.Second)
		assert.EqualValues(tl, 8, tl.take(perMinute, 0).Remaining)
	})
	inTimeline(t, "a limit without a queue refuses a would-be waiter at once", func(tl *timeline) {
		q, spent := tl.queue(tl.drainedBucket(), time.Minute), tl.drainedBucket()
		tl.take(q, 1)
		tl.expect(tl.request(tl.Context(), limittest.Rule(q, "k", 1), limittest.Rule(spent, "k", 1)), false, 0)
	})
	inTimeline(t, "one user's wait does not hold up the site's line", func(tl *timeline) {
		site := limittest.Rule(tl.queue(tl.drainedBucket(), time.Minute), "k", 1)
		user := limittest.Rule(tl.queue(tl.must(ratelimit.NewTokenBucket(1, 10*time.Second)), time.Minute), "k", 1)
		first, second, other := tl.request(tl.Context(), site, user), tl.request(tl.Context(), user, site), tl.request(tl.Context(), site)
		tl.expect(first, true, time.Second)
		tl.expect(other, true, 2*time.Second)
		tl.expect(second, true, 11*time.Second)
	})
	inTimeline(t, "a cancelled delay gives every charge back", func(tl *timeline) {
		leaky, other := tl.must(ratelimit.NewLeakyBucket(1, time.Second, ratelimit.WithBurst(5))), tl.must(ratelimit.NewFixedWindow(5, time.Hour))
		tl.take(leaky, 1)
		ctx, cancel := context.WithCancel(tl.Context())
		cancelled := tl.request(ctx, limittest.Rule(leaky, "k", 1), limittest.Rule(other, "k", 1))
		tl.sleepUntil(500 * ms)
		cancel()
		tl.expect(cancelled, false, 500*ms)
		assert.Equal(tl, 500*ms, tl.take(leaky, 1).Delay)
		assert.EqualValues(tl, 5, tl.take(other, 0).Remaining)
	})
}

// Whoever is let in goes within the longest wait. For all but the sliding counter, whose later
// turns can only be bounded, the others are refused on arrival.
func TestQueueRefusesAtOnceWhatCannotMakeIt(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		inTimeline(t, name, func(tl *timeline) {
			const maxWait, arrival = 8 * time.Second, 2 * time.Second
			l := tl.must(construct(3, 3*time.Second))
			for i := range 3 {
				tl.sleepUntil(time.Duration(i) * time.Second)
				tl.take(l, 1)
			}
			q := tl.queue(l, maxWait)
			var turns []*turn
			for range 20 {
				turns = append(turns, tl.take(q, 1))
			}
			tl.wg.Wait()
			admitted := slices.IndexFunc(turns, func(got *turn) bool { return !got.Allowed })
			assert.Equal(tl, map[string]int{
				"token bucket": 10, "leaky bucket": 8, "fixed window": 9, "sliding log": 8, "sliding counter": 5,
			}[name], admitted)
			assert.True(tl, slices.IsSortedFunc(turns[:admitted], func(a, b *turn) int { return int(min(max(a.at-b.at, -1), 1)) }))
			for i, got := range turns {
				assert.LessOrEqual(tl, got.at, arrival+maxWait, i)
				assert.Zero(tl, got.Delay)
				if i >= admitted && name != "sliding counter" {
					assert.False(tl, got.Allowed, i)
					assert.Equal(tl, arrival, got.at, i)
				}
			}
		})
	}
}

func TestQueueFollowsTheFakeClock(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		clock := ratelimittest.NewClock(limittest.Start)
		q := tl.queue(tl.must(ratelimit.NewFixedWindow(2, time.Minute, ratelimit.WithClock(clock))), time.Minute)
		tl.take(q, 2)
		first, second := tl.take(q, 1), tl.take(q, 1)
		assert.Equal(tl, turn{}, *first)
		clock.Advance(time.Minute)
		tl.expect(first, true, 0)
		tl.expect(second, true, 0)
	})
}

func TestWaitersAreBoundedOverAllKeys(t *testing.T) {
	if testing.Short() {
		t.Skip("starts 65,000 goroutines")
	}
	inTimeline(t, "", func(tl *timeline) {
		const most = 1 << 16
		q := tl.queue(tl.must(ratelimit.NewFixedWindow(1, time.Second)), time.Minute)
		var refused atomic.Int64
		for i := range most + 10 {
			tl.wg.Go(func() {
				for range 2 {
					if d, _ := q.Take(tl.Context(), strconv.Itoa(i), 1); !d.Allowed {
						refused.Add(1)
					}
				}
			})
		}
		tl.wg.Wait()
		assert.EqualValues(tl, 10, refused.Load())
	})
}

func TestNewQueueNamesTheBadValue(t *testing.T) {
	l, err := ratelimit.NewTokenBucket(1, time.Second)
	require.NoError(t, err)
	banning, err := ratelimit.NewTokenBucket(1, time.Second, ratelimit.WithBan(time.Hour))
	require.NoError(t, err)
	failure := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"limiter is nil":  failure(ratelimit.NewQueue(nil, time.Second, 1)),
		"longest wait 0s": failure(ratelimit.NewQueue(l, 0, 1)),
		"0 waiters":       failure(ratelimit.NewQueue(l, time.Second, 0)),
		"bans":            failure(ratelimit.NewQueue(banning, time.Second, 1)),
		"only option":     failure(ratelimit.NewQueue(l, time.Second, 1, ratelimit.WithBurst(2))),
		"WithClock is":    failure(ratelimit.NewQueue(l, time.Second, 1, ratelimit.WithLogger(slog.Default()))),
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestAQueueRejectsABanInsideAWrapper(t *testing.T) {
	g, logged := newRig(t), captureSlog(t)
	banning := g.bucket(1, time.Second, ratelimit.WithBan(time.Hour))
	q := must(ratelimit.NewQueue(wrappedLimiter{banning}, time.Minute, 10))
	_, err := q.Take(t.Context(), testClient, 1)
	assert.ErrorContains(t, err, "bans a key")
	assert.Equal(t, 500, hit(ratelimit.Middleware(q)(silentHandler)).Code)
	assert.Contains(t, logged.String(), "bans a key")
	assert.EqualValues(t, 1, g.left(banning, testClient))
}
