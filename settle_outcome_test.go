package ratelimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func loginLimit(l ratelimit.Limiter) wrapper {
	return enforcingOne(ratelimit.Rule{Limiter: l, Refund: ratelimit.UnlessFailed})
}

func redirecting(status int, location string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", location)
		w.WriteHeader(status)
	}
}

func stating(status int, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ratelimit.CountAs(r.Context(), status)
		next.ServeHTTP(w, r)
	}
}

// postingTo makes the request a POST to target, as a server would have parsed it.
func postingTo(target string) requestEdit {
	return func(r *http.Request) {
		r.Method, r.RequestURI, r.URL = http.MethodPost, target, must(url.ParseRequestURI(target))
	}
}

// counts reports whether one request to h uses up an attempt.
func counts(t *testing.T, h http.Handler, edits ...requestEdit) bool {
	g := newRig(t)
	l := g.fixed(1, time.Minute)
	hit(loginLimit(l)(h), edits...)
	return g.left(l, testClient) == 0
}

func TestTheServersTroubleIsNotTheUsersFailure(t *testing.T) {
	for status, want := range map[int]bool{
		200: false, 204: false, 304: false, 502: false, 503: false, 504: false,
		400: true, 401: true, 422: true, 429: true, 500: true, 501: true, 505: true,
	} {
		assert.Equal(t, want, counts(t, answering(status)), status)
	}
}

func TestHangingUpBuysNoFreeGuess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowCheck := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
		ctx, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, hangUp)
		assert.True(t, counts(t, http.TimeoutHandler(slowCheck, time.Second, ""), withContext(ctx)))
		assert.False(t, counts(t, http.TimeoutHandler(slowCheck, time.Second, "")), "a real timeout is free")
		time.Sleep(time.Minute)
	})
	ctx, hangUp := context.WithCancel(t.Context())
	assert.False(t, counts(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
		hangUp()
	}), withContext(ctx)), "a client may leave once it has its answer")
}

func TestARedirectBackIsAFailure(t *testing.T) {
	for _, location := range []string{
		"/app/login", "/app/login?error=1", "/app/login#failed", "login", "./login", "../app/login", "?error", "#", "",
		"http://example.com/app/login", "https://public.example:8443/app/login?a=b", "//example.com/app/login",
		"/app/login/", "/app/%6cogin", " /app/login ", "/app/login?next=\x7f", "/app/login#%zz", "/app/%zz",
	} {
		for _, status := range []int{300, 301, 302, 303, 307, 308} {
			assert.True(t, counts(t, redirecting(status, location), postingTo("/app/login?next=/home")), "%d %q", status, location)
		}
	}
	for _, location := range []string{
		"/", "/app", "/app/", ".", "home", "/login", "/app/login/otp", "/app/login2", "/home?from=/app/login", "https://example.com",
	} {
		assert.False(t, counts(t, redirecting(303, location), postingTo("/app/login")), location)
	}
	for _, status := range []int{200, 201, 304} {
		assert.False(t, counts(t, redirecting(status, "/login"), postingTo("/login")), "%d is no redirect", status)
	}
	assert.False(t, counts(t, answering(302), postingTo("/login")), "it has no Location")
}

func TestNoSpellingOfThePathMakesARedirectBackFree(t *testing.T) {
	for _, target := range []string{
		"/login/", "//login", "/./login", "/a/../login", "/LOGIN", "/%6cogin", "/login.json", "/login.json/", "/login/.json",
		"/login;a=b", "/a%2Fb/../login", "/a%2Fb//../login", "/a%2F..%2Flogin", "http://other.example/login",
	} {
		assert.True(t, counts(t, redirecting(303, "/login"), postingTo(target)), target)
	}
	for _, location := range []string{"/auth/login", "/login", "login"} {
		g := newRig(t)
		h := http.StripPrefix("/auth", loginLimit(g.fixed(1, time.Minute))(redirecting(303, location)))
		assert.Equal(t, []int{303, 429}, []int{hit(h, postingTo("/auth/login")).Code, hit(h, postingTo("/auth/login")).Code}, location)
	}
}

