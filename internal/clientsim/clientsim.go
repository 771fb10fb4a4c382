// Package clientsim runs clients against the middleware in simulated time, for tests.
package clientsim

// This file holds the scenarios, and plays their callers.

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Load is how the callers behave.
type Load string

// The loads. Steady and Bursty keep under the limit, so a plain client gets every request through.
// Their requests are POSTs, which are not retried, with a deadline that leaves little time to wait.
const (
	// Greedy callers each send one request after another.
	Greedy Load = "greedy"
	// Steady callers start requests at even intervals, at a percentage of the limit.
	Steady Load = "steady"
	// Bursty callers start 80% of what fits at once in each window, or half on a sliding counter.
	Bursty Load = "bursty"
	// Surging callers start three quotas at once in every sixth window.
	Surging Load = "surging"
)

// Scenario is a limit, an API behind it, and its callers.
type Scenario struct {
	Algorithm  string
	NewLimiter func(int64, time.Duration, ...ratelimit.Option) (ratelimit.Limiter, error)
	Quota      int64
	Window     time.Duration
	Headers    ratelimit.Headers
	// Vendor, if set, serves the limit in place of NewLimiter and Headers.
	Vendor Vendor

	// The server counts a request when it arrives, and answers after Latency.
	Latency time.Duration
	Path    Path

	Load    Load
	Callers int // of a Greedy load
	// Percent is how much of the limit a Steady load uses. 0 means 80.
	Percent int64
	// Patience is what the deadline of a Steady or Bursty request allows beyond twice the latency. 0 means 1 s.
	Patience time.Duration
	// OthersShare is how much of the quota another client spends, at even intervals.
	OthersShare float64
	// Windows is how many are measured. The warm-up goes before them.
	Windows int
	Seed    uint64
}

func (s Scenario) String() string {
	limit := fmt.Sprintf("%s, %d per %.0f s", s.Algorithm, s.Quota, s.Window.Seconds())
	if s.Latency == 0 && s.Load == Greedy {
		return fmt.Sprintf("%s, callers: %d", limit, s.Callers)
	}
	return fmt.Sprintf("%s, %s, %v %s", limit, s.Load, s.Latency, s.Path)
}

// warmUp is one window, so that a full bucket earns nothing, and the time for two answers to come.
func (s Scenario) warmUp() time.Duration { return s.Window + 2*s.Latency }

func algorithms() []Scenario {
	return []Scenario{
		{Algorithm: "token bucket", NewLimiter: ratelimit.NewTokenBucket},
		{Algorithm: "leaky bucket", NewLimiter: ratelimit.NewLeakyBucket},
		{Algorithm: "fixed window", NewLimiter: ratelimit.NewFixedWindow},
		{Algorithm: "sliding log", NewLimiter: ratelimit.NewSlidingLog},
		{Algorithm: "sliding counter", NewLimiter: ratelimit.NewSlidingCounter},
	}
}

// Scenarios returns a fast API with each algorithm at a small and a large quota, with one greedy
// caller and with many.
func Scenarios() (all []Scenario) {
	for _, s := range algorithms() {
		s.Headers, s.Load, s.Path = ratelimit.DefaultHeaders, Greedy, Even
		for _, s.Callers = range []int{1, 32} {
			s.Quota, s.Window, s.Windows = 20, 10*time.Second, 30
			all = append(all, s)
			s.Quota, s.Window, s.Windows = 1000, time.Minute, 4
			all = append(all, s)
		}
	}
	return all
}

// latencies are those of a grid, in windows.
var latencies = []float64{0, 0.1, 0.3, 0.6, 1, 2, 4}

// Grid returns one limit with each algorithm, each load, and latencies from 0 to 4 windows.
func Grid(quota int64, window time.Duration, path Path) []Scenario {
	return grid(algorithms(), latencies, quota, window, path)
}

// grid returns each server with each load and each latency, which is given in windows.
func grid(servers []Scenario, latencies []float64, quota int64, window time.Duration, path Path) (all []Scenario) {
	for _, s := range servers {
		s.Quota, s.Window, s.Path, s.Headers, s.Windows = quota, window, path, ratelimit.DefaultHeaders, 60
		for _, windows := range latencies {
			s.Latency = time.Duration(windows * float64(window))
			s.Callers = int(float64(quota) * (2*windows + 1)) // twice as many as the quota keeps busy, and more
			for _, s.Load = range []Load{Greedy, Steady, Bursty, Surging} {
				s.Seed = uint64(len(all))
				all = append(all, s)
			}
		}
	}
	return all
}

// Result is what a client achieved.
type Result struct {
	Requests, Failed int
	// Refused is the share of the attempts, among those sent after the first request was served
	// and answered. Before that, a client cannot know the limit.
	Refused float64
	// Used is the share of the quota that was served in the measured windows.
	Used float64
	// MeanWait and LongestWait are how long the client held a request back before its first attempt.
	MeanWait, LongestWait time.Duration
}

