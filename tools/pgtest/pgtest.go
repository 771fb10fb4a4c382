// Package pgtest starts real PostgreSQL servers on loopback for tests and benchmarks.
package pgtest

import (
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	_ "github.com/jackc/pgx/v5/stdlib" // It registers the driver "pgx".

	"github.com/ratelimit/ratelimit/internal/testutil"
)

// Server is one server process, which ends with its test.
type Server struct {
	Addr string

	t                 testutil.TB
	bin, dir, logPath string
	flags             []string
	cmd               *exec.Cmd
}

// Start starts the postgres on the PATH, with a new database, and further settings such as "fsync=off".
func Start(t testutil.TB, settings ...string) *Server {
	t.Helper()
	program, err := filepath.EvalSymlinks(testutil.Need(t, "postgres"))
	check(t, err)
	// The test's own directory is closed to the user that the server may have to run as.
	dir, err := os.MkdirTemp("", "pgtest")
	check(t, err)
	port := testutil.FreePort(t)
	s := &Server{Addr: "127.0.0.1:" + port, t: t, bin: filepath.Dir(program), dir: dir, logPath: filepath.Join(t.TempDir(), "server.log")}
	for _, setting := range append(settings, "listen_addresses=127.0.0.1", "port="+port, "unix_socket_directories=") {
		s.flags = append(s.flags, "-c", setting)
	}
	t.Cleanup(func() {
		s.Stop()
		check(t, os.RemoveAll(dir))
	})
	check(t, giveAway(dir))
	s.copyIfUnreachable()
	if output, err := s.command("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--no-locale").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v: %s", err, output)
	}
	s.Restart()
	return s
}

// copyIfUnreachable copies the installation into the server's directory if the server's user may not
// run it where it is. That happens when root runs the tests in a checkout under its own home.
func (s *Server) copyIfUnreachable() {
	if err := s.command("postgres", "--version").Run(); !errors.Is(err, fs.ErrPermission) {
		return
	}
	installation := filepath.Join(s.dir, "installation")
	check(s.t, os.CopyFS(installation, os.DirFS(filepath.Dir(s.bin))))
	check(s.t, giveAway(installation))
	s.bin = filepath.Join(installation, filepath.Base(s.bin))
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append(args, "-D", filepath.Join(s.dir, "data"))...)
	cmd.Dir, cmd.SysProcAttr = s.dir, unprivileged()
	return cmd
}

// Restart stops the server if it runs, and starts it again on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.cmd = s.command("postgres", s.flags...)
	log, err := os.OpenFile(s.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	check(s.t, err)
	defer log.Close()
	s.cmd.Stderr = log
	check(s.t, s.cmd.Start())
	db, err := sql.Open("pgx", URL("postgres", s.Addr))
	check(s.t, err)
	defer db.Close()
	testutil.Await(s.t, "PostgreSQL to answer", func() bool { return db.Ping() == nil })
}

// Stop ends the server as a crash would, with no checkpoint.
func (s *Server) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(crash)
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	text, err := os.ReadFile(s.logPath)
	check(s.t, err)
	return string(text)
}

// URL returns the connection string for a user of the server at addr.
func URL(user, addr string) string {
	return "postgres://" + user + "@" + addr + "/postgres?sslmode=disable"
}

func check(t testutil.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
