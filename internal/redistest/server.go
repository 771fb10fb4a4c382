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

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

// Server is one server process, which ends with its test.
type Server struct {
	Addr string
	// Admin is a client for setting up and inspecting the server.
	Admin *redis.Client

	t             testutil.TB
	program, conf string
	flags         []string
	cmd           *exec.Cmd
}

// Start starts a server that stores nothing on disk, with further lines of configuration.
func Start(t testutil.TB, config ...string) *Server {
	t.Helper()
	return start(t, testutil.FreePort(t), nil, append(config, `save ""`))
}

func start(t testutil.TB, port string, flags, config []string) *Server {
	t.Helper()
	dir := t.TempDir()
	s := &Server{
		Addr: "127.0.0.1:" + port, t: t, flags: flags, conf: filepath.Join(dir, "server.conf"),
		program: testutil.Need(t, cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server")),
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
	testutil.Await(s.t, "the server to listen", func() bool {
		conn, err := net.Dial("tcp", s.Addr)
		return err == nil && conn.Close() == nil
	})
	testutil.Await(s.t, "the server to answer", func() bool { return s.Admin.Ping(context.Background()).Err() == nil })
}

// Stop kills the server.
func (s *Server) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait() // It reports the kill.
		s.cmd = nil
	}
}

// Client returns a new client with go-redis's defaults, which is closed with the test.
func (s *Server) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	s.t.Cleanup(func() { client.Close() })
	return client
}
