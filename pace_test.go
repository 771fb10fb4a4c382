package ratelimit_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/clientsim"
	"github.com/ratelimit/ratelimit/internal/sysclock"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

func TestPaceSpendsWhatIsLeftAndWaitsForTheReset(t *testing.T) {
	script := []clientReply{
		clientLeft("3", "30"),
		clientLeft("2", "30").after(time.Second),
		clientLeft("1", "30").after(time.Second),
		clientLeft("0", "29").after(time.Second),
		clientLeft("9", "60").after(time.Second), // the probe
		clientLeft("5", "60"),
	}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.get()
		g.beginMany(6)
		g.wantSent(0, 0, 0, 0, 30, 31, 31)
		assert.Equal(t, clientWait("quota", 0, 1), g.waits[0])
		assert.Contains(t, g.waits, clientWait("quota", 29*time.Second, 1))
	})
}

func TestPaceIsNotMisledByALateResponse(t *testing.T) {
	script := []clientReply{
		clientLeft("2", "60").after(2 * time.Second), clientLeft("1", "60"), clientLeft("0", "10").after(time.Second),
	}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.beginMany(2)
		time.Sleep(3 * time.Second)
		g.beginMany(2)
		g.wantSent(0, 0, 3, 13.25)
	})
}

func TestPaceTakesTheBestBoundFromOverlappingResponses(t *testing.T) {
	for _, reported := range [][3]string{{"3", "3", "3"}, {"1", "1", "50"}} { // a refill; a reset
		var script []clientReply
		for i, remaining := range reported {
			script = append(script, clientLeft(remaining, "60").after(time.Duration(i+1)*time.Second))
		}
		withClientRig(t, script, func(_ *testing.T, g *clientRig) {
			g.beginMany(3)
			g.callers.Wait()
			g.beginMany(3)
			g.wantSent(0, 0, 0, 3, 3, 3)
		})
	}
}

func TestPaceCountsAResponseThatTellsNothing(t *testing.T) {
	script := []clientReply{clientLeft("2", "60"), {status: 502}, clientLeft("0", "60").after(time.Second)}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.get()
		g.get()
		g.beginMany(2)
		g.wantSent(0, 0, 0, 61)
	})
}

func TestPaceIsSharedByHostAndCredentials(t *testing.T) {
	credentials := []string{"Authorization: a", "Cookie: b", "X-API-Key: c"}
	for _, c := range []struct {
		url     string
		headers []string
		sentAt  float64
	}{
		{"https://api.test/other", append([]string{"Accept: x"}, credentials...), 5},
		{"https://API.test:443/", credentials, 5},
		{"https://api.test:8443/", credentials, 0},
		{"https://other.test/", credentials, 0},
		{"https://api.test/", nil, 0},
		{"https://api.test/", []string{"Authorization: z", "Cookie: b", "X-API-Key: c"}, 0},
		{"https://api.test/", []string{"Authorization: a", "Cookie: z", "X-API-Key: c"}, 0},
		{"https://api.test/", []string{"Authorization: a", "Cookie: b", "X-API-Key: z"}, 0},
		{"https://api.test/", []string{"Authorization: ab", "X-API-Key: c"}, 0},
		{"https://api.test/", []string{"Authorization: a", "Cookie: b", "Cookie: c"}, 0},
	} {
		script := []clientReply{client429("Retry-After: 5"), clientOK()}
		withClientRig(t, script, func(t *testing.T, g *clientRig) {
			g.do(clientRequest(t.Context(), http.MethodPost, "https://api.test/", nil, credentials...))
			g.do(clientRequest(t.Context(), http.MethodGet, c.url, nil, c.headers...))
			assert.Equal(t, []float64{0, c.sentAt}, g.sentAt, "%+v", c)
		})
	}
}

// sharesAPause reports whether a refusal of first holds up second.
func sharesAPause(t *testing.T, first, second *http.Request) (isShared bool) {
	withClientRig(t, []clientReply{client429("Retry-After: 5"), clientOK()}, func(t *testing.T, g *clientRig) {
		g.MaxAttempts = 1
		g.do(first.WithContext(t.Context()))
		g.do(second.WithContext(t.Context()))
		isShared = g.elapsed() > 0
	})
	return isShared
}

