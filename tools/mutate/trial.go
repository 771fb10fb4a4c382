package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// This file builds the test binaries once, with all Go mutants in them, and tries the mutants in turn.
// A survey first finds which mutants each test could notice. Only those tests run for a mutant.

// suites holds the packages whose tests are run, with their flags.
var suites = map[string][]string{
	".": {"-test.short"}, "internal/algo": nil, "internal/engine": nil, "internal/line": nil, "internal/remote": nil,
	"internal/modeltest": {"-model.seeds=200"}, "redisstore": nil, "sqlstore": nil, "admin": nil,
}

// slowestTest bounds a test in the survey. One that takes longer is left out.
const slowestTest = 5 * time.Second

// saveInterval bounds the work that is lost if a run is interrupted.
const saveInterval = 15 * time.Second

// progress is all that is known so far. It is saved, so that a later run can go on from it.
type progress struct {
	Mutants  []string
	Tests    map[string]*test // by suite and name
	Outcomes map[int]outcome  // by the mutant's id
}

type test struct {
	Suite, Name string
	Took        time.Duration
	Reaches     []int // the ids of the mutants that it could notice, sorted
	// IsLeftOut is set if it is too slow or fails without a mutant, as a count of allocations does in rewritten code.
	IsLeftOut bool
}

type outcome struct {
	Killer  string   // the test that failed, "crash" or "timeout"; empty for a survivor
	Passed  []string // the names of tests
	Untried int      // tests that could notice it, and have not been run
	IsDue   bool     // It is to be tried again.
}

// trial is one run of the command on Go packages.
type trial struct {
	options
	progress
	start  time.Time
	saved  time.Time
	wanted *regexp.Regexp // the tests to run
	kills  map[string]int // by test
}

func breakGo(o options, packages []string) {
	t := &trial{options: o, start: time.Now(), wanted: regexp.MustCompile(o.tests), kills: map[string]int{}}
	t.build(packages)
	t.load()
	defer t.save()
	t.survey()
	ids := t.chosen()
	for _, id := range ids {
		if known, isKnown := t.Outcomes[id]; isKnown && t.retry && (known.Killer == "" || known.Killer == "timeout") {
			known.IsDue = true
			t.Outcomes[id] = known
		}
		if known, isKnown := t.Outcomes[id]; t.hasTime() && (!isKnown || known.IsDue) {
			t.Outcomes[id] = t.try(id, known.Passed)
		}
		if time.Since(t.saved) > saveInterval {
			t.save()
		}
	}
	t.report(ids)
}

func (t *trial) hasTime() bool { return t.stopAfter == 0 || time.Since(t.start) < t.stopAfter }

func (t *trial) build(packages []string) {
	var r rewriter
	texts := map[string]string{"internal/mutant/mutant.go": string(must(os.ReadFile("tools/mutate/mutant/mutant.go")))}
	for _, dir := range packages {
		maps.Copy(texts, r.rewritePackage(dir))
	}
	t.Mutants = r.mutants
	overlay := writeOverlay(t.dir, texts)
	for suite := range suites {
		goCommand(".", "test", "-c", "-overlay="+overlay, "-vet=off", "-ldflags=-s -w", "-o", t.binary(suite), "./"+suite)
	}
}

func (t *trial) binary(suite string) string {
	return filepath.Join(t.dir, filepath.Base(suite)+".test")
}

func (t *trial) load() {
	t.Tests, t.Outcomes = map[string]*test{}, map[int]outcome{}
	current := slices.Clone(t.Mutants)
	if saved, err := os.ReadFile(filepath.Join(t.dir, "progress.json")); err == nil {
		must(0, json.Unmarshal(saved, &t.progress))
	}
	if !slices.Equal(current, t.Mutants) {
		log.Panicf("the results in %s are for other code: delete them, or choose another -dir", t.dir)
	}
	for _, known := range t.Outcomes {
		t.kills[known.Killer]++
	}
}

func (t *trial) save() {
	path := filepath.Join(t.dir, "progress.json")
	must(0, os.WriteFile(path+".new", must(json.Marshal(t.progress)), 0o600))
	must(0, os.Rename(path+".new", path))
	t.saved = time.Now()
}

// survey runs each test that is new by itself, with no mutant switched on.
func (t *trial) survey() {
	logFile := filepath.Join(t.dir, "reached")
	for suite := range suites {
		for name := range strings.FieldsSeq(string(must(exec.Command(t.binary(suite), "-test.list=^(Test|Example|Fuzz)").Output()))) {
			key := suite + " " + name
			if t.Tests[key] != nil || !t.wanted.MatchString(key) || !t.hasTime() {
				continue
			}
			must(0, os.WriteFile(logFile, nil, 0o600))
			start := time.Now()
			failed := t.run(suite, []string{name}, "MUTANT_LOG="+logFile, slowestTest)
			found := &test{Suite: suite, Name: name, Took: time.Since(start), IsLeftOut: failed != ""}
			for id := range strings.FieldsSeq(string(must(os.ReadFile(logFile)))) {
				found.Reaches = append(found.Reaches, must(strconv.Atoi(id)))
			}
			slices.Sort(found.Reaches)
			t.Tests[key] = found
		}
	}
}

