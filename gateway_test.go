package ratelimit_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// fields makes headers of lines such as "Name: value".
func fields(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

func trioOf(prefix string, limit, remaining, reset any) []string {
	return []string{
		fmt.Sprint(prefix, "RateLimit-Limit: ", limit), fmt.Sprint(prefix, "RateLimit-Remaining: ", remaining),
		fmt.Sprint(prefix, "RateLimit-Reset: ", reset),
	}
}

// limitFields returns the headers of h that tell of limits.
func limitFields(h http.Header) http.Header {
	h = h.Clone()
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return !strings.Contains(name, "Ratelimit") && name != "Retry-After"
	})
	return h
}

// sending adds its headers to those that are set, as a proxy does.
func sending(status int, lines ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for name, values := range fields(lines...) {
			w.Header()[name] = append(w.Header()[name], values...)
		}
		w.WriteHeader(status)
	}
}

func startServer(t *testing.T, h http.Handler, isHTTP2 bool) *httptest.Server {
	s := httptest.NewUnstartedServer(h)
	s.EnableHTTP2 = isHTTP2
	if isHTTP2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

func proxyTo(upstream *httptest.Server) *httputil.ReverseProxy {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(upstream.URL)))
	proxy.Transport, proxy.ErrorLog = upstream.Client().Transport, log.New(io.Discard, "", 0)
	return proxy
}

// tenAMinute is a limit whose first response has the headers of trioOf("", 10, 9, 60).
func tenAMinute(t *testing.T) wrapper { return ratelimit.Middleware(newRig(t).fixed(10, time.Minute)) }

func TestGatewayBeforeARealProxy(t *testing.T) {
	ours, tight, loose := trioOf("", 10, 9, 60), trioOf("", 5, 2, 30), trioOf("", 500, 499, 30)
	hinting := func(next http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			sending(http.StatusEarlyHints, "Link: </a.css>; rel=preload", "RateLimit-Remaining: 0")(w, r)
			clear(w.Header())
			next.ServeHTTP(w, r)
		}
	}
	readingBody := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	for name, c := range map[string]struct {
		upstream      http.Handler
		status, hints int
		want          []string
	}{
		"no limit":        {helloHandler, 200, 0, ours},
		"looser":          {sending(200, loose...), 200, 0, ours},
		"tighter":         {sending(200, tight...), 200, 0, tight},
		"103":             {hinting(helloHandler), 200, 1, ours},
		"two 103s":        {hinting(hinting(sending(404, tight...))), 404, 2, tight},
		"100":             {readingBody, 200, 0, ours},
		"502":             {abortingHandler, 502, 0, ours},
		"103, then a 502": {hinting(abortingHandler), 502, 1, ours},
		"429":             {sending(429, append(trioOf("", 5, 0, 7), "Retry-After: 7")...), 429, 0, append(trioOf("", 5, 0, 7), "Retry-After: 7")},
	} {
		for major := 1; major <= 2; major++ {
			t.Run(fmt.Sprint(name, "/HTTP", major), func(t *testing.T) {
				looseOuter := ratelimit.Middleware(newRig(t).fixed(99, time.Minute))
				proxy := proxyTo(startServer(t, c.upstream, major == 2))
				gateway := startServer(t, looseOuter(tenAMinute(t)(ratelimit.Gateway(proxy))), major == 2)
				hints := 0
				ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
					if status == http.StatusEarlyHints {
						hints++
					}
					return nil
				}})
				r := must(http.NewRequestWithContext(ctx, http.MethodPost, gateway.URL, strings.NewReader("body")))
				if name == "100" {
					r.Header.Set("Expect", "100-continue")
				}
				resp, err := gateway.Client().Do(r)
				require.NoError(t, err)
				defer resp.Body.Close()
				assert.Equal(t, []int{major, c.status, c.hints}, []int{resp.ProtoMajor, resp.StatusCode, hints})
				assert.Equal(t, fields(c.want...), limitFields(resp.Header))
			})
		}
	}
}

