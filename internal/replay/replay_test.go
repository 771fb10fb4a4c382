package replay

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/accesslog"
)

func files(policy string) fstest.MapFS {
	return fstest.MapFS{"p": {Data: []byte("version: 1\n" + policy)}}
}

func replayOf(t *testing.T, policy string, log io.Reader, config Config) *Report {
	t.Helper()
	config.Policy, config.FS, config.Top, config.Reorder = "p", files(policy), 10, time.Minute
	r, err := Run([]accesslog.Source{{Name: "log", Reader: log}}, config)
	require.NoError(t, err)
	return r
}

// line returns a line of JSON for a request that starts so many seconds after 2026-03-02 12:00 UTC.
// The fields, such as `"status":401`, replace the usual ones.
func line(second float64, fields ...string) string {
	usual := fmt.Sprintf(`"start":%.3f,"ip":"192.0.2.1","method":"GET","path":"/","status":200`, 1772452800+second)
	return "{" + strings.Join(append([]string{usual}, fields...), ",") + "}\n"
}

func replayLines(t *testing.T, policy string, config Config, lines ...string) *Report {
	t.Helper()
	config.Format.Time = "start"
	return replayOf(t, policy, strings.NewReader(strings.Join(lines, "")), config)
}

func times(n int, line string) string { return strings.Repeat(line, n) }

func TestEachFeatureApplies(t *testing.T) {
	const second, failed = `"duration":1.0`, `"status":401`
	for name, c := range map[string]struct {
		policy string
		config Config
		log    []string
		want   Tally
	}{
		"a rate": {
			policy: "limits: {a: 2/minute}\ndefault: a",
			log:    []string{times(3, line(0)), line(29.999), line(30), line(30, `"ip":"192.0.2.2"`)},
			want:   Tally{Requests: 6, Refused: 2},
		},
		"a queue": {
			policy: "limits: {a: {rate: 1/hour, queue: 2h}}\ndefault: a",
			log:    []string{times(4, line(0))},
			want:   Tally{4, 1, 2, 3 * 3600, 2 * 3600},
		},
		"a leaky bucket": {
			policy: "limits: {a: {rate: 1/second, burst: 3, algorithm: leaky_bucket}}\ndefault: a",
			log:    []string{times(4, line(0))},
			want:   Tally{4, 1, 2, 3, 2},
		},
		"headroom": {
			policy: "limits: {a: 10/hour}\ndefault: a\nroutes: {/low: {limit: a, headroom: 50%}}",
			log:    []string{times(7, line(0, `"path":"/low"`)), times(5, line(1))},
			want:   Tally{Requests: 12, Refused: 2},
		},
		"failures and a ban": {
			policy: "limits: {a: {rate: 2/minute, failures_only: true, ban: 1h}}\ndefault: a",
			log:    []string{times(9, line(0)), times(3, line(1, failed)), line(3600), line(3602)},
			want:   Tally{Requests: 14, Refused: 2},
		},
		"a wait for a refund": {
			policy: "limits: {a: {rate: 1/hour, failures_only: true}}\ndefault: a",
			log:    []string{line(0, second), line(0.5, second, failed), line(1.5, second)},
			want:   Tally{3, 1, 1, 0.5, 0.5},
		},
		"a redirect back": {
			policy: "limits: {a: {rate: 1/hour, failures_only: true}}\ndefault: a",
			log:    []string{line(0, `"status":303,"location":"/home"`), line(1, `"status":303,"location":"?failed"`), line(2)},
			want:   Tally{Requests: 3, Refused: 1},
		},
		"requests in flight": {
			policy: "limits: {a: {in_flight: 1}}\ndefault: a",
			log:    []string{line(0, second), line(0.999, second), line(1, second)},
			want:   Tally{Requests: 3, Refused: 1},
		},
		"a handler starts after its wait": {
			policy: "limits: {a: {in_flight: 1, queue: 9s}}\ndefault: a",
			log:    []string{times(3, line(0, second))},
			want:   Tally{3, 0, 2, 3, 2},
		},
		"durations that include the waits": {
			policy: "limits: {a: {in_flight: 1, queue: 9s}}\ndefault: a", config: Config{RanPolicy: true},
			log:  []string{line(0, second), line(0, `"duration":2.0`), line(0, `"duration":3.0`)},
			want: Tally{3, 0, 2, 3, 2},
		},
		"callers, plans and keys": {
			policy: "limits: {a: 1/hour, b: {rate: 4/hour, key: Tenant_ID}}\nplans: {paid: {a: 3/hour}}\ndefault: [a, b]",
			config: Config{Format: accesslog.Format{Caller: "u", Plan: "p", Keys: []string{"t"}}, KeyNames: []string{"tenant-id"}},
			log:    []string{times(4, line(0, `"u":"x","p":"paid","t":1`)), line(1, `"u":"y","t":1`), line(1, `"u":"z","t":1`), line(1, `"u":"z","t":2`)},
			want:   Tally{Requests: 7, Refused: 2},
		},
		"a denial that ends": {
			policy: "limits: {a: 9/hour}\ndefault: a\nexceptions: [{addresses: 192.0.2.0/24, deny: true, until: '2026-03-02T12:00:10Z'}]",
			log:    []string{line(9), line(10)},
			want:   Tally{Requests: 2, Refused: 1},
		},
		"host names": {
			policy: "limits: {a: 1/hour}\ndefault: a\nipv6_prefix: 32",
			log:    []string{line(0, `"ip":"a.example"`), line(0, `"ip":"b.example"`), line(0, `"ip":"A.example"`)},
			want:   Tally{Requests: 3, Refused: 1},
		},
		"only trusted proxies are believed": {
			policy: "limits: {a: 1/hour}\ndefault: a\ntrusted_proxies: 10.0.0.0/8\nproxy_header: x-real-ip",
			config: Config{Format: accesslog.Format{Forwarded: "f"}},
			log: []string{
				line(0, `"ip":"10.0.0.1","f":"203.0.113.1"`), line(0, `"ip":"10.0.0.1","f":"203.0.113.2"`),
				line(0, `"f":"203.0.113.3"`), line(0, `"f":"203.0.113.4"`),
			},
			want: Tally{Requests: 4, Refused: 1},
		},
		"a proxy on a Unix socket": {
			policy: "limits: {a: 1/hour}\ndefault: a\ntrust_unix_socket: true", config: Config{Format: accesslog.Format{Forwarded: "f"}},
			log:  []string{line(0, `"ip":"@","f":"203.0.113.1"`), line(0, `"ip":"@","f":"203.0.113.2"`)},
			want: Tally{Requests: 2},
		},
		"a proxy that the policy does not name": {
			policy: "limits: {a: 1/hour}\ndefault: a", config: Config{Format: accesslog.Format{Forwarded: "f"}},
			log:  []string{line(0, `"f":"203.0.113.1"`), line(0, `"f":"203.0.113.2"`), line(0, `"f":"203.0.113.3, 203.0.113.2"`)},
			want: Tally{Requests: 3, Refused: 1},
		},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, replayLines(t, c.policy, c.config, c.log...).Tally) })
	}
}

