// Package soak runs all features at once while things break, and checks every answer against the laws.
//
// Three server processes share Redis or PostgreSQL. The soak is a series of rounds. Each round loads unused
// keys, causes one fault, waits for the recovery, and then audits what the servers answered and what the
// store holds. The usual tests run one round for each fault. "make soak" goes on with random ones.
package soak

import (
	"flag"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var soakFor = flag.Duration("soak", 0, "how long to soak the shared stores; 0 runs one round for each fault")

func TestMain(m *testing.M) {
	if settings := os.Getenv(serverVariable); settings != "" {
		if err := runServer(settings); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

func TestSharedStores(t *testing.T) {
	if testing.Short() {
		t.Skip("it saturates the CPUs for several seconds")
	}
	// The stores run side by side, whatever -parallel says, and each is more load for the other.
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.Run("Redis", func(t *testing.T) { soak(t, startRedis(t)) })
	}()
	t.Run("PostgreSQL", func(t *testing.T) { soak(t, startPostgres(t)) })
	<-done
}

// How many KiB a server's heap may gain. Once each key has been used, only connections and the Redis scripts
// for rare batches still add to it.
const earlyHeapNoise, settledHeapNoise = 1024, 192

func soak(t *testing.T, store *sharedStore) {
	f := startFleet(t, store, must(os.Executable()))
	var heaps, goroutines []int64
	start := time.Now()
	for f.rounds < len(faults) || time.Since(start) < *soakFor {
		fault, strain := faults[rand.IntN(len(faults))], strain{rand.IntN(3) == 0, rand.IntN(3) == 0, rand.IntN(3) == 0}
		if f.rounds < len(faults) {
			fault = faults[f.rounds]
			strain = fault.firstStrain
		}
		for _, found := range f.runRound(fault, strain) {
			t.Errorf("round %d (%s, %+v): %s: %s", f.rounds, fault.name, strain, found.kind, found.detail)
		}
		vitals := f.servers[survivor].vitals()
		heaps, goroutines = append(heaps, vitals.HeapKiB), append(goroutines, vitals.Goroutines)
	}
	t.Logf("%d rounds in %.0f s: %v\nheap at rest, KiB: %d\ngoroutines at rest: %d",
		f.rounds, time.Since(start).Seconds(), f.seen, heaps, goroutines)
	heapNoise := int64(settledHeapNoise)
	if f.rounds < 3*names {
		heapNoise = earlyHeapNoise
	} else {
		heaps = heaps[names:] // Warming up takes a second pass over the keys, in which each gets a record of its reset.
	}
	assert.True(t, isFlat(heaps, heapNoise), "the heap grows")
	assert.True(t, isFlat(goroutines, 10), "goroutines pile up")
	for _, what := range mustBeSeen {
		assert.Positive(t, f.seen[what], "the load never led to: %s", what)
	}
}

// isFlat reports whether the last quarter of the samples comes down to within noise of the lowest in the
// second quarter. The first quarter is for warming up.
func isFlat(samples []int64, noise int64) bool {
	n := len(samples)
	return slices.Min(samples[n*3/4:]) <= slices.Min(samples[n/4:n/2])+noise
}

func TestGrowthIsNotFlat(t *testing.T) {
	assert.True(t, isFlat([]int64{5, 9, 9, 20, 30, 9, 30, 10}, 1))
	assert.False(t, isFlat([]int64{5, 6, 7, 8, 9, 10, 11, 12}, 1))
	assert.False(t, isFlat([]int64{5, 6, 7, 30, 9, 10, 11, 12}, 1), "an early peak hides no growth")
}