func TestGatewayOnAnUpgrade(t *testing.T) {
	ours, tight := trioOf("", 10, 9, 60), trioOf("", 5, 2, 30)
	for _, c := range []struct{ sent, want []string }{{nil, ours}, {ours, ours}, {trioOf("", 500, 499, 30), ours}, {tight, tight}} {
		upstream := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			sending(http.StatusSwitchingProtocols, append(slices.Clone(c.sent), "Connection: Upgrade", "Upgrade: echo")...)(w, r)
			conn, buffered, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				defer conn.Close()
				_, _ = io.CopyN(conn, buffered, 5)
			}
		}), false)
		conn, replies := serveLive(t, 0, tenAMinute(t)(ratelimit.Gateway(proxyTo(upstream)))).
			write("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		resp, err := http.ReadResponse(replies, nil)
		require.NoError(t, err)
		assert.NoError(t, resp.Body.Close())
		assert.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
		assert.Equal(t, fields(c.want...), limitFields(resp.Header))
		must(io.WriteString(conn, "ping\n"))
		assert.Equal(t, "ping\n", must(replies.ReadString('\n')))
	}
}

func TestGatewayStreamsAndKeepsTrailers(t *testing.T) {
	heard := make(chan struct{})
	upstream := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		select {
		case <-heard:
		case <-r.Context().Done():
		}
		w.Header().Set(http.TrailerPrefix+"Checksum", "7")
	}), false)
	gateway := startServer(t, tenAMinute(t)(ratelimit.Gateway(proxyTo(upstream))), false)
	gateway.Client().Timeout = 20 * time.Second
	resp, err := gateway.Client().Get(gateway.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	body := bufio.NewReader(resp.Body)
	assert.Equal(t, "first\n", must(body.ReadString('\n')))
	close(heard)
	must(io.ReadAll(body))
	assert.Equal(t, fields(trioOf("", 10, 9, 60)...), limitFields(resp.Header))
	assert.Equal(t, "7", resp.Trailer.Get("Checksum"))
}

func TestGatewayMergesAcrossDialects(t *testing.T) {
	const now = 946684800 // where the clock of a bubble starts
	const def, list, legacy, ietf = ratelimit.DefaultHeaders, ratelimit.ListHeaders, ratelimit.LegacyHeaders, ratelimit.IETFHeaders
	join := slices.Concat[[]string]
	ours, tight := trioOf("", 10, 9, 60), trioOf("", 5, 2, 30)
	const ourState, ourPolicy = `RateLimit: "api";r=9;a=9;t=60;w=60`, `RateLimit-Policy: "api";q=10;w=60`
	for name, c := range map[string]struct {
		dialects   ratelimit.Headers
		status     int
		sent, want []string
	}{
		"a looser legacy limit goes":      {def, 200, trioOf("X-", 5000, 4999, now+30), ours},
		"a tighter one is translated":     {def, 200, trioOf("X-", 5, 2, now+30), join(tight, trioOf("X-", 5, 2, now+30))},
		"into a Unix time":                {legacy, 200, tight, join(tight, trioOf("X-", 5, 2, now+30))},
		"from a Unix time, by its Date":   {def, 200, append(trioOf("", 5, 2, now+3630), "Date: Sat, 01 Jan 2000 01:00:00 GMT"), tight},
		"in each of our dialects":         {def | legacy, 200, tight, join(tight, trioOf("X-", 5, 2, now+30))},
		"a tie goes to the later reset":   {def, 200, trioOf("", 50, 9, 61), trioOf("", 50, 9, 61)},
		"a tie with an earlier reset":     {def, 200, trioOf("", 50, 9, 59), ours},
		"repeated lines":                  {def, 200, join(trioOf("X-", 50, 40, now+5), trioOf("X-", 5, 2, now+30)), join(tight, trioOf("X-", 5, 2, now+30))},
		"a list":                          {def, 200, trioOf("", "50;w=9, 5;w=60", "40, 2", "9, 30"), tight},
		"our list":                        {list, 200, trioOf("", 500, 499, 30), trioOf("", "10;w=60", 9, 60)},
		"no reset":                        {def, 200, []string{"RateLimit-Limit: 5;w=21600", "RateLimit-Remaining: 2;w=21600"}, tight[:2]},
		"nonsense":                        {def, 200, trioOf("", -1, -1, "soon"), ours},
		"a cached response":               {def, 200, append(trioOf("", 5, 2, 30), "Age: 9"), ours},
		"tokens are not requests":         {def, 200, []string{"X-RateLimit-Remaining-Tokens: 3"}, append(trioOf("", 10, 9, 60), "X-RateLimit-Remaining-Tokens: 3")},
		"a 429 with only a wait":          {def, 429, []string{"Retry-After: 7"}, []string{"RateLimit-Remaining: 0", "RateLimit-Reset: 7", "Retry-After: 7"}},
		"a bare 429":                      {def, 429, nil, []string{"RateLimit-Remaining: 0"}},
		"a 429 with only a reset":         {def, 429, trioOf("", 5, 0, 7), append(trioOf("", 5, 0, 7), "Retry-After: 7")},
		"an outage is no limit":           {def, 503, []string{"Retry-After: 7"}, append(trioOf("", 10, 9, 60), "Retry-After: 7")},
		"looser structured fields go":     {def, 200, []string{`RateLimit: "a";r=50;t=3`, `RateLimit-Policy: "a";q=99`}, ours},
		"tighter ones stay":               {def, 200, []string{`RateLimit: "a";r=2;t=30`}, append(slices.Clone(tight[1:]), `RateLimit: "a";r=2;t=30`)},
		"names of both sides":             {ietf, 200, []string{`RateLimit: "a";r=50`, `RateLimit: b;r=2`, `RateLimit-Policy: "a";q=99`}, []string{ourState + `, "a";r=50, b;r=2`, ourPolicy + `, "a";q=99`}},
		"the upstream keeps its name":     {ietf, 200, []string{`RateLimit: "API";r=2`}, []string{`RateLimit: "api-2";r=9;a=9;t=60;w=60, "API";r=2`, `RateLimit-Policy: "api-2";q=10;w=60`}},
		"draft 6 in a list of names":      {ietf, 200, append(trioOf("", 50, 40, 30), "RateLimit-Policy: 50;w=60"), []string{ourState + `, "upstream";r=40;a=40;t=30;w=30`, ourPolicy + `, "upstream";q=50`}},
		"draft 7 in a list of names":      {ietf, 200, []string{"RateLimit: limit=5, remaining=2, reset=30"}, []string{ourState + `, "upstream";r=2;a=2;t=30;w=30`, ourPolicy}},
		"a broken list cannot spoil ours": {ietf, 200, []string{`RateLimit: "a;r=`}, []string{ourState, ourPolicy}},
		"no headers of ours":              {ratelimit.NoHeaders, 200, trioOf("X-", 50, 40, 30), trioOf("X-", 50, 40, 30)},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := must(ratelimit.NewFixedWindow(10, time.Minute, ratelimit.WithName("api")))
			w := hit(ratelimit.Middleware(l, ratelimit.WithHeaders(c.dialects))(ratelimit.Gateway(sending(c.status, c.sent...))))
			assert.Equal(t, fields(c.want...), limitFields(w.Header()), name)
		})
	}
}

