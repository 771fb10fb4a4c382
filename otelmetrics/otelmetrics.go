// Package otelmetrics records what the middleware does, through the OpenTelemetry metric API.
// The only attributes are a limit's name and the outcome. docs/metrics.md lists the metrics.
package otelmetrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit"
)

const scope = "github.com/ratelimit/ratelimit/otelmetrics"

// NewObserver returns a function for [ratelimit.WithObserver] that records to provider. It finds the
// limits and their stores in the events. Make one, and give it to every middleware.
//
// Each limit has five series, and the SDK keeps 2,000 by default. With 400 limits or more, give the
// provider a higher metric.WithCardinalityLimit.
func NewObserver(provider metric.MeterProvider) (func(*http.Request, ratelimit.Event), error) {
	if provider == nil {
		return nil, errors.New("otelmetrics: the meter provider is nil")
	}
	o := new(observer)
	if err := o.register(provider.Meter(scope)); err != nil {
		return nil, fmt.Errorf("otelmetrics: %w", err)
	}
	return o.observe, nil
}

type observer struct {
	limits              limits
	stores              stores
	waitTime, storeTime metric.Float64Histogram
}

func (o *observer) observe(r *http.Request, e ratelimit.Event) {
	o.stores.see(e.Store)
	s := o.limits.series(e.Name, e.Outcome)
	if s == nil {
		return
	}
	s.count.Add(1)
	o.storeTime.Record(r.Context(), e.StoreTime.Seconds(), s.recordOptions...)
	if e.Waited > 0 && (e.Outcome == ratelimit.Delayed || e.Outcome == ratelimit.Refused) {
		o.waitTime.Record(r.Context(), e.Waited.Seconds(), s.recordOptions...)
	}
}

func (o *observer) register(meter metric.Meter) error {
	var errs [7]error
	o.waitTime, errs[0] = meter.Float64Histogram("ratelimit.wait.duration", metric.WithUnit("s"),
		metric.WithDescription("How long a queue or a leaky bucket held requests back."),
		metric.WithExplicitBucketBoundaries(.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60))
	o.storeTime, errs[1] = meter.Float64Histogram("ratelimit.store.duration", metric.WithUnit("s"),
		metric.WithDescription("How long requests took to decide, without their waits."),
		metric.WithExplicitBucketBoundaries(.00001, .0001, .00025, .0005, .001, .0025, .01, .05, .25, 1))

	var outcomes, evictions metric.Int64ObservableCounter
	var keys, bytes, outages metric.Int64ObservableUpDownCounter
	outcomes, errs[2] = meter.Int64ObservableCounter("ratelimit.outcomes", metric.WithUnit("{request}"),
		metric.WithDescription("What each limit did with requests."))
	evictions, errs[3] = meter.Int64ObservableCounter("ratelimit.store.evictions", metric.WithUnit("{key}"),
		metric.WithDescription("Keys with usage that were dropped because a store was full."))
	keys, errs[4] = meter.Int64ObservableUpDownCounter("ratelimit.store.keys", metric.WithUnit("{key}"),
		metric.WithDescription("Keys held in this process."))
	bytes, errs[5] = meter.Int64ObservableUpDownCounter("ratelimit.store.memory", metric.WithUnit("By"),
		metric.WithDescription("Memory that the keys take in this process."))
	outages, errs[6] = meter.Int64ObservableUpDownCounter("ratelimit.store.outages",
		metric.WithUnit("{store}"),
		metric.WithDescription("Shared stores that cannot be reached, so that their fallback decides."))
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}

	_, err := meter.RegisterCallback(func(_ context.Context, to metric.Observer) error {
		for s := range o.limits.all {
			to.ObserveInt64(outcomes, s.count.Load(), s.attributes)
		}
		sum := o.stores.sum()
		to.ObserveInt64(evictions, sum.evictions)
		to.ObserveInt64(keys, sum.keys)
		to.ObserveInt64(bytes, sum.bytes)
		to.ObserveInt64(outages, sum.outages)
		return nil
	}, outcomes, evictions, keys, bytes, outages)
	return err
}
