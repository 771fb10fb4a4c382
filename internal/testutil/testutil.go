// Package testutil has the helpers that the tests of several packages share: finding a server's program,
// a free port, and a network link that can fail.
package testutil

import (
	"os"
	"os/exec"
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

// Need returns the path of program. Without it the test is skipped, or in CI fails.
func Need(t TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("CI needs %s: %v", program, err)
	} else if err != nil {
		t.Skipf("%s is not installed", program)
	}
	return path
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
