package compat_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

// This file makes sure that CI has the history in which the first release is.

// needCommit skips the test if the clone in dir lacks commit. In CI it fetches the history instead, and the
// test fails if that does not help.
func needCommit(t testutil.TB, dir, commit string) {
	t.Helper()
	problem := findCommit(dir, commit, os.Getenv("CI") != "")
	switch {
	case problem == nil:
	case os.Getenv("CI") != "":
		t.Fatalf("CI needs commit %s: %v", commit, problem)
	default:
		testutil.Skip(t, "needs commit "+commit+", which a full git clone has")
	}
}

// findCommit returns why the clone in dir lacks commit, or nil. If mayFetch is set, it first completes a shallow clone.
func findCommit(dir, commit string, mayFetch bool) error {
	git := func(args ...string) (string, error) {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_TERMINAL_PROMPT=0")
		out, err := cmd.CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	if _, err := git("cat-file", "-e", commit+"^{commit}"); err == nil {
		return nil
	}
	isShallow, err := git("rev-parse", "--is-shallow-repository")
	switch {
	case err != nil:
		return fmt.Errorf("this is no git clone that can be read: %w: %s", err, isShallow)
	case isShallow != "true":
		return errors.New("it is not in the history of this clone")
	case !mayFetch:
		return errors.New("the clone is shallow")
	}
	if out, err := git("fetch", "--unshallow"); err != nil {
		return fmt.Errorf("the clone is shallow, and git fetch --unshallow failed: %w: %s", err, out)
	}
	return findCommit(dir, commit, false)
}

// verdict is a test that only notes why it failed.
type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Fatalf(format string, args ...any) {
	v.text = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestCIFetchesTheHistoryOrSaysWhyItCannot(t *testing.T) {
	git, root := testutil.Need(t, "git"), t.TempDir()
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(root))
	origin := filepath.Join(root, "origin")
	run(t, root, git, "init", origin)
	for _, subject := range []string{"old", "new"} {
		run(t, origin, git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", subject)
	}
	old := strings.TrimSpace(run(t, origin, git, "rev-parse", "HEAD~"))
	shallow, cutOff := filepath.Join(root, "shallow"), filepath.Join(root, "cut-off")
	for _, clone := range []string{shallow, cutOff} {
		run(t, root, git, "clone", "--no-local", "--depth", "1", origin, clone)
	}
	run(t, cutOff, git, "remote", "set-url", "origin", filepath.Join(root, "gone"))
	assert.EqualError(t, findCommit(shallow, old, false), "the clone is shallow", "outside CI nothing is fetched")

	t.Setenv("CI", "true")
	inCI := func(dir, commit string) string {
		v := &verdict{TB: t}
		var wg sync.WaitGroup
		wg.Go(func() { needCommit(v, dir, commit) })
		wg.Wait()
		return v.text
	}
	assert.Empty(t, inCI(shallow, old))
	run(t, shallow, git, "cat-file", "-e", old)
	assert.Contains(t, inCI(cutOff, old), "git fetch --unshallow failed")
	assert.Contains(t, inCI(origin, firstRelease), "not in the history")
	assert.Contains(t, inCI(root, old), "no git clone")
}