func FuzzARedirectBackCountsWhateverItsQuery(f *testing.F) {
	f.Add("/login", "next=%zz\x00#%")
	f.Add("/a%2Fb/../c.d;e", "")
	f.Fuzz(func(t *testing.T, target, query string) {
		requested, err := url.ParseRequestURI(target)
		if err != nil || !strings.HasPrefix(target, "/") {
			t.Skip()
		}
		counts(t, redirecting(303, query), postingTo(target)) // No Location may cause a panic.
		assert.True(t, counts(t, redirecting(303, "https://example.com"+requested.EscapedPath()+"?"+query), postingTo(target)))
	})
}

func TestARedirectBackNeverLoosensALimitOnSuccesses(t *testing.T) {
	comments := ratelimit.Rule{Limiter: newRig(t).fixed(1, time.Minute), Refund: func(status int) bool { return status >= 400 }}
	h := enforcingOne(comments)(redirecting(303, "/"))
	assert.Equal(t, []int{303, 429}, []int{hit(h).Code, hit(h).Code})
}

func TestParallelGuessesThatAreNotAnsweredWithAnError(t *testing.T) {
	for name, answer := range map[string]http.Handler{"redirect": redirecting(302, "/?failed"), "200": stating(401, silentHandler)} {
		onAllKinds(t, func(t *testing.T, g kindRig) {
			synctest.Test(t, func(t *testing.T) {
				var guesses atomic.Int64
				passingAtOnce(loginLimit(g.perMinute(5))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					guesses.Add(1)
					time.Sleep(time.Second)
					answer.ServeHTTP(w, r)
				})), 50)
				assert.EqualValues(t, 5, guesses.Load(), name)
			})
		})
	}
}

func TestTheHandlersStatementOverridesTheStatus(t *testing.T) {
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	assert.True(t, counts(t, stating(401, answering(200))))
	assert.True(t, counts(t, stating(401, redirecting(303, "/failed"))))
	assert.True(t, counts(t, stating(401, answering(503))))
	assert.False(t, counts(t, stating(200, redirecting(303, "/"))), "a success that redirects back")
	assert.False(t, counts(t, stating(503, answering(500))))
	assert.False(t, counts(t, stating(200, silentHandler), withContext(gone)))
	assert.False(t, counts(t, stating(401, stating(200, answering(401)))), "the last call counts")
	assert.True(t, counts(t, unwrapOnly(http.TimeoutHandler(stating(401, silentHandler), time.Hour, ""))), "through other writers")

	g := newRig(t)
	l := g.fixed(1, time.Minute)
	assert.Panics(t, func() { hit(loginLimit(l)(stating(200, abortingHandler))) })
	assert.Zero(t, g.left(l, testClient))

	assert.Equal(t, 200, hit(stating(401, silentHandler)).Code, "without a rule it does nothing")
	assert.PanicsWithError(t, "ratelimit: CountAs was given 0, which is not an HTTP status", func() { ratelimit.CountAs(t.Context(), 0) })
}

func TestAStatementReachesEveryRefundRuleAndNoOther(t *testing.T) {
	g := newRig(t)
	outer, dryRun, plain, estimated := g.fixed(9, time.Minute), g.fixed(9, time.Minute), g.fixed(9, time.Minute), g.fixed(9, time.Minute)
	hit(loginLimit(outer)(enforcing([]ratelimit.Rule{
		{Limiter: dryRun, Refund: ratelimit.UnlessFailed, DryRun: true}, {Limiter: plain}, {Limiter: estimated, Estimate: true},
	})(stating(200, answering(401)))))
	assert.Equal(t, []int64{9, 9, 8, 8},
		[]int64{g.left(outer, testClient), g.left(dryRun, testClient), g.left(plain, testClient), g.left(estimated, testClient)})
}

func TestStatedFailuresEarnABan(t *testing.T) {
	limit := loginLimit(newRig(t).fixed(2, time.Minute, ratelimit.WithBan(time.Hour)))
	assert.Equal(t, 2, passing(limit(stating(401, silentHandler)), 3))
	assert.Equal(t, "3600", toldBy(hit(limit(silentHandler))).retryAfter)
}

func TestOuterMiddlewareSeesTheFormThatALoginHasRead(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/", io.NopCloser(strings.NewReader("account=ann")))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	loginLimit(newRig(t).fixed(1, time.Minute))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
	})).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, []string{"ann", "ann"}, []string{r.Form.Get("account"), r.PostForm.Get("account")})
}
