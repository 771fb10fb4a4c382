package soak

import (
	"context"
	"database/sql"
	"encoding/json"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/tools/pgtest"
)

// This file starts and kills the store and the server processes.

const (
	fleetSize = 3
	// survivor is the server that is never killed, and whose heap is watched.
	survivor = 0
)

// sharedStore is a Redis or PostgreSQL server that loses nothing when its process is killed.
type sharedStore struct {
	isPostgres bool
	addr       string
	// commitMarker is in each request that makes a charge last.
	commitMarker   string
	timeout        time.Duration
	crash, restart func()
	ping           func(context.Context) error
}

// calmTimeout is longer than a slow test machine stalls, and short enough for several outages in a quick test.
const calmTimeout = time.Second

func startRedis(t *testing.T) *sharedStore {
	server, timeout := redistest.Start(t, "appendonly yes", "appendfsync no"), calmTimeout
	if *soakFor > 0 {
		timeout = 250 * time.Millisecond // the default
	}
	ping := func(ctx context.Context) error { return server.Admin.Ping(ctx).Err() }
	return &sharedStore{false, server.Addr, "\r\neval", timeout, server.Stop, server.Restart, ping}
}

func startPostgres(t *testing.T) *sharedStore {
	server := pgtest.Start(t, "fsync=off")
	db := must(sql.Open("pgx", pgtest.URL("postgres", server.Addr)))
	t.Cleanup(func() { db.Close() })
	return &sharedStore{true, server.Addr, "commit\x00", calmTimeout, server.Stop, server.Restart, db.PingContext}
}

// fleet is the servers on one store.
type fleet struct {
	*testing.T
	store    *sharedStore
	program  string
	settings Settings
	// window is that of the billed limits. None ends during the soak.
	window  time.Duration
	servers [fleetSize]slot
	// auditor runs in this process. It reaches the store directly, and sends nothing during a fault.
	auditor *Server

	rounds int
	// demand is how many units the last round asked of each kind of key.
	demand map[keyKind]int64
	// orphans are the in-flight keys of rounds with a kill, and when those ended.
	orphans map[string]time.Time
	seen    map[sight]int
}

// slot is a server's link to the store, and its current process.
type slot struct {
	link    *testutil.Link
	process atomic.Pointer[process]
}

type process struct {
	*testing.T
	*rpc.Client
	cmd      *exec.Cmd
	isKilled atomic.Bool
}

// startFleet starts the servers from program, which is a test binary of this package.
func startFleet(t *testing.T, store *sharedStore, program string) *fleet {
	f := &fleet{T: t, store: store, program: program, orphans: map[string]time.Time{}, seen: map[sight]int{}}
	now := time.Duration(time.Now().UnixNano())
	for f.window = 366 * 24 * time.Hour; now/f.window != (now+*soakFor+time.Hour)/f.window; {
		f.window -= 24 * time.Hour
	}
	f.settings = Settings{store.isPostgres, store.addr, filepath.Join(t.TempDir(), "policy.yaml"), time.Minute, time.Now().Add(-time.Hour)}
	f.writePolicy(0)
	auditor, client, err := newServer(f.settings)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	f.auditor = auditor
	for i := range f.servers {
		f.servers[i].link = testutil.NewLink(t, store.addr, store.commitMarker)
		f.start(&f.servers[i])
	}
	for i := range f.servers {
		f.servers[i].awaitOutage(false)
	}
	return f
}

// start gives s a new process, which ends with the test.
func (f *fleet) start(s *slot) {
	settings := f.settings
	settings.Addr, settings.Timeout = s.link.Addr, f.store.timeout
	cmd := exec.Command(f.program)
	cmd.Env = append(os.Environ(), serverVariable+"="+string(must(json.Marshal(settings))),
		"GOMAXPROCS=2", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = f.Output()
	p := &process{T: f.T, cmd: cmd, Client: rpc.NewClient(pipes{must(cmd.StdoutPipe()), must(cmd.StdinPipe())})}
	require.NoError(f, cmd.Start())
	f.Cleanup(func() {
		p.Close()
		if !p.isKilled.Load() {
			assert.NoError(f, cmd.Wait())
		}
	})
	s.process.Store(p)
}

// kill ends the process at once, as kill -9 does.
func (p *process) kill() {
	p.isKilled.Store(true)
	assert.NoError(p, p.cmd.Process.Kill())
	_ = p.cmd.Wait() // It reports the kill.
}

// call reports whether the process has answered. Only one that has been killed may fail to.
func (p *process) call(method string, argument, reply any) bool {
	err := p.Call("Server."+method, argument, reply)
	if !p.isKilled.Load() {
		assert.NoError(p, err, method)
	}
	return err == nil
}

func (s *slot) tell(method string, argument bool) { s.process.Load().call(method, argument, new(bool)) }

func (s *slot) vitals() (v Vitals) {
	s.process.Load().call("Measure", false, &v)
	return v
}

// awaitOutage waits until the server is in an outage, or until it is not.
func (s *slot) awaitOutage(want bool) {
	p := s.process.Load()
	testutil.Await(p, "an outage to start or end", func() bool {
		var isDown bool
		require.True(p, p.call("IsDown", false, &isDown))
		return isDown == want
	})
}
