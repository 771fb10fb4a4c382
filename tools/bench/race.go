package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"
)

// contender is one way to do a row's job.
type contender struct {
	name string
	peer bool
	// start sets the contender up, and returns what makes the call of each worker.
	start func() func(worker int) func()
}

// row is one job. Its workers share cores cores.
type row struct {
	name           string
	workers, cores int
}

type result struct {
	contender
	nanos, allocs float64
}

var currentSection, lastHeader string

func (r row) wanted() bool { return regexp.MustCompile(*onlyRows).MatchString(r.name) }

// race times the contenders and prints the row: nanoseconds of wall time for each call, with the
// allocations, and for ours how many times as fast as the fastest peer they are.
func (r row) race(contenders ...contender) {
	if !r.wanted() {
		return
	}
	if *oursOnly || *profilePath != "" {
		contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return c.peer })
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(r.cores, 1)))
	calls, counts := make([][]func(), len(contenders)), make([]int, len(contenders))
	for i, c := range contenders {
		newCall := c.start()
		for worker := range max(r.workers, 1) {
			calls[i] = append(calls[i], newCall(worker))
		}
	}
	runtime.GC()
	for i := range contenders {
		counts[i] = calibrate(calls[i])
	}
	nanos, allocs := make([][]float64, len(contenders)), make([][]float64, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			var ns, made float64
			pprof.Do(context.Background(), pprof.Labels("contender", c.name), func(context.Context) {
				ns, made = round(calls[i], counts[i])
			})
			nanos[i], allocs[i] = append(nanos[i], ns), append(allocs[i], made)
			name := strings.ReplaceAll(fmt.Sprintf("%s/row=%s/impl=%s", currentSection, r.name, c.name), " ", "_")
			fmt.Fprintf(raw, "Benchmark%s %d %.2f ns/op %.2f allocs/op\n", name, counts[i]*len(calls[i]), ns, made)
		}
	}
	results := make([]result, len(contenders))
	for i, c := range contenders {
		results[i] = result{c, median(nanos[i]), median(allocs[i])}
	}
	r.print(results)
}

// calibrate warms the calls up, and returns how many of each fill a round.
func calibrate(calls []func()) int {
	for n := 1; ; n *= 4 {
		first, _ := round(calls, n)
		second, _ := round(calls, n) // one hiccup must not end the search
		if each := min(first, second) * float64(len(calls)); each*float64(n) > float64(*roundTime)/8 {
			return max(int(float64(*roundTime)/each), 1)
		}
	}
}

func round(calls []func(), n int) (nanos, allocs float64) {
	var before, after runtime.MemStats
	var wg sync.WaitGroup
	runtime.ReadMemStats(&before)
	start := time.Now()
	for _, call := range calls {
		wg.Go(func() {
			for range n {
				call()
			}
		})
	}
	wg.Wait()
	debug.SetGCPercent(debug.SetGCPercent(-1)) // ends any collection here, not in the next contender's round
	elapsed, total := time.Since(start), float64(n*len(calls))
	runtime.ReadMemStats(&after)
	return float64(elapsed) / total, float64(after.Mallocs-before.Mallocs) / total
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func (r row) print(results []result) {
	fastest := 0.0
	for _, res := range results {
		if res.peer && (fastest == 0 || res.nanos < fastest) {
			fastest = res.nanos
		}
	}
	header, cells := []string{"ns a call (allocations)"}, []string{r.name}
	for _, res := range results {
		cell := fmt.Sprintf("%.0f", res.nanos)
		if res.allocs >= 0.5 {
			cell += fmt.Sprintf(" (%.0f)", res.allocs)
		}
		if !res.peer && fastest > 0 {
			cell += fmt.Sprintf(" **%.2fx**", fastest/res.nanos)
		}
		header, cells = append(header, res.name), append(cells, cell)
	}
	printRow(header, cells)
}

// printRow prints cells in a Markdown table, and starts a new table if the header has changed.
func printRow(header, cells []string) {
	if line := "| " + strings.Join(header, " | ") + " |"; line != lastHeader {
		if lastHeader != "" {
			fmt.Println()
		}
		fmt.Printf("%s\n|%s\n", line, strings.Repeat("---|", len(header)))
		lastHeader = line
	}
	fmt.Printf("| %s |\n", strings.Join(cells, " | "))
}

func profile(path string) (stop func()) {
	f := must(os.Create(path))
	check(pprof.StartCPUProfile(f))
	return func() {
		pprof.StopCPUProfile()
		check(f.Close())
	}
}
