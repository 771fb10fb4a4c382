package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

func init() {
	register(10, "Take", takeTable)
	register(11, "Take, other inputs", takeWideTable)
}

// load is a row's traffic: keys that have each been seen once, or spent if they are to be refused.
type load struct {
	keys, calls []string
	refused     bool
}

func uniform(keys []string, refused bool) load { return load{keys, reshuffled(keys), refused} }

func (l load) quota() int64 {
	if l.refused {
		return 2
	}
	return max(1e9/int64(len(l.keys)), 1000)
}

// prime makes every key live, and checks that admit then does what the row says.
func (l load) prime(name string, admit func(key string) bool) {
	for _, key := range l.keys {
		if admit(key); l.refused {
			admit(key)
		}
	}
	if admit(l.calls[0]) == l.refused {
		log.Panicf("%s does not decide as the row says", name)
	}
}

func (l load) contenders(deciders []decider) (all []contender) {
	for _, d := range deciders {
		all = append(all, contender{d.name, d.peer, func() func(int) func() {
			admit := d.new(l.quota())
			l.prime(d.name, admit)
			return func(worker int) func() { return cycle(l.calls, worker, func(key string) { admit(key) }) }
		}})
	}
	return all
}

// eachLoad runs the rows that every way in is timed on.
func eachLoad(key func(int) string, run func(row, load)) {
	for _, n := range []int{1, 10_000, 1_000_000} {
		for _, verdict := range []string{"admitted", "refused"} {
			for cores := 1; cores <= 2; cores++ {
				if r := (row{fmt.Sprintf("%s keys, %s, %d core", count(n), verdict, cores), cores, cores}); r.wanted() {
					run(r, uniform(texts(n, key), verdict == "refused"))
				}
			}
		}
	}
}

// eachRecoveringLoad runs the rows whose limits last a millisecond. A key has then recovered before its
// next call, as most real clients have.
func eachRecoveringLoad(key func(int) string, run func(row, load)) {
	window = time.Millisecond
	defer func() { window = day }()
	for _, n := range []int{20_000, 200_000, 1_000_000} {
		if r := (row{name: count(n) + " keys that recover"}); r.wanted() {
			run(r, uniform(texts(n, key), false))
		}
	}
}

func takeTable() {
	deciders := allDeciders()
	// A million logs of several entries do not fit in the default 128 MiB.
	deciders[slices.IndexFunc(deciders, func(d decider) bool { return d.name == "log" })].new = func(quota int64) func(string) bool {
		store := ratelimit.WithStore(must(ratelimit.NewMemoryStore(1 << 30)))
		return verdict(must(ratelimit.NewSlidingLog(quota, day, store, ratelimit.WithName("log"))))
	}
	eachLoad(ipv4, func(r row, l load) { r.race(l.contenders(append(slices.Clip(deciders), l.floor()))...) })
}

func takeWideTable() {
	for _, n := range []int{10_000, 100_000} {
		keys := texts(n, func(i int) string { return strings.Repeat("k", 190) + fmt.Sprintf("%010d", i) })
		row{name: count(n) + " keys of 200 bytes"}.race(uniform(keys, false).contenders(allDeciders())...)
	}
	for _, n := range []int{100_000, 1_000_000} {
		if r := (row{name: count(n) + " keys, Zipf"}); r.wanted() {
			keys, zipf := texts(n, ipv4), rand.NewZipf(rand.New(rand.NewPCG(3, 4)), 1.1, 1, uint64(n-1))
			calls := texts(1_000_000, func(int) string { return keys[zipf.Uint64()] })
			r.race(load{keys: keys, calls: calls}.contenders(allDeciders())...)
		}
	}
	eachRecoveringLoad(ipv4, func(r row, l load) { r.race(l.contenders(allDeciders())...) })
	row{name: "ever-new keys"}.race(newKeys(func(decider) int { return 0 })...)
	// The peers have no bound, so theirs stay as they are in the row above.
	row{name: "ever-new keys, our table full"}.race(newKeys(func(d decider) int {
		if d.peer {
			return 0
		}
		return 5_000_000
	})...)
	for _, n := range []int{100_000, 1_000_000} {
		row{name: "one key, refused at a quota of " + count(n)}.race(spentQuota(n)...)
	}
	for _, n := range []int{1000, 10_000} {
		row{name: count(n) + " limiters of 10 keys"}.race(manyLimiters(n)...)
	}
	for _, n := range []int{10_000, 100_000} {
		row{name: count(n) + " keys, 500 calls a second"}.race(uniform(texts(n, ipv4), false).contenders([]decider{lightTraffic})...)
	}
}

// lightTraffic shows the cost of the sweeps, which go by time and so fall on few calls.
var lightTraffic = decider{"fixed", false, func(quota int64) func(string) bool {
	clock := &pacedClock{now: time.Unix(0, 0), gap: time.Second / 500}
	return verdict(must(ratelimit.NewFixedWindow(quota, 365*day, ratelimit.WithClock(clock))))
}}

func newKeys(flood func(decider) int) (all []contender) {
	for _, d := range allDeciders() {
		all = append(all, contender{d.name, d.peer, func() func(int) func() {
			admit, next := d.new(1000), int64(1e9)
			call := func() {
				next++
				admit(strconv.FormatInt(next, 36))
			}
			for range flood(d) {
				call()
			}
			return func(int) func() { return call }
		}})
	}
	return all
}

func spentQuota(quota int) (all []contender) {
	for _, d := range allDeciders() {
		all = append(all, contender{d.name, d.peer, func() func(int) func() {
			admit := d.new(int64(quota))
			for range quota {
				admit("key")
			}
			return func(int) func() { return func() { admit("key") } }
		}})
	}
	return all
}

func manyLimiters(n int) (all []contender) {
	keys := texts(10, ipv4)
	for _, d := range slices.DeleteFunc(allDeciders(), func(d decider) bool { return d.name == "sethvargo" && n > 1000 }) {
		all = append(all, contender{d.name, d.peer, func() func(int) func() {
			limiters := make([]func(string) bool, n)
			for i := range limiters {
				limiters[i] = d.new(100_000)
				load{keys: keys, calls: keys}.prime(d.name, limiters[i])
			}
			random := rand.NewPCG(5, 6)
			return func(int) func() {
				return func() {
					draw := random.Uint64()
					limiters[draw%uint64(n)](keys[draw>>32%10])
				}
			}
		}})
	}
	return all
}
