package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"

	"github.com/ratelimit/ratelimit"
)

func init() {
	register(21, "Middleware, other inputs", inputsTable)
	register(22, "Rules", rulesTable)
	register(23, "Settling and waiting", waitingTable)
}

func enforcing(rules func(quota int64) []ratelimit.Rule) server {
	return server{"ours", false, func(quota int64) wrapper {
		chosen := rules(quota)
		return ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return chosen })
	}}
}

// mixedRules returns n rules that go through the algorithms which keep no queue or log.
func mixedRules(n int, opts ...ratelimit.Option) func(int64) []ratelimit.Rule {
	return func(quota int64) (rules []ratelimit.Rule) {
		for i := range n {
			construct := []constructor{ratelimit.NewTokenBucket, ratelimit.NewFixedWindow, ratelimit.NewSlidingCounter}[i%3]
			rules = append(rules, ratelimit.Rule{Limiter: must(construct(quota, day+time.Duration(i)*time.Hour, opts...))})
		}
		return rules
	}
}

func oneRule(rule ratelimit.Rule, opts ...ratelimit.Option) server {
	return enforcing(func(quota int64) []ratelimit.Rule {
		rule.Limiter = must(ratelimit.NewTokenBucket(quota, day, opts...))
		return []ratelimit.Rule{rule}
	})
}

func inHeader(name string) func(*http.Request) func(string) {
	return func(r *http.Request) func(string) {
		line := make([]string, 1)
		r.RemoteAddr, r.Header[name] = "10.0.0.1:443", line
		return func(key string) { line[0] = key }
	}
}

// byHeader returns the two fastest peers that can key by a header. They take its text on trust.
func byHeader(name string) []server {
	return []server{
		{"sethvargo", true, func(quota int64) wrapper {
			return must(httplimit.NewMiddleware(newSethvargo(quota), httplimit.IPKeyFunc(name))).Handle
		}},
		{"httprate", true, func(quota int64) wrapper {
			return httprate.LimitBy(int(quota), day, func(r *http.Request) (string, error) { return r.Header.Get(name), nil })
		}},
	}
}

func inputsTable() {
	const n = 10_000
	plain, refused := uniform(texts(n, socket4), false), uniform(texts(n, socket4), true)
	race := func(name string, l load, shape func(*http.Request) func(string), ours server) {
		row{name: name}.race(l.serve(nothing, shape, withPeers(ours)...)...)
	}
	race("Middleware", plain, fromSocket, server{"ours", false, func(quota int64) wrapper {
		return ratelimit.Middleware(must(ratelimit.NewTokenBucket(quota, day)))
	}})
	race("Enforce", plain, fromSocket, enforcing(mixedRules(1)))
	race("IPv6", uniform(texts(n, func(i int) string { return "[" + ipv6(i) + "]:51234" }), false), fromSocket, perIP())
	race("429s as JSON", refused, func(r *http.Request) func(string) {
		r.Header.Set("Accept", "application/json, text/plain, */*")
		return fromSocket(r)
	}, perIP())
	race("list headers", plain, fromSocket, perIP(ratelimit.WithHeaders(ratelimit.ListHeaders)))
	race("legacy headers", plain, fromSocket, perIP(ratelimit.WithHeaders(ratelimit.LegacyHeaders)))
	race("IETF headers", plain, fromSocket, perIP(ratelimit.WithHeaders(ratelimit.IETFHeaders)))
	race("no headers", plain, fromSocket, perIP(ratelimit.WithHeaders(ratelimit.NoHeaders)))
	race("WithDecision", plain, fromSocket, perIP(ratelimit.WithDecision()))

	raceHeader := func(name, header string, key func(int) string, opt ratelimit.MiddlewareOption) {
		row{name: name}.race(uniform(texts(n, key), false).serve(nothing, inHeader(header), append([]server{perIP(opt)}, byHeader(header)...)...)...)
	}
	for _, size := range []int{200, 2000} {
		raceHeader(fmt.Sprintf("%d-byte API keys", size), "X-Api-Key", func(i int) string { return fmt.Sprintf("%0*d", size, i) },
			ratelimit.WithKey(ratelimit.KeyByHeader("X-API-Key")))
	}
	trusting := func(header string) ratelimit.MiddlewareOption {
		return ratelimit.WithClientIP(ratelimit.ClientIP{Header: header, TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}})
	}
	for _, hops := range []int{1, 3, 30} {
		raceHeader(fmt.Sprintf("behind %d proxies", hops), "X-Forwarded-For",
			func(i int) string { return ipv4(i) + strings.Repeat(", 10.1.2.3", hops-1) }, trusting(""))
	}
	raceHeader("Forwarded, IPv6", "Forwarded", func(i int) string { return `for="[` + ipv6(i) + `]:4711";proto=https` }, trusting("Forwarded"))
}

