package main

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

func init() { register(40, "Redis", redisTables) }

// scope lets a section use the tests' servers.
type scope struct{ cleanups []func() }

func (*scope) Helper()                           {}
func (s *scope) Cleanup(f func())                { s.cleanups = append(s.cleanups, f) }
func (*scope) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (*scope) Skipf(format string, args ...any)  { panic(skip(fmt.Sprintf(format, args...))) }

func (s *scope) TempDir() string {
	dir := must(os.MkdirTemp("", "bench"))
	s.Cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

type skip string

func inScope(run func(*scope)) {
	s := new(scope)
	defer func() {
		for i := len(s.cleanups) - 1; i >= 0; i-- {
			s.cleanups[i]()
		}
		switch cause := recover().(type) {
		case nil:
		case skip:
			fmt.Println("Left out:", cause)
		default:
			panic(cause)
		}
	}()
	run(s)
}

// sharedStore has every charge recorded in Redis before it is admitted.
func sharedStore(client redis.UniversalClient) []ratelimit.Option {
	return onRedis(client, redisstore.WithoutHotKeys())
}

// onRedis keeps the default outage mode, as that costs time. A fallback would spoil the figures, so
// the timeout is long, and an outage ends the run.
func onRedis(client redis.UniversalClient, opts ...redisstore.Option) []ratelimit.Option {
	store := redisstore.New(client, append(opts, redisstore.WithTimeout(10*time.Second))...)
	return []ratelimit.Option{ratelimit.WithName("api"), ratelimit.WithStore(store), ratelimit.WithLogger(slog.New(slog.NewTextHandler(fatalWriter{}, nil)))}
}

type fatalWriter struct{}

func (fatalWriter) Write(line []byte) (int, error) { panic(string(line)) }

func redisDeciders(client redis.UniversalClient, ours []ratelimit.Option) []decider {
	return append(ourDeciders(ours...),
		decider{"redis_rate", true, func(quota int64) func(string) bool {
			l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: int(quota), Burst: int(quota), Period: day}
			return func(key string) bool { return must(l.Allow(ctx, key, limit)).Allowed > 0 }
		}},
		decider{"ulule", true, func(quota int64) func(string) bool {
			return ululeVerdict(newUlule(must(ululeredis.NewStore(client)), quota))
		}},
		decider{"throttled", true, func(quota int64) func(string) bool {
			l := newThrottled(must(throttledredis.NewCtx(client, "throttled:")), quota)
			l.SetMaxCASAttemptsLimit(10) // its default; on a hot key it then gives up
			return throttledVerdict(l)
		}})
}

func redisTables() {
	inScope(func(s *scope) {
		server := redistest.Start(s)
		for _, n := range []int{1, 20_000} {
			for _, callers := range []int{1, 8, 64, 512} {
				// A connection for each caller is the peers' best case.
				client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: callers + 2, ReadTimeout: time.Minute})
				check(server.Admin.FlushAll(ctx).Err())
				row{fmt.Sprintf("%s keys, %d callers", count(n), callers), callers, 2}.race(sharedContenders(client, n)...)
				check(client.Close())
			}
		}
		hotKeys(server)
		row{"sliding log in steady use, 64 callers", 64, 2}.race(steadyLog(server, 100), steadyLog(server, 10_000), steadyLog(server, 100_000))
		if (row{name: "server cost"}).wanted() {
			serverCosts(server)
		}
		sharedFeatures(s, server)
	})
}

// sharedFeatures times the other ways in, with 64 callers on 1,000 keys.
func sharedFeatures(s *scope, node *redistest.Server) {
	keys := texts(1000, socket4)
	race := func(name string, newCall func() func(key string)) {
		row{name, 64, 2}.race(contender{"ours", false, func() func(int) func() {
			check(node.Admin.FlushAll(ctx).Err())
			return func(worker int) func() { return cycle(keys, worker, newCall()) }
		}})
	}
	opts := sharedStore(node.Client())
	for _, n := range []int{1, 3, 10, 100} {
		rules := mixedRules(n, opts...)(1e6)
		h := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules })(nothing)
		race(fmt.Sprintf("middleware, %d rules", n), func() func(string) {
			call := caller(h, fromSocket)
			return func(key string) { call(key) }
		})
	}
	taking := func(l ratelimit.Limiter, suffix string) func() func(string) {
		return func() func(string) { return func(key string) { must(l.Take(ctx, key+suffix, 1)) } }
	}
	plain := must(ratelimit.NewTokenBucket(1e6, day, opts...))
	race("200-byte keys", taking(plain, strings.Repeat("k", 180)))
	race("refused", taking(must(ratelimit.NewTokenBucket(1, day, opts...)), ""))
	race("with a ban", taking(must(ratelimit.NewTokenBucket(1e6, day, append(opts, ratelimit.WithBan(time.Hour))...)), ""))
	race("calendar month", taking(must(ratelimit.NewCalendarWindow(1e6, ratelimit.Month, time.UTC, opts...)), ""))
	race("Reserve and Settle", func() func(string) {
		return func(key string) { check(must(ratelimit.Reserve(ctx, plain, key, 4)).Settle(ctx, 1)) }
	})
	if r := (row{"cluster of 3, 20k keys, 64 callers", 64, 2}); r.wanted() {
		_, cluster := redistest.StartCluster(s)
		r.race(sharedContenders(cluster, 20_000)...)
	}
}

