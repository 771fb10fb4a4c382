// Package testutil has the helpers that the tests of several packages share: finding a server's program,
// a free port, and a network link that can fail.
package testutil

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// TB is what this package needs of a test.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Need returns the path of program. Without it the test is skipped and the user is told, or in CI the
// test fails.
func Need(t TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err == nil {
		return path
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("CI needs %s: %v", program, err)
	}
	Skip(t, "needs "+program+", which is not on the PATH (make test fetches the servers)")
	return ""
}

// announced holds the reasons that Skip has printed.
var announced sync.Map

// Skip skips the test, and prints each reason once where the user can see it without -v.
//
// "go test ./..." hides all output of a package that passes, so the reason goes straight to the terminal.
// Without a terminal it goes to standard error, which a plain "go test" in one directory shows.
func Skip(t TB, reason string) {
	t.Helper()
	if _, repeated := announced.LoadOrStore(reason, true); !repeated {
		out := os.Stderr
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			defer terminal.Close()
			out = terminal
		}
		fmt.Fprintf(out, "SKIP\tpart of %s: %s\n", filepath.Base(os.Args[0]), reason)
	}
	t.Skipf("%s", reason)
}

// Await polls until done, and fails the test after a minute.
func Await(t TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
