package main

// This file times each feature through a policy file on each store, with the usual number of callers and ten times it.

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"path/filepath"
	"testing/fstest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/tools/pgtest"
)

func init() { register(46, "Features on each store", matrixTable) }

// feature is a policy with one limit: the fields of that, those of its use, and what else it takes.
type feature struct {
	name, limit, use string
	handle           func(ctx context.Context)
	customer         func(context.Context, string) (policy.Customer, error)
}

var features = []feature{
	{name: "plain", limit: "rate: 100000/day"},
	{name: "sliding log", limit: "rate: 100000/day, algorithm: sliding_log"},
	{name: "ban", limit: "rate: 100000/day, ban: 1h"},
	{name: "headroom", limit: "rate: 100000/day", use: "headroom: 20%"},
	{name: "dry run", limit: "rate: 100000/day, dry_run: true"},
	{name: "empty queue", limit: "rate: 100000/day, queue: 1s"},
	{name: "in flight", limit: "in_flight: 100, all_servers: true"},
	{name: "failures only", limit: "rate: 100000/day, failures_only: true"},
	{name: "settled cost", limit: "rate: 10000000/month", use: "estimate: true", handle: func(ctx context.Context) {
		check(ratelimit.Settle(ctx, 2))
	}},
	{name: "100 calls of Spend", limit: "rate: 10000000/month", use: "cost: 20, estimate: true", handle: func(ctx context.Context) {
		for range 100 {
			must(ratelimit.Spend(ctx, 1))
		}
	}},
	{name: "customers' own quotas", limit: "rate: 1/month", customer: func(context.Context, string) (policy.Customer, error) {
		return subscriber, nil
	}},
}

var subscriber = policy.Customer{Quotas: map[string]int64{"api": 1e7}, Anchor: time.Date(2026, 1, 15, 9, 0, 0, 0, time.UTC)}

const matrixCallers = 64

func matrixTable() {
	inScope(func(s *scope) {
		redis := redistest.Start(s).Client()
		sqlite := must(sql.Open("sqlite", filepath.Join(s.TempDir(), "limits.db")+"?_pragma=journal_mode(wal)"))
		postgres := must(sql.Open("pgx", pgtest.URL("postgres", pgtest.Start(s).Addr)))
		defer sqlite.Close()
		defer postgres.Close()
		for i, f := range features {
			for _, n := range []int{2000, 20_000} {
				r := row{fmt.Sprintf("%s, %s keys", f.name, count(n)), matrixCallers, 2}
				if !r.wanted() {
					continue
				}
				keys, space := texts(n, func(i int) string { return fmt.Sprint("customer-", i) }), fmt.Sprintf("limits_%d_%d", i, n)
				opts := []sqlstore.Option{sqlstore.WithTable(space), sqlstore.WithoutHotKeys(), sqlstore.WithTimeout(time.Minute)}
				r.race(
					f.contender("memory", nil, keys),
					f.contender("Redis", redisstore.New(redis, redisstore.WithPrefix(space), redisstore.WithoutHotKeys(), redisstore.WithTimeout(time.Minute)), keys),
					f.contender("SQLite with WAL", must(sqlstore.SQLite(ctx, sqlite, opts...)), keys),
					f.contender("PostgreSQL", must(sqlstore.Postgres(ctx, postgres, opts...)), keys),
				)
			}
		}
	})
}

// contender serves the feature from store, in which each key has been seen once. Any refusal or outage ends the run.
func (f feature) contender(name string, store ratelimit.Store, keys []string) contender {
	return contender{name, false, func() func(int) func() {
		file := fmt.Appendf(nil, "version: 1\nlimits: {api: {%s}}\ndefault: {limit: api, %s}\n", f.limit, f.use)
		h := must(policy.Load("policy.yaml", policy.Config{
			FS: fstest.MapFS{"policy.yaml": {Data: file}}, Caller: ratelimit.KeyByHeader("Caller"), Customer: f.customer,
			Store: store, Logger: slog.New(slog.NewTextHandler(fatalWriter{}, nil)),
		})).Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if f.handle != nil {
				f.handle(r.Context())
			}
		}))
		calls := make([]func(), matrixCallers)
		for i := range calls {
			call := caller(h, inHeader("Caller"))
			calls[i] = cycle(keys[i*len(keys)/len(calls):(i+1)*len(keys)/len(calls)], 0, func(key string) {
				if !call(key) {
					log.Panicf("%s has refused a request with %s", name, f.name)
				}
			})
		}
		round(calls, len(keys)/len(calls)+1)
		return func(worker int) func() { return calls[worker] }
	}}
}
