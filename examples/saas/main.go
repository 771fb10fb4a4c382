// Command saas is a small paid API whose limits are all in one file. It keeps its customers and their
// usage in a SQLite file.
//
//	go run -C examples ./saas
//	curl -i localhost:8080/api/items
//	curl -i -H 'X-API-Key: free-key' -d 'five words cost five tokens' localhost:8080/api/complete
//	curl -H 'X-API-Key: free-key' localhost:8080/api/usage
//	curl -i -X POST -u demo:wrong localhost:8080/login
//	curl localhost:8080/limits.md localhost:8080/limits.json localhost:8080/metrics
//
// It prints the URL and the password of its admin page, which listens only on loopback.
// A file given with -policy is reloaded when it changes, and at once on SIGHUP.
package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
	_ "time/tzdata" // a policy may name any time zone, also on a system that has none

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/policy"
)

//go:embed policy.yaml
var sample embed.FS

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	path := flag.String("policy", "", "the policy `file` (default: the built-in sample)")
	dbPath := flag.String("db", "saas.db", "the SQLite `file`, which is created if need be")
	redisAddr := flag.String("redis", "", "the `host:port` of a Redis to keep the counts in instead")
	adminPort := flag.Int("admin-port", 0, "the admin page's `port` on 127.0.0.1 (default: any free one)")
	flag.Parse()
	if err := run(*addr, *path, *dbPath, *redisAddr, *adminPort); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(addr, path, dbPath, redisAddr string, adminPort int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := openDatabase(dbPath)
	if err != nil {
		return err
	}
	defer db.Close()
	customers, err := newCustomers(ctx, db)
	if err != nil {
		return fmt.Errorf("opening %s: %w", dbPath, err)
	}
	store, err := openStore(ctx, db, redisAddr)
	if err != nil {
		return err
	}
	defer flush(store)
	record, metrics, err := newMetrics()
	if err != nil {
		return err
	}
	observe := func(r *http.Request, e ratelimit.Event) {
		record(r, e)
		noticeAt80(r, e)
	}

	config := policy.Config{
		Caller:   func(r *http.Request) (string, error) { return callerOf(r), nil },
		Customer: customers.lookUp,
		Keys:     map[string]ratelimit.KeyFunc{"account": accountOf},
		Store:    store,
		Options:  []ratelimit.MiddlewareOption{ratelimit.WithObserver(observe)},
	}
	tracker := admin.NewTracker()
	config.Options = append(config.Options, tracker.Option())
	if path == "" {
		path, config.FS = "policy.yaml", sample
	}
	limits, err := policy.Load(path, config)
	if err != nil {
		return err
	}
	go limits.Follow(ctx, nil)
	reloadOnHangup(limits)
	adminServer, err := startAdmin(adminPort, limits, tracker)
	if err != nil {
		return err
	}
	defer adminServer.Close()

	return serve(ctx, addr, customers.authenticate(limits.Middleware(newRoutes(limits, metrics))))
}

func reloadOnHangup(limits *policy.Policy) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			if err := limits.Reload(); err != nil {
				slog.Error("the old limits stay in force", "error", err)
			} else {
				slog.Info("reloaded")
			}
		}
	}()
}

func serve(ctx context.Context, addr string, handler http.Handler) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	slog.Info("listening", "url", "http://"+listener.Addr().String())
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
