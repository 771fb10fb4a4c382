package modeltest_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/modeltest"
)

func TestMemoryAgreesWithTheModel(t *testing.T) {
	modeltest.Backend{
		Servers: func(t *testing.T) []ratelimit.Store { return []ratelimit.Store{limittest.Memory.NewStore(t)} },
		Tick:    time.Nanosecond,
		Seeds:   1000,
	}.Run(t,
		"ban", "refused by open charges", "lost race", "delayed", "served from a line", "displaced",
		"refused by a full line", "refused for the backlog", "refused at the front", "gave up behind others",
		"a request waits for two limits", "more charges than a store remembers")
}