func TestPaceKeepsCallersApartWhateverCarriesTheCredential(t *testing.T) {
	for _, name := range []string{
		"PRIVATE-TOKEN", "api-key", "x-goog-api-key", "Ocp-Apim-Subscription-Key", "X-Shopify-Access-Token", "DD-API-KEY",
		"X-Auth-Email", "Client-Id", "OpenAI-Organization", "X-Request-Token", "X-Amz-Security-Token", "X-MBX-APIKEY",
		"Proxy-Authorization", "Stripe-Account", "X-Nobody-Knows-This", "X-PagerDuty-Token", "X-Statuspage-Key",
		"X-Nextcloud-Token", "X-Sync-Api-Key", "X-Page-Access-Token", "X-Tenant-UUID", "X-Account-Guid", "X-Agent-Id",
	} {
		a, b := clientGet(t.Context(), name+": a"), clientGet(t.Context(), name+": b")
		assert.False(t, sharesAPause(t, a, b), name)
		assert.True(t, sharesAPause(t, a, a), name)
	}
	for _, format := range []string{
		"http://api.test/?q=1&key=%d", "http://api.test/?api_key=%d", "http://api.test/?access_token=%d",
		"http://api.test/?appid=%d", "http://%d@api.test/", "http://me:%d@api.test/",
		"http://api.test/?page_access_token=%d", "http://api.test/?jwt=%d",
	} {
		as := func(n int) *http.Request {
			return clientRequest(t.Context(), http.MethodGet, fmt.Sprintf(format, n), nil)
		}
		assert.False(t, sharesAPause(t, as(1), as(2)), format)
		assert.True(t, sharesAPause(t, as(1), as(1)), format)
	}
}

func TestPaceIsNotSplitByWhatChangesWithEachRequest(t *testing.T) {
	for _, name := range []string{
		"traceparent", "tracestate", "baggage", "b3", "X-B3-SpanId", "X-B3-Sampled", "X-Request-Id", "X-Correlation-ID",
		"X-Amzn-Trace-Id", "X-Cloud-Trace-Context", "uber-trace-id", "sentry-trace", "x-datadog-parent-id", "newrelic",
		"x-ms-client-request-id", "amz-sdk-invocation-id", "X-Stainless-Retry-Count", "Idempotency-Key", "X-CSRF-Token",
		"X-Amz-Date", "X-Amz-Content-Sha256", "CB-ACCESS-SIGN", "CB-ACCESS-TIMESTAMP", "Signature-Input", "DPoP",
		"If-None-Match", "Range", "Content-Length", "Referer", "Date", "X-Forwarded-For", "Accept-Language",
		"X-Page", "X-Ms-Continuation", "X-Next-Page-Token", "X-Amz-Cf-Id",
	} {
		a, b := clientGet(t.Context(), "api-key: k", name+": 1"), clientGet(t.Context(), "api-key: k", name+": 2")
		assert.True(t, sharesAPause(t, a, b), name)
	}
	first := clientRequest(t.Context(), http.MethodGet, "http://api.test/?key=k&q=1", nil)
	for _, name := range []string{
		"pageToken", "next_token", "nextPageToken", "continuation-token", "syncToken", "NextPartitionKey", "user_id",
		"pagination_token", "$skiptoken", "%24skiptoken", "$deltatoken", "startkey", "ExclusiveStartKey", "resumptionToken",
	} {
		next := clientRequest(t.Context(), http.MethodGet, "http://api.test/?q=2&"+name+"=x&key=k", nil)
		assert.True(t, sharesAPause(t, first, next), name)
	}
}

