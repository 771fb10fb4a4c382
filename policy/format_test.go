package policy_test

import (
	"encoding/binary"
	"encoding/json"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/policy"
)

const frozenSample = "testdata/version1.yaml"

func read(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestVersion1KeepsItsMeaning(t *testing.T) {
	s := newSite(t, read(t, frozenSample))
	assert.Equal(t, read(t, "testdata/version1.md"), s.Markdown())
	assert.Equal(t, "20000", s.limit("/", "Caller", "partner"))
	assert.Equal(t, "500", s.limit("/", "Peer", "10.1.1.1:1", "X-Real-IP", "198.51.100.1"))
	assert.Empty(t, s.limit("/", "Peer", "[fd00::1]:1", "X-Real-IP", "203.0.113.9"))
	assert.Equal(t, 60, s.admitted(99, "/", "Peer", "[2001:db8::1]:1"))
	assert.Equal(t, 0, s.admitted(1, "/", "Peer", "[2001:db8::2]:1"))
	header := s.get("/", "Peer", "[2001:db8:0:1::1]:1").Header()
	assert.Equal(t, "59", header.Get("X-RateLimit-Remaining"))
	assert.Equal(t, `"api";q=60;w=60`, header.Get("RateLimit-Policy"))
}

func TestOtherWaysToSaveAFile(t *testing.T) {
	text := read(t, frozenSample)
	windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
	require.NoError(t, err)
	retyped := strings.NewReplacer("60/minute", "60 per Min", "rate:", "Rate:", "failures_only", "failuresOnly",
		"POST /login: login", "post   /login: LOGIN", "true", "Yes", "exempt\n", "Exempt\n").Replace(text)
	want := newSite(t, text).JSON()
	for name, variant := range map[string]string{
		"Windows": windows, "UTF-16": string(wide), "retyped": retyped, "markers": "---\n" + text + "...\n",
		"YAML 1.1": "%YAML 1.1\n---\n" + text, "YAML 1.2": "%YAML 1.2\n---\n" + text, "a last marker": text + "---",
		"YAML 1.2 on Windows": "\ufeff# Limits\r\n%YAML 1.2\r\n---\r\n" + windows[len("\ufeff"):],
		"from a template":     "---\n# Source: a.yaml\n---\n" + text + "---\n# Source: b.yaml\n---\n",
		"CR":                  strings.ReplaceAll(text, "\n", "\r"),
	} {
		assert.Equal(t, want, newSite(t, variant).JSON(), name)
	}

	var tree any
	require.NoError(t, yaml.Load([]byte(text), &tree))
	asJSON, err := json.MarshalIndent(tree, "", "\t")
	require.NoError(t, err)
	escaped := newSite(t, strings.ReplaceAll(string(asJSON), "/", `\/`))
	assert.ElementsMatch(t, endpoints(t, want), endpoints(t, escaped.JSON()))
}

func TestWhatProgramsWrite(t *testing.T) {
	const escaped = `{"version": 1.0, "plans": null, "headers": null, "default": "api",
		"limits": {"api": {"rate": "1\/s", "burst": 1e+06, "ban": null, "in_flight": null, "dry_run": false}},
		"exceptions": [{"callers": ["\ud83d\ude00", "a\\ud83d", 7], "addresses": null, "exempt": true}]}`
	wide, err := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune("\ufeff"+escaped)))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"JSON": escaped, "with a byte-order mark": "\ufeff" + escaped, "UTF-16": string(wide),
		"colons on new lines": strings.ReplaceAll(escaped, ":", "\n:"),
		"YAML with tags": `--- !!map
? !!str "version"
: !!int "1"
plans: ~
default: &id001 api
limits: {*id001 : {rate: 1/s, burst: 1.0e+06, ban: !!null "null"}}
exceptions: [{callers: ["\U0001F600", 'a\ud83d', 7], addresses: null, exempt: !!bool "true"}]`,
	} {
		s := newSite(t, text)
		assert.Equal(t, "999999", s.get("/").Header().Get("RateLimit-Remaining"), name)
		for _, caller := range []string{"😀", `a\ud83d`, "7"} {
			assert.Empty(t, s.limit("/", "Caller", caller), name)
		}
	}
}

func endpoints(t *testing.T, published string) []any {
	var page struct{ Endpoints []any }
	require.NoError(t, json.Unmarshal([]byte(published), &page))
	require.NotEmpty(t, page.Endpoints)
	return page.Endpoints
}

func TestPublishedLimitsKeepSecrets(t *testing.T) {
	s := newSite(t, read(t, frozenSample))
	for _, private := range []string{"partner", "20000", "198.51", "203.0", "10.0.0", "account", "trial"} {
		assert.NotContains(t, s.Markdown()+s.JSON(), private)
	}
}

func TestPublishedJSON(t *testing.T) {
	s := newSite(t, `
version: 1
limits:
  a: {rate: 5/500ms, burst: 9, key: all, queue: 2s}
  b: {rate: 7/month, failures_only: true, ban: 1m}
plans: {paid: {a: unlimited, b: unlimited}}
default: [{limit: a, cost: 2, estimate: true, headroom: 10}, b]`)
	assert.JSONEq(t, `{"plans": ["default", "paid"], "endpoints": [{"route": "*", "plans": {"paid": [], "default": [
		{"name": "a", "algorithm": "token_bucket", "quota": 5, "window_seconds": 0.5, "burst": 9, "cost": 2,
		 "estimate": true, "headroom_percent": 10, "shared": true, "queue_seconds": 2,
		 "description": "5 per 500 milliseconds, burst 9, shared by all callers, `+
		`reserves 2 until the cost is known, leaves 10% to other endpoints, queues for up to 2 seconds"},
		{"name": "b", "algorithm": "fixed_window", "quota": 7, "calendar": "month", "time_zone": "UTC", "cost": 1,
		 "failures_only": true, "ban_seconds": 60,
		 "description": "7 per calendar month (UTC), failures only, then locked out for 1 minute"}]}}]}`, s.JSON())
}

func TestPatternsStayTextInMarkdown(t *testing.T) {
	s := newSite(t, oneLimit("1/s")+"routes:\n  '/a`|<b>[c](d)\\': exempt")
	assert.Contains(t, s.Markdown(), "\n| `/a%60%7C%3Cb%3E[c](d)%5C` | no limit |\n")
	assert.Empty(t, s.limit("/a%60%7C%3Cb%3E%5Bc%5D%28d%29%5C"), "the published path is the same route")
}

func TestTheDocs(t *testing.T) {
	page := read(t, "../docs/policy.md")
	block := regexp.MustCompile("(?s)```yaml\n(.*?)```")
	samples := block.FindAllStringSubmatch(page+read(t, "../docs/metrics.md"), -1)
	require.Len(t, samples, 3)
	assert.LessOrEqual(t, strings.Count(samples[0][1], "\n"), 30)
	assert.Equal(t, 60, newSite(t, samples[0][1]).admitted(99, "/api/items"))
	assert.Equal(t, http.StatusForbidden, newSite(t, samples[1][1]).get("/", "Peer", "203.0.113.9:1").Code)
	assert.Equal(t, 400, newSite(t, samples[2][1]).admitted(400, "/"))

	assert.Contains(t, page, mustLoad(searchPolicy).Markdown())
	_, err := policy.Load(fileName, configFor("\n"+oneLimit("10/M")))
	require.Error(t, err)
	assert.Contains(t, page, err.Error())
}
