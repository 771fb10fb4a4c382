// Package clientsim runs greedy clients against the middleware in simulated time, for tests.
package clientsim

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Scenario is a limit, and callers who each send one request after another.
type Scenario struct {
	Algorithm  string
	NewLimiter func(int64, time.Duration, ...ratelimit.Option) (ratelimit.Limiter, error)
	Quota      int64
	Window     time.Duration
	Headers    ratelimit.Headers
	Callers    int
	// Windows is how many are measured. One goes before them, so that a full bucket earns nothing.
	Windows int
	Seed    uint64
}

func (s Scenario) String() string {
	return fmt.Sprintf("%s, %d per %.0f s, callers: %d", s.Algorithm, s.Quota, s.Window.Seconds(), s.Callers)
}

// Scenarios returns each algorithm at a small and a large quota, with one caller and with many.
func Scenarios() (all []Scenario) {
	for _, s := range []Scenario{
		{Algorithm: "token bucket", NewLimiter: ratelimit.NewTokenBucket},
		{Algorithm: "leaky bucket", NewLimiter: ratelimit.NewLeakyBucket},
		{Algorithm: "fixed window", NewLimiter: ratelimit.NewFixedWindow},
		{Algorithm: "sliding log", NewLimiter: ratelimit.NewSlidingLog},
		{Algorithm: "sliding counter", NewLimiter: ratelimit.NewSlidingCounter},
	} {
		s.Headers = ratelimit.DefaultHeaders
		for _, s.Callers = range []int{1, 32} {
			s.Quota, s.Window, s.Windows = 20, 10*time.Second, 30
			all = append(all, s)
			s.Quota, s.Window, s.Windows = 1000, time.Minute, 4
			all = append(all, s)
		}
	}
	return all
}

// Result is what a client achieved.
type Result struct {
	Requests, Failed int
	// Refused is the share of the attempts, among those sent after the first response arrived.
	Refused float64
	// Used is the share of the quota that was served in the measured windows.
	Used float64
}

// Run plays s with the client that wrap puts on a network that takes 1 to 10 ms each way.
func (s Scenario) Run(t *testing.T, wrap func(http.RoundTripper) http.RoundTripper) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		l, err := s.NewLimiter(s.Quota, s.Window)
		if err != nil {
			t.Fatal(err)
		}
		n := &network{random: rand.New(rand.NewPCG(s.Seed, 1))}
		time.Sleep(time.Duration(n.random.Int64N(int64(s.Window)))) // to start anywhere in a window
		n.from = time.Now().Add(s.Window)
		n.until = n.from.Add(time.Duration(s.Windows) * s.Window)
		n.server = ratelimit.Middleware(l, ratelimit.WithHeaders(s.Headers))(http.HandlerFunc(n.serve))

		client := &http.Client{Transport: wrap(n)}
		var callers sync.WaitGroup
		for range s.Callers {
			callers.Go(func() {
				for time.Now().Before(n.until) {
					resp, err := client.Get("http://api.test/")
					ok := err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
					n.locked(func() {
						if result.Requests++; !ok {
							result.Failed++
						}
					})
				}
			})
		}
		callers.Wait()
		result.Refused = float64(n.refused) / float64(n.informed)
		result.Used = float64(n.served) / float64(s.Quota*int64(s.Windows))
	})
	return result
}

// network carries requests to the server, and keeps the score.
type network struct {
	server      http.Handler
	from, until time.Time

	mu                        sync.Mutex
	random                    *rand.Rand
	answered                  bool
	informed, refused, served int
}

func (n *network) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *network) travel() {
	var d time.Duration
	n.locked(func() { d = time.Millisecond + time.Duration(n.random.Int64N(int64(9*time.Millisecond))) })
	time.Sleep(d)
}

func (n *network) serve(http.ResponseWriter, *http.Request) {
	if now := time.Now(); !now.Before(n.from) && now.Before(n.until) {
		n.locked(func() { n.served++ })
	}
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	var informed bool
	n.locked(func() { informed = n.answered })
	n.travel()
	w := httptest.NewRecorder()
	arrived := req.WithContext(req.Context())
	arrived.RemoteAddr = "192.0.2.1:1000"
	n.server.ServeHTTP(w, arrived)
	resp := w.Result()
	resp.Request = req
	resp.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	n.travel()
	n.locked(func() {
		if n.answered = true; informed {
			if n.informed++; w.Code == http.StatusTooManyRequests {
				n.refused++
			}
		}
	})
	return resp, nil
}
