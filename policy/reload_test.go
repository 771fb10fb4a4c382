package policy_test

import (
	"bytes"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/policy"
)

func TestWhatAReloadKeeps(t *testing.T) {
	for _, c := range []struct {
		before string
		sent   int
		after  string
		want   int
	}{
		{"10/h", 50, "20/h", 10},
		{"{rate: 10/h, algorithm: fixed_window}", 50, "{rate: 20/h, algorithm: fixed_window}", 10},
		{"100/min", 80, "100 per minute", 20},
		{"100/min", 80, "10/min", 0},
		{"100/min", 80, "{rate: 100/60s, burst: 90}", 10},
		{"100/month", 80, "110/month", 30},
		{"{rate: 10/h, ban: 1h}", 11, "{rate: 99/h, ban: 2h}", 0},
		{"{rate: 10/h, ban: 1h}", 11, "15/h", 5},
		{"{rate: 10/h, dry_run: true}", 7, "10/h", 3},
		{"10/h", 50, "10/min", 10},
		{"10/h", 50, "{rate: 10/h, algorithm: sliding_log}", 10},
		{"10/month", 50, "{rate: 10/month, time_zone: Asia/Tokyo}", 10},
		{"10/h", 50, "{rate: 10/h, key: address}", 10},
	} {
		s := newSite(t, oneLimit(c.before))
		s.admitted(c.sent, "/", "Caller", "a")
		require.NoError(t, s.reload(oneLimit(c.after)))
		assert.Equal(t, c.want, s.admitted(99, "/", "Caller", "a"), "%s, then %s", c.before, c.after)
	}
}

func TestRequestsInFlightOutlastAReload(t *testing.T) {
	s := newSite(t, oneLimit("{in_flight: 2}"))
	depth := 0
	s.handler = func(http.ResponseWriter, *http.Request) {
		depth++
		assert.NoError(t, s.reload(oneLimit("{in_flight: 3}")))
		s.get("/")
	}
	s.get("/")
	assert.Equal(t, 3, depth)
	s.get("/")
	assert.Equal(t, 6, depth, "all were given back")
}

func TestWaitersKeepTheirOrderAcrossReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, oneLimit("{rate: 1/s, queue: 1m}"))
		served := make(chan string, 20)
		s.handler = func(_ http.ResponseWriter, r *http.Request) { served <- r.URL.Path }
		for i := range 20 {
			go s.get(fmt.Sprint("/", i))
			synctest.Wait()
			require.NoError(t, s.reload(oneLimit(fmt.Sprintf("{rate: 1/s, queue: %ds}", 60+i))))
		}
		for i := range 20 {
			assert.Equal(t, fmt.Sprint("/", i), <-served)
			s.clock.Advance(time.Second)
			synctest.Wait()
		}
	})
}

func TestABadFileLeavesTheOldPolicy(t *testing.T) {
	s := newSite(t, oneLimit("5/hour"))
	published := s.Markdown()
	for _, text := range []string{"", "# soon\n", oneLimit("fast"), oneLimit("9/hour") + "routes: {/a: b}"} {
		require.Error(t, s.reload(text))
	}
	delete(s.files, fileName)
	require.ErrorIs(t, s.Reload(), os.ErrNotExist)
	assert.Equal(t, 5, s.admitted(9, "/"))
	assert.Equal(t, published, s.Markdown())
}

func TestReloadsUnderTrafficAreAtomicAndMintNothing(t *testing.T) {
	versions := []string{oneLimit("500/hour"), oneLimit("{rate: 500/hour, queue: 1ms}") + "headers: legacy"}
	s := newSite(t, versions[0])
	var admitted atomic.Int64
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for range 500 {
				w := s.get("/")
				assert.Equal(t, "500", w.Header().Get("RateLimit-Limit")+w.Header().Get("X-RateLimit-Limit"))
				if w.Code == http.StatusOK {
					admitted.Add(1)
				}
			}
		})
	}
	for i := range 200 {
		require.NoError(t, s.reload(versions[i%2]))
	}
	clients.Wait()
	assert.EqualValues(t, 500, admitted.Load())
}

// followed is a policy that follows a real file, on the time of a synctest bubble.
type followed struct {
	*policy.Policy
	reports chan error
}

