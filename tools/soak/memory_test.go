package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/policy"
)

// This file soaks the memory store in one process, with queues, reloads and a clock that jumps.

const (
	quota   = 40
	window  = time.Second
	hotKeys = 4
)

// steppedClock is the real time, but for the steps that the soak makes it take.
type steppedClock struct{ offset atomic.Int64 }

func (c *steppedClock) Now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())) }

func (c *steppedClock) SleepUntil(ctx context.Context, t time.Time) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(t.Sub(c.Now())):
		return nil
	}
}

// meter checks admissions against the most that any algorithm allows in a stretch of time: two
// quotas at once, and the rate. It keeps the units that each key is still allowed.
type meter struct {
	mu         sync.Mutex
	allowances map[string]*allowance
	admitted   int64
}

type allowance struct {
	credit float64
	at     time.Time
}

// slack covers calls that are admitted at one time and entered a little later.
const slack = quota

func (l *meter) enter(t *testing.T, key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a, now := l.allowances[key], time.Now()
	if a == nil {
		a = &allowance{2*quota + slack, now}
		l.allowances[key] = a
	}
	if a.credit < 2*quota+slack {
		a.credit = min(a.credit+now.Sub(a.at).Seconds()*quota, 2*quota+slack)
	}
	a.credit, a.at, l.admitted = a.credit-1, now, l.admitted+1
	assert.GreaterOrEqual(t, a.credit, 0.0, "%s went over its limit", key)
}

// allow gives every allowance more, for an event that may restore quota, until the returned end.
func (l *meter) allow(quotas float64) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.allowances {
		a.credit += quotas * quota
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, a := range l.allowances {
			a.credit = min(a.credit, 2*quota+slack)
		}
	}
}

type memorySoak struct {
	*testing.T
	ctx context.Context
	wg  sync.WaitGroup
}

// every calls step again and again, with a pause between, until the soak ends.
func (s *memorySoak) every(pause time.Duration, step func(*rand.Rand)) {
	random := rand.New(rand.NewPCG(uint64(pause), rand.Uint64()))
	s.wg.Go(func() {
		for !s.Failed() {
			select {
			case <-s.ctx.Done():
				return
			case <-time.After(pause):
				step(random)
			}
		}
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// load sends mixed requests for hot keys, which the meter follows, and for keys that never return.
func (s *memorySoak) load(book *meter, opts ...ratelimit.Option) {
	named := func(name string) []ratelimit.Option { return append(slices.Clip(opts), ratelimit.WithName(name)) }
	site := must(ratelimit.NewSlidingCounter(100_000, window, named("site")...))
	banning := must(ratelimit.NewSlidingLog(2, window, append(named("login"), ratelimit.WithBan(window))...))
	inFlight := must(ratelimit.NewInFlight(3))
	for name, construct := range limittest.Algorithms {
		l := must(construct(quota, window, named(name)...))
		queued := must(ratelimit.NewQueue(l, 100*time.Millisecond, 10))
		for range 8 {
			s.every(2*time.Millisecond, func(random *rand.Rand) {
				key := strconv.Itoa(random.IntN(hotKeys))
				ctx, cancel := context.WithCancel(context.Background())
				defer time.AfterFunc(time.Duration(random.IntN(150))*time.Millisecond, cancel).Stop()
				defer cancel()
				admitted := false
				if random.IntN(4) == 0 {
					w, _ := limittest.Serve(ctx, limittest.Rule(site, "all", 1), limittest.Rule(queued, key, 1), limittest.Rule(inFlight, key, 1))
					admitted = w.Code == http.StatusOK
					assert.NotEqual(s, http.StatusInternalServerError, w.Code)
				} else {
					admitted = must(l.Take(context.Background(), key, 1)).Allowed
				}
				if admitted {
					book.enter(s.T, name+"/"+key)
				}
			})
		}
		s.every(time.Millisecond, func(random *rand.Rand) {
			key := strconv.FormatUint(random.Uint64(), 36)
			assert.NoError(s, must(ratelimit.Reserve(context.Background(), l, key, 3)).Settle(s.ctx, random.Int64N(100)))
			for range random.IntN(4) {
				must(banning.Take(context.Background(), key, 1))
			}
		})
	}
	s.Cleanup(func() {
		for key := range hotKeys {
			assert.EqualValues(s, 3, must(inFlight.Take(context.Background(), strconv.Itoa(key), 0)).Remaining, "units left in flight")
		}
	})
}

// reloads sends requests through a policy whose other limits keep changing.
func (s *memorySoak) reloads(book *meter) {
	path := filepath.Join(s.TempDir(), "limits.yaml")
	write := func(n int) {
		text := fmt.Sprintf("version: 1\nlimits:\n  api: %d/second\n  other-%d: %d/second\ndefault: [api, other-%[2]d]\n", quota, n, 1000+n)
		assert.NoError(s, os.WriteFile(path, []byte(text), 0o600))
	}
	write(0)
	p := must(policy.Load(path, policy.Config{}))
	handler := p.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { book.enter(s.T, "policy") }))
	s.every(50*time.Millisecond, func(random *rand.Rand) {
		write(random.IntN(1e6))
		assert.NoError(s, p.Reload())
	})
	s.every(time.Millisecond, func(*rand.Rand) {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	})
}

func TestMemory(t *testing.T) {
	length := max(*soakFor/4, 4*time.Second)
	ctx, stop := context.WithTimeout(t.Context(), length)
	defer stop()
	s, clock, goroutines := &memorySoak{T: t, ctx: ctx}, new(steppedClock), runtime.NumGoroutine()

	books := map[string]*meter{}
	for _, name := range []string{"memory", "policy"} {
		books[name] = &meter{allowances: map[string]*allowance{}}
	}
	s.load(books["memory"], ratelimit.WithStore(must(ratelimit.NewMemoryStore(0))), ratelimit.WithClock(clock))
	s.reloads(books["policy"])

	// Steps back allow nothing: short ones are waited out, and long ones keep the usage. The step
	// forwards to the real time restores every key.
	steps := 0
	s.every(1100*time.Millisecond, func(random *rand.Rand) {
		steps++
		if steps%5 != 3 {
			clock.offset.Add(-int64([]time.Duration{window / 4, time.Hour}[random.IntN(2)]))
			return
		}
		defer books["memory"].allow(2)()
		clock.offset.Store(0)
		time.Sleep(window)
	})
	var heaps, routines []float64
	s.every(length/20, func(*rand.Rand) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		heaps, routines = append(heaps, float64(stats.HeapAlloc)/(1<<20)), append(routines, float64(runtime.NumGoroutine()))
	})
	s.wg.Wait()

	t.Logf("heap, MiB: %.1f\ngoroutines: %.0f", heaps, routines)
	for name, book := range books {
		t.Logf("admissions on the ledger of %s: %d", name, book.admitted)
		assert.Positive(t, book.admitted, name)
	}
	if length >= time.Minute { // a short run ends before the tables have their steady size
		half := len(heaps) / 2
		assert.Less(t, slices.Max(heaps[half:]), 1.25*slices.Max(heaps[:half])+1, "the heap grows")
		assert.Less(t, slices.Max(routines[half:]), slices.Max(routines[:half])+20, "goroutines pile up")
	}
	testutil.Await(t, "all goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
}
