package main

import (
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func init() { register(41, "Refunds on a sliding log", settleTables) }

func settleTables() {
	settleRows("memory", func() []ratelimit.Option { return nil })
	inScope(func(s *scope) {
		server := redistest.Start(s)
		opts := sharedStore(server.Client())
		settleRows("Redis", func() []ratelimit.Option {
			check(server.Admin.FlushAll(ctx).Err())
			return opts
		})
	})
}

// settleRows times a lone caller on logs that have as many entries before a charge as after it.
func settleRows(storeName string, emptyStore func() []ratelimit.Option) {
	const estimate = 1_000_000 // Each refund is of one unit, so no entry runs out.
	for _, around := range []int{100, 10_000, 100_000} {
		r := row{fmt.Sprintf("%s, %s entries on each side", storeName, count(around)), 1, 2}
		if !r.wanted() {
			continue
		}
		l := must(ratelimit.NewSlidingLog(1e12, 365*day, append(emptyStore(), ratelimit.WithClock(new(stepClock)))...))
		fill := func(key string, entries int) []int64 {
			receipts := make([]int64, entries)
			var wg sync.WaitGroup
			for first := range 50 {
				wg.Go(func() {
					for i := first; i < entries; i += 50 {
						receipts[i] = must(l.Take(ctx, key, estimate)).Receipt
					}
				})
			}
			wg.Wait()
			return receipts
		}
		fill("plain", 2*around)
		all := fill("refunded", around-50)
		middle := fill("refunded", 100)
		all = append(append(all, middle...), fill("refunded", around-50)...)

		calling := func(name string, call func()) contender {
			return contender{name, false, func() func(int) func() { return func(int) func() { return call } }}
		}
		refunding := func(receipts []int64) func() {
			return func() { check(l.Adjust(ctx, "refunded", receipts[rand.IntN(len(receipts))], -1)) }
		}
		r.race(calling("Take", func() { must(l.Take(ctx, "plain", 1)) }), calling("refund in the middle", refunding(middle)))
		r.name += ", refunds everywhere"
		r.race(calling("refund anywhere", refunding(all)), calling("look", func() { must(l.Take(ctx, "refunded", 0)) }))
	}
}
