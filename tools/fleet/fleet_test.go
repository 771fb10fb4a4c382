// Package fleet tests real server processes that share one Redis while their CPUs are saturated.
// Each server is this test binary, started again.
package fleet

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

const (
	// redisVariable holds the address of Redis, and makes the test binary a server.
	redisVariable = "RATELIMIT_FLEET_REDIS"

	servers     = 4
	callersEach = 64
	hashersEach = 4
	// Only a large quota is prepaid, and busy servers would take minutes to spend one. So all but
	// the last units are spent beforehand.
	quota, left = 50_000, 1200
	requests    = left * 3 / 2
	// window is so long that nothing is restored during the test.
	window = 365 * 24 * time.Hour
	// lifetime ends a server even if the test that started it hangs.
	lifetime = 3 * time.Minute
)

func TestMain(m *testing.M) {
	if addr := os.Getenv(redisVariable); addr != "" {
		log.Fatal(serve(addr))
	}
	m.Run()
}

// serve prints the address that it listens on, and limits each algorithm's path with one key for
// everyone. The store has its default options. The process ends when its standard input does.
func serve(redisAddr string) error {
	store := redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr}))
	handlers := map[string]http.Handler{}
	for algorithm, construct := range limittest.Algorithms {
		l, err := construct(quota, window, ratelimit.WithStore(store), ratelimit.WithName("site"))
		if err != nil {
			return err
		}
		handlers["/"+algorithm] = limited(algorithm, l)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())

	time.AfterFunc(lifetime, func() { log.Fatal("the server has outlived its test") })
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	for range hashersEach {
		go func() {
			for block := make([]byte, 16<<10); ; {
				block[0] = sha256.Sum256(block)[0]
			}
		}()
	}
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers[r.URL.Path].ServeHTTP(w, r)
	}))
}

func limited(algorithm string, l ratelimit.Limiter) http.Handler {
	if algorithm != "leaky bucket" {
		key := ratelimit.WithKey(func(*http.Request) (string, error) { return "all", nil })
		return ratelimit.Middleware(l, key)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	}
	// The middleware would wait out a leaky bucket's delay, which is hours here.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch d, err := l.Take(r.Context(), "all", 1); {
		case err != nil:
			w.WriteHeader(http.StatusInternalServerError)
		case !d.Allowed:
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
}

// startServer starts a server that ends with the test, and returns its address.
func startServer(t *testing.T, redisAddr string) string {
	program, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), redisVariable+"="+redisAddr, "GOMAXPROCS=2", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = t.Output()
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		stdin.Close()
		assert.NoError(t, cmd.Wait())
	})
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(addr)
}

// load spreads the requests for path over the servers, and returns how many are admitted.
func load(t *testing.T, client *http.Client, addrs []string, path string) int {
	var sent, admitted atomic.Int64
	var wg sync.WaitGroup
	for i := range servers * callersEach {
		target := url.URL{Scheme: "http", Host: addrs[i%servers], Path: path}
		wg.Go(func() {
			for sent.Add(1) <= requests {
				resp, err := client.Get(target.String())
				if !assert.NoError(t, err) {
					return
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
				if resp.StatusCode == http.StatusOK {
					admitted.Add(1)
				} else {
					assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
				}
			}
		})
	}
	wg.Wait()
	return int(admitted.Load())
}

func TestSaturatedServersShareOneQuota(t *testing.T) {
	if testing.Short() {
		t.Skip("it saturates the CPUs for several seconds")
	}
	shared := redistest.Start(t)
	store := redisstore.New(shared.Client(), redisstore.WithOutage(redisstore.FailClosed), redisstore.WithTimeout(time.Minute))
	var addrs []string
	for range servers {
		addrs = append(addrs, startServer(t, shared.Addr))
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callersEach}, Timeout: time.Minute}
	defer client.CloseIdleConnections()
	for _, algorithm := range slices.Sorted(maps.Keys(limittest.Algorithms)) {
		l, err := limittest.Algorithms[algorithm](quota, window, ratelimit.WithStore(store), ratelimit.WithName("site"))
		require.NoError(t, err)
		_, err = l.Take(t.Context(), "all", quota-left)
		require.NoError(t, err)

		start := time.Now()
		admitted := load(t, client, addrs, "/"+algorithm)
		t.Logf("%s: %d of %d requests were admitted in %v", algorithm, admitted, requests, time.Since(start).Round(time.Millisecond))
		assert.LessOrEqual(t, admitted, left, algorithm)
		assert.GreaterOrEqual(t, admitted, left*99/100, algorithm)
	}
}