func TestPaceGroupsSignedRequestsByTheirSigner(t *testing.T) {
	for _, format := range []string{
		"AWS4-HMAC-SHA256 Credential=%s/20270102/eu/s3/aws4_request, SignedHeaders=host, Signature=%d",
		`OAuth oauth_consumer_key="app", oauth_token="%s", oauth_nonce="%d"`,
		`Digest username="%s", nc=%d`, `Hawk id="%s", mac="%d"`, "SharedKey %s:%d",
	} {
		signed := func(signer string, n int) *http.Request {
			return clientGet(t.Context(), "Authorization: "+fmt.Sprintf(format, signer, n))
		}
		assert.True(t, sharesAPause(t, signed("a", 1), signed("a", 2)), format)
		assert.False(t, sharesAPause(t, signed("a", 1), signed("b", 1)), format)
	}
	a, b := clientGet(t.Context(), "Authorization: Own x=1, y=2"), clientGet(t.Context(), "Authorization: Own x=1, y=3")
	assert.False(t, sharesAPause(t, a, b))
}

func TestPaceFollowsTheUsersGrouping(t *testing.T) {
	script := []clientReply{client429("Retry-After: 5"), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.Group = func(r *http.Request) string { return r.Header.Get("Tenant") }
		g.do(clientPost(t.Context(), "Tenant: a", "Authorization: 1"))
		g.get("Tenant: b", "Authorization: 1")
		g.do(clientRequest(t.Context(), http.MethodGet, "http://other.test/", nil, "Tenant: a"))
		g.get("Tenant: a", "Authorization: 2")
		g.wantSent(0, 0, 0, 5)
	})
}

func TestPaceResumesInOrderAndSpreadOut(t *testing.T) {
	script := []clientReply{client429("Retry-After: 5"), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.Backoff = backoffDrawing(1)
		g.do(clientPost(t.Context()))
		for i := range 20 {
			g.begin(clientRequest(t.Context(), http.MethodGet, fmt.Sprintf("http://api.test/%02d", i), nil))
		}
		want := []float64{0}
		for i := range 20 {
			want = append(want, 5+0.25*float64(i+1)/20)
		}
		g.wantSent(want...)
		assert.IsIncreasing(t, g.paths)
		assert.Equal(t, slices.Repeat([]ratelimit.Wait{clientWait("pause", 5*time.Second, 1)}, 20), g.waits)
	})
}

func TestPacePausesTogetherWhenNoTimeIsNamed(t *testing.T) {
	withClientRig(t, []clientReply{client429(), clientOK()}, func(t *testing.T, g *clientRig) {
		g.Backoff = backoffDrawing(1)
		g.do(clientPost(t.Context()))
		g.get()
		g.wantSent(0, 0.55)
	})
}

func TestPaceKeepsTheLongestPause(t *testing.T) {
	script := []clientReply{
		client429("Retry-After: 9").after(time.Second), client429("Retry-After: 1").after(2 * time.Second),
		clientLeft("50", "1").after(3 * time.Second), clientOK().after(4 * time.Second),
		client429("Retry-After: 2"), clientOK(),
	}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		for range 5 {
			g.begin(clientPost(t.Context()))
		}
		g.get()
		g.wantSent(0, 0, 0, 0, 0, 10)
	})
}

func TestPaceHoldsNoOneForALongPause(t *testing.T) {
	for _, reply := range []clientReply{client429("Retry-After: 121"), clientLeft("0", "3600")} {
		script := []clientReply{clientLeft("1", "9"), reply.after(time.Second)}
		withClientRig(t, script, func(_ *testing.T, g *clientRig) {
			g.get()
			g.beginMany(4)
			g.wantSent(0, 0, 1, 1, 1)
		})
	}
}

func TestPaceHoldsNoOneLongerThanMaxWait(t *testing.T) {
	script := []clientReply{clientLeft("0", "50").after(time.Second)}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.get()
		g.beginMany(4)
		g.wantSent(0, 51, 102, 103, 103)
	})
	script = []clientReply{clientLeft("1", "3600"), clientOK().after(time.Hour)}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.get()
		g.beginMany(3)
		g.wantSent(0, 0, 120, 120)
	})
}

func TestPaceSendsMoreProbesWhileNoAnswerComes(t *testing.T) {
	script := []clientReply{clientLeft("0", "10"), clientOK().after(time.Minute)}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.get()
		g.beginMany(4)
		g.wantSent(0, 10, 11, 13, 17)
	})
}

func TestPaceSpacesItsProbesByTheWaitIfOnlyRefusalsHaveCome(t *testing.T) {
	script := []clientReply{clientLeft("0", "6").refusing(429), clientOK().after(time.Minute)}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.do(clientPost(t.Context()))
		g.beginMany(3)
		g.wantSent(0, 6, 12, 24)
	})
}

