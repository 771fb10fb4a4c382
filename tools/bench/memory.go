package main

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"
)

func init() { register(30, "Memory", memoryTables) }

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func memoryTables() {
	for _, n := range []int{100_000, 1_000_000, 3_000_000} {
		header, cells := []string{"heap, bytes a key"}, []string{count(n) + " live keys"}
		for _, d := range allDeciders() {
			before, admit := liveHeap(), d.new(100)
			for i := range n {
				admit(ipv4(i))
			}
			header, cells = append(header, d.name), append(cells, fmt.Sprintf("%.0f", (liveHeap()-before)/float64(n)))
			runtime.KeepAlive(admit)
		}
		printRow(header, cells)
	}
	for _, a := range algorithms {
		flood(a.name, a.new)
	}
}

// flood sends ten million new keys to a default store. It does so three times, since the host or the
// garbage collector can pause any one call.
func flood(name string, construct constructor) {
	const keys = 10_000_000
	var slowest []time.Duration
	var heap float64
	refused, slow, stillThrottled := 0, 0, true
	for range 3 {
		before, admit := liveHeap(), verdict(must(construct(100, day)))
		for admit("throttled") {
			continue
		}
		worst, base := time.Duration(0), time.Now()
		for i := range keys {
			key, start := strconv.Itoa(i), time.Since(base)
			if !admit(key) {
				refused++
			}
			took := time.Since(base) - start
			worst = max(worst, took)
			if took >= time.Millisecond {
				slow++
			}
		}
		heap = max(heap, liveHeap()-before)
		slowest, stillThrottled = append(slowest, worst), stillThrottled && !admit("throttled")
	}
	printRow(
		[]string{"10M new keys, 3 runs", "heap, MiB", "new keys refused", "throttled key still refused", "slowest call of each run", "calls over 1 ms"},
		[]string{name, fmt.Sprintf("%.1f", heap/(1<<20)), fmt.Sprint(refused), fmt.Sprint(stillThrottled), micros(slowest), fmt.Sprint(slow)})
}

func micros(times []time.Duration) (text string) {
	slices.Sort(times)
	for _, t := range times {
		text += fmt.Sprint(t.Microseconds(), ", ")
	}
	return text[:len(text)-2] + " µs"
}
