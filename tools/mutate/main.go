// Command mutate makes one small mistake at a time (a mutant), and lists those that no test notices.
// It edits no file: the changes are overlays of the go command. Run it from the tools folder.
//
// The arguments are Go package folders and Lua files, named from the library's root. Without any, it
// takes the algorithms, the engine, the lines, the remote store and all Lua files.
//
// With -faults it makes the named faults of faults.go instead, all or those given, and fails unless
// the model test alone catches each.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type options struct {
	dir, only, tests    string
	sample              int
	patience, stopAfter time.Duration
	retry               bool
}

func main() {
	var o options
	named := flag.Bool("faults", false, "try the named faults on the model test")
	flag.StringVar(&o.dir, "dir", "", "keep the Go results in this `folder`, and go on from those that it has")
	flag.StringVar(&o.only, "only", "", "try only the Go mutants whose description matches this `regexp`")
	flag.StringVar(&o.tests, "tests", "", "give Go mutants only to the tests whose folder and name, as in \"admin TestPage\", match this `regexp`")
	flag.IntVar(&o.sample, "sample", 0, "try a seeded sample of this many Go mutants")
	flag.DurationVar(&o.patience, "patience", 10*time.Second, "how long the tests of one Go mutant may take together")
	flag.DurationVar(&o.stopAfter, "stop", 0, "start no more Go mutants after this time")
	flag.BoolVar(&o.retry, "retry", false, "try the survivors and timeouts in -dir again, on the tests that they have not passed yet")
	flag.Parse()
	must(0, os.Chdir(".."))
	if o.dir == "" {
		o.dir = must(os.MkdirTemp("", "mutate"))
		defer os.RemoveAll(o.dir)
	}
	o.dir = must(filepath.Abs(o.dir))
	must(0, os.MkdirAll(o.dir, 0o700))

	targets := flag.Args()
	if *named {
		tryFaults(o.dir, targets)
		return
	}
	if len(targets) == 0 {
		targets = append(must(filepath.Glob("redisstore/lua/*.lua")), "internal/algo", "internal/engine", "internal/line", "internal/remote")
	}
	isLua := func(target string) bool { return filepath.Ext(target) == ".lua" }
	if packages := slices.DeleteFunc(slices.Clone(targets), isLua); len(packages) > 0 {
		breakGo(o, packages)
	}
	if files := slices.DeleteFunc(targets, func(target string) bool { return !isLua(target) }); len(files) > 0 {
		breakLua(o.dir, files)
	}
}

// writeOverlay writes new texts for some files to dir, and returns the path for the go command's -overlay.
func writeOverlay(dir string, texts map[string]string) (path string) {
	replace := map[string]string{}
	for file, text := range texts {
		replace[file] = filepath.Join(dir, strings.ReplaceAll(file, "/", "-"))
		must(0, os.WriteFile(replace[file], []byte(text), 0o600))
	}
	path = filepath.Join(dir, "overlay.json")
	must(0, os.WriteFile(path, must(json.Marshal(map[string]any{"Replace": replace})), 0o600))
	return path
}

// goCommand runs a go command that must succeed in dir, and returns its output.
func goCommand(dir string, args ...string) string {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	return strings.TrimSpace(string(must(cmd.Output())))
}

func goTest(overlay string, args ...string) (output []byte, passed bool) {
	args = append([]string{"test", "-overlay=" + overlay, "-vet=off", "-ldflags=-s -w", "-failfast", "-timeout=45s"}, args...)
	output, err := exec.Command("go", args...).CombinedOutput()
	return output, err == nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