func TestAnUpstreamsRetryAfterAllowsForOurSpentLimit(t *testing.T) {
	for wait, want := range map[int]told{7: {429, "1", "0", "60", "60"}, 90: {429, "5", "0", "90", "90"}} {
		upstream := sending(429, append(trioOf("", 5, 0, wait), "Retry-After: "+strconv.Itoa(wait))...)
		assert.Equal(t, want, toldBy(hit(ratelimit.Middleware(newRig(t).fixed(1, time.Minute))(ratelimit.Gateway(upstream)))))
	}
}

func TestAChainOfGatewaysTellsOfItsTightestLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for range 300 {
		synctest.Test(t, func(t *testing.T) {
			h, least := http.Handler(silentHandler), int64(99)
			for range 1 + random.IntN(4) {
				quota := 1 + random.Int64N(9)
				limit := ratelimit.Middleware(must(ratelimit.NewFixedWindow(quota, time.Minute)), ratelimit.WithHeaders(ratelimit.Headers(1+random.IntN(15))))
				h, least = limit(ratelimit.Gateway(h)), min(least, quota-1)
			}
			resp := hit(h).Result()
			defer resp.Body.Close()
			for name, lines := range resp.Header {
				require.Len(t, lines, 1, name)
				if strings.HasSuffix(name, "Remaining") {
					require.Equal(t, strconv.FormatInt(least, 10), lines[0], resp.Header)
				}
			}
			require.Equal(t, least, ratelimit.ReadQuota(resp, time.Now()).Remaining, resp.Header)
		})
	}
}

func FuzzGatewayNeverPromisesMoreThanItsOwnLimit(f *testing.F) {
	f.Add(uint8(15), true, "5", "2, 1", "30", `"api";r=1;t=99999999999`, `"api";q=5`)
	f.Add(uint8(1), false, "1e9", "99999999999999999999", "-1", "limit=5, remaining=2", "(")
	f.Fuzz(func(t *testing.T, dialects uint8, isRefusal bool, limit, remaining, reset, state, policy string) {
		status := http.StatusOK
		if isRefusal {
			status = http.StatusTooManyRequests
		}
		upstream := sending(status, slices.Concat(trioOf("", limit, remaining, reset), trioOf("X-", limit, remaining, reset),
			[]string{"RateLimit: " + state, "RateLimit-Policy: " + policy})...)
		own := ratelimit.Middleware(newRig(t).fixed(10, time.Minute), ratelimit.WithHeaders(ratelimit.Headers(dialects%15+1)))
		resp := hit(own(ratelimit.Gateway(upstream))).Result()
		defer resp.Body.Close()
		for name, lines := range resp.Header {
			assert.Len(t, lines, 1, name)
		}
		quota := ratelimit.ReadQuota(resp, time.Now())
		assert.True(t, quota.Known && quota.Remaining <= 9, resp.Header)
	})
}

