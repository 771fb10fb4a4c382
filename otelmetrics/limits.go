package otelmetrics

// This file keeps the counters and attributes of each limit.

import (
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit"
)

const (
	// maxNames bounds the series of an application that names limits after its data.
	maxNames     = 10_000
	overflowName = "other"
)

var outcomes = [...]ratelimit.Outcome{
	ratelimit.Admitted, ratelimit.Refused, ratelimit.Delayed, ratelimit.WouldRefuse, ratelimit.StoreFailed,
}

// series is one outcome of one limit. Its options are made once, so that a request allocates nothing.
type series struct {
	count         atomic.Int64
	attributes    metric.MeasurementOption
	recordOptions []metric.RecordOption
}

// limits holds the series of each limit seen. A limit has all of them from the start, since
// Prometheus sees no increase in a counter that first appears above zero.
type limits struct {
	byName sync.Map // from string to *limitSeries
	names  atomic.Int32
}

type limitSeries [len(outcomes)]series

// series returns nil for an unknown outcome.
func (l *limits) series(name string, outcome ratelimit.Outcome) *series {
	i := slices.Index(outcomes[:], outcome)
	if i < 0 {
		return nil
	}
	return &l.named(name)[i]
}

func (l *limits) named(name string) *limitSeries {
	if known, ok := l.byName.Load(name); ok {
		return known.(*limitSeries)
	}
	if name != overflowName && l.names.Load() >= maxNames {
		return l.named(overflowName)
	}
	fresh := new(limitSeries)
	for i, outcome := range outcomes {
		fresh[i].attributes = metric.WithAttributeSet(attribute.NewSet(
			attribute.String("limit", name), attribute.String("outcome", string(outcome))))
		fresh[i].recordOptions = []metric.RecordOption{fresh[i].attributes}
	}
	stored, raced := l.byName.LoadOrStore(name, fresh)
	if !raced {
		l.names.Add(1)
	}
	return stored.(*limitSeries)
}

func (l *limits) all(yield func(*series) bool) {
	for _, known := range l.byName.Range {
		for i := range outcomes {
			if !yield(&known.(*limitSeries)[i]) {
				return
			}
		}
	}
}
