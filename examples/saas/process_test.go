package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

func build(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "saas.exe")
	output, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

// process is a server on loopback, which ends with its test.
type process struct {
	*os.Process
	t         *testing.T
	addr, log string
}

var listening = regexp.MustCompile(`(?i)listening.*(127\.0\.0\.1:[1-9]\d*)\W`)

// start runs program, and learns from its log which port it was given.
func start(t *testing.T, program string, args ...string) *process {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = t.TempDir(), log
	require.NoError(t, cmd.Start())
	p := &process{Process: cmd.Process, t: t, log: log.Name()}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Log(read(t, p.log))
		}
	})
	testutil.Await(t, program+" to listen", func() bool { return listening.MatchString(read(t, p.log)) })
	p.addr = listening.FindStringSubmatch(read(t, p.log))[1]
	return p
}

func startSaaS(t *testing.T, program string, args ...string) *process {
	return start(t, program, append(args, "-addr", "127.0.0.1:0")...)
}

func (p *process) awaitLog(text string) {
	testutil.Await(p.t, text, func() bool { return strings.Contains(read(p.t, p.log), text) })
}

type response struct {
	status int
	header http.Header
	body   string
}

// send takes headers as names and values in turn. It may be called from any goroutine.
func (p *process) send(method, path, body string, headers ...string) response {
	r, err := http.NewRequestWithContext(p.t.Context(), method, "http://"+p.addr+path, strings.NewReader(body))
	if !assert.NoError(p.t, err) {
		return response{}
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	got, err := http.DefaultClient.Do(r)
	if !assert.NoError(p.t, err) {
		return response{}
	}
	defer got.Body.Close()
	text, err := io.ReadAll(got.Body)
	assert.NoError(p.t, err)
	return response{got.StatusCode, got.Header, string(text)}
}

func (p *process) get(path string, headers ...string) response {
	return p.send(http.MethodGet, path, "", headers...)
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// replace writes path as an editor does, by renaming another file.
func replace(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path+"~", []byte(text), 0o600))
	require.NoError(t, os.Rename(path+"~", path))
}
