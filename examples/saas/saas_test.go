package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil"
)

func TestTheBuiltProgram(t *testing.T) {
	program := build(t)
	for name, test := range map[string]func(*testing.T, string){
		"the sample":     testSample,
		"billing":        testBilling,
		"the admin page": testAdmin,
		"a bad policy":   testBadPolicy,
		"reloads, alone": func(t *testing.T, program string) { testReloads(t, program, 1) },
		"reloads, on Redis": func(t *testing.T, program string) {
			testReloads(t, program, 2, "-redis", redistest.Start(t).Addr)
		},
		"documented queries": testQueries,
	} {
		t.Run(name, func(t *testing.T) { test(t, program) })
	}
}

func testSample(t *testing.T, program string) {
	assert.Contains(t, read(t, "../../docs/policy.md"), read(t, "policy.yaml"))
	saas := startSaaS(t, program)
	const apiKey = "X-API-Key"
	for key, want := range map[string]string{"free-key": "600", "paid-key": "6000", "partner-key": "20000"} {
		assert.Contains(t, saas.get("/api/items", apiKey, key).header.Get("RateLimit-Policy"), `"api";q=`+want+";")
	}

	login := func(credentials string) int {
		return saas.send(http.MethodPost, "/login", "", "Authorization", basicAuth(credentials), apiKey, "paid-key").status
	}
	for range 10 {
		assert.Equal(t, http.StatusOK, login("demo:demo"))
	}
	for range 5 {
		assert.Equal(t, http.StatusUnauthorized, login("demo:guess"))
	}
	assert.Equal(t, http.StatusTooManyRequests, login("DEMO:demo"))

	published := saas.get("/limits.md", apiKey, "paid-key").body +
		saas.get("/limits.json", apiKey, "paid-key").body
	assert.Contains(t, published, "| `GET /api/items` | `api`: 60 per minute")
	assert.Contains(t, published, `"quota": 6000`)
	assert.NotContains(t, published, "customer-3")

	began, admitted := time.Now(), 0
	for i := range 80 {
		if saas.get("/api/items", apiKey, fmt.Sprint("invented-", i)).status == http.StatusOK {
			admitted++
		}
	}
	assert.GreaterOrEqual(t, admitted, 60)
	assert.LessOrEqual(t, admitted, 60+int(time.Since(began).Seconds()))

	metrics := saas.get("/metrics")
	assert.Empty(t, metrics.header.Get("RateLimit-Limit"))
	const refused = `ratelimit_outcomes_total\{limit="api",.*outcome="refused"\} %d\n`
	assert.Regexp(t, fmt.Sprintf(refused, 80-admitted), metrics.body)
	assert.NotRegexp(t, `customer|-key|demo|127\.0\.0\.1|/api/`, metrics.body)
}

func testBilling(t *testing.T, program string) {
	db := filepath.Join(t.TempDir(), "saas.db")
	saas := startSaaS(t, program, "-db", db)
	complete := func(words int) response {
		return saas.send(http.MethodPost, "/api/complete", strings.Repeat("a ", words), "X-API-Key", "free-key")
	}
	type period struct {
		Quota, Used int
		End         time.Time
	}
	usage := func(key string) period {
		var billed struct{ Tokens period }
		require.NoError(t, json.Unmarshal([]byte(saas.get("/api/usage", "X-API-Key", key).body), &billed))
		return billed.Tokens
	}
	const notice = "80% of the tokens are used customer=customer-1"

	assert.Equal(t, 7999, strings.Count(complete(7999).body, "data: a\n"))
	assert.NotContains(t, read(t, saas.log), notice)
	complete(1)
	assert.Contains(t, read(t, saas.log), notice)

	require.NoError(t, saas.Kill())
	saas = startSaaS(t, program, "-db", db)
	assert.Equal(t, 8000, usage("free-key").Used)
	cutOff := complete(3000).body
	assert.Equal(t, 2000, strings.Count(cutOff, "data: a\n"))
	assert.True(t, strings.HasSuffix(cutOff, "data: the quota is used up\n\n"))
	assert.Equal(t, http.StatusTooManyRequests, complete(1).status)
	assert.NotContains(t, read(t, saas.log), notice)

	free, partner := usage("free-key"), usage("partner-key")
	assert.Equal(t, period{10_000, 10_000, free.End}, free)
	assert.Equal(t, "01 10:00", free.End.AddDate(0, 0, 1).Format("02 15:04"), "the last day of a month")
	assert.Equal(t, period{5_000_000, 0, partner.End}, partner)
	assert.Equal(t, "03 17:45", partner.End.Format("02 15:04"))
	assert.Equal(t, http.StatusUnauthorized, saas.get("/api/usage").status)
}

func testBadPolicy(t *testing.T, program string) {
	path := filepath.Join(t.TempDir(), "bad.yaml")
	replace(t, path, "version: 1\nlimits: {api: 10/M}\n")
	cmd := exec.CommandContext(t.Context(), program, "-addr", "127.0.0.1:0", "-policy", path, "-db", path+".db")
	output, err := cmd.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "bad.yaml:2: expected a rate")
}

