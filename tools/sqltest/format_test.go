package sqltest_test

import (
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/ratelimittest"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// This file tests what the table holds.

// sampleLimiters returns the limiters of the sample.
func sampleLimiters(t *testing.T, store ratelimit.Store, clock ratelimit.Clock) []ratelimit.Limiter {
	on := func(construct limittest.Constructor, opts ...ratelimit.Option) ratelimit.Limiter {
		return must(construct(10, time.Minute, append([]ratelimit.Option{ratelimit.WithStore(store), ratelimit.WithClock(clock), ratelimit.WithName("api")}, opts...)...))
	}
	month := limittest.Calendar(t, ratelimit.Month, "Europe/Berlin")
	return []ratelimit.Limiter{
		on(limittest.Algorithms["token bucket"]), on(limittest.Algorithms["leaky bucket"]),
		on(ratelimit.NewFixedWindow), on(ratelimit.NewSlidingLog), on(ratelimit.NewSlidingCounter),
		on(month), on(month, ratelimit.WithAnchor(limittest.Start.Add(48*time.Hour))),
		on(ratelimit.NewFixedWindow, ratelimit.WithName("login"), ratelimit.WithBan(time.Hour)),
	}
}

// The samples have, for each limit of 10 a minute, 3 units taken at 0 s, 2 at 50 s and 4 at 65 s, and a
// ban of an hour from 65 s. Users have such rows: the samples must never change.
func TestSchemaVersion1IsRead(t *testing.T) {
	const day, passed = 24 * time.Hour, 65 * time.Second
	onEach(t, func(d *database) {
		d.exec(string(must(os.ReadFile("../../sqlstore/testdata/schema1." + map[string]string{"sqlite": "sqlite", "pgx": "postgres"}[d.driver] + ".sql"))))
		limiters := sampleLimiters(t, d.strict(), ratelimittest.NewClock(limittest.Start.Add(passed)))
		for i, want := range []struct {
			remaining int64
			reset     time.Duration
		}{
			{6, 24 * time.Second}, {6, 24 * time.Second}, {6, 55 * time.Second}, {4, time.Minute}, {1, 115 * time.Second},
			{1, 28*day - time.Hour - passed}, {1, 2*day - passed}, {0, time.Hour},
		} {
			got := must(limiters[i].Take(d.Context(), "203.0.113.7", 0))
			assert.Equal(d, want.remaining, got.Remaining, i)
			assert.Equal(d, want.reset, got.ResetAfter, i)
		}

		d.exec("UPDATE ratelimit_schema SET version = 2")
		_, err := storeOn(d.Context(), d.driver, d.open())
		assert.ErrorContains(d, err, "schema version 2, which is newer")
	})
}

// Both databases store the same bytes, so one sample will do.
func TestALedgerOfSchemaVersion1IsRead(t *testing.T) {
	d := newSQLite(t).withDefaults()
	store := d.strict()
	d.exec(string(must(os.ReadFile("../../sqlstore/testdata/schema1.ledger.sqlite.sql"))))
	limittest.CheckLedgerSample(t, store)
}

func TestADamagedRowFailsAloneUntilItIsReset(t *testing.T) {
	onEach(t, func(d *database) {
		l := yearly(d.strict(), "api", 5)
		for cause, state := range map[string][]byte{"damaged": {1, 5, 0xff}, "newer format": {2, 5}} {
			must(l.Take(d.Context(), "k", 1))
			must(d.open().Exec("UPDATE ratelimit SET state = $1 WHERE length(state) > 9", state))
			_, err := l.Take(d.Context(), "k", 1)
			assert.ErrorContains(d, err, cause)
			assert.EqualValues(d, 5, left(l, "another"))
			require.NoError(d, l.Reset(d.Context(), "k"))
			assert.EqualValues(d, 5, left(l, "k"))
		}
	})
}

func TestKeysAreHashedAndASecretKeepsCountsApart(t *testing.T) {
	d := newSQLite(t).withDefaults()
	const key = "sk-live-0123456789"
	must(yearly(d.strict(), "api", 5).Take(t.Context(), key, 2))
	assert.NotContains(t, string(must(os.ReadFile(d.source))), "0123456789")
	assert.EqualValues(t, 5, left(yearly(d.strict(sqlstore.WithSecret([]byte("sixteen bytes ok"))), "api", 5), key))
	assert.EqualValues(t, 5, left(yearly(d.strict(sqlstore.WithTable("order")), "api", 5), key))
	assert.EqualValues(t, 3, left(yearly(d.strict(), "api", 5), key))
}

func TestExpiredRowsAreRemovedDuringCalls(t *testing.T) {
	onEach(t, func(d *database) {
		store := d.strict()
		brief := must(ratelimit.NewSlidingLog(1, 100*time.Millisecond, ratelimit.WithStore(store), ratelimit.WithName("brief")))
		lasting := yearly(store, "api", 5)
		var wg sync.WaitGroup
		for i := range 1000 {
			wg.Go(func() { must([]ratelimit.Limiter{brief, lasting}[i%10/9].Take(d.Context(), strconv.Itoa(i), 1)) })
		}
		wg.Wait()
		db := d.open()
		testutil.Await(d, "the sweep", func() bool {
			require.EqualValues(d, 4, left(lasting, "9"))
			var rows int
			require.NoError(d, db.QueryRow("SELECT count(*) FROM ratelimit WHERE length(state) > 9").Scan(&rows))
			return rows == 100
		})
	})
}
