package ratelimit_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests that a request with just enough patience is served, and that open charges keep waits short.

func TestARequestIsServedIfItsQueueAllowsJustTheTimeThatItTakes(t *testing.T) {
	for name, construct := range limittest.Algorithms {
		// lastWait draws a line, and returns how long a request at its end waits, or -1 if it is refused.
		lastWait := func(seed uint64, maxWait time.Duration) (wait time.Duration) {
			inTimeline(t, name+" "+strconv.FormatUint(seed, 10), func(tl *timeline) {
				random := rand.New(rand.NewPCG(seed, 0))
				l := tl.must(construct(10, 10*time.Second))
				must(l.Take(tl.Context(), "k", 10))
				time.Sleep(time.Duration(random.IntN(15)) * time.Second)
				for must(l.Take(tl.Context(), "k", 1)).Allowed {
					continue
				}
				tl.start = time.Now()
				ahead := l
				switch isBucket := strings.HasSuffix(name, "bucket"); {
				case seed%4 == 0:
					ahead = tl.must(ratelimit.Resize(l, 20))
				case seed%4 == 1 && isBucket:
					ahead = tl.must(ratelimit.Resize(l, 10, ratelimit.WithBurst(20)))
				}
				for range 1 + random.IntN(8) {
					tl.route(0, limittest.Rule(tl.queue(ahead, time.Hour), "k", 1+random.Int64N(4))).send("a")
				}
				last := limittest.Rule(tl.queue(l, maxWait), "k", 1+random.Int64N(3))
				last.Headroom = 30 * random.IntN(2)
				wait = tl.starts(tl.route(0, last).send("a"))[0]
			})
			return wait
		}
		for seed := range uint64(40) {
			takes := lastWait(seed, time.Hour)
			require.Positive(t, takes)
			assert.Equal(t, takes, lastWait(seed, takes), "%s, seed %d", name, seed)
		}
	}
}

func TestTheWaitBehindAFasterPlanIsNotWorkedOutAtTheSlowerRate(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		slow := tl.must(ratelimit.NewTokenBucket(10, 10*time.Second))
		fast := tl.queue(tl.must(ratelimit.Resize(slow, 40, ratelimit.WithBurst(10))), time.Hour)
		for range 3 {
			tl.take(fast, 10)
		}
		last := tl.take(tl.queue(slow, 10*time.Second), 1)
		tl.wg.Wait()
		assert.True(tl, last.Allowed)
	})
}

func TestAWaitBehindOthersIsShortIfAnEstimateMayComeBack(t *testing.T) {
	inTimeline(t, "", func(tl *timeline) {
		l := tl.must(ratelimit.NewFixedWindow(10, time.Hour))
		q := tl.must(ratelimit.NewQueue(l, time.Minute, 1))
		running := limittest.Begin(spendingOn(l, 10))
		tl.take(q, 10)
		crowdedOut := tl.take(q, 1)
		running.End(http.StatusOK)
		tl.expect(crowdedOut, false, 0)
		assert.LessOrEqual(tl, crowdedOut.RetryAfter, time.Second)
	})
}

func TestADelayIsJudgedAlikeWhenAnotherLimitRefuses(t *testing.T) {
	const s = time.Second
	for name, wrap := range map[string]func(ratelimit.Limiter) ratelimit.Limiter{"bare": unwrapped, "wrapped": wrapped} {
		inTimeline(t, name, func(tl *timeline) {
			leaky := tl.must(ratelimit.NewLeakyBucket(1, s, ratelimit.WithBurst(10)))
			tl.take(leaky, 3)
			// The second rule's delay is 5 s.
			for patience, refusals := range map[time.Duration]int{4*s + s/2: 2, 5 * s: 1} {
				ctx, cancel := context.WithTimeout(tl.Context(), patience+1)
				_, events := limittest.Serve(ctx, limittest.Rule(ownLimiter{tl.drainedBucket()}, "k", 1),
					limittest.Rule(leaky, "k", 2), limittest.Rule(wrap(leaky), "k", 1))
				cancel()
				assert.Len(tl, events, refusals, "within %v", patience)
			}
		})
	}
}
