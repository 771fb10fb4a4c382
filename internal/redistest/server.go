// Package redistest starts real Redis or Valkey servers on loopback for tests and benchmarks.
// The program is redis-server, or whichever the variable REDIS_SERVER names.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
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

// Server is one server process, which ends with its test.
type Server struct {
	Addr string
	// Admin is a client for setting up and inspecting the server.
	Admin *redis.Client

	t             TB
	program, conf string
	flags         []string
	cmd           *exec.Cmd
}

// Start starts a server that stores nothing on disk, with further lines of configuration.
func Start(t TB, config ...string) *Server {
	t.Helper()
	return start(t, FreePort(t), nil, append(config, `save ""`))
}

func start(t TB, port string, flags, config []string) *Server {
	t.Helper()
	dir := t.TempDir()
	s := &Server{
		Addr: "127.0.0.1:" + port, t: t, flags: flags, conf: filepath.Join(dir, "server.conf"),
		program: Need(t, cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server")),
	}
	config = append(config, "bind 127.0.0.1", "port "+port, fmt.Sprintf("dir %q", dir), "logfile server.log")
	if err := os.WriteFile(s.conf, []byte(strings.Join(config, "\n")+"\n"), 0o600); err != nil {
		t.Fatalf("%v", err)
	}
	s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr})
	t.Cleanup(func() {
		s.Admin.Close()
		s.Stop()
	})
	s.Restart()
	return s
}

// Restart stops the server if it runs, and starts it again on the same port, with what was saved.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.cmd = exec.Command(s.program, append([]string{s.conf}, s.flags...)...)
	if err := s.cmd.Start(); err != nil {
		s.t.Fatalf("%v", err)
	}
	Await(s.t, "the server to listen", func() bool {
		conn, err := net.Dial("tcp", s.Addr)
		return err == nil && conn.Close() == nil
	})
	Await(s.t, "the server to answer", func() bool { return s.Admin.Ping(context.Background()).Err() == nil })
}

// Stop kills the server.
func (s *Server) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait() // it reports the kill
		s.cmd = nil
	}
}

// Client returns a new client with go-redis's defaults, which is closed with the test.
func (s *Server) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	s.t.Cleanup(func() { client.Close() })
	return client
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
