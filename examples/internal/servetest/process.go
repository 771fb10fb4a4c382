// Package servetest runs the example servers in tests, and sends them requests.
package servetest

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

const runMainVariable = "RATELIMIT_EXAMPLE_RUN_MAIN"

// Main is the TestMain of a program that [Start] can run.
func Main(m *testing.M, main func()) {
	if os.Getenv(runMainVariable) == "" {
		os.Exit(m.Run())
	}
	main()
}

// Command runs the program under test on a free port, for no longer than the test.
func Command(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, append([]string{"-addr", "127.0.0.1:0"}, args...)...)
	cmd.Env = append(os.Environ(), runMainVariable+"=1")
	return cmd
}

// Process is a running server.
type Process struct {
	URL      string
	curlLine string
}

// Start returns once the program under test listens.
func Start(t *testing.T, args ...string) Process {
	t.Helper()
	cmd := Command(t, args...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The error only says that the end of the test killed it.

	lines := bufio.NewScanner(stdout)
	for !strings.Contains(lines.Text(), "curl") {
		require.True(t, lines.Scan(), "the server printed no curl line")
	}
	return Process{URL: regexp.MustCompile(`http://[0-9.:]+`).FindString(lines.Text()),
		curlLine: lines.Text()}
}

// Curl runs the curl line that p printed, and returns the statuses that it shows.
func (p Process) Curl(t *testing.T) (statuses []string) {
	t.Helper()
	words := strings.Fields(strings.ReplaceAll(p.curlLine, `"`, "")) // no argument holds a space
	require.Equal(t, "curl", words[0])
	out, err := exec.CommandContext(t.Context(), testutil.Need(t, "curl"), append(words[1:], "--noproxy", "*")...).Output()
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`HTTP/1.1 (\d+)`).FindAllStringSubmatch(string(out), -1) {
		statuses = append(statuses, match[1])
	}
	return statuses
}
