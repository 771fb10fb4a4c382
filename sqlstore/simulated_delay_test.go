package sqlstore

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// This file tests the notice of a calendar quota whose request a leaky bucket delays.

func TestAThresholdIsReportedOnceWhateverBecomesOfADelayedRequest(t *testing.T) {
	type builder = func(*process, constructor, ...ratelimit.Option) ratelimit.Limiter
	builders := map[string]builder{
		"memory": func(p *process, construct constructor, opts ...ratelimit.Option) ratelimit.Limiter {
			l, err := construct(10, 10*time.Second, opts...)
			require.NoError(p, err)
			return l
		},
		"shared": func(p *process, construct constructor, opts ...ratelimit.Option) ratelimit.Limiter {
			return p.limit(construct, 10, 10*time.Second, opts...).Limiter
		},
		"wrapped": func(p *process, construct constructor, opts ...ratelimit.Option) ratelimit.Limiter {
			return p.limit(construct, 10, 10*time.Second, opts...)
		},
	}
	for quotaName, buildQuota := range builders {
		for paceName, buildPace := range builders {
			for patience, wantUsed := range map[time.Duration]int64{500 * ms: 8, time.Minute: 9} {
				simulateAs(t, quotaName+" "+paceName+" "+patience.String(), func(s *simulation) {
					p := s.process()
					quota, pace := buildQuota(p, daily), buildPace(p, ratelimit.NewLeakyBucket, ratelimit.WithName("pace"))
					rules := []ratelimit.Rule{limittest.Rule(quota, "k", 1), limittest.Rule(pace, "k", 1)}
					others := limit{Limiter: quota, t: s.T}
					others.take(6)
					_, events := limittest.Serve(s.Context(), rules...)
					require.Equal(s, 1, limittest.Crossings(events, 0.7), "a request with no delay is final at once")

					ctx, hangUp := context.WithCancel(s.Context())
					defer time.AfterFunc(patience, hangUp).Stop()
					s.meanwhile(func() { _, events = limittest.Serve(ctx, rules...) })
					time.Sleep(100 * ms)
					notices := others.notices(1)
					s.wg.Wait()
					assert.Equal(s, 1, notices+limittest.Crossings(events, 0.8))
					usage, err := ratelimit.ReadUsage(s.Context(), quota, "k")
					require.NoError(s, err)
					assert.Equal(s, wantUsed, usage.Used)
					assert.Zero(s, usage.Pending)
				})
			}
		}
	}
}
