// Package installtest_test installs this tree as a user would, outside the checkout: from a git URL and from
// a module zip. It needs no network beyond the download of the library's own dependencies.
package installtest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

const (
	module  = "github.com/ratelimit/ratelimit"
	version = "v0.999.0"
)

// shell runs commands with further environment variables.
type shell []string

// run runs a command in dir, and returns its standard output.
func (s shell) run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var problems strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &problems
	cmd.Env = append(cmd.Environ(), s...)
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &problems)
	return strings.TrimSpace(string(out))
}

func TestInstall(t *testing.T) {
	testutil.Need(t, "git")
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	repository := publish(t, checkout)

	// The dependencies come from the user's module cache. The invented version must never get into it.
	shell{}.run(t, checkout, "go", "mod", "download")
	dependencies := "file://" + filepath.Join(shell{}.run(t, checkout, "go", "env", "GOMODCACHE"), "cache/download")
	cache := filepath.Join(t.TempDir(), "cache")
	offline := func(more ...string) shell {
		return append(shell{"GOMODCACHE=" + cache, "GOFLAGS=-modcacherw -buildvcs=false", "GOSUMDB=off", "GOWORK=off"}, more...)
	}

	require.True(t, t.Run("from a git URL", func(t *testing.T) {
		use(t, offline("GOPROXY="+dependencies, "GONOPROXY="+module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module))
	}))

	// Go has made the module's zip. Only the downloads are kept, as a proxy for an empty cache.
	proxy := filepath.Join(t.TempDir(), "proxy")
	require.NoError(t, os.Rename(filepath.Join(cache, "cache/download"), proxy))
	require.NoError(t, os.RemoveAll(cache))
	require.FileExists(t, filepath.Join(proxy, module, "@v", version+".zip"))
	t.Run("from a module zip", func(t *testing.T) { use(t, offline("GOPROXY=file://"+proxy, "GONOPROXY=none")) })
}

// publish returns a new git repository that has the checkout's files, committed or not, tagged as version.
func publish(t *testing.T, checkout string) string {
	repository := t.TempDir()
	git := shell{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_DIR=" + repository, "GIT_WORK_TREE=" + checkout}
	shell{}.run(t, repository, "git", "init", "--bare")
	git.run(t, checkout, "git", "add", "--all")
	git.run(t, checkout, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Release")
	git.run(t, checkout, "git", "tag", version)
	return repository
}

// use runs the middleware in a new module, and installs and runs the command.
func use(t *testing.T, s shell) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	s.run(t, dir, "go", "mod", "init", "example.com/app")
	s.run(t, dir, "go", "get", module+"@"+version)
	s.run(t, dir, "go", "build", "-o", "bin/", "./limited", "./unlimited")
	assert.Equal(t, "200 200 429", s.run(t, dir, "bin/limited"))
	assert.Equal(t, "200 200 200", s.run(t, dir, "bin/unlimited"))
	t.Logf("The root package adds %.2f MB to a binary.", float64(size(t, dir, "bin/limited")-size(t, dir, "bin/unlimited"))/1e6)

	append(s, "GOBIN="+filepath.Join(dir, "bin")).run(t, t.TempDir(), "go", "install", module+"/cmd/ratelimit@"+version)
	assert.Contains(t, s.run(t, dir, "bin/ratelimit", "check", "policy.yaml"), "policy.yaml is valid")
}

func size(t *testing.T, path ...string) int64 {
	info, err := os.Stat(filepath.Join(path...))
	require.NoError(t, err)
	return info.Size()
}