func TestCountsByLimitRouteAndClient(t *testing.T) {
	r := replayLines(t, `
limits: {a: 3/hour, dry: {rate: 1/hour, dry_run: true}, login: {rate: 1/hour, ban: 1h}, own: {rate: 0/hour, key: account}}
default: [a, dry, own]
routes: {POST /login: login, /health: exempt}
exceptions: [{addresses: 192.0.2.9, deny: true}]`, Config{},
		times(5, line(0)), times(3, line(1, `"path":"/health"`)), line(1, `"ip":"192.0.2.9"`), line(1, `"ip":"192.0.2.3"`),
		times(4, line(3, `"ip":"pc.example","method":"POST","path":"//login/"`)))

	assert.Equal(t, []Route{{"POST /login", Tally{Requests: 4, Refused: 3}}, {"/health", Tally{Requests: 3}}, {"*", Tally{Requests: 7, Refused: 3}}}, r.Routes)
	assert.Equal(t, []Client{
		{"pc.example", Tally{Requests: 4, Refused: 3}, "login"},
		{"192.0.2.1", Tally{Requests: 8, Refused: 2}, "a"},
		{"192.0.2.9", Tally{Requests: 1, Refused: 1}, ""},
	}, r.TopClients)
	assert.Equal(t, []int64{4, 3, 1}, []int64{r.Clients, r.ClientsRefused, r.Denied})
	assert.InDelta(t, 0.75, r.ShareClientsRefused, 1e-9)
	assert.Equal(t, []int64{5, 5, 0, 4}, r.Timeline.Requests)
	assert.Equal(t, []int64{2, 1, 0, 3}, r.Timeline.Refused)

	a, dry, login, own := r.Limits[0], r.Limits[1], r.Limits[2], r.Limits[3]
	assert.Equal(t, Tally{Requests: 10, Refused: 2}, a.Tally, "an odd path is charged the default too")
	assert.Equal(t, []int64{2, 0, 0, 0}, a.RefusedByStep)
	assert.True(t, dry.IsDryRun)
	assert.EqualValues(t, 7, dry.Refused)
	assert.EqualValues(t, 3, login.RefusedInBan)
	assert.False(t, own.IsSimulated)
	assert.Zero(t, own.Requests)
}