func TestPaceForgetsALimitThatIsNoLongerReported(t *testing.T) {
	script := []clientReply{clientLeft("0", "10"), {err: net.ErrClosed}, clientOK().after(time.Second / 2)}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.get()
		assert.ErrorIs(t, g.fail(clientGet(t.Context())), net.ErrClosed) // which tells nothing
		g.beginMany(4)
		g.wantSent(0, 10, 10, 10.5, 10.5, 10.5)
	})
}

func TestPaceIgnoresRetryAfterOnASuccess(t *testing.T) {
	script := []clientReply{{status: 202, headers: []string{"Retry-After: 30"}}}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.get()
		g.get()
		g.wantSent(0, 0)
	})
}

func TestPaceWithADeadlineBeforeThePauseEnds(t *testing.T) {
	withClientRig(t, []clientReply{client429("Retry-After: 5")}, func(t *testing.T, g *clientRig) {
		g.do(clientPost(t.Context()))
		assert.ErrorIs(t, g.fail(clientGet(g.within(time.Second))), context.DeadlineExceeded)
		g.wantSent(0)
		assert.Zero(t, g.elapsed())
	})
	withClientRig(t, []clientReply{clientLeft("0", "5")}, func(t *testing.T, g *clientRig) {
		g.get()
		assert.Equal(t, 200, g.do(clientGet(g.within(time.Second))))
		g.wantSent(0, 0)
	})
}

func TestPaceCancelledWaiterGivesWay(t *testing.T) {
	script := []clientReply{client429("Retry-After: 5"), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.do(clientPost(t.Context()))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, func() {
			g.beginMany(1)
			cancel()
		})
		body := newClientBody("")
		assert.ErrorIs(t, g.fail(clientRequest(ctx, http.MethodPut, "http://api.test/", body)), context.Canceled)
		assert.InDelta(t, 1, g.elapsed(), 0)
		assert.EqualValues(t, 1, body.closed.Load())
		g.wantSent(0, 5)
	})
}

func TestPaceStateIsBoundedAndKeepsItsPauses(t *testing.T) {
	refusal := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}}}
	counted := &http.Response{StatusCode: http.StatusOK, Header: clientLeft("9", "60").header()}
	transport := &ratelimit.Transport{
		Clock: ratelimittest.NewClock(time.Unix(0, 0)),
		Base: clientBase(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPost {
				return refusal, nil
			}
			return counted, nil
		}),
	}
	send := func(req *http.Request) error {
		_, err := transport.RoundTrip(req) //nolint:bodyclose // it has none
		return err
	}
	require.NoError(t, send(clientPost(t.Context())))
	before, req := liveHeap(), clientGet(t.Context())
	for i := range 100_000 {
		req.Header["Authorization"] = []string{strconv.Itoa(i)}
		require.NoError(t, send(req))
	}
	assert.Less(t, liveHeap()-before, int64(6<<20))

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	assert.ErrorContains(t, send(clientGet(ctx)), "pause of 1m0s")
}

func clientOnTransport(base http.RoundTripper) http.RoundTripper {
	return &ratelimit.Transport{Base: base}
}

// wantTargets runs s, and checks what the Transport promises in every scenario.
func wantTargets(t *testing.T, name string, s clientsim.Scenario) {
	t.Run(name, func(t *testing.T) { assert.Empty(t, s.Misses(s.Run(t, clientOnTransport))) })
}

func TestPaceMeetsItsTargetsAtAnyLatency(t *testing.T) {
	for _, s := range clientsim.Grid(10, time.Second, clientsim.Even) {
		wantTargets(t, s.String(), s)
	}
	// The whole grid takes too long here, and runs in tools/bench.
	for _, path := range []clientsim.Path{clientsim.Jittered, clientsim.Streamed, clientsim.Distant} {
		for _, s := range clientsim.Grid(20, 10*time.Second, path) {
			if s.Latency == 2*s.Window && s.Load == clientsim.Greedy {
				wantTargets(t, s.String(), s)
			}
		}
	}
}

