package policy_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

// lines returns n lines, each with its number for every %d of format.
func lines(n int, format string) string {
	var text strings.Builder
	parts := strings.Split(format+"\n", "%d")
	for i := range n {
		text.WriteString(strings.Join(parts, strconv.Itoa(i)))
	}
	return text.String()
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	good := oneLimit("1/s")
	route := func(text string) string { return good + "routes:\n  " + text }
	exception := func(text string) string { return good + "exceptions:\n  - " + text }
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"", 1, "the file is empty"},
		{"---\n", 2, "expected the field version"},
		{"[1]", 1, "expected a mapping"},
		{"limits: {}", 1, "expected the field version"},
		{"version: 1", 1, "expected the field limits"},
		{"version: 1\nlimits: {api: 1/s}", 1, "expected the field default"},
		{"novelty: 1\nversion: 2", 2, `expected version 1, the only one that this release reads, found "2"`},
		{"version: -1", 1, "expected version 1"},
		{good + "plans:\n\tpaid: {}", 6, "not tabs"},
		{good + "plans: [\n\n", 7, "not valid YAML"},
		{good + "---\n" + good, 5, "a second document"},
		{good + "---\n[", 7, "not valid YAML"},
		{good + "---\n---\n" + good, 6, "a second document"},
		{"%YAML 2.0\n---\n" + good, 1, "incompatible"},
		{"%TAG ! tag:example.com,2027:\n---\n" + good, 1, "no %TAG directive"},
		{"{\n\"version\": 1,\n\"limits\": {\"api\":\n\n7}}", 5, `found "7"`},
		{"{\r\n\"version\": 1,\r\n\"Version\": 1}", 3, "repeated from line 2"},
		{"{\n\"version\": 1\n\"limits\": {}}", 3, "not valid YAML or JSON"},
		{strings.Repeat("[", 99) + strings.Repeat("]", 99), 1, "nested more than"},
		{oneLimit("{rate: null}"), 3, "found nothing"},
		{oneLimit("{rate: 1/s, ban: }"), 3, "found nothing"},
		{oneLimit("{rate: 1/s, burst: 1.5e0}"), 3, "thousands or decimals"},
		{oneLimit(strings.Repeat("0", 17<<10) + "1/s"), 3, "at most 16 KiB"},
		{"version: 1\nlimits: {}\ndefault: null", 3, "or the word exempt"},
		{good + "plans: \xff", 5, "UTF-8"},
		{good + "rutes: {}", 5, `expected a field (version, limits, plans`},
		{good + "Default: api", 5, `"Default" is repeated from line 4`},
		{good + "? [a]\n: b", 5, "found a list"},

		{oneLimit("1/s\n  API: 2/s"), 4, `"API" is repeated from line 3`},
		{oneLimit("1/s\n  idle: 2/s"), 4, `limit "idle" would never apply`},
		{oneLimit("1/s\n  exempt: 2/s"), 4, "a word of the format"},
		{oneLimit("1/s\n  a|b: 2/s"), 4, "expected a name of up to 64"},
		{oneLimit(""), 3, "expected a rate such as 100/minute or 5/15m, found nothing"},
		{oneLimit("unlimited"), 3, "expected a rate"},
		{oneLimit("[1/s]"), 3, "found a list"},
		{oneLimit("1,000/m"), 3, "thousands or decimals"},
		{oneLimit("{rate: 1,000/m}"), 3, "thousands or decimals"},
		{oneLimit("10/M"), 3, "a minute or a month"},
		{oneLimit("{burst: 1}"), 3, "expected the field rate"},
		{oneLimit("\n    rate: 1/s\n    brust: 1"), 5, `found "brust"`},
		{oneLimit("{rate: 1/s, dry_run: no, dry-run: yes}"), 3, "repeated"},
		{oneLimit("{rate: 1/s, dry_run: maybe}"), 3, "expected true or false"},
		{oneLimit("{rate: 1/s, burst: 0}"), 3, "expected a number from 1"},
		{oneLimit("{rate: 1/s, burst: 2, algorithm: sliding_log}"), 3, "only the token and leaky buckets"},
		{oneLimit("{rate: 1/s, algorithm: gcra}"), 3, "expected an algorithm (token_bucket"},
		{oneLimit("{rate: 1/month, algorithm: token_bucket}"), 3, "30d"},
		{oneLimit("{rate: 1/hour, time_zone: UTC}"), 3, "time_zone is for the calendar"},
		{oneLimit("{rate: 1/day, time_zone: Mars/Olympus}"), 3, "no such zone"},
		{oneLimit("{rate: 1/day, time_zone: Local}"), 3, "disagree"},
		{oneLimit("{rate: 1/s, key: user}"), 3, `expected a key that is built in or in Config.Keys (caller, address, all, account), found "user"`},
		{oneLimit("{rate: 1/s, key: []}"), 3, "at least one key"},
		{oneLimit("{rate: 1/s, ban: 60}"), 3, "the units are"},
		{oneLimit("{rate: 1/s, ban: 1 month}"), 3, "months differ"},
		{oneLimit("{rate: 1/s, ban: 1h, queue: 1s}"), 3, "ban does not go with queue"},
		{oneLimit("{rate: 1/s, queue: {waiters: 5}}"), 3, "expected the field wait"},
		{oneLimit("{rate: 1/s, all_servers: true}"), 3, "all_servers is for in_flight"},
		{oneLimit("{rate: 1/s, in_flight: 1}"), 3, "rate does not go with in_flight"},

		{good + "plans:\n  paid: {apx: 2/s}", 6, `expected a name from the limits section, found "apx"`},
		{good + "plans:\n  paid: 2/s", 6, "expected a mapping of limits to rates"},
		{good + "plans:\n  paid: {api: {rate: 2/s, key: all}}", 6, "expected a field (rate, burst)"},
		{good + "plans:\n  default: {}", 6, "expected another name"},
		{oneLimit("{rate: 1/s, key: all}") + "plans: {paid: {api: 2/s}}", 5, "has one size"},
		{good + "plans:\n" + lines(101, "  p%d: {}"), 106, "at most 100 plans"},

		{route("/a: apx"), 6, "a name from the limits section"},
		{route("/a:"), 6, "or the word exempt"},
		{route("/a: []"), 6, "or the word exempt"},
		{route("/a: [api, api]"), 6, "repeated"},
		{route("/a: {cost: 2}"), 6, "expected the field limit"},
		{route("/a: {limit: api, cost: 0}"), 6, "a number from 1"},
		{route("/a: {limit: api, headroom: 0.2}"), 6, "from 0 to 100"},
		{route("GET /a: api\n  get  /a: api"), 7, "repeated from line 6"},
		{route("/a/{x}: api\n  /{y}/b: api"), 7, `conflicts with "/a/{x}" at line 6`},
		{route("/a/{x}: api\n  /a/{y}: api"), 7, `conflicts with "/a/{x}" at line 6`},
		{route("/a/{x: api"), 6, "expected a ServeMux pattern"},
		{route("PSOT /a: api"), 6, "the method is one of"},
		{route("api/items: api"), 6, "starts with /"},
		{route("example.com:80/a: api"), 6, "no port"},
		{route("/users/:id: api"), 6, "{name}"},
		{route("/files/*: api"), 6, "{name}"},
		{route("/a?b=1: api"), 6, "query"},
		{route("/a//b: api"), 6, "empty segment"},
		{good + "routes:\n" + lines(1001, "  /%d/: api"), 1006, "of which 1000 end in /"},
		{good + "routes:\n" + lines(10_001, "  /%d: api"), 10_006, "at most 10000 routes"},

		{exception("exempt: true"), 6, "expected callers or addresses"},
		{exception("callers: a"), 6, "expected exempt, plan or limits"},
		{exception("{callers: '', exempt: true}"), 6, "expected a caller"},
		{exception("{callers: a, addresses: 192.0.2.1, exempt: true}"), 6, "does not go with"},
		{exception("{callers: a, exempt: true, limits: {api: 1/s}}"), 6, "does not go with"},
		{exception("{callers: a, deny: true, exempt: true}"), 6, "exempt does not go with deny"},
		{exception("{callers: a, deny: true, limits: {api: 1/s}}"), 6, "limits does not go with deny"},
		{exception("{callers: a, until: 2027-03-01}"), 6, "or deny"},
		{exception("{callers: a, deny: true, until: 01/03/2027}"), 6, "the year first"},
		{exception("{callers: a, deny: true, until: }"), 6, "found nothing"},
		{exception("{callers: a, plan: gold}"), 6, "a name from the plans section"},
		{exception("{addresses: 192.0.2.1/24, exempt: true}"), 6, "one address or its network"},
		{exception("{callers: a, exempt: on}\n  - {callers: a, exempt: off}"), 7, "at line 6 already"},

		{good + "trusted_proxies: [proxy]", 5, "neither IPv4 nor IPv6"},
		{good + "proxy_header: Forwarded", 5, "no one is trusted"},
		{good + "trust_unix_socket: true\nproxy_header: X Real", 6, "a header name"},
		{good + "trusted_hops: 65", 5, "from 0 to 64"},
		{good + "trusted_hops: true", 5, "a whole number"},
		{good + "ipv6_prefix: 129", 5, "from 1 to 128"},
		{good + "headers: [ietf, none]", 5, "default, ietf, legacy, list"},
		{good + "headers: []", 5, "at least one dialect"},

		{good + "plans: &a [*a]", 5, "contains itself"},
		{good + "plans: " + strings.Repeat("[", 99) + strings.Repeat("]", 99), 5, "nested more than"},
		{good + "plans: " + strings.Repeat("[", 1<<20), 5, "depth"},
		{good + aliasBomb(), 5, "with its aliases written out"},
	} {
		_, err := policy.Load(fileName, configFor(c.text))
		if assert.ErrorContains(t, err, c.want, "%.200s", c.text) {
			assert.ErrorContains(t, err, fmt.Sprintf("policy: policy.yaml:%d: ", c.line))
			assert.NotContains(t, err.Error(), ".go:")
		}
	}
}