// yearly is a policy whose quota does not refill while a test runs.
func yearly(quota, edition int) string {
	return fmt.Sprintf("version: 1\nlimits: {api: %d/366d}\ndefault: api\n"+
		"routes: {/limits.md: exempt, /edition-%d: api}", quota, edition)
}

func testReloads(t *testing.T, program string, copies int, args ...string) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	replace(t, path, yearly(500, 0))
	servers := make([]*process, copies)
	for i := range servers {
		servers[i] = startSaaS(t, program, append(args, "-policy", path)...)
	}
	var admitted atomic.Int64
	// underLoad sends 80 requests, and calls change when half of one client's have been answered.
	underLoad := func(change func()) {
		var clients sync.WaitGroup
		halfway := make(chan struct{})
		for client := range 4 {
			clients.Go(func() {
				for i := range 20 {
					if status := servers[i%copies].get("/api/items").status; status == http.StatusOK {
						admitted.Add(1)
					} else {
						assert.Equal(t, http.StatusTooManyRequests, status)
					}
					if client == 0 && i == 9 {
						close(halfway)
					}
				}
			})
		}
		defer clients.Wait()
		<-halfway
		change()
	}
	hangUp := func() {
		for _, server := range servers {
			require.NoError(t, server.Signal(syscall.SIGHUP))
		}
	}
	awaitEdition := func(edition int) {
		for _, server := range servers {
			testutil.Await(t, "the new limits", func() bool {
				return strings.Contains(server.get("/limits.md").body, fmt.Sprintf("`/edition-%d`", edition))
			})
		}
	}

	for edition := 1; edition <= 10; edition++ {
		replace(t, path, yearly(500, edition))
		underLoad(hangUp)
		awaitEdition(edition)
	}
	assert.EqualValues(t, 500, admitted.Load(), "of 800")

	replace(t, path, "version: 1\nlimits:")
	underLoad(hangUp)
	for _, server := range servers {
		server.awaitLog("the old limits stay in force")
	}
	underLoad(func() {})
	assert.EqualValues(t, 500, admitted.Load(), "after a bad file")

	replace(t, path, yearly(530, 11))
	awaitEdition(11) // by following the file
	underLoad(func() {})
	assert.EqualValues(t, 530, admitted.Load(), "after a raise")
}

// testQueries makes the trouble that each query of the docs looks for: refusals, and a Redis that is gone.
func testQueries(t *testing.T, program string) {
	prometheusProgram, redis, dir := testutil.Need(t, "prometheus"), redistest.Start(t), t.TempDir()
	page := read(t, "../../docs/metrics.md")
	blocks := func(language string) [][]string {
		return regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1)
	}
	replace(t, filepath.Join(dir, "policy.yaml"),
		strings.Replace(blocks("yaml")[0][1], "30/minute, dry_run: true", "30/minute, queue: 3s", 1))
	saas := startSaaS(t, program, "-redis", redis.Addr, "-policy", filepath.Join(dir, "policy.yaml"))
	require.Equal(t, http.StatusOK, saas.get("/api/items").status)
	replace(t, filepath.Join(dir, "prometheus.yaml"), fmt.Sprintf(
		"scrape_configs: [{job_name: saas, scrape_interval: 500ms, static_configs: [{targets: [%q]}]}]", saas.addr))
	prometheus := start(t, prometheusProgram, "--web.listen-address=127.0.0.1:0",
		"--config.file="+filepath.Join(dir, "prometheus.yaml"), "--storage.tsdb.path="+t.TempDir())
	values := func(query string) (found []string) {
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		got := prometheus.get("/api/v1/query?query=" + url.QueryEscape(query))
		if got.status != http.StatusServiceUnavailable { // which it is while it starts
			require.Equal(t, http.StatusOK, got.status, got.body)
			require.NoError(t, json.Unmarshal([]byte(got.body), &answer))
		}
		for _, series := range answer.Data.Result {
			if value := series.Value[1].(string); value != "NaN" {
				found = append(found, value)
			}
		}
		return found
	}
	testutil.Await(t, "two scrapes", func() bool { return len(values("rate(ratelimit_outcomes_total[5m])")) > 0 })
	queries := blocks("promql")
	require.Len(t, queries, 6)
	for _, alert := range queries[:3] {
		assert.Empty(t, values(alert[1]), "all is well, but this fires: %s", alert[1])
	}

	redis.Stop()
	var clients sync.WaitGroup
	for range 60 {
		clients.Go(func() { assert.Contains(t, []int{200, 429}, saas.get("/api/items").status) })
	}
	clients.Wait()
	for _, query := range queries {
		testutil.Await(t, query[1], func() bool { return len(values(query[1])) > 0 })
	}
	names := regexp.MustCompile("`(ratelimit_\\w+)`").FindAllStringSubmatch(page, -1)
	require.Len(t, names, 7)
	for _, name := range names {
		query := fmt.Sprintf(`{__name__=~"%s(_count)?"}`, name[1])
		testutil.Await(t, query, func() bool { return len(values(query)) > 0 })
	}
}
