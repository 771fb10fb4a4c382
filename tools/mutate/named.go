package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
)

// This file breaks the engine with the named faults, and runs only the model test on each.

var modelFailure = regexp.MustCompile(`seed \d+: .{0,100}|panic: .{0,100}`)

// tryFaults tries the faults with the given names, or all of them. It panics unless the model test
// catches every one.
func tryFaults(dir string, names []string) {
	for _, name := range names {
		if !slices.ContainsFunc(faults, func(f fault) bool { return f.name == name }) {
			log.Panicf("there is no fault %q", name)
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return len(names) > 0 && !slices.Contains(names, f.name) })
	broken := make([]string, len(chosen))
	for i, f := range chosen {
		broken[i] = f.apply()
	}
	if output, passed := runModel("", "./internal/modeltest", "./redisstore"); !passed {
		log.Panicf("the model test fails without any change:\n%s", output)
	}
	caught := 0
	for i, f := range chosen {
		pkg := "./internal/modeltest"
		if strings.HasPrefix(f.file, "redisstore/") {
			pkg = "./redisstore"
		}
		output, passed := runModel(writeOverlay(dir, map[string]string{f.file: broken[i]}), pkg)
		switch failure := modelFailure.Find(output); {
		case passed:
			fmt.Printf("%-32s MISSED\n", f.name)
		case failure == nil:
			log.Panicf("fault %q did not get as far as a run:\n%s", f.name, output)
		default:
			caught++
			fmt.Printf("%-32s %s\n", f.name, failure)
		}
	}
	fmt.Printf("the model test caught %d of %d faults\n", caught, len(chosen))
	if caught < len(chosen) {
		log.Panic("the model test has missed a fault")
	}
}

// apply returns the text of the fault's file with the fault in it.
func (f fault) apply() string {
	text := string(must(os.ReadFile(f.file)))
	if n := strings.Count(text, f.right); n != 1 {
		log.Panicf("fault %q: %s has %q %d times, not once", f.name, f.file, f.right, n)
	}
	return strings.Replace(text, f.right, f.wrong, 1)
}

func runModel(overlay string, packages ...string) (output []byte, passed bool) {
	return goTest(overlay, append(packages, "-run", "TheModel")...)
}