func TestPaceMeetsItsTargetsWithUnixTimes(t *testing.T) {
	for _, s := range slices.Concat(clientsim.Grid(10, time.Second, clientsim.Distant), clientsim.Grid(7, 3*time.Second, clientsim.Even)) {
		isTight := s.Algorithm == "sliding counter" // It cannot keep up much more than the target.
		isEager := s.Load == clientsim.Greedy || s.Load == clientsim.Surging
		if isEager && !isTight && (s.Latency == 0 || s.Latency == s.Window) {
			s.Headers = ratelimit.LegacyHeaders
			wantTargets(t, s.String(), s)
		}
	}
}

// With so few units, a window that is misjudged by one unit or one second misses the targets.
func TestPaceMeetsItsTargetsOnVendorsBuckets(t *testing.T) {
	for _, vendor := range []clientsim.Vendor{clientsim.OpenAI, clientsim.Anthropic} {
		for _, s := range slices.Concat(
			clientsim.VendorGrid(vendor, 5, 5*time.Second, clientsim.Even),
			clientsim.VendorGrid(vendor, 3, 3*time.Second, clientsim.Distant),
			clientsim.VendorGrid(vendor, 8, 5*time.Second, clientsim.Distant),
		) {
			if s.Load == clientsim.Greedy || s.Load == clientsim.Surging {
				wantTargets(t, s.String(), s)
			}
		}
	}
}

// Rounded up, the end of such a window looks up to a second later than it is.
func TestPaceLosesNoRequestJustUnderAWindowThatStartsWithItsFirstRequest(t *testing.T) {
	for _, s := range slices.Concat(
		clientsim.ExpressGrid(10, time.Second, clientsim.Jittered), clientsim.ExpressGrid(10, 3*time.Second, clientsim.Even),
	) {
		if s.Load == clientsim.Steady && s.Latency < s.Window {
			s.Percent, s.Windows = 97, 20
			wantTargets(t, s.String(), s)
		}
	}
}

func TestPaceDoesNotHoldBurstsThatFitASlidingLogWithUnixTimes(t *testing.T) {
	for _, s := range clientsim.Grid(10, time.Second, clientsim.Streamed) {
		if s.Algorithm == "sliding log" && s.Load == clientsim.Bursty && s.Latency == s.Window*6/10 {
			s.Headers, s.Seed = ratelimit.LegacyHeaders, s.Seed+1000
			assert.Less(t, s.Run(t, clientOnTransport).MeanWait, s.Window/50)
		}
	}
}

// The burst shows only the end of a window on the clock, whose reset is not rounded.
func TestPaceWaitsOutTheLastSecondAfterABurst(t *testing.T) {
	const reset = "946684805" // Simulated time starts with the year 2000, and this is 5 s later.
	script := []clientReply{clientLeft("1", reset), clientLeft("0", reset), clientOK()}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		time.Sleep(400 * time.Millisecond)
		g.get()
		g.get()
		time.Sleep(4200 * time.Millisecond)
		g.get()
		g.wantSent(0.4, 0.4, 5)
	})
}

// aheadBy makes a server's clock seem behind, by moving the client's.
type aheadBy time.Duration

func (d aheadBy) Now() time.Time { return time.Now().Add(time.Duration(d)) }

func (d aheadBy) SleepUntil(ctx context.Context, t time.Time) error {
	return sysclock.Clock{}.SleepUntil(ctx, t.Add(-time.Duration(d)))
}

func TestPaceReadsUnixTimesFromAClockThatIsOff(t *testing.T) {
	for _, s := range clientsim.Grid(10, time.Second, clientsim.Jittered) {
		isQuickAndGreedy := s.Load == clientsim.Greedy && s.Latency == s.Window*3/10
		isSlowAndBursty := s.Load == clientsim.Bursty && s.Latency >= 2*s.Window
		if s.Algorithm != "fixed window" || !isQuickAndGreedy && !isSlowAndBursty {
			continue
		}
		s.Headers, s.Seed = ratelimit.LegacyHeaders, s.Seed+2000
		for _, skew := range []time.Duration{-400 * time.Millisecond, 30 * time.Millisecond, 400 * time.Millisecond} {
			result := s.Run(t, func(base http.RoundTripper) http.RoundTripper {
				return &ratelimit.Transport{Base: base, Clock: aheadBy(skew)}
			})
			assert.Empty(t, s.Misses(result), "%v, skew %v", s, skew)
		}
	}
}