func sharedContenders(client redis.UniversalClient, keyCount int) (all []contender) {
	keys := texts(keyCount, ipv4)
	for _, d := range redisDeciders(client, sharedStore(client)) {
		all = append(all, contender{d.name, d.peer, func() func(int) func() {
			admit := d.new(int64(1e9 / keyCount))
			return func(worker int) func() { return cycle(keys, worker, func(key string) { admit(key) }) }
		}})
	}
	return all
}

// hotKeys races the default store on a few busy keys, with room for every call and with none.
func hotKeys(server *redistest.Server) {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 66, ReadTimeout: time.Minute})
	defer client.Close()
	keys := texts(4, ipv4)
	for _, load := range []struct {
		name  string
		quota int64
	}{{"admitted", 1e10}, {"refused", 10}} {
		var all []contender
		for _, d := range redisDeciders(client, onRedis(client)) {
			all = append(all, contender{d.name, d.peer, func() func(int) func() {
				check(server.Admin.FlushAll(ctx).Err())
				admit := d.new(load.quota)
				return func(worker int) func() { return cycle(keys, worker, func(key string) { admit(key) }) }
			}})
		}
		row{"4 hot keys, 64 callers, " + load.name, 64, 2}.race(all...)
	}
	time.Sleep(200 * time.Millisecond) // The last prepaid units go back before the client is closed.
}

// stepClock moves on by a second with each reading.
type stepClock struct {
	ratelimit.Clock
	seconds atomic.Int64
}

func (c *stepClock) Now() time.Time { return time.Unix(1e9+c.seconds.Add(1), 0) }

// steadyLog keeps a log at entries: with each call one enters and one leaves.
func steadyLog(server *redistest.Server, entries int) contender {
	return contender{count(entries) + " entries", false, func() func(int) func() {
		opts := append(sharedStore(server.Client()), ratelimit.WithClock(new(stepClock)))
		admit := verdict(must(ratelimit.NewSlidingLog(1e9, time.Duration(entries)*time.Second, opts...)))
		call := func() { admit("key") }
		round([]func(){call, call, call, call, call, call, call, call}, entries/8)
		return func(int) func() { return call }
	}}
}

func serverCosts(server *redistest.Server) {
	const keyCount = 20_000
	stat := func(section, name string) float64 {
		_, rest, _ := strings.Cut(must(server.Admin.Info(ctx, section).Result()), "\n"+name+":")
		return must(strconv.ParseFloat(strings.Fields(rest)[0], 64))
	}
	cpu := func() float64 { return stat("cpu", "used_cpu_sys") + stat("cpu", "used_cpu_user") }
	keys := texts(keyCount, ipv4)
	header, lone, busy, size := []string{"server cost"}, []string{"µs of CPU a decision, 1 caller"}, []string{"µs of CPU a decision, 64 callers"}, []string{"bytes a key"}
	client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 66})
	defer client.Close()
	for _, d := range redisDeciders(client, sharedStore(client)) {
		admit := d.new(1000)
		micros := func(callers int) string {
			calls := make([]func(), callers)
			for worker := range calls {
				calls[worker] = cycle(keys, worker, func(key string) { admit(key) })
			}
			before := cpu()
			round(calls, keyCount/callers)
			return fmt.Sprintf("%.1f", (cpu()-before)*1e6/float64(keyCount/callers*callers))
		}
		busyCost := micros(64)
		check(server.Admin.FlushAll(ctx).Err())
		empty := stat("memory", "used_memory")
		header, lone, busy = append(header, d.name), append(lone, micros(1)), append(busy, busyCost)
		size = append(size, fmt.Sprintf("%.0f", (stat("memory", "used_memory")-empty)/keyCount))
	}
	for _, cells := range [][]string{lone, busy, size} {
		printRow(header, cells)
	}
}
