package otelmetrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otelmetrics"
)

func ExampleNewObserver() {
	record, err := otelmetrics.NewObserver(noop.NewMeterProvider()) // or the provider of your SDK
	if err != nil {
		log.Fatal(err)
	}
	recordAndPrint := func(r *http.Request, e ratelimit.Event) {
		record(r, e)
		fmt.Println(e.Name, e.Outcome)
	}
	server := ratelimit.PerIP(1, time.Minute, ratelimit.WithObserver(recordAndPrint))(http.NotFoundHandler())
	for range 2 {
		server.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	// Output:
	// 1-per-60s admitted
	// 1-per-60s refused
}
