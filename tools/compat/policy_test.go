package compat_test

// This file checks that the policy files of the first release keep their meaning.

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// releasedPolicies returns the text of each policy in the release's test data, examples and manual.
func releasedPolicies(t *testing.T) map[string]string {
	release := unpackRelease(t)
	policies := map[string]string{
		"version1.yaml": read(t, release, "policy/testdata/version1.yaml"),
		"saas":          read(t, release, "examples/saas/policy.yaml"),
	}
	for _, page := range glob(t, release, "docs/*.md") {
		for i, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
			policies[fmt.Sprint(filepath.Base(page), " ", i+1)] = block[1]
		}
	}
	require.Len(t, policies, 5)
	return policies
}

func TestReleasedPoliciesKeepTheirMeaning(t *testing.T) {
	releasedBuild, currentBuild := builds(t)
	for name, text := range releasedPolicies(t) {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "policy.yaml")
			write(t, path, text)
			released := start(t, releasedBuild, "-fake-clock", "-policy", path)
			current := start(t, currentBuild, "-fake-clock", "-policy", path)

			statuses := map[int]int{}
			for i, r := range policyTraffic() {
				want := released.send(t, r)
				require.Equal(t, want, current.send(t, r), "request %d: %+v", i, r)
				statuses[want.Status]++
			}
			assert.Positive(t, statuses[http.StatusOK])
			if name != "metrics.md 1" { // It has only dry runs.
				assert.Positive(t, statuses[http.StatusTooManyRequests])
			}
		})
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// policyTraffic returns bursts of requests to every route of the released policies, from callers, plans and
// addresses that they name and that they do not. It runs across the ends of days and of a month.
//
// It leaves out what CHANGELOG.md lists as changed, such as an overrun of a calendar quota.
func policyTraffic() []request {
	random := rand.New(rand.NewPCG(1, 2))
	now := time.Date(2030, 1, 30, 12, 0, 0, 0, time.UTC)
	traffic := []request{{"GET /published", map[string]string{"At": now.Format(time.RFC3339)}}}
	routes := []string{
		"GET /", "GET /other", "GET /metrics", "POST /login", "GET /login", "GET /items/7", "HEAD /items/7", "GET /reports/may",
		"POST /complete", "PUT /files/a/b", "GET /api/items", "GET /api/reports", "POST /api/complete",
	}
	for burst := range 20 * len(routes) {
		route := routes[burst%len(routes)]
		now = now.Add(pick(random, 0, time.Second, 10*time.Second, 10*time.Minute, 2*time.Hour))
		who := map[string]string{
			"Host":    pick(random, "example.com", "admin.example.com"),
			"Caller":  pick(random, "", "", "", "ann", "partner", "customer-3", "customer-7"),
			"Plan":    pick(random, "", "", "free", "student", "paid", "unknown"),
			"Account": pick(random, "ann", "bob"),
			"Status":  pick(random, "200", "401"),
			"Peer": pick(random, "192.0.2.1:1", "192.0.2.200:1", "198.51.100.7:1", "203.0.113.9:1", "203.0.113.10:1",
				"[2001:db8::1]:1", "[2001:db8::2]:1", "[2001:db8:0:1::1]:1", "10.1.1.1:1", "172.16.0.1:1", "[fd00::1]:1"),
			pick(random, "X-Real-IP", "X-Forwarded-For", "X-Other"): pick(random, "198.51.100.8", "203.0.113.9", "203.0.113.11"),
		}
		for range pick(random, 1, 3, 8, 25, 70) {
			now = now.Add(pick(random, 0, time.Millisecond, 30*time.Millisecond))
			r := request{route, map[string]string{"At": now.Format(time.RFC3339Nano)}}
			for name, value := range who {
				r.header[name] = value
			}
			switch route {
			case "POST /complete", "POST /api/complete":
				r.header["Cost"] = strconv.Itoa(random.IntN(501))
			case "PUT /files/a/b":
				r.header["Overlap"] = strconv.Itoa(random.IntN(4))
			}
			traffic = append(traffic, r)
		}
	}
	return traffic
}
