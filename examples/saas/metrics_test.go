package main

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otelmetrics"
	"github.com/ratelimit/ratelimit/policy"
)

// measured is a policy whose metrics go to the SDK.
type measured struct {
	server http.Handler
	reader *metric.ManualReader
}

func newMeasured(t *testing.T, text string, config policy.Config) measured {
	reader := metric.NewManualReader()
	observe, err := otelmetrics.NewObserver(metric.NewMeterProvider(metric.WithReader(reader)))
	require.NoError(t, err)
	config.FS = fstest.MapFS{"p": {Data: []byte(text)}}
	config.Options = []ratelimit.MiddlewareOption{ratelimit.WithObserver(observe)}
	limits, err := policy.Load("p", config)
	require.NoError(t, err)
	return measured{limits.Middleware(http.NotFoundHandler()), reader}
}

func (m measured) get(target string) {
	m.server.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil))
}

// collect returns each series by its name and attributes. A histogram gives a count and a sum.
func (m measured) collect(t *testing.T) map[string]float64 {
	var collected metricdata.ResourceMetrics
	require.NoError(t, m.reader.Collect(t.Context(), &collected))
	series := make(map[string]float64)
	for _, one := range collected.ScopeMetrics[0].Metrics {
		name := func(set attribute.Set) string {
			return one.Name + "{" + set.Encoded(attribute.DefaultEncoder()) + "}"
		}
		switch data := one.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				series[name(point.Attributes)] = float64(point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				series[name(point.Attributes)+" count"] = float64(point.Count)
				series[name(point.Attributes)+" sum"] = point.Sum
			}
		}
	}
	return series
}

func TestOutcomesAndWaitsAreRecordedByLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMeasured(t, `
version: 1
limits:
  hard: 3/hour
  queued: {rate: 1/2s, queue: 5s}
  trial: {rate: 1/hour, dry_run: true}
default: [hard, trial]
routes: {/queued: queued}`, policy.Config{})
		for range 4 {
			m.get("/private/path")
			m.get("/queued")
		}
		series := m.collect(t)
		for name, want := range map[string]float64{
			"ratelimit.outcomes{limit=hard,outcome=admitted}":             3,
			"ratelimit.outcomes{limit=hard,outcome=refused}":              1,
			"ratelimit.outcomes{limit=hard,outcome=store_failed}":         0,
			"ratelimit.outcomes{limit=trial,outcome=admitted}":            1,
			"ratelimit.outcomes{limit=trial,outcome=would_refuse}":        3,
			"ratelimit.outcomes{limit=queued,outcome=delayed}":            3,
			"ratelimit.wait.duration{limit=queued,outcome=delayed} count": 3,
			"ratelimit.wait.duration{limit=queued,outcome=delayed} sum":   6,
			"ratelimit.store.duration{limit=hard,outcome=admitted} count": 3,
			"ratelimit.store.keys{}":                                      3,
			"ratelimit.store.outages{}":                                   0,
		} {
			require.Contains(t, series, name)
			assert.InDelta(t, want, series[name], 0, name)
		}
		for name := range series {
			assert.Regexp(t, `\{(limit=(hard|queued|trial),outcome=\w+)?\}`, name, "no other label")
		}
	})
}

func TestAFullStoreIsRecorded(t *testing.T) {
	store, err := ratelimit.NewMemoryStore(64 << 10)
	require.NoError(t, err)
	m := newMeasured(t, "{version: 1, limits: {api: 1/day}, default: api}", policy.Config{
		Store:  store,
		Caller: func(r *http.Request) (string, error) { return r.URL.Path, nil },
	})
	for i := range 5000 {
		m.get("/" + strconv.Itoa(i))
	}
	series, stats := m.collect(t), store.Stats()
	require.Positive(t, stats.Evictions)
	assert.InDelta(t, stats.Evictions, series["ratelimit.store.evictions{}"], 0)
	assert.InDelta(t, stats.Keys, series["ratelimit.store.keys{}"], 0)
	assert.InDelta(t, stats.Bytes, series["ratelimit.store.memory{}"], 0)
}

func TestAThousandLimitsEachHaveTheirSeries(t *testing.T) {
	const limits = 1000
	observe, page, err := newMetrics()
	require.NoError(t, err)
	r := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	for i := range limits {
		observe(r, ratelimit.Event{Name: "limit-" + strconv.Itoa(i), Outcome: ratelimit.Refused})
	}
	w := httptest.NewRecorder()
	page.ServeHTTP(w, r)
	var overflows, refusals int
	for line := range strings.Lines(w.Body.String()) {
		if strings.Contains(line, "otel_metric_overflow") {
			overflows++
		} else if strings.HasPrefix(line, "ratelimit_outcomes_total{") && strings.HasSuffix(line, `outcome="refused"} 1`+"\n") {
			refusals++
		}
	}
	assert.Zero(t, overflows)
	assert.Equal(t, limits, refusals)
}