// Misses returns the targets that r misses in s. No request may fail, at most 1% of the attempts may
// be refused, and greedy callers must use at least 85% of the quota.
func (s Scenario) Misses(r Result) (misses []string) {
	if r.Failed > 0 {
		misses = append(misses, fmt.Sprintf("%d of %d requests failed", r.Failed, r.Requests))
	}
	if r.Refused > 0.01 {
		misses = append(misses, fmt.Sprintf("%.1f%% of the attempts were refused", 100*r.Refused))
	}
	if s.Load == Greedy && r.Used < 0.85 {
		misses = append(misses, fmt.Sprintf("%.0f%% of the quota was used", 100*r.Used))
	}
	return misses
}

// Run plays s with the client that wrap puts on the network.
func (s Scenario) Run(t *testing.T, wrap func(http.RoundTripper) http.RoundTripper) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{Scenario: s, random: rand.New(rand.NewPCG(s.Seed, 1))}
		time.Sleep(time.Duration(n.random.Int64N(int64(s.Window)))) // It starts anywhere in a window.
		n.from = time.Now().Add(s.warmUp())
		n.until = n.from.Add(time.Duration(s.Windows) * s.Window)
		n.server = s.limit(t, http.HandlerFunc(n.serve))

		p := &player{network: n, client: wrap(n)}
		p.play()
		result = p.result
		result.MeanWait = p.waited / time.Duration(result.Requests)
		result.Refused = float64(n.refused) / float64(n.informed)
		result.Used = float64(n.served) / float64(s.Quota*int64(s.Windows))
	})
	return result
}

// limit puts the scenario's limit in front of next.
func (s Scenario) limit(t *testing.T, next http.Handler) http.Handler {
	switch s.Vendor {
	case Express:
		return &expressWindow{Scenario: s, next: next}
	case OpenAI, Anthropic:
		return &vendorBucket{Scenario: s, next: next}
	}
	l, err := s.NewLimiter(s.Quota, s.Window)
	if err != nil {
		t.Fatal(err)
	}
	return ratelimit.Middleware(l, ratelimit.WithHeaders(s.Headers))(next)
}

// player is the callers of a scenario. The network's lock guards its score.
type player struct {
	*network
	client  http.RoundTripper
	callers sync.WaitGroup
	result  Result
	waited  time.Duration
}

func (p *player) play() {
	if p.OthersShare > 0 {
		p.callers.Go(p.playOtherClient)
	}
	switch p.Load {
	case Greedy:
		for range p.Callers {
			p.callers.Go(func() {
				for time.Now().Before(p.until) {
					p.call()
				}
			})
		}
	case Steady:
		p.startEvery(p.Window*100/time.Duration(cmp.Or(p.Percent, 80)*p.Quota), 1)
	case Bursty:
		p.startEvery(p.Window*21/20, p.burst()) // A little late, so that two never share a window.
	case Surging:
		p.startEvery(6*p.Window, 3*p.Quota)
	}
	p.callers.Wait()
}

func (p *player) playOtherClient() {
	interval := time.Duration(float64(p.Window) / (p.OthersShare * float64(p.Quota)))
	for ; time.Now().Before(p.until); time.Sleep(interval) {
		p.callers.Go(func() { p.arrive() })
	}
}

// burst returns how many requests a plain client can start together in each window.
func (s Scenario) burst() int64 {
	switch s.Algorithm {
	case "sliding counter":
		return s.Quota / 2 // The last burst still counts.
	case "leaky bucket":
		return max(min(s.Quota, s.Quota*int64(10*time.Second)/int64(s.Window))*8/10, 1) // Its queue holds 10 s.
	}
	return s.Quota * 8 / 10
}

func (p *player) startEvery(interval time.Duration, n int64) {
	for ; time.Now().Before(p.until); time.Sleep(interval) {
		for range n {
			p.callers.Go(p.call)
		}
	}
}

// call makes one request.
func (p *player) call() {
	started, isSent := time.Now(), false
	ctx := context.WithValue(context.Background(), onSendKey{}, func() {
		if !isSent {
			p.waited += time.Since(started)
			p.result.LongestWait = max(p.result.LongestWait, time.Since(started))
		}
		isSent = true
	})
	method := http.MethodGet
	if p.Load == Steady || p.Load == Bursty {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.deadline())
		defer cancel()
		method = http.MethodPost
	}
	req, _ := http.NewRequestWithContext(ctx, method, "http://api.test/", nil) // Its arguments are valid.
	resp, err := p.client.RoundTrip(req)
	isServed := err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK && ctx.Err() == nil
	p.locked(func() {
		p.result.Requests++
		if !isServed {
			p.result.Failed++
		}
	})
}

// deadline is twice the latency and the patience, and for a leaky bucket the time in its queue.
func (s Scenario) deadline() time.Duration {
	deadline := 2*s.Latency + cmp.Or(s.Patience, time.Second)
	if s.Algorithm == "leaky bucket" {
		deadline += 2 * min(s.Window, 10*time.Second)
	}
	return deadline
}
