package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otelmetrics"
)

// This file exports the limits' metrics to Prometheus.

// newMetrics returns the middleware's observer, and the page that Prometheus scrapes.
func newMetrics() (func(*http.Request, ratelimit.Event), http.Handler, error) {
	exporter, err := prometheus.New()
	if err != nil {
		return nil, nil, err
	}
	provider := metric.NewMeterProvider(
		metric.WithReader(exporter),
		metric.WithCardinalityLimit(60_000), // The default has room for only 399 limits.
	)
	observe, err := otelmetrics.NewObserver(provider)
	return observe, promhttp.Handler(), err
}
