package sqltest_test

import (
	"fmt"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/modeltest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/tools/pgtest"
)

// This file puts both databases through the tests that every store must pass.

func (d *database) backend() limittest.Backend {
	store := d.strict()
	return limittest.Backend{Tick: time.Microsecond, NewStore: func(*testing.T) ratelimit.Store { return store }}
}

func TestTheLawsAndCases(t *testing.T) {
	onEach(t, func(d *database) { d.backend().Run(d.T) })
}

func TestStoresAgree(t *testing.T) {
	onEach(t, func(d *database) {
		shared, constructors := d.backend(), maps.Clone(limittest.Algorithms)
		constructors["month"] = limittest.Calendar(t, ratelimit.Month, "America/Los_Angeles")
		for name, construct := range constructors {
			for seed := range uint64(seeds) {
				d.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
					want, got := limittest.Memory.Trace(t, construct, seed, 150), shared.Trace(t, construct, seed, 150)
					for i := range min(len(want), len(got)) {
						require.Equal(t, want[i], got[i])
					}
					require.Len(t, got, len(want))
				})
			}
		}
	})
}

const seeds = 6

func TestTwoProcessesKeepToTheModel(t *testing.T) {
	onEach(t, func(d *database) {
		servers := []ratelimit.Store{d.strict(), d.strict()}
		modeltest.Backend{
			Servers: func(*testing.T) []ratelimit.Store { return servers }, IsRemote: true, Tick: time.Microsecond, Seeds: seeds,
		}.Run(d.T)
	})
}

const commits = "commit\x00"

// through returns the same PostgreSQL database, as it is reached through a link. That can lose the replies
// to the statements with the marker.
func (d *database) through(t *testing.T, marker string) (*database, *testutil.Link) {
	link := testutil.NewLink(t, d.server.Addr, marker)
	return &database{t, d.driver, pgtest.URL("postgres", link.Addr), d.server}, link
}

func (d *database) recover(link *testutil.Link, store *sqlstore.Store) {
	link.Restore()
	d.flush(store)
	testutil.Await(d, "the outage to end", func() bool { return !store.Stats().Outage })
	d.flush(store)
}

func TestAProcessKeepsToTheModelThroughOutages(t *testing.T) {
	t.Parallel()
	direct := newPostgres(t)
	witness := direct.strict()
	modeltest.RunWithFaults(t, seeds, func(t *testing.T) modeltest.Link {
		d, link := direct.through(t, commits)
		store := d.store(sqlstore.WithTimeout(200 * time.Millisecond))
		return modeltest.Link{Store: store, Witness: witness, Recover: func() { d.recover(link, store) }, Faults: map[string]func(){
			"a cut":                    link.Cut,
			"a black hole":             link.BlackHole,
			"a delay past the timeout": func() { link.Delay(150 * time.Millisecond) },
			"no replies":               func() { link.LoseReplies(func() bool { return true }) },
			"one lost reply": func() {
				var isLost atomic.Bool
				link.LoseReplies(func() bool { return !isLost.Swap(true) })
			},
		}}
	})
}
