//go:build unix

// Command replaybench measures the command ratelimit: its speed beside GoAccess, and its memory on long logs.
// Run it from the module's directory.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/ratelimit/ratelimit/internal/samplelog"
)

var (
	sections = flag.String("run", "", "run only the sections that match this `regexp`: speed, memory or suggest")
	lines    = flag.Int("lines", 500_000, "the length of the log whose speed is measured")
	rounds   = flag.Int("rounds", 3, "rounds for each contender")
	longest  = flag.Int("longest", 10_000_000, "the length of the longest log whose memory is measured")
)

// visits gives about 35 requests a second.
const visits = 5000

func main() {
	flag.Parse()
	dir := must(os.MkdirTemp("", "replaybench-"))
	defer os.RemoveAll(dir)
	program, policy := filepath.Join(dir, "ratelimit"), filepath.Join(dir, "policy.yaml")
	run(nil, "go", "build", "-C", "..", "-o", program, "./cmd/ratelimit")
	check(os.WriteFile(policy, []byte(samplelog.Policy), 0o600))
	replay := []string{program, "replay", "-policy", policy, "-html", filepath.Join(dir, "ours.html")}

	fmt.Printf("%s, %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	wanted := regexp.MustCompile(*sections)
	if wanted.MatchString("speed") {
		compareSpeed(dir, replay)
	}
	if wanted.MatchString("memory") {
		measureMemory("replay", append(replay, "-duration", "10"))
	}
	if wanted.MatchString("suggest") {
		measureMemory("suggest", []string{program, "suggest", "-duration", "10"})
	}
}

// compareSpeed lets the contenders take turns, so that a noisy machine slows them alike.
func compareSpeed(dir string, replay []string) {
	combined, caddy := writeLog(dir, false), writeLog(dir, true)
	contenders := []struct {
		name string
		args []string
		runs []usage
	}{
		{name: "GoAccess, combined", args: []string{
			"goaccess", combined, "--no-global-config", "--no-progress", "--log-format=COMBINED", "-o", filepath.Join(dir, "theirs.html"),
		}},
		{name: "replay, combined", args: slices.Concat(replay, []string{"-duration", "10", combined})},
		{name: "replay, Caddy's JSON", args: slices.Concat(replay, []string{caddy})},
	}
	for range *rounds {
		for i := range contenders {
			contenders[i].runs = append(contenders[i].runs, run(nil, contenders[i].args...))
		}
	}
	fmt.Printf("\n| %d lines | Time | CPU time | Lines a second | Peak memory |\n|---|---|---|---|---|\n", *lines)
	for _, c := range contenders {
		slices.SortFunc(c.runs, func(a, b usage) int { return int(a.wall - b.wall) })
		u := c.runs[len(c.runs)/2]
		fmt.Printf("| %s | %.2f s | %.2f s | %.0f | %d MiB |\n", c.name, u.wall.Seconds(), u.cpu.Seconds(), float64(*lines)/u.wall.Seconds(), u.peak>>20)
	}
}

func writeLog(dir string, asCaddy bool) string {
	f := must(os.CreateTemp(dir, "*.log"))
	check(samplelog.Write(f, samplelog.Options{Lines: *lines, Visits: visits, Caddy: asCaddy}))
	check(f.Close())
	return f.Name()
}

// measureMemory pipes logs of several lengths from the generator.
func measureMemory(name string, args []string) {
	fmt.Printf("\n| Lines | Peak memory of %s | CPU time |\n|---|---|---|\n", name)
	for _, lines := range []int{*longest / 10, *longest * 3 / 10, *longest} {
		in, out := io.Pipe()
		go func() { out.CloseWithError(samplelog.Write(out, samplelog.Options{Lines: lines, Visits: visits})) }()
		u := run(in, args...)
		fmt.Printf("| %d | %d MiB | %.1f s |\n", lines, u.peak>>20, u.cpu.Seconds())
	}
}

// usage is what one run of a program took.
type usage struct {
	wall, cpu time.Duration
	peak      int64 // resident bytes
}

func run(input io.Reader, args ...string) usage {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = input
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		log.Panicf("%s: %v\n%s", args[0], err, out)
	}
	state := cmd.ProcessState
	u := usage{wall: time.Since(start), cpu: state.UserTime() + state.SystemTime()}
	u.peak = int64(state.SysUsage().(*syscall.Rusage).Maxrss) //nolint:unconvert // It has 32 bits on some systems.
	if runtime.GOOS != "darwin" {
		u.peak <<= 10
	}
	return u
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
