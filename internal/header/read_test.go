package header

import (
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	s       = time.Second
	ms      = time.Millisecond
	forever = time.Duration(math.MaxInt64)
)

var now = time.Unix(1_800_000_000, 0)

func response(status int, headers string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}}
	for line := range strings.SplitSeq(headers, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		resp.Header.Add(name, value)
	}
	return resp
}

func readAll(status int, headers string) (reading Reading) {
	reading.Read(response(status, headers), now) //nolint:bodyclose // it has none
	return reading
}

func read(status int, headers string) Report { return readAll(status, headers).Report }

func httpDate(unix int64) string { return time.Unix(unix, 0).UTC().Format(http.TimeFormat) }

func left(remaining int64, reset time.Duration) Report {
	return Report{Known: true, Remaining: remaining, ResetAfter: reset}
}

func spent(reset time.Duration) Report {
	return Report{Known: true, ResetAfter: reset, RetryAfter: reset}
}

func refused(r Report, wait time.Duration) Report {
	r.Refused, r.RetryAfter = true, wait
	return r
}

var (
	nothing = Report{}
	cases   = []struct {
		name    string
		status  int
		headers string
		want    Report
	}{
		// Dialects.
		{"three headers", 200, "RateLimit-Limit: 100\nRateLimit-Remaining: 0\nRateLimit-Reset: 30", spent(30 * s)},
		{"lists", 200, "RateLimit-Limit: 100;w=60, 1000;w=3600\nRateLimit-Remaining: 45, 892\nRateLimit-Reset: 12, 1847", left(45, 12*s)},
		{"lists, tightest last", 200, "RateLimit-Remaining: 45, 2\nRateLimit-Reset: 12, 1847", left(2, 1847*s)},
		{"lists, two spent", 200, "RateLimit-Remaining: 0, 0, 5\nRateLimit-Reset: 12, 40, 99", spent(40 * s)},
		{"legacy, no Date", 200, "X-RateLimit-Limit: 9\nX-RateLimit-Remaining: 3\nX-RateLimit-Reset: 1800000042", left(3, 42*s)},
		{"draft 6", 200, "RateLimit-Limit: 100\nRateLimit-Remaining: 50\nRateLimit-Reset: 5\nRateLimit-Policy: 100;w=10", left(50, 5*s)},
		{"draft 7", 200, "RateLimit: limit=100, remaining=50, reset=5\nRateLimit-Policy: 100;w=10", left(50, 5*s)},
		{"draft 8", 200, "RateLimit: \"default\";r=50;t=30\nRateLimit-Policy: \"default\";q=100;w=10", left(50, 30*s)},
		{"draft 12", 200, "RateLimit: \"default\";a=50;w=30\nRateLimit-Policy: \"default\";q=100;w=10", left(50, 30*s)},
		{"a token for a name", 200, "RateLimit: default;r=50;t=30;pk=:YQ==:;new=1", left(50, 30*s)},
		{"a name with =", 200, `RateLimit: "a=b";r=5;t=3`, left(5, 3*s)},
		{"policies on two lines", 200, "RateLimit: \"a\";r=50;t=30\nRateLimit: \"b\";a=7;w=900", left(7, 900*s)},
		{"bytes left", 200, "RateLimit: a;r=50;t=3, \"B\";r=9;t=8\nRateLimit-Policy: b;q=99;qu=\"content-bytes\"", left(50, 3*s)},
		{"bytes spent", 200, "RateLimit: a;r=50;t=3, b;r=0;t=8\nRateLimit-Policy: b;q=99;qu=\"content-bytes\"", spent(8 * s)},
		{"concurrency", 200, "RateLimit: a;r=0;t=1\nRateLimit-Policy: a;q=1;qu=\"concurrent-requests\"", spent(0)},

		// Vendors.
		{"GitHub", 403, "Date: " + httpDate(1377013206) + "\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 1377013266", refused(spent(60*s), 60*s)},
		{"GitLab", 200, "Date: " + httpDate(1609844380) + "\nRateLimit-Remaining: 33\nRateLimit-Reset: 1609844400", left(33, 20*s)},
		{"Discord", 429, "Retry-After: 65\nX-RateLimit-Remaining: 4\nX-RateLimit-Reset: 1470173023.123\nX-RateLimit-Reset-After: 64.57", refused(left(4, 64570*ms), 65*s)},
		{"Discord, reset alone", 200, "Date: " + httpDate(1470173020) + "\nX-RateLimit-Remaining: 4\nX-RateLimit-Reset: 1470173023.123", left(4, 3123*ms)},
		{"OpenAI", 200, "x-ratelimit-remaining-requests: 59\nx-ratelimit-reset-requests: 1s\nx-ratelimit-remaining-tokens: 12\nx-ratelimit-reset-tokens: 6m0s", left(59, s)},
		{"OpenAI, tokens spent", 200, "x-ratelimit-remaining-requests: 59\nx-ratelimit-reset-requests: 1s\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6m0s", spent(360 * s)},
		{"OpenAI, milliseconds", 429, "Retry-After: 2\nRetry-After-Ms: 1250.5", refused(nothing, 1250500*time.Microsecond)},
		{"Anthropic", 429, "Date: Tue, 21 Apr 2026 14:37:25 GMT\nretry-after: 25\nanthropic-ratelimit-requests-remaining: 0\nanthropic-ratelimit-requests-reset: 2026-04-21T14:38:25Z", refused(spent(60*s), 25*s)},
		{"X and Okta", 200, "Date: " + httpDate(1705420000) + "\nx-rate-limit-remaining: 847\nx-rate-limit-reset: 1705420800", left(847, 800*s)},
		{"Shopify", 429, "Retry-After: 2.0", refused(nothing, 2*s)},
		{"Docker Hub", 200, "ratelimit-limit: 100;w=21600\nratelimit-remaining: 76;w=21600", left(76, 0)},
		{"Reddit", 200, "x-ratelimit-remaining: 599.0\nx-ratelimit-reset: 582", left(599, 582*s)},
		{"Envoy", 200, "x-ratelimit-limit: 10, 10;w=1;name=\"per-ip\", 1000;w=3600\nx-ratelimit-remaining: 9\nx-ratelimit-reset: 1", left(9, s)},
		{"Azure OpenAI", 200, "x-ratelimit-limit-requests: -1\nx-ratelimit-remaining-requests: -1", nothing},
		{"Sentry", 200, "X-Sentry-Rate-Limit-Remaining: 39\nX-Sentry-Rate-Limit-Reset: 1800000001", left(39, s)},
		{"HubSpot", 200, "X-HubSpot-RateLimit-Remaining: 0\nX-HubSpot-RateLimit-Interval-Milliseconds: 10000\nX-HubSpot-RateLimit-Daily-Remaining: 900", spent(10 * s)},
		{"HubSpot, the day's end", 200, "X-HubSpot-RateLimit-Remaining: 90\nX-HubSpot-RateLimit-Interval-Milliseconds: 10000\nX-HubSpot-RateLimit-Daily-Remaining: 3", left(3, 0)},
		{"Linear", 200, "X-RateLimit-Requests-Remaining: 7\nX-RateLimit-Requests-Reset: 1800000009000", left(7, 9*s)},
		{"Linear's complexity", 200, "X-RateLimit-Requests-Remaining: 7\nX-RateLimit-Complexity-Remaining: 0\nX-RateLimit-Complexity-Reset: 1800000009000", spent(9 * s)},
		{"Unix microseconds", 200, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1800000001500000", spent(1500 * ms)},
		{"Unix nanoseconds", 200, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1800000001500000000", spent(1500 * ms)},
		{"Unix milliseconds", 200, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1800000001500", spent(1500 * ms)},
		{"a date for a reset", 200, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: " + httpDate(1800000009), spent(9 * s)},

		// Refusals and waits.
		{"bare 429", 429, "", refused(nothing, 0)},
		{"429 with only a reset", 429, "X-RateLimit-Reset: 8", refused(nothing, 8*s)},
		{"429 from another limit", 429, "RateLimit-Remaining: 5\nRateLimit-Reset: 900", refused(left(5, 900*s), 0)},
		{"202", 202, "Retry-After: 30", nothing},
		{"403 with a wait", 403, "Retry-After: 30", refused(nothing, 30*s)},
		{"403 with a wait and quota left", 403, "Retry-After: 30\nX-RateLimit-Remaining: 9", refused(left(9, 0), 30*s)},
		{"GitHub's secondary limit", 429, "X-RateLimit-Remaining: 9\nX-RateLimit-Resource: core", refused(left(9, 0), 60*s)},
		{"420", 420, "", refused(nothing, 0)},
		{"413 with a wait", 413, "Retry-After: 5", refused(nothing, 5*s)},
		{"418 with a wait", 418, "Retry-After: 5", refused(nothing, 5*s)},
		{"529 with a wait", 529, "Retry-After: 5", refused(nothing, 5*s)},
		{"bare 413", 413, "", nothing},
		{"400 with a wait and nothing left", 400, "Retry-After: 5\nX-RateLimit-Remaining: 0", refused(spent(0), 5*s)},
		{"400 that took the last unit", 400, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 5", spent(5 * s)},
		{"404 from a server that always names a wait", 404, "Retry-After: 2", Report{RetryAfter: 2 * s}},
		{"Azure's milliseconds", 429, "x-ms-retry-after-ms: 250", refused(nothing, 250*ms)},
		{"X-Retry-After", 429, "X-Retry-After: 4", refused(nothing, 4*s)},
		{"X-RateLimit-Retry-After", 429, "X-RateLimit-Retry-After: 4", refused(nothing, 4*s)},
		{"a Unix time for a wait", 429, "Retry-After: 1800000012", refused(nothing, 12*s)},
		{"Unix milliseconds for a wait", 429, "Retry-After: 1800000012500", refused(nothing, 12500*ms)},
		{"a Unix time just past", 429, "Retry-After: 1799999999", refused(nothing, 0)},
		{"a wait of 31 years", 429, "Retry-After: 999999999", refused(nothing, 999999999*s)},
		{"milliseconds for a wait", 429, "Retry-After: 6457\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 7", refused(spent(7*s), 7*s)},
		{"a long wait and a short reset", 429, "Retry-After: 60\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1", refused(spent(s), 60*s)},
		{"a wait with a unit", 429, "Retry-After: 1m30s", refused(nothing, 90*s)},
		{"bare 503", 503, "", nothing},
		{"503 with a wait", 503, "Retry-After: 0", refused(nothing, 0)},
		{"403 with quota left", 403, "X-RateLimit-Remaining: 1", left(1, 0)},
		{"Retry-After wins", 429, "Retry-After: 3\nRateLimit: a;r=0;t=50", refused(spent(50*s), 3*s)},
		{"skewed clock", 429, "Date: " + httpDate(1e9) + "\nRetry-After: " + httpDate(1e9+7), refused(nothing, 7*s)},
		{"RFC 850 date", 429, "Date: Sun, 06 Nov 1994 08:49:30 GMT\nRetry-After: Sunday, 06-Nov-94 08:49:37 GMT", refused(nothing, 7*s)},
		{"asctime date", 429, "Date: Sun, 06 Nov 1994 08:49:30 GMT\nRetry-After: Sun Nov  6 08:49:37 1994", refused(nothing, 7*s)},
		{"cached", 200, "Age: 3\nRateLimit-Remaining: 0\nRateLimit-Reset: 30\nRateLimit: a;r=0;t=9", nothing},
		{"through a cache", 200, "Age: 0\nRateLimit-Remaining: 0\nRateLimit-Reset: 30", spent(30 * s)},

		// Bad input.
		{"negative wait", 429, "Retry-After: -5", refused(nothing, 0)},
		{"words", 503, "Retry-After: soon\nRateLimit-Remaining: many", nothing},
		{"not decimals", 503, "Retry-After: 1e3\nRetry-After: NaN\nRetry-After: 0x10\nRetry-After: +1\nRetry-After: .", nothing},
		{"enormous wait", 429, "Retry-After: 9223372037", refused(nothing, forever)},
		{"enormous numbers", 200, "RateLimit-Remaining: 99999999999999999999\nRateLimit-Reset: 99999999999999999999.9", left(math.MaxInt64, forever)},
		{"repeated wait", 429, "Retry-After: 3\nRetry-After: 1, 9\nRetry-After: x", refused(nothing, 9*s)},
		{"contradictory waits", 429, "Retry-After: 10\nRetry-After-Ms: 5", refused(nothing, 10*s)},
		{"contradictory dialects", 200, "RateLimit-Remaining: 9\nX-RateLimit-Remaining: 2\nRateLimit: a;r=4", left(2, 0)},
		{"uneven lists", 200, "RateLimit-Remaining: 0\nRateLimit-Reset: 4, 9, 2", spent(9 * s)},
		{"a bad item", 200, "RateLimit-Remaining: x, 3\nRateLimit-Reset: 4, 9", left(3, 9*s)},
		{"a reset in the past", 200, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1700000000", spent(0)},
		{"negative reset", 200, "x-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: -5s", spent(0)},
		{"bad Date", 429, "Date: today\nRetry-After: " + httpDate(1800000004), refused(nothing, 4*s)},
		{"bad exact reset", 200, "X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 5\nX-RateLimit-Reset-After: x", left(1, 5*s)},
		{"malformed list", 200, `RateLimit: "a";r=5, "b;r=1`, nothing},
		{"malformed dictionary", 200, "RateLimit: remaining=5,,", nothing},
		{"wrong types", 200, `RateLimit: a;r=-1, b;r="2", c;r, (d);r=1, e;r=8;t=-4`, left(8, 0)},
		{"endless field", 200, "RateLimit-Remaining: " + strings.Repeat("1,", maxFieldBytes), nothing},
	}
)

func TestRead(t *testing.T) {
	for _, c := range cases {
		assert.Equal(t, c.want, read(c.status, c.headers), c.name)
	}
}

func TestReadDatesAsServersPrintThem(t *testing.T) {
	for _, date := range []string{
		"2027-01-15T08:00:09Z", "2027-01-15T08:00:09.000Z", "2027-01-15T09:00:09+01:00", "2027-01-15T09:00:09+0100",
		"2027-01-15T08:00:09", "2027-01-15 08:00:09", "2027-01-15 08:00:09 UTC", "2027-01-15 03:00:09 -0500",
		"2027-01-15 08:00:09+00:00", "Fri, 15 Jan 2027 08:00:09 UTC", "Fri, 15 Jan 2027 10:00:09 +0200",
		"Fri Jan 15 2027 09:00:09 GMT+0100 (Central European Standard Time)",
	} {
		assert.Equal(t, 9*s, read(429, "Retry-After: "+date).RetryAfter, date)
		assert.Equal(t, left(1, 9*s), read(200, "X-RateLimit-Remaining: 1\nX-RateLimit-Reset: "+date), date)
	}
	assert.Equal(t, 60*s, read(429, "Retry-After: 2027-01-15T08:01Z").RetryAfter)
}

func TestReadTheSizeOfTheTightestLimit(t *testing.T) {
	for headers, size := range map[string]int64{
		"RateLimit-Limit: 100\nRateLimit-Remaining: 5":                      100,
		"RateLimit-Limit: 100, 900\nRateLimit-Remaining: 50, 5":             900,
		"RateLimit-Limit: 100;w=60\nRateLimit-Remaining: 5":                 0,
		"x-ratelimit-limit: 10, 10;w=1\nx-ratelimit-remaining: 9":           10,
		"RateLimit: limit=100, remaining=50, reset=5":                       100,
		"x-ratelimit-limit-requests: 60\nx-ratelimit-remaining-requests: 9": 60,
		"RateLimit-Limit: 100\nRateLimit-Remaining: 5\nAge: 9":              0,
	} {
		assert.Equal(t, size, readAll(200, headers).Limit, headers)
	}
}

func TestFamilyNamesAreCanonical(t *testing.T) {
	for _, f := range families {
		for _, name := range []string{f.size, f.remaining, f.reset, f.exactReset, f.windowMillis} {
			assert.Equal(t, http.CanonicalHeaderKey(name), name)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range cases {
		if len(c.headers) < 1000 {
			f.Add(c.status, c.headers)
		}
	}
	f.Fuzz(func(t *testing.T, status int, headers string) {
		r := read(status, headers)
		require.GreaterOrEqual(t, min(r.Remaining, int64(r.ResetAfter), int64(r.RetryAfter)), int64(0))
		if !r.Known {
			require.Equal(t, Report{RetryAfter: r.RetryAfter, Refused: r.Refused}, r)
		}
		if r.Refused {
			require.Contains(t, []int{400, 403, 413, 418, 420, 429, 503, 529}, status)
		}
		if named := read(429, headers+"\nRetry-After: 7"); !named.Known { // A reset can show that it is in milliseconds.
			require.Greater(t, named.RetryAfter, 6*s)
		}
	})
}

// FuzzStructured spends its time on the fields with a grammar of their own.
func FuzzStructured(f *testing.F) {
	f.Add(`"a";r=5;t=3, b;a=1;w=2;pk=:YQ==:`, `"a";q=9;qu="content-bytes", (b c);x=@1;y=%"z"`)
	f.Add(`limit=100, remaining=50, reset=5.5, other=(1 ?0)`, ``)
	f.Fuzz(func(t *testing.T, state, policy string) {
		header := http.Header{"Ratelimit": {state}, "Ratelimit-Policy": {policy}}
		var r Reading
		r.Read(&http.Response{Header: header}, now)
		require.GreaterOrEqual(t, min(r.Remaining, int64(r.ResetAfter), int64(r.RetryAfter)), int64(0))
	})
}

func TestTruncatedStructuredFields(t *testing.T) {
	const item = `;qu="a\"";d=@-12;e=%"%c3%a9";f=:YQ==:;g=?1;h=-1.25;i=*t/k, (a "b");r=1`
	for _, field := range []string{`"a";r=5` + item, `remaining=5` + item} {
		for end := range len(field) {
			assert.NotPanics(t, func() { read(200, "RateLimit: "+field[:end]+"\nRateLimit-Policy: "+field[:end]) }, field[:end])
		}
	}
}
