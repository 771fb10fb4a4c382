package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otelmetrics"
)

// newMetrics returns the middleware's observer, and the page that Prometheus scrapes.
func newMetrics() (func(*http.Request, ratelimit.Event), http.Handler, error) {
	exporter, err := prometheus.New()
	if err != nil {
		return nil, nil, err
	}
	observe, err := otelmetrics.NewObserver(metric.NewMeterProvider(metric.WithReader(exporter)))
	return observe, promhttp.Handler(), err
}
