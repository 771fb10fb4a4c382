package redisstore_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/modeltest"
	"github.com/ratelimit/ratelimit/internal/redistest"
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