// Each window starts with its first request, and the server cuts the fraction off its end.
func TestPaceLearnsThatResetsAreRoundedDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var end time.Time
		var left, refused int
		transport := &ratelimit.Transport{Backoff: backoffDrawing(0)}
		transport.Base = clientBase(func(*http.Request) (*http.Response, error) {
			time.Sleep(300 * time.Millisecond)
			if !time.Now().Before(end) {
				end, left = time.Now().Add(time.Minute), 3
			}
			status := http.StatusOK
			if left == 0 {
				status = http.StatusTooManyRequests
				refused++
			}
			left = max(left-1, 0)
			reply := clientLeft(strconv.Itoa(left), strconv.FormatInt(end.Unix(), 10))
			resp := &http.Response{StatusCode: status, Header: reply.header(), Body: http.NoBody}
			resp.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
			return resp, nil
		})
		time.Sleep(650 * time.Millisecond)
		for range 60 {
			status, _, err := clientFetch(transport, clientGet(t.Context()))
			require.NoError(t, err)
			require.Equal(t, http.StatusOK, status)
		}
		assert.Equal(t, 1, refused)
	})
}

func TestPaceTakesNoLateDateForRoundingDown(t *testing.T) {
	at := func(date int, remaining string, reset int64) clientReply { // Simulated time starts with the year 2000.
		reply := clientLeft(remaining, strconv.FormatInt(946684800+reset, 10))
		reply.headers = append(reply.headers, fmt.Sprintf("Date: Sat, 01 Jan 2000 00:00:%02d GMT", date))
		return reply
	}
	script := []clientReply{at(0, "1", 20), at(20, "0", 20).refusing(429).after(20 * time.Millisecond), at(20, "0", 40), clientOK()}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.get()
		time.Sleep(19990 * time.Millisecond)
		g.get()
		g.get()
		g.wantSent(0, 19.99, 20.01, 40.01)
	})
}

// The first answers are from the end of a window, and the refusals come just after them.
func TestPaceDoubtsCallersWhoBeganAboveTheLimit(t *testing.T) {
	script := []clientReply{clientOK("RateLimit-Limit: 3", "RateLimit-Remaining: 2", "RateLimit-Reset: 2").after(1500 * time.Millisecond)}
	script = append(script, slices.Repeat([]clientReply{client429("Retry-After: 9").after(1510 * time.Millisecond)}, 5)...)
	withClientRig(t, append(script, clientOK()), func(t *testing.T, g *clientRig) {
		for range 6 {
			g.begin(clientPost(t.Context()))
		}
		time.Sleep(1505 * time.Millisecond)
		g.beginMany(1)
		g.callers.Wait()
		assert.Greater(t, g.sentAt[6], 10.0)
	})
}

func TestPaceUsesASlidingCounterWithFewUnits(t *testing.T) {
	for _, s := range clientsim.Grid(10, time.Minute, clientsim.Even) {
		if s.Algorithm == "sliding counter" && s.Load == clientsim.Greedy {
			s.Seed += 1000
			result := s.Run(t, func(base http.RoundTripper) http.RoundTripper {
				return &ratelimit.Transport{Base: base, MaxWait: time.Hour}
			})
			assert.Empty(t, s.Misses(result), s.String())
		}
	}
}

func TestPaceNeverHoldsASteadyCallerOfASlowAPI(t *testing.T) {
	for _, s := range clientsim.Grid(10, time.Second, clientsim.Even) {
		if s.Latency == 2*time.Second && s.Load == clientsim.Steady {
			s.Windows = 45
			result := s.Run(t, clientOnTransport)
			assert.Equal(t, 400, result.Requests, s.String())
			assert.Zero(t, result.Failed, s.String())
			assert.Zero(t, result.LongestWait, s.String())
		}
	}
}

