package main

// This file runs the server behind a real nginx.

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/servetest"
	"github.com/ratelimit/ratelimit/internal/testutil"
)

// nginxConfig takes the address to listen on and the server's URL. A request for /twice passes nginx twice.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path tmp;
	proxy_temp_path tmp;
	fastcgi_temp_path tmp;
	uwsgi_temp_path tmp;
	scgi_temp_path tmp;
	server {
		listen %[1]s;
		proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
		location / { proxy_pass %[2]s; }
		location /twice { proxy_pass http://%[1]s/once; }
	}
}`

// startNginx returns the URL of an nginx on loopback that passes requests on to upstream.
func startNginx(t *testing.T, upstream string) string {
	program, prefix := testutil.Need(t, "nginx"), t.TempDir()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	addr := free.Addr().String()
	config := filepath.Join(prefix, "nginx.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, addr, upstream), 0o600))
	require.NoError(t, free.Close())

	cmd := exec.CommandContext(t.Context(), program, "-p", prefix, "-c", config, "-e", "stderr")
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // It reports that the test's end killed it.
	testutil.Await(t, "nginx to listen", func() bool {
		_, err := os.Stat(filepath.Join(prefix, "nginx.pid")) // nginx writes it once its sockets are open.
		return err == nil
	})
	return "http://" + addr
}

// clientAt returns a client that connects from another address of the loopback network.
func clientAt(t *testing.T, host string) *http.Client {
	probe, err := net.Listen("tcp", host+":0")
	if err != nil {
		t.Skipf("this system's loopback has no %s: %v", host, err)
	}
	require.NoError(t, probe.Close())
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}
	return &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
}

func TestBehindNginx(t *testing.T) {
	for name, c := range map[string]struct {
		hops, path string
		admitted   []int // of each client's four requests
	}{
		"no proxy is named": {"0", "/", []int{2, 0}},
		"one hop":           {"1", "/", []int{2, 2}},
		"two hops":          {"2", "/twice", []int{2, 2}},
		"one hop too few":   {"1", "/twice", []int{2, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			url := startNginx(t, servetest.Start(t, "-quota", "2", "-window", "2h", "-hops", c.hops).URL) + c.path
			admitted := make([]int, 2)
			for i, host := range []string{"127.0.0.2", "127.0.0.3"} {
				request := servetest.Request{URL: url, Client: clientAt(t, host)}
				var response servetest.Response
				for n := range 4 {
					request.Header = http.Header{"X-Forwarded-For": {"198.51.100." + strconv.Itoa(n), "203.0.113." + strconv.Itoa(n)}}
					response = request.Send(t)
					if response.Status == http.StatusOK {
						admitted[i]++
					}
				}
				assert.Equal(t, http.StatusTooManyRequests, response.Status)
				assert.Equal(t, []string{"0"}, response.Header.Values("RateLimit-Remaining"))
				assert.NotEmpty(t, response.Header.Get("Retry-After"))
			}
			assert.Equal(t, c.admitted, admitted)
		})
	}
}
