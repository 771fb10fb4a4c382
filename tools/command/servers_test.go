package command_test

// This file puts real servers in front of an application that runs a policy, and replays their logs.

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/internal/testutil"
	"github.com/ratelimit/ratelimit/policy"
)

// The test stands for a load balancer on loopback, which names the client in a header.
const serversPolicy = `
version: 1
trusted_proxies: 127.0.0.1
limits:
  api: 4/day
  site: {rate: 20/day, key: all}
  login: {rate: 2/day, key: address, failures_only: true, ban: 1h}
  jobs: {in_flight: 1, key: all, queue: {wait: 1m, waiters: 1}}
plans: {paid: {api: 8/day}}
default: [api, site]
routes:
  /low: {limit: site, cost: 2, headroom: 20%}
  POST /login: login
  /jobs: jobs
  /health: exempt
exceptions: [{addresses: 203.0.113.66, deny: true}]
`

// The configurations take the address to listen on, and the application's.
const (
	nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	log_format extended '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
		'"$http_referer" "$http_user_agent" "$http_x_forwarded_for" plan=$http_plan rt=$request_time at=$msec';
	log_format json escape=json '{"msec":$msec,"remote_addr":"$remote_addr","request":"$request","status":$status,'
		'"request_time":$request_time,"user":"$remote_user","plan":"$http_plan","xff":"$http_x_forwarded_for"}';
	access_log combined.log combined;
	access_log extended.log extended;
	access_log json.log json;
	client_body_temp_path tmp;
	proxy_temp_path tmp;
	fastcgi_temp_path tmp;
	uwsgi_temp_path tmp;
	scgi_temp_path tmp;
	server {
		listen %s;
		location / { proxy_pass http://%s; }
	}
}`
	caddyConfig = `{
	admin off
	auto_https off
}
http://%s {
	bind 127.0.0.1
	log {
		output file json.log
	}
	reverse_proxy %s {
		trusted_proxies 127.0.0.1
	}
}
`
)

// site is an application behind a server.
type site struct {
	t         *testing.T
	dir, addr string
	appAddr   string
	// A request for /jobs tells hasStarted, and runs until it is let go.
	hasStarted, letGo chan struct{}

	mu            sync.Mutex
	sent, refused int64
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir(), hasStarted: make(chan struct{}, 3), letGo: make(chan struct{})}
	limits, err := policy.Load(writeFile(t, s.dir, "policy.yaml", serversPolicy), policy.Config{
		Caller: func(r *http.Request) (string, error) { return r.Header.Get("Caller"), nil },
		Plan:   func(r *http.Request) string { return r.Header.Get("Plan") },
	})
	require.NoError(t, err)
	app := httptest.NewServer(limits.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/jobs":
			s.hasStarted <- struct{}{}
			select {
			case <-s.letGo:
			case <-t.Context().Done():
			}
		case r.URL.Query().Get("password") == "wrong-SECRET":
			w.WriteHeader(http.StatusUnauthorized)
		}
	})))
	t.Cleanup(app.Close)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s.addr, s.appAddr = free.Addr().String(), app.Listener.Addr().String()
	require.NoError(t, free.Close())
	return s
}

func (s *site) start(program string, args ...string) {
	cmd := exec.CommandContext(s.t.Context(), testutil.Need(s.t, program), args...)
	cmd.Dir, cmd.Stderr = s.dir, s.t.Output()
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+s.dir, "XDG_DATA_HOME="+s.dir)
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // It reports that the test's end killed it.
	testutil.Await(s.t, program+" to listen", func() bool {
		conn, err := net.Dial("tcp", s.addr)
		return err == nil && conn.Close() == nil
	})
}

// send sends a request so many times, as a client at 203.0.113.n.
func (s *site) send(times int, method, target string, n int, caller, plan string) {
	for range times {
		r, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.addr+target, nil)
		if !assert.NoError(s.t, err) {
			return
		}
		r.Header.Set("X-Forwarded-For", fmt.Sprint("203.0.113.", n))
		r.Header.Set("User-Agent", `a "quoted" \ agent, é`)
		if caller != "" {
			r.SetBasicAuth(caller, "SECRET")
			r.Header.Set("Caller", caller)
			r.Header.Set("Plan", plan)
		}
		response, err := http.DefaultClient.Do(r)
		if !assert.NoError(s.t, err) {
			return
		}
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		s.mu.Lock()
		s.sent++
		if response.StatusCode == http.StatusTooManyRequests || response.StatusCode == http.StatusForbidden {
			s.refused++
		}
		sent := s.sent
		s.mu.Unlock()
		s.awaitLines("json.log", sent)
		time.Sleep(2 * time.Millisecond) // nginx logs milliseconds, which have to tell the order.
	}
}

func (s *site) sendTraffic() {
	s.send(6, "GET", "/items?key=SECRET", 1, "", "")
	s.send(5, "GET", "/items/%22a%22", 2, `ann "SECRET" [x]`, "")
	s.send(9, "GET", "/items", 2, "bob-SECRET", "paid")
	s.send(1, "GET", "/low", 3, "", "")
	s.send(3, "POST", "/login?password=right-SECRET", 4, "", "")
	s.send(3, "POST", "/login?password=wrong-SECRET", 4, "", "")
	s.send(1, "POST", "/login?password=right-SECRET", 4, "", "")
	s.send(5, "GET", "/health", 1, "", "")
	s.send(1, "GET", "/health", 66, "", "")

	// One job runs, one waits, and one finds the queue full.
	var jobs sync.WaitGroup
	jobs.Go(func() { s.send(1, "GET", "/jobs", 5, "", "") })
	<-s.hasStarted
	ended := make(chan struct{}, 2)
	for range 2 {
		time.Sleep(100 * time.Millisecond)
		jobs.Go(func() {
			s.send(1, "GET", "/jobs", 5, "", "")
			ended <- struct{}{}
		})
	}
	<-ended
	time.Sleep(50 * time.Millisecond)
	close(s.letGo)
	jobs.Wait()
	require.EqualValues(s.t, 9, s.refused)
}

func (s *site) awaitLines(log string, lines int64) {
	testutil.Await(s.t, "the lines of "+log, func() bool {
		text, _ := os.ReadFile(filepath.Join(s.dir, log))
		return int64(bytes.Count(text, []byte("\n"))) >= lines
	})
}

// replay waits until the log has so many lines, and replays it.
func (s *site) replay(log string, lines int64, flags string) (r replay.Report) {
	s.awaitLines(log, lines)
	out := ratelimit(s.t, s.dir, strings.Fields("replay -policy policy.yaml -json "+flags+" "+log)...)
	assert.NotContains(s.t, string(out), "SECRET")
	require.NoError(s.t, json.Unmarshal(out, &r))
	return r
}

// assertSameRefusals checks that the replay refuses the very lines that the application refused.
func (s *site) assertSameRefusals(r replay.Report) {
	s.t.Helper()
	refusedBy := map[string]int64{"a denial": r.Denied}
	for _, l := range r.Limits {
		refusedBy[l.Name] = l.Refused
	}
	assert.Equal(s.t, map[string]int64{"api": 4, "site": 1, "login": 2, "jobs": 1, "a denial": 1}, refusedBy)
	assert.Equal(s.t, []int64{s.sent, s.refused, 1}, []int64{r.Requests, r.Refused, r.Waited})
	assert.Equal(s.t, []int64{s.refused - 1, s.refused - 1}, []int64{r.Logged429, r.Logged429Refused})
}

func TestFindsTheSameRefusalsInTheLogsOfNginx(t *testing.T) {
	s := newSite(t)
	s.start("nginx", "-p", s.dir, "-e", "stderr", "-c", writeFile(t, s.dir, "nginx.conf", fmt.Sprintf(nginxConfig, s.addr, s.appAddr)))
	s.sendTraffic()
	conn, err := net.Dial("tcp", s.addr)
	require.NoError(t, err)
	_, err = io.WriteString(conn, "\x16\x03\x01 is how TLS starts\r\n\r\n")
	require.NoError(t, err)
	_, err = bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, conn.Close()) // nginx logs it only then.

	for log, flags := range map[string]string{
		"json.log":     "-forwarded xff",
		"extended.log": "-forwarded 10 -duration rt -time at",
	} {
		r := s.replay(log, s.sent+1, "-ran-policy -caller user -plan plan "+flags)
		s.assertSameRefusals(r)
		assert.EqualValues(t, 1, r.Skipped, log)
	}
	r := s.replay("combined.log", s.sent+1, "-caller user")
	assert.Equal(t, []int64{s.sent, 1, 3}, []int64{r.Requests, r.Skipped, r.Clients})
	assert.Contains(t, strings.Join(r.Notes, " "), "requests in flight (jobs), as the log has no durations")
	assert.Contains(t, string(ratelimit(t, s.dir, "suggest", "combined.log")), "version: 1")
}

func TestFindsTheSameRefusalsInTheLogOfCaddy(t *testing.T) {
	s := newSite(t)
	s.start("caddy", "run", "--config", writeFile(t, s.dir, "Caddyfile", fmt.Sprintf(caddyConfig, s.addr, s.appAddr)))
	s.sendTraffic()
	r := s.replay("json.log", s.sent,
		"-ran-policy -caller request.headers.Caller -plan request.headers.Plan -forwarded request.headers.X-Forwarded-For")
	s.assertSameRefusals(r)
	assert.Zero(t, r.Skipped)
}