func TestPaceDatesAResetFromTheRequest(t *testing.T) {
	withClientRig(t, []clientReply{clientLeft("0", "30").after(20 * time.Second), clientOK()}, func(_ *testing.T, g *clientRig) {
		g.get()
		g.get()
		g.wantSent(0, 30.25)
	})
	// A refusal's wait is the least that the server asks for, from whenever it was written.
	withClientRig(t, []clientReply{client429("Retry-After: 30").after(20 * time.Second), clientOK()}, func(_ *testing.T, g *clientRig) {
		g.get()
		g.wantSent(0, 50)
	})
}

func TestPaceDatesAResetFromTheEndOfTheWaitForTheBudget(t *testing.T) {
	script := []clientReply{clientOK(), clientLeft("0", "30").after(2 * time.Second), clientOK()}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.budgetOnePer(10 * time.Second)
		for range 3 {
			g.get()
		}
		g.wantSent(0, 10, 40.25)
	})
}

func TestPaceLeavesTimeForTheAnswerBeforeADeadline(t *testing.T) {
	script := []clientReply{clientLeft("1", "60").after(2 * time.Second), clientOK().after(time.Minute), clientOK()}
	withClientRig(t, script, func(_ *testing.T, g *clientRig) {
		g.get()
		g.beginMany(2)
		g.do(clientGet(g.within(10 * time.Second))) // It is not first in line.
		assert.InDelta(t, 9, g.elapsed(), 0)
	})
}

// No client can foresee the other's requests, so some attempts are refused.
func TestPaceOnAQuotaThatOthersUseToo(t *testing.T) {
	for _, s := range clientsim.Grid(20, 10*time.Second, clientsim.Even) {
		if s.Load != clientsim.Greedy || s.Latency != 0 && s.Latency != s.Window {
			continue
		}
		s.OthersShare = 0.5
		result := s.Run(t, clientOnTransport)
		assert.Less(t, result.Refused, 0.15, s.String())
		assert.Greater(t, result.Used, 0.85, s.String())
	}
}

func TestPaceUsesTheQuotaOfOurMiddleware(t *testing.T) {
	check := func(name string, s clientsim.Scenario) { wantTargets(t, name, s) }
	for i, s := range clientsim.Scenarios() {
		s.Seed = uint64(i)
		if check(s.String(), s); s.Quota > 20 || s.Callers == 1 {
			continue
		}
		for s.Headers = ratelimit.ListHeaders; s.Headers <= ratelimit.IETFHeaders; s.Headers <<= 1 {
			check(fmt.Sprintf("%v, dialect %d", s, s.Headers), s)
		}
		s.Headers, s.Window, s.Callers = ratelimit.DefaultHeaders, time.Minute, 8
		check(s.String(), s) // slower than one a second
	}
}

// Whatever the order of the responses, a client that has heard of the limit is never refused.
func TestPaceIsNeverRefusedOnceItKnows(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 5))
			travel := func() {
				mu.Lock()
				d := time.Duration(random.Int64N(int64(400*time.Millisecond)) >> random.IntN(6))
				mu.Unlock()
				time.Sleep(d)
			}
			build := []limiterFunc{
				ratelimit.NewTokenBucket, ratelimit.NewFixedWindow,
				ratelimit.NewSlidingLog, ratelimit.NewSlidingCounter,
			}[seed%4]
			l := clientLimiter(t)(build(2+random.Int64N(40), time.Duration(1+random.IntN(10))*time.Second))
			server := ratelimit.Middleware(l)(http.NotFoundHandler())
			transport := &ratelimit.Transport{MaxAttempts: 1, MaxWait: time.Hour}
			transport.Base = clientBase(func(*http.Request) (*http.Response, error) {
				travel()
				defer travel()
				w := httptest.NewRecorder()
				server.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
				return w.Result(), nil
			})
			fetch := func() {
				status, _, err := clientFetch(transport, clientGet(t.Context()))
				assert.NoError(t, err)
				assert.Equal(t, http.StatusNotFound, status, "seed %d", seed)
			}
			callers := 1 + random.IntN(24)
			fetch()
			var wg sync.WaitGroup
			for range callers {
				wg.Go(func() {
					for range 8 {
						fetch()
						travel()
					}
				})
			}
			wg.Wait()
		})
	}
}
