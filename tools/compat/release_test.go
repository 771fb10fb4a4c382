// Package compat_test checks this tree against the first release, whose source it takes from git.
// The release's examples must still pass, its policy files must mean the same, and its servers must share
// a limit in Redis with today's.
package compat_test

import (
	"bufio"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testutil"
	// The tests only build these packages. Importing them makes Go's cache of results notice their changes.
	_ "github.com/ratelimit/ratelimit/otelmetrics"
	_ "github.com/ratelimit/ratelimit/policy"
	_ "github.com/ratelimit/ratelimit/ratelimittest"
	_ "github.com/ratelimit/ratelimit/redisstore"
)

const (
	firstRelease = "4365e28"
	module       = "github.com/ratelimit/ratelimit"
	checkout     = "../.."
)

// programs is the directory that holds the two builds of ./server.
var programs string

func TestMain(m *testing.M) {
	var err error
	programs, err = os.MkdirTemp("", "ratelimit-compat-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(programs)
	m.Run()
}

// run runs a command in dir, and returns what it prints.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, out)
	return string(out)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func glob(t *testing.T, pattern ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(pattern...))
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	return paths
}

// unpackRelease returns a new directory with the source of the first release.
func unpackRelease(t *testing.T) string {
	git := testutil.Need(t, "git")
	needCommit(t, checkout, firstRelease)
	dir := t.TempDir()
	run(t, checkout, git, "archive", "-o", filepath.Join(dir, "release.tar"), firstRelease)
	run(t, dir, "tar", "-xf", "release.tar")
	return dir
}

// builds returns the paths of ./server built from the first release and from this tree.
func builds(t *testing.T) (released, current string) {
	released, current = filepath.Join(programs, "released"), filepath.Join(programs, "current")
	if _, err := os.Stat(current); err != nil {
		release := unpackRelease(t)
		require.NoError(t, os.CopyFS(filepath.Join(release, "server"), os.DirFS("server")))
		run(t, release, "go", "build", "-o", released, "./server")
		run(t, ".", "go", "build", "-o", current, "./server")
	}
	return released, current
}

// server is the URL of a running build of ./server.
type server string

// start runs a build of ./server until the test ends.
func start(t *testing.T, program string, args ...string) server {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // It reports that the test's end killed it.
	url, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err, "%s did not start", cmd)
	return server(strings.TrimSpace(url))
}

// request is a pattern such as "GET /items" with the headers that server/main.go describes, and Host.
type request struct {
	route  string
	header map[string]string
}

type response struct {
	Status int
	Header http.Header
	Body   string
}

func (s server) send(t *testing.T, r request) response {
	t.Helper()
	method, path, _ := strings.Cut(r.route, " ")
	sent, err := http.NewRequestWithContext(t.Context(), method, string(s)+path, nil)
	require.NoError(t, err)
	for name, value := range r.header {
		sent.Header.Set(name, value)
	}
	sent.Host = r.header["Host"]
	got, err := http.DefaultClient.Do(sent)
	require.NoError(t, err)
	defer got.Body.Close()
	body, err := io.ReadAll(got.Body)
	require.NoError(t, err)
	got.Header.Del("Date")
	return response{got.StatusCode, got.Header, string(body)}
}