func TestSaysWhatItCouldNotSimulate(t *testing.T) {
	const plain = "limits: {a: {rate: 9/hour, key: address}}\ndefault: a\n"
	with := func(limit string) string { return "limits: {a: {key: address, " + limit + "}}\ndefault: a" }
	wholeSecond := `"start":1772452800`
	for want, c := range map[string]struct {
		policy, log string
		format      accesslog.Format
	}{
		"requests in flight (a), as the log has no durations": {policy: with("in_flight: 1"), log: line(0)},
		"without a duration were taken to end at once (a): 1": {policy: with("in_flight: 1"), log: line(0) + line(0, `"duration":0`)},
		"a, which needs -key account=FIELD":                   {policy: "limits: {a: {rate: 9/hour, key: [address, account]}}\ndefault: a", log: line(0)},
		"plans, which need -plan":                             {policy: plain + "plans: {paid: {a: 1/hour}}", log: line(0)},
		"exceptions for callers":                              {policy: plain + "exceptions: [{callers: x, exempt: true}]", log: line(0)},
		"told apart by address":                               {policy: "limits: {a: 9/hour}\ndefault: a", log: line(0)},
		"routes with a host name":                             {policy: plain + "routes: {GET example.com/: exempt}", log: line(0)},
		"charged its estimate":                                {policy: plain + "routes: {/x: {limit: a, estimate: true}}", log: line(0)},
		"without a status":                                    {policy: with("rate: 9/hour, failures_only: true"), log: line(0, `"status":null`)},
		"Redirects were taken to succeed (a)":                 {policy: with("rate: 9/hour, failures_only: true"), log: line(0, `"status":302`)},
		"overstates the refusals and waits of short limits":   {policy: with("rate: 600/minute, burst: 5"), log: line(0, wholeSecond)},
		"the field that -caller names":                        {policy: plain, log: line(0), format: accesslog.Format{Caller: "typo"}},
		"trusts no proxy":                                     {policy: plain, log: line(0), format: accesslog.Format{Forwarded: "ip"}},
		"plan that the policy does not have": {
			policy: plain + "plans: {paid: {a: 1/hour}}", log: line(0, `"plan":"Paid"`) + line(0, `"plan":"gold"`), format: accesslog.Format{Plan: "plan"},
		},
		"without an address share one count (a): 1": {
			policy: plain, log: line(0, `"ip":"-"`, `"who":"ann"`) + line(0), format: accesslog.Format{Caller: "who"},
		},
		"one private address":         {policy: plain, log: line(0, `"ip":"10.0.0.1"`)},
		"1 responses with status 429": {policy: plain, log: line(0, `"status":429`)},
		"too far out of order":        {policy: plain, log: line(99) + line(99) + line(0)},
	} {
		notes := replayLines(t, c.policy, Config{Format: c.format}, c.log).Notes
		if assert.Len(t, notes, 1, want) {
			assert.Contains(t, notes[0], want)
		}
	}
	assert.Empty(t, replayLines(t, plain, Config{}, line(0, wholeSecond)).Notes)
	assert.Empty(t, replayLines(t, with("rate: 5/second"), Config{}, line(0)).Notes)
}

func TestTheTimelineIsBoundedAndLosesNothing(t *testing.T) {
	var lines []string
	for second := 7.0; second < 4e8; second *= 1.1 {
		lines = append(lines, line(second))
	}
	r := replayLines(t, "limits: {a: 1/hour}\ndefault: a", Config{}, lines...)
	want := make([]int64, len(r.Timeline.Requests))
	for second := 7.0; second < 4e8; second *= 1.1 {
		want[(1772452800+int64(second)-r.Timeline.Start.Unix())/r.Timeline.StepSeconds]++
	}
	assert.Equal(t, want, r.Timeline.Requests)
	assert.LessOrEqual(t, len(want), maxSteps)
	assert.Len(t, r.Limits[0].RefusedByStep, len(want))
}

func TestTheStoreHoldsOnlyActiveClients(t *testing.T) {
	s := newTimedStore()
	l, err := ratelimit.NewTokenBucket(1, time.Minute, ratelimit.WithName("a"), ratelimit.WithStore(s), ratelimit.WithClock(s))
	require.NoError(t, err)
	for second := range int64(30_000) {
		s.moveTo((1772452800 + second) * 1e9)
		_, err := l.Take(t.Context(), fmt.Sprint(second), 1)
		require.NoError(t, err)
	}
	assert.Less(t, s.Stats().Keys, int64(3000))
}
