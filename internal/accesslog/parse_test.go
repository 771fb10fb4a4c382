package accesslog

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var noon = time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC).UnixNano()

const (
	stamp    = "[02/Mar/2026:12:00:00 +0000]"
	common   = "192.0.2.1 - - " + stamp + ` "GET /a HTTP/1.1" 200 5`
	combined = common + ` "https://example.com/?k=secret" "curl/8 (a b)"`
	ms       = int64(time.Millisecond)
)

func parseLine(line string, format Format) (Entry, error) {
	e, err := (&parser{format: &format}).parse(line)
	e.size = 0
	return *e, err
}

func replaced(old, with string) string { return strings.Replace(combined, old, with, 1) }

// goodLines are all the request of common, but for what want changes.
var goodLines = map[string]struct {
	line   string
	format Format
	want   func(*Entry)
}{
	"common":                        {line: common},
	"combined":                      {line: combined},
	"another zone":                  {line: replaced("12:00:00 +0000", "07:00:00 -0500")},
	"a query":                       {line: replaced("/a", "/a?key=secret%zz")},
	"HTTP/0.9":                      {line: replaced(" HTTP/1.1", "")},
	"a line that is cut":            {line: common + ` "https://exa`},
	"a user with a time":            {line: replaced("- [", "x [01/Jan/2099:00:00:00 +0000] y [")},
	"IPv6":                          {line: replaced("192.0.2.1", "2001:db8::1"), want: func(e *Entry) { e.Peer = "2001:db8::1" }},
	"a Unix socket":                 {line: replaced("192.0.2.1", "unix:"), want: func(e *Entry) { e.Peer = "" }},
	"no status":                     {line: replaced("200", "000"), want: func(e *Entry) { e.Status = 0 }},
	"a quote from nginx":            {line: replaced("/a", `/a\x22\xC3\xA9`), want: func(e *Entry) { e.Path, e.RawPath = `/a"é`, `/a"é` }},
	"a quote from Apache":           {line: replaced("/a", `/a\"\\`), want: func(e *Entry) { e.Path, e.RawPath = `/a"\`, `/a"\` }},
	"an escaped slash":              {line: replaced("/a", "/a%2Fb"), want: func(e *Entry) { e.Path, e.RawPath = "/a/b", "/a%2Fb" }},
	"a URL with a password":         {line: replaced("/a", "http://u:secret@example.com/a"), want: func(e *Entry) { e.Host = "example.com" }},
	"a virtual host":                {line: "example.com:443 " + combined, want: func(e *Entry) { e.Host = "example.com:443" }},
	"a virtual host without a port": {line: "example.com " + combined, want: func(e *Entry) { e.Host = "example.com" }},
	"Traefik behind proxies": {
		line: `{"ClientHost":"203.0.113.1, 192.0.2.1","DownstreamStatus":200,"RequestMethod":"GET","RequestPath":"/a","StartUTC":"2026-03-02T12:00:00Z"}`,
	},
	"Traefik's common format behind proxies": {line: "203.0.113.1, 2001:db8::1, " + combined + ` 7 "web@docker" "http://10.0.0.2" 3ms`},
	"a list of addresses without spaces":     {line: "203.0.113.1," + combined},
	"a list that starts with no address":     {line: "unknown, " + combined},
	"a user with a comma":                    {line: replaced("- [", "x, 203.0.113.9 - - [")},
	"a host name with a port": {
		line: replaced("192.0.2.1", "localhost:4711"),
		want: func(e *Entry) { e.Peer, e.PeerName = standIn("localhost").String(), "localhost" },
	},
	"an address as the client": {line: `{"ts":1772452800,"client":"192.0.2.1","method":"GET","path":"/a","status":200}`},
	"a caller without an address": {
		line: `{"ts":1772452800,"client":"secret","method":"GET","path":"/a","status":200}`, format: Format{Caller: "client"},
		want: func(e *Entry) { e.Peer, e.Caller = "", "secret" },
	},
	"a host name": {
		line: replaced("192.0.2.1", "PC-7.example.com"),
		want: func(e *Entry) { e.Peer, e.PeerName = standIn("pc-7.example.com").String(), "pc-7.example.com" },
	},
	"named fields": {
		line:   replaced("- [", "ann lee [") + ` "203.0.113.1, 10.0.0.1" plan="paid" tenant=- rt=2.75`,
		format: Format{Caller: "user", Forwarded: "10", Plan: "plan", Keys: []string{"tenant", "agent"}, Duration: "rt"},
		want: func(e *Entry) {
			e.Caller, e.Forwarded, e.Plan, e.Keys = "ann lee", "203.0.113.1, 10.0.0.1", "paid", []string{"", "curl/8 (a b)"}
			e.At, e.Duration, e.HasDuration = noon-2000*ms, 2750*time.Millisecond, true
		},
	},
	"Apache's microseconds": {
		line: combined + " 2750000", format: Format{Duration: "10", DurationUnit: time.Microsecond, Stamp: Start},
		want: func(e *Entry) { e.Duration, e.HasDuration = 2750*time.Millisecond, true },
	},
	"Caddy": {
		line: `{"level":"info","ts":1772452800.25,"msg":"handled request","request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1",` +
			`"method":"GET","host":"example.com","uri":"/a?k=secret","headers":{"X-Forwarded-For":["a","b"],"Authorization":["REDACTED"]}},` +
			`"duration":2,"status":200,"resp_headers":{"Location":["/b?k=secret"]}}`,
		format: Format{Forwarded: "request.headers.X-Forwarded-For", Caller: "request.headers.Authorization"},
		want: func(e *Entry) {
			e.Host, e.Forwarded, e.Location = "example.com", "a, b", "/b"
			e.At, e.Duration, e.HasDuration, e.IsWholeSecond = noon-1750*ms, 2*time.Second, true, false
		},
	},
	"Traefik": {
		line: `{"ClientHost":"192.0.2.1","DownstreamStatus":200,"Duration":5000000,"RequestMethod":"GET","RequestPath":"/a",` +
			`"StartUTC":"2026-03-02T12:00:00.001Z","level":"info","msg":"","time":"2026-03-02T12:00:01Z"}`,
		want: func(e *Entry) {
			e.At, e.Duration, e.HasDuration, e.IsWholeSecond = noon+ms, 5*time.Millisecond, true, false
		},
	},
	"nginx": {
		line: `{"msec":"1772452800.000","remote_addr":"192.0.2.1","request":"GET /a HTTP/1.1","uri":"/index","status":"200","request_time":"0.005"}`,
		want: func(e *Entry) {
			e.At, e.Duration, e.HasDuration, e.IsWholeSecond = noon-5*ms, 5*time.Millisecond, true, false
		},
	},
	"slog": {
		line: `{"time":"2026-03-02T13:00:00.005+01:00","level":"INFO","msg":"request","method":"GET","path":"/a","ip":"192.0.2.1:4711","status":200,"duration":5000000}`,
		want: func(e *Entry) {
			e.Peer, e.Duration, e.HasDuration, e.IsWholeSecond = "192.0.2.1:4711", 5*time.Millisecond, true, false
		},
	},
	"names of one's own": {
		line:   `{"t":1772452800005,"net.peer":"192.0.2.1","http":{"verb":"GET","to":"/a","code":200.0},"took":"5ms","who":12345678901234567890}`,
		format: Format{Time: "t", Address: "net.peer", Method: "http.verb", Path: "http.to", Status: "http.code", Duration: "took", Caller: "who"},
		want: func(e *Entry) {
			e.Caller, e.Duration, e.HasDuration, e.IsWholeSecond = "12345678901234567890", 5*time.Millisecond, true, false
		},
	},
	"a duration whose unit is not guessed": {line: `{"time":"2026-03-02T12:00:00Z","ip":"192.0.2.1","method":"GET","path":"/a","status":200,"duration":12}`},
}

func TestReadsEachFormat(t *testing.T) {
	for name, c := range goodLines {
		want := Entry{At: noon, Peer: "192.0.2.1", Method: "GET", Path: "/a", Status: 200, IsWholeSecond: true}
		if c.want != nil {
			c.want(&want)
		}
		got, err := parseLine(c.line, c.format)
		assert.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestSaysWhyALineIsUnreadable(t *testing.T) {
	for line, want := range map[string]error{
		common + "\r" + common:                   errReturn,
		"hello":                                  errFormat,
		common[:len(common)-6]:                   errFormat,
		"Mar  2 12:00:00 web nginx: " + combined: errFormat,
		"web-1  | " + combined:                   errFormat,
		replaced("Mar", "Mrz"):                   errTime,
		replaced("2026", "9999"):                 errTime,
		replaced("192.0.2.1", "<b>"):             errAddress,
		replaced("192.0.2.1", "192.0.2.256"):     errAddress,
		replaced("GET /a HTTP/1.1", "-"):         errRequest,
		replaced("GET", `\x16\x03`):              errRequest,
		replaced("/a", "/%zz"):                   errTarget,
		replaced("/a", `/\x1b[2J`):               errTarget,
		replaced("200", "OK"):                    errStatus,
		combined + " 12":                         errUnit,
		combined + " NaN":                        errUnit,
		combined + " -1.0":                       errDuration,
		`{"ts":1772452800`:                       errJSON,
		`{"ts":1772452800} {}`:                   errJSON,
		`{"ts":1772452800,"msg":"started"}`:      errRequest,
		`{"method":"GET","path":"/","ts":12}`:    errTime,

		`{"method":"GET","path":"/","ts":1772452800,"client":"sk_live_secret"}`: errAddress,
	} {
		_, err := parseLine(line, Format{Duration: "10"})
		assert.Equal(t, want, err, line)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range goodLines {
		f.Add(c.line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if line == "" {
			return
		}
		e, err := parseLine(line, Format{Caller: "user", Plan: "plan", Forwarded: "11", Duration: "rt"})
		if err == nil {
			assert.Positive(t, e.At)
			assert.GreaterOrEqual(t, e.Duration, time.Duration(0))
			assert.True(t, e.Status == 0 || e.Status >= 100 && e.Status <= 999)
			assert.NotContains(t, e.RawPath, "?")
		}
	})
}

// Whatever a client sends as its name and its agent, it cannot change how the rest of its line is read.
func FuzzFieldsOfAClient(f *testing.F) {
	f.Add(`a] "GET /b" 500 1`, `x" "y`)
	f.Add(" [01/Jan/2099:00:00:00 +0000]", "\\\x00é\xff")
	f.Fuzz(func(t *testing.T, user, agent string) {
		for _, escape := range []func(byte) string{
			func(c byte) string { return fmt.Sprintf(`\x%02X`, c) },
			func(c byte) string { return `\` + string(c) },
		} {
			logged := func(text string) (field string) {
				for _, c := range []byte(text) {
					switch {
					case c == '"' || c == '\\':
						field += escape(c)
					case c < ' ' || c > '~':
						field += fmt.Sprintf(`\x%02x`, c)
					default:
						field += string(c)
					}
				}
				return field
			}
			line := fmt.Sprintf(`192.0.2.1 - %s %s "GET /a HTTP/1.1" 200 5 "-" "%s" paid`, logged(user), stamp, logged(agent))
			got, err := parseLine(line, Format{Caller: "user", Keys: []string{"agent"}, Plan: "10"})
			require.NoError(t, err)
			assert.Equal(t, Entry{
				At: noon, Peer: "192.0.2.1", Method: "GET", Path: "/a", Status: 200, IsWholeSecond: true,
				Caller: given(user), Keys: []string{given(agent)}, Plan: "paid",
			}, got)
		}
	})
}

func TestACombinedLineTakesTwoAllocations(t *testing.T) {
	p := parser{format: &Format{}}
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { _, _ = p.parse(combined) }), 2.0)
}

func FuzzTime(f *testing.F) {
	for _, text := range []string{"2026-03-02T13:00:00.005+01:00", "02/Mar/2026:12:00:00 +0000", "2026/03/02 12:00:00", "1772452800.25", "1772452800005", "NaN", "1e18"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := parseTime(text)
		if err != nil {
			return
		}
		at := time.Unix(0, m.at).UTC()
		assert.True(t, at.Year() >= 1973 && at.Year() <= 2200, at)
		assert.False(t, m.isWholeSecond && at.Nanosecond() != 0, "a fraction has gone unnoticed")
		again, err := parseTime(at.Format(time.RFC3339Nano))
		require.NoError(t, err)
		assert.Equal(t, m.at, again.at)
	})
}

func FuzzDuration(f *testing.F) {
	for _, text := range []string{"1.5ms", "0.005", "12", "-1.0", "NaN", "1e400", "9999999h"} {
		f.Add(text, true)
	}
	f.Fuzz(func(t *testing.T, text string, hasUnit bool) {
		var e Entry
		var unit time.Duration
		if hasUnit {
			unit = time.Millisecond
		}
		err := e.setDuration(text, unit)
		assert.Equal(t, err == nil && given(text) != "", e.HasDuration)
		assert.True(t, e.Duration >= 0 && e.Duration <= maxDuration, e.Duration)
	})
}

// A named field of JSON is found under any name, and its value changes no other field.
func FuzzFieldsOfJSON(f *testing.F) {
	f.Add("user", "name", `ann","status":500`)
	f.Add("a.b", "c.d", "\x00é")
	f.Add("", ".", "-")
	f.Fuzz(func(t *testing.T, outer, inner, value string) {
		if !utf8.ValidString(outer) || !utf8.ValidString(inner) || !utf8.ValidString(value) {
			return
		}
		line, err := json.Marshal(map[string]any{
			"ts": 1772452800, "ip": "192.0.2.1", "method": "GET", "path": "/a", "status": 200,
			"app": map[string]any{outer: map[string]any{inner: value}},
		})
		require.NoError(t, err)
		got, err := parseLine(string(line), Format{Caller: "app." + outer + "." + inner})
		require.NoError(t, err)
		assert.Equal(t, Entry{At: noon, Peer: "192.0.2.1", Method: "GET", Path: "/a", Status: 200, IsWholeSecond: true, Caller: given(value)}, got)
	})
}
