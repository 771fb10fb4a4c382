package suggest

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/internal/samplelog"
)

// site writes a log in which each client's requests are in order, and all are within a day.
type site struct{ strings.Builder }

func (s *site) add(client, second int, request string, status int, took float64) {
	at := time.Unix(1772452800+int64(second), 0).UTC().Format("02/Jan/2006:15:04:05 -0700")
	fmt.Fprintf(s, "198.18.%d.%d - - [%s] \"%s HTTP/1.1\" %d 5 \"-\" \"-\" %.3f\n", client/256, client%256, at, request, status, took)
}

// suggestFor returns the file with single spaces, and without the breaks in its comments.
func suggestFor(t *testing.T, log string) string {
	config := Config{Format: accesslog.Format{Duration: "10"}, Reorder: 24 * time.Hour, Short: 10 * time.Second, Long: time.Hour, Share: 0.01}
	file, err := Policy(func(read func([]accesslog.Source) error) error {
		return read([]accesslog.Source{{Name: "log", Reader: strings.NewReader(log)}})
	}, config)
	require.NoError(t, err)
	return strings.Join(strings.Fields(strings.ReplaceAll(file, "#", "")), " ")
}

func TestShowsThePercentilesAndTouchesOneClientInAHundred(t *testing.T) {
	var s site
	for client := 1; client <= 100; client++ { // Each sends as many requests as its number, one a second.
		for second := range client {
			s.add(client, second, "GET /items/"+strconv.Itoa(second), 200, 0)
		}
	}
	file := suggestFor(t, s.String())
	assert.Contains(t, file, "burst 10 seconds 10 10 10 10 10 0 sustained hour 50 90 99 100 99 1 ")
	assert.Contains(t, file, "sustained: {rate: 99 per hour, algorithm: sliding_log}")
	assert.Contains(t, file, "refuses 1 of 100 clients (1.0%) at least once, and 1 of 5,050 requests")
	assert.Contains(t, file, "No route stands out")
	assert.Contains(t, file, "shorter than the long window")
}

func TestAllLimitsTogetherTouchAboutOneClientInAHundred(t *testing.T) {
	var log strings.Builder
	require.NoError(t, samplelog.Write(&log, samplelog.Options{Lines: 20_000, Visits: 500}))
	match := regexp.MustCompile(`refuses (\d+) of (\d+) clients`).FindStringSubmatch(suggestFor(t, log.String()))
	require.NotNil(t, match)
	refused, _ := strconv.ParseFloat(match[1], 64)
	clients, _ := strconv.ParseFloat(match[2], 64)
	assert.InDelta(t, 0.0075, refused/clients, 0.0025)
}

func TestPointsOutRoutes(t *testing.T) {
	var s site
	for client := range 30 {
		s.add(client, 0, "POST /login?password=secret", 200, 0.01)
		s.add(client, 1, fmt.Sprintf("GET /export/%d/secret%[1]d0", client), 200, 0.9)
		s.add(client, 1, fmt.Sprintf("GET /%d/all/now", client), 200, 0.9) // It conflicts with the route above.
		s.add(client, 2, "POST /wp-login.php", 404, 0.01)
		s.add(0, 3, "POST /hooks/secret", 401, 0.01)
	}
	for second := range 3000 {
		s.add(second%3, second, "GET /poll/", 200, 0.001)
	}
	file := suggestFor(t, s.String())
	assert.Contains(t, file, `looks like a login: 0% of its 30 requests got 401 or 403. "POST /login": [burst, sustained, post-login]`)
	assert.Contains(t, file, "post-login: {rate: 5 per 15 minutes, algorithm: sliding_log, failures_only: true}")
	assert.Contains(t, file, `"GET /export/{id}/{id2}": [burst, sustained, get-export]`)
	assert.Contains(t, file, `"GET /poll/{$}": [get-poll]`)
	assert.Contains(t, file, "sustained: {rate: 34 per hour")
	assert.Contains(t, file, "refuses 0 of 30 clients")
	for _, absent := range []string{"secret", "wp-login", "/all/"} {
		assert.NotContains(t, file, absent)
	}
}

func TestATokenInAPathIsNeverPrinted(t *testing.T) {
	for _, token := range []string{
		"xkqzvbnwrtplmhgd", "qhwuefbakdjsoeiruty", "deadbeefcafebabe", "sk_live_abcdefgh", "ghp_aeiouaeiou", "aZxkqwPtr", "k7fjqpwmzx", "xoxb-abc-def",
	} {
		var s site
		for client := range 30 {
			s.add(client, 0, "GET /feeds/"+token+"/items", 200, 0.9)
			s.add(client, 0, "GET /", 200, 0.01)
		}
		file := suggestFor(t, s.String())
		assert.Contains(t, file, `"GET /feeds/{id}/items"`, token)
		assert.NotContains(t, file, token)
	}
}

func TestWhatFollowsAWordForASecretIsAWildcard(t *testing.T) {
	for path, want := range map[string]string{
		"/hooks/opensesame":      "POST /hooks/{id}",
		"/api/Token/banana/use":  "POST /api/Token/{id}/use",
		"/api/token/refresh":     "POST /api/token/refresh",
		"/invite/banana/accept/": "POST /invite/{id}/accept/{$}",
	} {
		assert.Equal(t, want, string(appendPattern(nil, "POST", path)))
	}
}

