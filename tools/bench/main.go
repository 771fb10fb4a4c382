// Command bench times ratelimit beside its peers, and prints the tables of docs/performance.md.
//
// The contenders of a row take turns in short rounds, so that a noisy machine slows them alike.
// A figure is the median of its rounds.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"
)

var (
	onlySections = flag.String("run", "", "run only the sections that match this `regexp`")
	onlyRows     = flag.String("rows", "", "run only the rows that match this `regexp`")
	rounds       = flag.Int("rounds", 5, "rounds for each contender")
	roundTime    = flag.Duration("time", 40*time.Millisecond, "length of a round")
	rawPath      = flag.String("raw", "", "also write every round to this `file`, for benchstat")
	oursOnly     = flag.Bool("ours", false, "leave out the peers")
	profilePath  = flag.String("cpuprofile", "", "profile our own contenders, leaving out the peers, to this `file`")
)

// section is one table. Its file registers it.
type section struct {
	order int
	name  string
	run   func()
}

var (
	sections []section
	raw      = io.Discard
)

func register(order int, name string, run func()) {
	sections = append(sections, section{order, name, run})
}

func main() {
	flag.Parse()
	slog.SetLogLoggerLevel(slog.LevelError)
	if *rawPath != "" {
		f := must(os.Create(*rawPath))
		defer f.Close()
		raw = f
	}
	if *profilePath != "" {
		defer profile(*profilePath)()
	}
	fmt.Printf("%s, %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	slices.SortFunc(sections, func(a, b section) int { return a.order - b.order })
	wanted := must(regexp.Compile(*onlySections))
	for _, s := range sections {
		if wanted.MatchString(s.name) {
			fmt.Printf("\n### %s\n\n", s.name)
			currentSection, lastHeader = s.name, ""
			s.run()
		}
	}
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