func follow(t *testing.T, path string) followed {
	limits, err := policy.Load(path, policy.Config{})
	require.NoError(t, err)
	f := followed{limits, make(chan error, 10)}
	go limits.Follow(t.Context(), func(err error) { f.reports <- err })
	time.Sleep(time.Second / 2) // out of step with the polls
	return f
}

// settle lets a change take effect, and returns its one report.
func (f followed) settle(t *testing.T) error {
	time.Sleep(3 * time.Second)
	require.Len(t, f.reports, 1)
	time.Sleep(time.Minute)
	require.Len(t, f.reports, 1)
	return <-f.reports
}

func write(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), fileName)
		write(t, path, oneLimit("1/hour"))
		f := follow(t, path)
		time.Sleep(time.Minute)
		require.Empty(t, f.reports)

		before, err := os.Stat(path)
		require.NoError(t, err)
		write(t, path, oneLimit("2/hour"))
		require.NoError(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
		require.NoError(t, f.settle(t))
		assert.Contains(t, f.Markdown(), "2 per hour", "the size and the time are as they were")

		write(t, path+"~", oneLimit("3/hour"))
		require.NoError(t, os.Rename(path+"~", path))
		require.NoError(t, f.settle(t))

		write(t, path, "")
		require.ErrorContains(t, f.settle(t), "empty")
		require.NoError(t, os.Remove(path))
		require.ErrorIs(t, f.settle(t), os.ErrNotExist)
		assert.Contains(t, f.Markdown(), "3 per hour")

		write(t, path, oneLimit("4/hour"))
		require.NoError(t, f.settle(t))
		write(t, path, oneLimit("5/hour"))
		require.NoError(t, f.Reload())
		write(t, path, oneLimit("4/hour"))
		require.NoError(t, f.settle(t))
		assert.Contains(t, f.Markdown(), "4 per hour", "a change that only Reload saw is undone too")
	})
}

func TestFollowWaitsUntilTheFileStopsChanging(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), fileName)
		write(t, path, oneLimit("1/hour"))
		f := follow(t, path)
		text := oneLimit("2/hour") + "routes:\n"
		for i := range 5 {
			write(t, path, text)
			time.Sleep(1999 * time.Millisecond)
			text += fmt.Sprintf("  /%d: api\n", i)
		}
		require.Empty(t, f.reports)
		write(t, path, text)
		require.NoError(t, f.settle(t))
		assert.Contains(t, f.Markdown(), "`/4`")
	})
}

func TestFollowAConfigMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		mount := func(version, text string) {
			write(t, filepath.Join(dir, version, fileName), text)
			require.NoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		mount("..first", oneLimit("1/hour"))
		require.NoError(t, os.Symlink(filepath.Join("..data", fileName), filepath.Join(dir, fileName)))
		f := follow(t, filepath.Join(dir, fileName))
		mount("..second", oneLimit("2/hour"))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "..first")))
		require.NoError(t, f.settle(t))
		assert.Contains(t, f.Markdown(), "2 per hour")
	})
}

func TestFollowLogsByDefault(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), fileName)
		write(t, path, oneLimit("1/hour"))
		limits, err := policy.Load(path, policy.Config{})
		require.NoError(t, err)
		go limits.Follow(t.Context(), nil)
		for _, limit := range []string{"fast", "2/hour"} {
			write(t, path, oneLimit(limit))
			time.Sleep(time.Minute + time.Second/2)
		}
	})
	lines := strings.Split(strings.TrimSpace(logged.String()), "\n")
	require.Len(t, lines, 2)
	assert.Regexp(t, `ERROR.*policy.yaml:3:`, lines[0])
	assert.Regexp(t, `INFO.*reloaded`, lines[1])
}

func TestLoweringAndRaisingAgainMintsNothing(t *testing.T) {
	for _, algorithm := range []string{"token_bucket", "fixed_window", "sliding_log", "sliding_counter"} {
		sized := func(quota int) string {
			return oneLimit(fmt.Sprintf("{rate: %d/min, algorithm: %s}", quota, algorithm))
		}
		s := newSite(t, sized(100))
		s.admitted(80, "/")
		require.NoError(t, s.reload(sized(10)))
		assert.Equal(t, "0", s.get("/").Header().Get("RateLimit-Remaining"), algorithm)
		require.NoError(t, s.reload(sized(100)))
		assert.Equal(t, 20, s.admitted(99, "/"), algorithm)
	}
}
