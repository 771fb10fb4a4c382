// Fetch gets more pages than a server's limit allows at once, and shows its progress and waits.
//
// It starts a server of its own, or with -url uses one such as the example server:
//
//	go run -C examples ./server -quota 10 -window 5s
//	go run -C examples ./fetch -url http://127.0.0.1:8080
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

func main() {
	url := flag.String("url", "", "the server to fetch from (default: one that allows 10 requests in 2 s)")
	pages := flag.Int("pages", 30, "how many pages to fetch")
	workers := flag.Int("workers", 4, "how many to fetch at a time")
	flag.Parse()
	log.SetFlags(0)
	if err := run(os.Stdout, *url, *pages, *workers); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, url string, pages, workers int) error {
	if pages < 1 || workers < 1 {
		return fmt.Errorf("-pages %d and -workers %d must both be at least 1", pages, workers)
	}
	if url == "" {
		page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Hello") })
		server := httptest.NewServer(ratelimit.PerIP(10, 2*time.Second)(page))
		defer server.Close()
		url = server.URL
	}
	f := &fetcher{log: log.New(out, "", 0), start: time.Now()}
	f.client = &http.Client{Transport: &ratelimit.Transport{
		OnWait: func(_ context.Context, w ratelimit.Wait) {
			f.report("waiting at least %v: %s", w.Duration.Round(time.Millisecond), w.Reason)
		},
	}}

	var wg sync.WaitGroup
	var next atomic.Int64
	errs := make([]error, workers)
	for i := range errs {
		wg.Go(func() {
			for page := next.Add(1); page <= int64(pages) && errs[i] == nil; page = next.Add(1) {
				errs[i] = f.fetch(fmt.Sprintf("%s/pages/%d", strings.TrimSuffix(url, "/"), page), pages)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

type fetcher struct {
	client *http.Client
	log    *log.Logger
	start  time.Time
	done   atomic.Int64
}

func (f *fetcher) fetch(url string, pages int) error {
	resp, err := f.client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, resp.Status)
	}
	progress := fmt.Sprintf("fetched %d of %d", f.done.Add(1), pages)
	if quota := ratelimit.ReadQuota(resp, time.Now()); quota.Known {
		progress += fmt.Sprintf(", quota left: %d", quota.Remaining)
	}
	f.report("%s", progress)
	return nil
}

func (f *fetcher) report(format string, args ...any) {
	f.log.Printf("%5.1fs  %s", time.Since(f.start).Seconds(), fmt.Sprintf(format, args...))
}
