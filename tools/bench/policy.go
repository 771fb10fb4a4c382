package main

// This file times a policy's middleware, the loading of its file, and the metrics.

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing/fstest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otelmetrics"
	"github.com/ratelimit/ratelimit/policy"
)

func init() {
	register(35, "Policy file", policyTable)
	register(36, "Policy file, loading", policyLoadTable)
	register(37, "Metrics", metricsTable)
}

// policyFile is the size of a policy.
type policyFile struct{ routes, callers, ranges int }

func (f policyFile) String() string {
	name := count(f.routes) + " routes"
	if f.callers > 0 {
		name += ", " + count(f.callers) + " excepted callers"
	}
	if f.ranges > 0 {
		name += ", " + count(f.ranges) + " excepted ranges"
	}
	return name
}

// text makes half of the routes end in a wildcard. The ranges lie among the clients' addresses.
func (f policyFile) text(quota int64) []byte {
	text := fmt.Appendf(nil, "version: 1\nlimits: {api: %d/day}\n", quota)
	text = fmt.Appendf(text, "plans: {paid: {api: %d/day}}\ndefault: api\nroutes:\n", 2*quota)
	for i := range f.routes {
		text = fmt.Appendf(text, "  GET /api/things%d%s: api\n", i/2, strings.Repeat("/{id}", i%2))
	}
	text = append(text, "exceptions:\n"...)
	for i := range f.callers {
		text = fmt.Appendf(text, "  - {callers: customer-%d, plan: paid}\n", 2*i)
	}
	for i := range f.ranges {
		text = fmt.Appendf(text, "  - {addresses: %s/31, plan: paid}\n", ipv4(4*i))
	}
	return text
}

func loadPolicy(text []byte, opts ...ratelimit.MiddlewareOption) *policy.Policy {
	return must(policy.Load("policy.yaml", policy.Config{
		FS:      fstest.MapFS{"policy.yaml": {Data: text}},
		Caller:  ratelimit.KeyByHeader("Caller"),
		Options: opts,
	}))
}

func (f policyFile) server(name string, opts ...ratelimit.MiddlewareOption) server {
	return server{name, false, func(quota int64) wrapper {
		return loadPolicy(f.text(quota), opts...).Middleware
	}}
}

// visiting returns the shape of requests that go round the paths that format makes of n numbers,
// and round so many callers, or none.
func visiting(format string, n, callers int) func(*http.Request) func(string) {
	paths := texts(n, func(i int) string { return fmt.Sprintf(format, i) })
	names := texts(callers, func(i int) string { return fmt.Sprint("customer-", i) })
	return func(r *http.Request) func(string) {
		caller, calls := []string{""}, 0
		if callers > 0 {
			r.Header["Caller"] = caller
		}
		return func(socket string) {
			calls++
			r.RemoteAddr, r.URL.Path = socket, paths[calls%n]
			if callers > 0 {
				caller[0] = names[calls%callers]
			}
		}
	}
}

const policyClients = 10_000

func policyTable() {
	clients := uniform(texts(policyClients, socket4), false)
	run := func(r row, f policyFile, path string) {
		shape := visiting(path, f.routes/2, min(f.callers, policyClients))
		r.race(clients.serve(nothing, shape, withPeers(f.server("ours"))...)...)
	}
	const plain = "/api/things%d"
	for _, f := range []policyFile{
		{routes: 10}, {routes: 1000}, {routes: 10_000},
		{routes: 10, callers: 10_000}, {routes: 10, callers: 100_000},
		{routes: 10, ranges: 10_000}, {routes: 10, ranges: 100_000},
	} {
		run(row{name: f.String()}, f, plain)
	}
	f := policyFile{routes: 1000}
	run(row{f.String() + ", 2 cores", 2, 2}, f, plain)
	run(row{name: f.String() + ", a wildcard"}, f, plain+"/42")
	run(row{name: f.String() + ", none matches"}, f, "/other/%d")
	run(row{name: f.String() + ", a trailing slash"}, f, plain+"/")
	run(row{name: f.String() + ", a path to clean"}, f, "/x/.."+plain)
	run(row{name: f.String() + ", 12 segments"}, f, plain+strings.Repeat("/x", 10))
}

func policyLoadTable() {
	for _, f := range []policyFile{
		{routes: 100}, {routes: 1000}, {routes: 10_000},
		{routes: 10, callers: 1000}, {routes: 10, callers: 10_000}, {routes: 10, callers: 100_000},
		{routes: 10, ranges: 1000}, {routes: 10, ranges: 10_000}, {routes: 10, ranges: 100_000},
	} {
		if !(row{name: f.String()}).wanted() {
			continue
		}
		text, millis := f.text(1000), make([]float64, min(*rounds, 5))
		for i := range millis {
			runtime.GC()
			start := time.Now()
			loadPolicy(text)
			millis[i] = time.Since(start).Seconds() * 1000
		}
		took, lines := median(millis), float64(f.routes+f.callers+f.ranges)
		printRow([]string{"file", "kB", "ms to load", "µs a line"}, []string{
			f.String(), fmt.Sprint(len(text) / 1000),
			fmt.Sprintf("%.1f", took), fmt.Sprintf("%.1f", 1000*took/lines),
		})
	}
}

// metricsTable has two kinds of rows. In the first the peers record nothing, as none has metrics of its own.
// In the second they record what otelmetrics does for each request.
func metricsTable() {
	provider := sdk.NewMeterProvider(sdk.WithReader(sdk.NewManualReader()))
	observed := ratelimit.WithObserver(must(otelmetrics.NewObserver(provider)))
	f, clients := policyFile{routes: 10}, uniform(texts(policyClients, socket4), false)
	var recordingPeers []server
	for _, peer := range peerServers {
		recordingPeers = append(recordingPeers, recording(provider, peer))
	}
	race := func(r row, peers []server) {
		servers := append([]server{f.server("off"), f.server("on", observed)}, peers...)
		r.race(clients.serve(nothing, visiting("/api/things%d", f.routes/2, 0), servers...)...)
	}
	for cores := 1; cores <= 2; cores++ {
		name := fmt.Sprintf("%v, %d core", f, cores)
		race(row{name, cores, cores}, peerServers)
		race(row{name + ", peers record too", cores, cores}, recordingPeers)
	}
}

// recording returns s with a counter and a histogram of its time, at the least cost: the attributes are
// made once, and the outcome is taken to be an admission.
func recording(provider metric.MeterProvider, s server) server {
	histogram := must(provider.Meter(s.name).Float64Histogram("duration"))
	options := []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(
		attribute.String("limit", "api"), attribute.String("outcome", string(ratelimit.Admitted))))}
	var count atomic.Int64
	epoch := time.Now() // Measuring from it reads only the monotonic clock.
	return server{s.name, s.peer, func(quota int64) wrapper {
		return func(next http.Handler) http.Handler {
			limited := s.new(quota)(next)
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				start := time.Since(epoch)
				limited.ServeHTTP(w, r)
				count.Add(1)
				histogram.Record(r.Context(), (time.Since(epoch) - start).Seconds(), options...)
			})
		}
	}}
}
