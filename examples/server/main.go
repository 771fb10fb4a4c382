// Server answers any GET, within a limit for each client address.
package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/serve"
	"github.com/ratelimit/ratelimit/redisstore"
)

type config struct {
	quota        int64
	window       time.Duration
	hops         int
	redisAddr    string
	redisTimeout time.Duration
}

func main() {
	var c config
	flag.Int64Var(&c.quota, "quota", 5, "requests allowed in each window")
	flag.DurationVar(&c.window, "window", time.Minute, "the time in which the quota refills")
	flag.IntVar(&c.hops, "hops", 0, "how many proxies in front of this server add to X-Forwarded-For")
	flag.StringVar(&c.redisAddr, "redis", "", "share the limit through the Redis at this `address`")
	flag.DurationVar(&c.redisTimeout, "redis-timeout", 250*time.Millisecond,
		"how long Redis may take before this server decides alone")
	serve.Main(c.newApp)
}

func (c *config) openRedis() (*redisstore.Store, error) {
	rdb := redis.NewClient(&redis.Options{Addr: c.redisAddr})
	store := redisstore.New(rdb, redisstore.WithTimeout(c.redisTimeout))
	// Without this check, a wrong address or password would leave each server counting alone.
	if err := store.Check(context.Background()); err != nil {
		return nil, fmt.Errorf("cannot reach Redis at %s: %w", c.redisAddr, err)
	}
	return store, nil
}

func (c *config) newApp() (serve.App, error) {
	if c.hops < 0 || c.hops > 64 {
		return serve.App{}, fmt.Errorf("hops %d is not between 0 and 64", c.hops)
	}
	var opts []ratelimit.Option
	var flush func(context.Context) error
	if c.redisAddr != "" {
		store, err := c.openRedis()
		if err != nil {
			return serve.App{}, err
		}
		opts = append(opts, ratelimit.WithName("example"), ratelimit.WithStore(store))
		flush = store.Flush // This returns the units that were charged in advance and not used.
	}
	lim, err := ratelimit.NewTokenBucket(c.quota, c.window, opts...)
	if err != nil {
		return serve.App{}, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Hello") })

	limit := ratelimit.Middleware(lim, ratelimit.WithClientIP(ratelimit.ClientIP{TrustedHops: c.hops}))

	refilled := c.quota / 10 // Some tokens come back while curl runs.
	return serve.App{Handler: limit(mux), Path: "/", Repeats: c.quota + refilled + 1, Flush: flush}, nil
}
