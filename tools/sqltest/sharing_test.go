package sqltest_test

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// This file tests several processes on one database, and what a crash leaves.

const driverVariable, sourceVariable = "RATELIMIT_SQLTEST_DRIVER", "RATELIMIT_SQLTEST_SOURCE"

func TestMain(m *testing.M) {
	if driver := os.Getenv(driverVariable); driver != "" {
		chargeUntilKilled(driver, os.Getenv(sourceVariable))
	}
	m.Run()
}

const childQuota, childCallers = 1e9, 8

// chargeUntilKilled writes a line for each charge that has been acknowledged.
func chargeUntilKilled(driver, source string) {
	time.AfterFunc(time.Minute, func() { log.Fatal("the process has outlived its test") })
	store := must(storeOn(context.Background(), driver, must(sql.Open(driver, source))))
	l := must(ratelimit.NewCalendarWindow(childQuota, ratelimit.Month, time.UTC, ratelimit.WithStore(store), ratelimit.WithName("calls")))
	for range childCallers {
		go func() {
			for must(l.Take(context.Background(), "k", 1)).Allowed {
				fmt.Println()
			}
		}()
	}
	select {}
}

// withDefaults returns d, or for SQLite a file that is opened with no options.
func (d *database) withDefaults() *database {
	if d.server == nil {
		d.source = filepath.Join(d.TempDir(), "plain.db")
	}
	return d
}

func TestTenProcessesStartAtOnceAndLoseNothingWhenKilled(t *testing.T) {
	const processes, chargesEach = 10, 10
	onEach(t, func(d *database) {
		d.withDefaults()
		var acknowledged atomic.Int64
		var wg sync.WaitGroup
		for range processes {
			child := exec.Command(os.Args[0])
			child.Env, child.Stderr = append(os.Environ(), driverVariable+"="+d.driver, sourceVariable+"="+d.source), os.Stderr
			lines := bufio.NewScanner(must(child.StdoutPipe()))
			require.NoError(d, child.Start())
			wg.Go(func() {
				n := int64(0)
				for ; lines.Scan(); n++ {
					if n == chargesEach {
						assert.NoError(d, child.Process.Kill())
					}
				}
				assert.Greater(d, n, int64(chargesEach), child.Wait())
				acknowledged.Add(n)
			})
		}
		wg.Wait()
		if d.server != nil {
			d.server.Restart()
		}
		l := must(ratelimit.NewCalendarWindow(childQuota, ratelimit.Month, time.UTC, ratelimit.WithStore(d.strict()), ratelimit.WithName("calls")))
		used := must(ratelimit.ReadUsage(d.Context(), l, "k")).Used
		assert.GreaterOrEqual(d, used, acknowledged.Load())
		assert.LessOrEqual(d, used, acknowledged.Load()+processes*childCallers, "only the calls that were under way can be beyond that")
	})
}

func TestTwoHandlesShareAQuotaThatSurvivesARestart(t *testing.T) {
	onEach(t, func(d *database) {
		d.withDefaults()
		limiters := []ratelimit.Limiter{yearly(d.store(), "api", 90), yearly(d.store(), "api", 90)}
		var passed atomic.Int64
		var wg sync.WaitGroup
		for i := range 300 {
			wg.Go(func() {
				if must(limiters[i%2].Take(d.Context(), "k", 1)).Allowed {
					passed.Add(1)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(d, 90, passed.Load())
		assert.Zero(d, left(yearly(d.store(), "api", 90), "k"))
	})
}

func TestRulesInAnyOrderNeverDeadlock(t *testing.T) {
	onEach(t, func(d *database) {
		var passed atomic.Int64
		var wg sync.WaitGroup
		var processes [6]ratelimit.Limiter
		for i := range processes {
			processes[i] = yearly(d.strict(sqlstore.WithoutHotKeys()), "api", 50)
		}
		for i, l := range processes {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(uint64(i), 1))
				for range 10 {
					var rules []ratelimit.Rule
					for _, key := range random.Perm(30) {
						rules = append(rules, limittest.Rule(l, strconv.Itoa(key), 1))
					}
					if w, _ := limittest.Serve(d.Context(), rules...); w.Code == http.StatusOK {
						passed.Add(1)
					} else {
						assert.Equal(d, http.StatusTooManyRequests, w.Code)
					}
				}
			})
		}
		wg.Wait()
		assert.EqualValues(d, 50, passed.Load())
		if d.server != nil { // The store would try again after one, so only the server can tell.
			assert.NotContains(d, d.server.Log(), "deadlock")
		}
	})
}

func TestOneOfThreeProcessesSeesACrossing(t *testing.T) {
	onEach(t, func(d *database) {
		limittest.ThreeServersCross(d.T, func() ratelimit.Store { return d.strict() })
	})
}

func TestUnitsInFlightAreShared(t *testing.T) {
	onEach(t, func(d *database) {
		var limiters [3]ratelimit.Limiter
		for i := range limiters {
			limiters[i] = must(ratelimit.NewInFlight(5, ratelimit.WithStore(d.strict()), ratelimit.WithName("work")))
		}
		var running []*limittest.Running
		for i := range 12 {
			if r := limittest.Begin(limittest.Rule(limiters[i%3], "all", 1)); r != nil {
				running = append(running, r)
			}
		}
		require.Len(d, running, 5)
		running[0].End(http.StatusOK)
		assert.EqualValues(d, 1, left(limiters[2], "all"))
		require.NoError(d, limiters[0].Reset(d.Context(), "all"))
		after := limittest.Begin(limittest.Rule(limiters[1], "all", 2))
		for _, r := range running[1:] {
			r.End(http.StatusOK)
		}
		assert.EqualValues(d, 3, left(limiters[2], "all"), "releases from before the reset give nothing back")
		after.End(http.StatusOK)
		assert.EqualValues(d, 5, left(limiters[2], "all"))
	})
}

func TestAHotKeyIsPrepaidAndTheRestGoesBack(t *testing.T) {
	onEach(t, func(d *database) {
		const quota, calls = 10_000_000, 20_000
		store := d.strict()
		l := yearly(store, "site", quota)
		for range calls {
			require.True(d, must(l.Take(d.Context(), "all", 1)).Allowed)
		}
		d.flush(store)
		assert.EqualValues(d, quota-calls, left(yearly(d.strict(), "site", quota), "all"))
	})
}
