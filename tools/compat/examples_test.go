package compat_test

// This file runs the examples of the first release on this tree.

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReleasedExamplesPass(t *testing.T) {
	release := unpackRelease(t)
	examples := filepath.Join(release, "examples")

	// The examples' tests start Redis with an internal package, which is no part of the promise.
	// They get the copy that they were written for.
	require.NoError(t, os.CopyFS(filepath.Join(examples, "internal/redistest"), os.DirFS(filepath.Join(release, "internal/redistest"))))
	var code strings.Builder
	require.NoError(t, filepath.WalkDir(examples, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ".go" {
			text := read(t, path)
			code.WriteString(text)
			write(t, path, strings.ReplaceAll(text, module+"/internal/redistest", module+"/examples/internal/redistest"))
		}
		return err
	}))

	// The files with Example functions move into the examples' module, as a user's copy of them would.
	for _, path := range slices.Concat(glob(t, release, "*_test.go"), glob(t, release, "*", "*_test.go")) {
		text := read(t, path)
		if strings.Contains(text, "\nfunc Example") {
			code.WriteString(text)
			write(t, filepath.Join(examples, "functions", strings.TrimPrefix(path, release)), text)
		}
	}
	assertHoldsEverySnippet(t, code.String(), release)

	today, err := filepath.Abs(checkout)
	require.NoError(t, err)
	run(t, examples, "go", "mod", "edit", "-replace", module+"="+today)
	write(t, filepath.Join(examples, "go.sum"), read(t, examples, "go.sum")+read(t, today, "go.sum"))
	// -mod=mod takes the newer dependencies that this tree asks for, as a user's "go get" would.
	t.Log(run(t, examples, "go", slices.Concat([]string{"test", "-mod=mod"}, raceFlag(), []string{"./..."})...))
}

// assertHoldsEverySnippet checks that compiling code compiles each Go snippet of the release's manual.
func assertHoldsEverySnippet(t *testing.T, code, release string) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	code = squeeze(code)
	var manual strings.Builder
	for _, page := range append(glob(t, release, "docs/*.md"), filepath.Join(release, "README.md")) {
		manual.WriteString(read(t, page))
	}
	snippets := regexp.MustCompile("(?s)```go\\s(.*?)```").FindAllStringSubmatch(manual.String(), -1)
	require.NotEmpty(t, snippets)
	for _, snippet := range snippets {
		if !strings.Contains(code, squeeze(snippet[1])) {
			t.Errorf("this snippet is not compiled:\n%s", snippet[1])
		}
	}
}

// raceFlag returns -race if this test was built with it.
func raceFlag() []string {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return []string{"-race"}
	}
	return nil
}