func TestTheUsualNamesOfRoutesAreKept(t *testing.T) {
	for _, word := range append([]string{
		"api", "v2", "v1beta", "oauth2", "graphql", "resetPassword", "getUserById", "notifications", "recommendations", "subscriptions", "healthz",
		"xmlrpc.php", "index.html", "sitemap.xml", "password-reset", "user_profiles", "search", "completions", "authentication", "GetUser", "sms", "s3",
	}, loginWords...) {
		assert.True(t, isName(word), word)
	}
}

func TestNearlyNoRandomTokenPassesForAName(t *testing.T) {
	const lower, upper, digits = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
	random := rand.New(rand.NewPCG(1, 1))
	for _, alphabet := range []string{lower, lower + digits, lower[:6] + digits, lower + upper, lower + upper + digits + "-_"} {
		for length, most := range map[int]int{12: 600, 16: 50, 20: 1, 32: 0} {
			passed, token := 0, make([]byte, length)
			for range 10_000 {
				for i := range token {
					token[i] = alphabet[random.IntN(len(alphabet))]
				}
				if isName(string(token)) {
					passed++
				}
			}
			assert.LessOrEqual(t, passed, most, "%d of %s", length, alphabet)
		}
	}
}

// With few clients the limits are the highest peaks, so any refusal shows that a peak was measured wrongly.
func TestPeaksAreWhatThePolicyWouldCount(t *testing.T) {
	const failed, passed = `"path":"/login","status":401`, `"path":"/login","status":200`
	for name, c := range map[string]struct {
		repeated, last string
		want           int
	}{
		"failures":                      {failed, failed, 7},
		"a success needs room too":      {failed, passed, 7},
		"successes are given back":      {passed, failed, leastFailures},
		"a doubled slash":               {`"path":"//login","status":401`, failed, 7},
		"an extension":                  {failed, `"path":"/login.json","status":401`, 7},
		"a redirect back to the form":   {`"path":"/login","status":303,"location":"/login?error"`, failed, 7},
		"a redirect to some other page": {`"path":"/login","status":303,"location":"/home"`, failed, leastFailures},
	} {
		var log strings.Builder
		for client := range 10 {
			for second, fields := range append(slices.Repeat([]string{c.repeated}, 6), c.last) {
				fmt.Fprintf(&log, `{"ts":%d,"ip":"192.0.2.%d","method":"POST",%s}`+"\n", 1772452800+second, client, fields)
			}
		}
		file := suggestFor(t, log.String())
		assert.Contains(t, file, fmt.Sprintf("post-login: {rate: %d per 15 minutes", c.want), name)
		assert.Contains(t, file, "refuses 0 of 10 clients", name)
	}
}

func TestAWindowCountsAsItsDefinitionSays(t *testing.T) {
	const length = 256 * time.Second
	random := rand.New(rand.NewPCG(1, 1))
	var w window
	var all []int64
	within := func(at int64, length time.Duration) (n int64) {
		for i := len(all) - 1; i >= 0 && all[i] > at-int64(length); i-- {
			n++
		}
		return n
	}
	for at := int64(0); len(all) < 3000; at += int64(random.ExpFloat64() * 3e8) {
		all = append(all, at)
		w.add(at, length)
		count := w.countAt(at, length)
		require.GreaterOrEqual(t, count, within(at, length))
		require.LessOrEqual(t, count, within(at, length+time.Second))
		require.LessOrEqual(t, len(w.runs), runsInWindow+2)
	}
}

func TestOnlyActiveClientsAreHeldAndAPeakOutlastsThat(t *testing.T) {
	p, err := newProposal(Config{Short: time.Second, Long: time.Minute}, nil)
	require.NoError(t, err)
	m := newMeter(p)
	var r replay.Request
	proxies := replay.NewProxies()
	send := func(caller string, second int) {
		r.Set(&accesslog.Entry{Caller: caller, At: int64(second) * 1e9}, proxies)
		m.add(&r)
	}
	send("first", 0)
	send("first", 0)
	for second := range 10_000 {
		send(strconv.Itoa(second), second)
	}
	send("first", 10_000)
	assert.Less(t, len(m.active), 1200)
	assert.Equal(t, []int64{2, 2}, m.peaks.Get(r.Client))
}

func FuzzPattern(f *testing.F) {
	f.Add("/a/{b}/../c:d/\x1b/e.json/")
	f.Add("/1/2/3/4/5/6/7/8")
	f.Add("/..")
	f.Fuzz(func(t *testing.T, path string) {
		pattern := string(appendPattern(nil, "GET", "/"+path))
		assert.Regexp(t, `^GET /[\w./{}$-]*$`, pattern)
		p, err := newProposal(Config{Short: time.Second, Long: time.Minute}, []finding{{pattern: pattern}})
		require.NoError(t, err)
		assert.Len(t, p.routes, 1)
	})
}