// aliasBomb is one line that stands for 10^12 values.
func aliasBomb() string {
	text := "plans: [&a0 x"
	for i := range 12 {
		text += fmt.Sprintf(", &a%d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	return text + "]"
}

func TestTheLargestFile(t *testing.T) {
	text := oneLimit("1/s")
	text += strings.Repeat(" ", 8<<20-len(text))
	_, err := policy.Load(fileName, configFor(text))
	require.NoError(t, err)
	_, err = policy.Load(fileName, configFor(text+" "))
	assert.EqualError(t, err, "policy: policy.yaml: the file is larger than 8 MiB")
}

func TestWhatTheApplicationMustSupply(t *testing.T) {
	for _, text := range []string{
		oneLimit("{rate: 1/s, key: caller}"),
		oneLimit("1/s") + "exceptions: [{callers: a, exempt: true}]",
	} {
		_, err := policy.Load(fileName, policy.Config{FS: files(text)})
		assert.ErrorContains(t, err, "the application supplies no caller")
	}
	for want, keys := range map[string]map[string]ratelimit.KeyFunc{
		`key "Address" is taken`: {"Address": ratelimit.KeyForAll},
		`key "team" is nil`:      {"team": nil},
	} {
		_, err := policy.Load(fileName, policy.Config{FS: files(oneLimit("1/s")), Keys: keys})
		assert.ErrorContains(t, err, want)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(read(f, frozenSample))
	f.Add(oneLimit("1/s") + "routes: {/a/: api}")
	f.Fuzz(func(t *testing.T, text string) {
		limits, err := policy.Load(fileName, configFor(text))
		if err != nil {
			assert.Regexp(t, `^policy: policy.yaml:\d+: `, err.Error())
			return
		}
		assert.Contains(t, limits.Markdown(), "| Any other |")
		assert.Contains(t, limits.JSON(), `"route": "*"`)
	})
}
