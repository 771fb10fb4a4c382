package otelmetrics

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/ratelimit/ratelimit"
)

// The tests that read metrics back need the SDK, and are in examples/saas.

func TestANilProviderIsAnError(t *testing.T) {
	_, err := NewObserver(nil)
	assert.ErrorContains(t, err, "provider is nil")
}

func TestAnEventAllocatesNothing(t *testing.T) {
	observe, err := NewObserver(noop.NewMeterProvider())
	require.NoError(t, err)
	store, err := ratelimit.NewMemoryStore(0)
	require.NoError(t, err)
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	e := ratelimit.Event{Name: strconv.Itoa(1234), Outcome: ratelimit.Delayed, Store: store, Waited: time.Second}
	assert.Zero(t, testing.AllocsPerRun(10, func() { observe(r, e) }))
}

func TestNamesAreBounded(t *testing.T) {
	var l limits
	for i := range maxNames + 50 {
		l.series(strconv.Itoa(i), ratelimit.Admitted).count.Add(1)
	}
	assert.EqualValues(t, maxNames+1, l.names.Load())
	assert.EqualValues(t, 50, l.series(overflowName, ratelimit.Admitted).count.Load())
	assert.EqualValues(t, 1, l.series("0", ratelimit.Admitted).count.Load())
}

// reportingStore is a store whose statistics a test sets.
type reportingStore struct {
	ratelimit.Store
	stats ratelimit.Stats
}

func (s *reportingStore) Stats() ratelimit.Stats { return s.stats }

func TestIdleStoresAreForgottenAndEvictionsCountedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s stores
		busy := &reportingStore{stats: ratelimit.Stats{Keys: 1, Bytes: 10}}
		idle := &reportingStore{stats: ratelimit.Stats{Keys: 2, Bytes: 20, Outage: true}}
		s.see(busy)
		s.see(idle)
		s.see(nil)
		idle.stats.Evictions = 5
		assert.Equal(t, totals{keys: 3, bytes: 30, evictions: 5, outages: 1}, s.sum())

		time.Sleep(forgetAfter + time.Second)
		s.see(busy)
		assert.Equal(t, totals{keys: 1, bytes: 10, evictions: 5}, s.sum())

		s.see(idle)
		idle.stats.Evictions++
		assert.Equal(t, totals{keys: 3, bytes: 30, evictions: 6, outages: 1}, s.sum())
	})
}