func TestGatewayHasOurHeadersHoweverTheHandlerAnswers(t *testing.T) {
	for name, answer := range map[string]func(http.ResponseWriter){
		"nothing":     func(http.ResponseWriter) {},
		"Write":       func(w http.ResponseWriter) { _, _ = w.Write([]byte("a")) },
		"WriteString": func(w http.ResponseWriter) { _, _ = io.WriteString(w, "a") },
		"ReadFrom":    func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("a")) },
		"Flush":       func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
		"panic":       func(http.ResponseWriter) { panic("recovered further out") },
		"an empty copy, then the upstream's": func(w http.ResponseWriter) {
			_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader(""))
			sending(200, trioOf("", 500, 499, 30)...)(w, nil)
		},
	} {
		w := httptest.NewRecorder()
		func() {
			defer func() { _ = recover() }()
			tenAMinute(t)(ratelimit.Gateway(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { answer(w) }))).ServeHTTP(w, requestWith())
		}()
		resp := w.Result()
		assert.NoError(t, resp.Body.Close())
		assert.Equal(t, fields(trioOf("", 10, 9, 60)...), limitFields(resp.Header), name)
	}
	assert.PanicsWithError(t, "ratelimit: Gateway needs a handler", func() { ratelimit.Gateway(nil) })
}

func TestALoginBehindAGateway(t *testing.T) {
	back := ratelimit.Gateway(proxyTo(startServer(t, redirecting(302, "http://internal.example/login?failed"), false)))
	assert.True(t, counts(t, back, postingTo("/login")))
	assert.False(t, counts(t, ratelimit.Gateway(proxyTo(startServer(t, abortingHandler, false))), postingTo("/login")), "the proxy's 502")
}

func TestBothOrdersWithTimeoutHandler(t *testing.T) {
	timeout := func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Second, "") }
	slow := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
	type findings struct {
		hasHeaders, isRefunded, isPlaceFreed bool
		queuedStatus                         int
		queuedFor                            time.Duration
	}
	for want, order := range map[findings]func(limit wrapper, h http.Handler) http.Handler{
		{true, true, true, 200, 5 * time.Second}: func(limit wrapper, h http.Handler) http.Handler { return limit(timeout(h)) },
		{false, false, false, 429, 0}:            func(limit wrapper, h http.Handler) http.Handler { return timeout(limit(h)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(t)
			failures, places := g.fixed(1, time.Hour), must(ratelimit.NewInFlight(1))
			w := hit(order(enforcing([]ratelimit.Rule{{Limiter: failures, Refund: ratelimit.UnlessFailed}, {Limiter: places}}), slow))
			assert.Equal(t, 503, w.Code)
			got := findings{hasHeaders: toldBy(w).limit != "", isPlaceFreed: g.left(places, testClient) == 1}
			time.Sleep(time.Hour)
			got.isRefunded = g.left(failures, testClient) == 1

			queued := order(ratelimit.Middleware(must(ratelimit.NewQueue(must(ratelimit.NewTokenBucket(1, 5*time.Second)), time.Minute, 9))), silentHandler)
			hit(queued)
			start := time.Now()
			got.queuedStatus = hit(queued).Code
			got.queuedFor = time.Since(start)
			assert.Equal(t, want, got)
		})
	}
}

func TestGatewayAroundTimeoutHandler(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	stuck := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release })
	through := func(upstream http.Handler, timeout time.Duration) told {
		return toldBy(hit(tenAMinute(t)(ratelimit.Gateway(http.TimeoutHandler(proxyTo(startServer(t, upstream, false)), timeout, "")))))
	}
	assert.Equal(t, told{200, "10", "9", "60", ""}, through(sending(200, trioOf("", 500, 499, 30)...), time.Hour))
	assert.Equal(t, told{200, "5", "2", "30", ""}, through(sending(200, trioOf("", 5, 2, 30)...), time.Hour))
	assert.Equal(t, told{503, "10", "9", "60", ""}, through(stuck, time.Millisecond))
}