func rulesTable() {
	l := uniform(texts(10_000, socket4), false)
	race := func(name string, handler http.Handler, ours server) {
		row{name: name}.race(l.serve(handler, fromSocket, ours, peerServers[0], peerServers[1])...)
	}
	race("3 rules, against 1", nothing, enforcing(mixedRules(3)))
	race("10 rules, against 1", nothing, enforcing(mixedRules(10)))
	for _, n := range []int{10, 100} {
		stacked := func(s server) server {
			return server{s.name, true, func(quota int64) wrapper {
				return func(h http.Handler) http.Handler {
					for range n {
						h = s.new(quota)(h)
					}
					return h
				}
			}}
		}
		few := uniform(texts(1000, socket4), false)
		row{name: fmt.Sprintf("%d rules, against %d", n, n)}.race(few.serve(nothing, fromSocket, enforcing(mixedRules(n)), stacked(peerServers[0]), stacked(peerServers[1]))...)
	}
	race("ban", nothing, oneRule(ratelimit.Rule{}, ratelimit.WithBan(time.Hour)))
	race("headroom", nothing, oneRule(ratelimit.Rule{Headroom: 20}))
	race("dry run", nothing, oneRule(ratelimit.Rule{DryRun: true}))
	race("key for each route and address", nothing, oneRule(ratelimit.Rule{Key: ratelimit.JoinKeys(ratelimit.KeyByRoute("GET /api/items", "POST /login"), nil)}))
	refunding := oneRule(ratelimit.Rule{Refund: func(status int) bool { return status < 400 }})
	row{name: "refund by status"}.race(l.serve(nothing, fromSocket, refunding, refundFloor, peerServers[0], peerServers[1])...)
	race("settled cost", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { check(ratelimit.Settle(r.Context(), 2)) }), oneRule(ratelimit.Rule{Estimate: true}))
	for name, construct := range map[string]func(int64) (ratelimit.Limiter, error){
		"calendar month": func(quota int64) (ratelimit.Limiter, error) {
			return ratelimit.NewCalendarWindow(quota, ratelimit.Month, time.UTC)
		},
		"in flight": func(quota int64) (ratelimit.Limiter, error) { return ratelimit.NewInFlight(quota) },
		"empty queue": func(quota int64) (ratelimit.Limiter, error) {
			return ratelimit.NewQueue(must(ratelimit.NewTokenBucket(quota, day)), time.Second, 100)
		},
	} {
		race(name, nothing, enforcing(func(quota int64) []ratelimit.Rule { return []ratelimit.Rule{{Limiter: must(construct(quota))}} }))
	}
}

func waitingTable() {
	keys := texts(10_000, ipv4)
	var settlers []contender
	for _, a := range algorithms {
		settlers = append(settlers, contender{a.name, false, func() func(int) func() {
			l := must(a.new(100_000, day))
			return func(worker int) func() {
				return cycle(keys, worker, func(key string) { check(must(ratelimit.Reserve(ctx, l, key, 4)).Settle(ctx, 1)) })
			}
		}})
	}
	row{name: "Reserve and Settle"}.race(settlers...)

	if !(row{name: "queue"}).wanted() {
		return
	}
	header, cells := []string{"ns for each waiter"}, []string{"join a queue, wait and go"}
	for _, waiters := range []int{10, 10_000, 100_000} {
		var samples []float64
		for range max(100_000/waiters, *rounds) {
			samples = append(samples, drainQueue(waiters))
		}
		fmt.Fprintf(raw, "BenchmarkQueue/waiters=%d %d %.2f ns/op\n", waiters, len(samples), median(samples))
		header, cells = append(header, count(waiters)+" waiters"), append(cells, fmt.Sprintf("%.0f", median(samples)))
	}
	printRow(header, cells)
}

// drainQueue lines waiters up behind one unit in flight, and lets them through one by one.
func drainQueue(waiters int) (nanosEach float64) {
	q := must(ratelimit.NewQueue(must(ratelimit.NewInFlight(1)), time.Hour, waiters))
	gate, start := must(ratelimit.Reserve(ctx, q, "key", 1)), time.Now()
	var arrived, done sync.WaitGroup
	arrived.Add(waiters)
	for range waiters {
		done.Go(func() {
			arrived.Done()
			check(must(ratelimit.Reserve(ctx, q, "key", 1)).Settle(ctx, 0))
		})
	}
	arrived.Wait()
	check(gate.Settle(ctx, 0))
	done.Wait()
	return float64(time.Since(start)) / float64(waiters)
}