// chosen returns the ids of the mutants to try, in a seeded order. So a larger sample includes each
// smaller one, and a run that stops early has tried a fair sample.
func (t *trial) chosen() (ids []int) {
	only := regexp.MustCompile(t.only)
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(t.Mutants)) {
		if only.MatchString(t.Mutants[i]) && (t.sample == 0 || len(ids) < t.sample) {
			ids = append(ids, i+1)
		}
	}
	return ids
}

// try runs the tests that could notice a mutant and have not passed with it yet, until one fails or
// the patience is used up.
func (t *trial) try(id int, passed []string) outcome {
	var tests []*test
	unwanted := 0
	for key, test := range t.Tests {
		switch _, reaches := slices.BinarySearch(test.Reaches, id); {
		case !reaches || test.IsLeftOut || slices.Contains(passed, test.Name):
		case t.wanted.MatchString(key):
			tests = append(tests, test)
		default:
			unwanted++
		}
	}
	// Quick tests go first, and a test counts as quicker for each mutant that it has killed.
	cost := func(test *test) time.Duration { return test.Took / time.Duration(1+t.kills[test.Name]) }
	slices.SortFunc(tests, func(a, b *test) int { return cmp.Compare(cost(a), cost(b)) })
	deadline := time.Now().Add(t.patience)
	for size := 1; ; size *= 2 {
		batch := nextBatch(tests, size, time.Until(deadline))
		if len(batch) == 0 {
			return outcome{Passed: passed, Untried: len(tests) + unwanted}
		}
		var names []string
		timeout := 2 * time.Second
		for _, test := range batch {
			names, timeout = append(names, test.Name), timeout+5*test.Took
		}
		if killer := t.run(batch[0].Suite, names, "MUTANT="+strconv.Itoa(id), timeout); killer != "" {
			t.kills[killer]++
			return outcome{Killer: killer}
		}
		passed = append(passed, names...)
		tests = slices.DeleteFunc(tests, func(test *test) bool { return slices.Contains(batch, test) })
	}
}

// nextBatch returns the first tests of one suite that fit in the time left, up to size. They share a
// process, because most tests take less time than its start.
func nextBatch(tests []*test, size int, left time.Duration) (batch []*test) {
	for _, test := range tests {
		if test.Took < left && len(batch) < size && (len(batch) == 0 || test.Suite == batch[0].Suite) {
			batch, left = append(batch, test), left-test.Took
		}
	}
	return batch
}

var failedTest = regexp.MustCompile(`--- FAIL: (\w+)`)

// run runs tests with a variable set. If they do not pass, it returns the one that failed, "timeout" or "crash".
func (t *trial) run(suite string, names []string, variable string, timeout time.Duration) (failed string) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	scratch := must(os.MkdirTemp("", "mutant"))
	defer os.RemoveAll(scratch)
	args := append([]string{"-test.failfast", "-test.run=^(" + strings.Join(names, "|") + ")$"}, suites[suite]...)
	cmd := exec.CommandContext(ctx, t.binary(suite), args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = suite, append(os.Environ(), variable, "TMPDIR="+scratch), time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		log.Panic(err)
	}
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // A test that crashes leaves its servers running.
	switch match := failedTest.FindSubmatch(output); {
	case err == nil:
		return ""
	case match != nil:
		return string(match[1])
	case ctx.Err() != nil:
		return "timeout"
	}
	return "crash"
}

func (t *trial) report(ids []int) {
	var tried, killed, timedOut, leftOut int
	for _, id := range slices.Sorted(slices.Values(ids)) {
		o, isKnown := t.Outcomes[id]
		if !isKnown || o.IsDue {
			continue
		}
		tried++
		switch o.Killer {
		case "":
			fmt.Printf("%s (%d tests passed, %d not tried)\n", t.Mutants[id-1], len(o.Passed), o.Untried)
		case "timeout":
			timedOut++
		default:
			killed++
		}
	}
	for _, test := range t.Tests {
		if test.IsLeftOut {
			leftOut++
		}
	}
	fmt.Printf("%d of %d mutants tried: %d failed a test, %d timed out, %d survived. %d of %d tests were left out.\n",
		tried, len(ids), killed, timedOut, tried-killed-timedOut, leftOut, len(t.Tests))
}
