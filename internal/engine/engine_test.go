package engine_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

func TestTheEngineKnowsNeitherHTTPNorAnyStore(t *testing.T) {
	listed, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	imports := strings.Fields(string(listed))
	assert.Contains(t, imports, "github.com/ratelimit/ratelimit/internal/store")
	assert.NotContains(t, imports, "net/http")
	assert.NotContains(t, imports, "github.com/ratelimit/ratelimit/internal/memory")
}

// logClock is a clock that no one may sleep on.
type logClock struct{ now time.Time }

func (c *logClock) Now() time.Time                            { return c.now }
func (*logClock) SleepUntil(context.Context, time.Time) error { panic("the engine slept") }

type flag bool

func (f *flag) Ring() { *f = true }

func bucket(t *testing.T, clock engine.Clock, quota int64, window time.Duration) *engine.Limiter {
	limit := algo.Limit{Kind: algo.TokenBucket, Quota: quota, Burst: quota, Window: int64(window)}
	count := &engine.Count{Spec: store.Spec{Limit: limit.Derive(), ID: "api"}}
	require.NoError(t, count.Bind(engine.StoreOf(engine.NewHandle(memory.New(memory.MinBytes))), clock))
	return &engine.Limiter{Count: count, Size: &count.Limit}
}

func TestAQueueRunsWithoutSleeping(t *testing.T) {
	clock := &logClock{time.Unix(1e9, 0)}
	l := bucket(t, clock, 1, time.Hour)
	l.Queue = &engine.Queue{MaxWait: 24 * time.Hour, MaxWaiters: 100}
	_, err := l.Take(t.Context(), "k", 1)
	require.NoError(t, err)

	var requests [24]engine.Request
	var waiters [len(requests)]engine.Waiter
	var rung [len(requests)]flag
	for i := range requests {
		requests[i].Start(1)[0].Set(l, "k", 1)
		mayWait, err := requests[i].Decide(t.Context())
		require.NoError(t, err)
		require.True(t, mayWait)
		waiters[i].Start(&requests[i], &rung[i])
		_, done, _ := waiters[i].Step(t.Context(), false)
		require.False(t, done)
	}
	for i := range requests {
		assert.Equal(t, i > 0, bool(rung[i]), "it is told when it comes first")
		wait, done, _ := waiters[i].Step(t.Context(), false)
		require.False(t, done)
		clock.now = time.Unix(0, wait.Until)
		_, done, _ = waiters[i].Step(t.Context(), true)
		assert.True(t, done && !requests[i].Ops.IsRefused())
		assert.Equal(t, time.Duration(i+1)*time.Hour, requests[i].Waited)
	}
}

func TestAnOpBringsItsOwnQuota(t *testing.T) {
	usual := bucket(t, &logClock{time.Unix(1e9, 0)}, 10, time.Hour)
	larger := *usual.Size
	larger.Quota, larger.Burst = 50, 50
	resized := engine.Limiter{Count: usual.Count, Size: new(larger.Derive())}
	for _, step := range []struct {
		limiter         *engine.Limiter
		cost, remaining int64
	}{{usual, 4, 6}, {&resized, 3, 43}, {usual, 0, 3}, {&resized, 43, 0}} {
		d, err := step.limiter.Take(t.Context(), "k", step.cost)
		require.NoError(t, err)
		assert.Equal(t, step.remaining, d.Remaining)
	}
}
