package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
)

// This file prints the results of the reference cases.

func printResults(w io.Writer) error {
	bucket := limit{ratelimit.NewTokenBucket, 1, time.Second, []ratelimit.Option{ratelimit.WithBurst(5)}}
	atBoundary := func(name string, build constructor) error {
		return printBursts(w, name+", 10 a minute", limit{build, 10, time.Minute, nil},
			burst{59900 * time.Millisecond, 10}, burst{time.Minute, 10})
	}
	err := errors.Join(
		printBursts(w, "Token bucket, 1 a second, burst 5", bucket,
			burst{0, 7}, burst{2 * time.Second, 3}, burst{10 * time.Second, 10}),
		atBoundary("Fixed window", ratelimit.NewFixedWindow),
		atBoundary("Sliding log", ratelimit.NewSlidingLog),
		atBoundary("Sliding counter", ratelimit.NewSlidingCounter),
		printRefusal(w),
	)
	printBackoff(w)
	return err
}

func printBursts(w io.Writer, title string, l limit, bursts ...burst) error {
	outcomes, err := l.replay(bursts...)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, title)
	total := 0
	for _, o := range outcomes {
		fmt.Fprintf(w, "  t=%g: %d of %d pass\n", o.at.Seconds(), len(o.served), o.calls)
		total += len(o.served)
	}
	_, err = fmt.Fprintf(w, "  in all: %d\n", total)
	return err
}

func printRefusal(w io.Writer) error {
	const quota = 100
	lim, clock, err := limit{ratelimit.NewFixedWindow, quota, time.Minute, nil}.onFakeClock()
	if err != nil {
		return err
	}
	handler := ratelimit.Middleware(lim)(http.NotFoundHandler())
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	for range quota {
		handler.ServeHTTP(httptest.NewRecorder(), request)
	}
	clock.Advance(30 * time.Second)
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)

	fmt.Fprintf(w, "Fixed window, %d a minute, spent, at t=30\n  status %d\n", quota, response.Code)
	for _, name := range []string{"RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset",
		"Retry-After"} {
		fmt.Fprintf(w, "  %s: %s\n", name, response.Header().Get(name))
	}
	return nil
}

func printBackoff(w io.Writer) {
	backoff := ratelimit.Backoff{Base: 500 * time.Millisecond, Cap: 30 * time.Second}
	fmt.Fprintf(w, "Full jitter, base %v, cap %v\n", backoff.Base, backoff.Cap)
	for attempt, draw := range []float64{.2360, .1032, .3961, .1550, .0665, .4016} {
		backoff.Rand = func() float64 { return draw }
		fmt.Fprintf(w, "  draw %.4f: wait %.2f s\n", draw, backoff.Delay(attempt).Seconds())
	}
}
