package redisstore_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/modeltest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

func TestTwoServersKeepToTheModel(t *testing.T) {
	server := redistest.Start(t)
	servers := []ratelimit.Store{strict(server.Client()), strict(server.Client())}
	modeltest.Backend{
		Servers:  func(*testing.T) []ratelimit.Store { return servers },
		IsRemote: true,
		Tick:     time.Microsecond,
		Seeds:    100,
	}.Run(t, "ban", "refused by open charges", "lost race", "more charges than a store remembers")
}

// A reply that go-redis gets by sending again is no outage, so every decision must still be exact.
func TestTwoServersKeepToTheModelOnALossyLink(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var servers []ratelimit.Store
	for range 2 {
		var replies atomic.Int64
		link := server.Link(t)
		link.LoseReplies(func() bool { return replies.Add(1)%23 == 0 })
		client := redis.NewClient(&redis.Options{Addr: link.Addr, MinRetryBackoff: -1, MaxRetryBackoff: -1})
		defer client.Close()
		servers = append(servers, strict(client))
	}
	modeltest.Backend{
		Servers:  func(*testing.T) []ratelimit.Store { return servers },
		IsRemote: true,
		Tick:     time.Microsecond,
		Seeds:    8,
	}.Run(t)
}

func TestAServerKeepsToTheModelThroughOutages(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	modeltest.RunWithFaults(t, 24, func(t *testing.T) modeltest.Link {
		s := newScene(t, server, "any")
		s.open(s.link.ClientWithoutRetries(), redisstore.WithTimeout(100*time.Millisecond))
		return modeltest.Link{Store: s.store, Witness: s.witness, Recover: s.restore, Faults: map[string]func(){
			"a cut":                    s.link.Cut,
			"a black hole":             s.link.BlackHole,
			"a short delay":            func() { s.link.Delay(2 * time.Millisecond) },
			"a delay past the timeout": func() { s.link.Delay(400 * time.Millisecond) },
			"no replies":               func() { s.link.LoseReplies(func() bool { return true }) },
			"one lost reply": func() {
				var isLost atomic.Bool
				s.link.LoseReplies(func() bool { return !isLost.Swap(true) })
			},
		}}
	})
}
