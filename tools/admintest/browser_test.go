// Package admintest tests the admin page in a real Chromium. With $SCREENSHOTS it also saves pictures of
// the page, of which admin-light.png is the manual's.
package admintest

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/tools/browsertest"
)

const sample = `version: 1
limits:
  api: 60/minute
  search: {rate: 10/minute, dry_run: true}
  login: {rate: 5/hour, key: address, ban: 1h}
plans:
  paid: {api: 120/minute}
default: api
routes:
  /search: [api, search]
  /login: login
`

// site is an application with its admin page.
type site struct{ app, page http.Handler }

func newSite(t *testing.T, file string, label func(key string) string) site {
	tracker := admin.NewTracker()
	limits, err := policy.Load("policy.yaml", policy.Config{
		FS: fstest.MapFS{"policy.yaml": {Data: []byte(file)}}, Caller: ratelimit.KeyByHeader("Caller"),
		Options: []ratelimit.MiddlewareOption{tracker.Option()},
	})
	require.NoError(t, err)
	page, err := admin.New(admin.Config{
		Authorize: func(*http.Request) (string, bool) { return "operator", true },
		Tracker:   tracker, Policy: limits, Logger: slog.New(slog.DiscardHandler),
		Label: func(_ context.Context, _, key string) string { return label(key) },
	})
	require.NoError(t, err)
	return site{limits.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})), page}
}

func (s site) send(n int, path, caller, address string) (status int) {
	for range n {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
		r.Header.Set("Caller", caller)
		r.RemoteAddr = address + ":1"
		s.app.ServeHTTP(w, r)
		status = w.Code
	}
	return status
}

// anHourOfTraffic returns the pages, by their queries, as they were after an hour on a fake clock.
func anHourOfTraffic(t *testing.T) map[string]*httptest.ResponseRecorder {
	pages := make(map[string]*httptest.ResponseRecorder)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, 1, 4, 9, 0, 30, 0, time.UTC)))
		s := newSite(t, sample, func(key string) string {
			if strings.HasPrefix(key, "customer-") {
				return key
			}
			return ""
		})
		random := rand.New(rand.NewPCG(1, 2))
		for minute := range 60 {
			time.Sleep(time.Minute)
			busy := 14 + int(8*math.Sin(float64(minute)/9))
			s.send(busy+random.IntN(9), "/", "customer-1042", "192.0.2.1")
			s.send(random.IntN(busy), "/search", "customer-877", "192.0.2.2")
			s.send(random.IntN(busy), "/search", "secret-token", "192.0.2.3")
			s.send(random.IntN(5), "/search", "", "[2001:db8:4:200::9]")
			s.send(1+random.IntN(2), "/login", "", fmt.Sprint("192.0.2.", 100+minute/2))
			if minute > 44 {
				s.send(70+random.IntN(60), "/", "", "198.51.100.23")
			}
			if minute > 50 {
				s.send(2+random.IntN(6), "/login", "", "203.0.113.7")
				s.send(50+random.IntN(20), "/", "customer-2210", "192.0.2.4")
			}
		}
		for _, query := range []string{"", "asset=style.css", "asset=icon.svg"} {
			pages[query] = httptest.NewRecorder()
			s.page.ServeHTTP(pages[query], httptest.NewRequest(http.MethodGet, "/?"+query, nil))
		}
	})
	return pages
}

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func TestThePageInChromium(t *testing.T) {
	tab := browsertest.Start(t)

	pages := anHourOfTraffic(t)
	recorded := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		page := pages[r.URL.RawQuery]
		for name, values := range page.Header() {
			w.Header()[name] = values
		}
		_, _ = w.Write(page.Body.Bytes())
	}))
	tab.Do(chromedp.Navigate(recorded))
	checkViews(t, tab, "admin")
	assert.Positive(t, browsertest.Eval[float64](tab, `document.querySelector(".chart .refused").getBBox().height`))

	const markup = `<img src=x onerror=alert(1)></a><script>alert(1)</script>`
	s := newSite(t, strings.ReplaceAll(sample, "minute", "day"), func(string) string { return markup + strings.Repeat("W", 40) })
	s.send(61, "/", "secret-token", "192.0.2.1")
	require.Equal(t, http.StatusTooManyRequests, s.send(6, "/login", "", "203.0.113.7"))
	mux := http.NewServeMux()
	mux.Handle("/bare", s.page)
	mux.Handle("/ops/limits/", http.StripPrefix("/ops/limits", s.page))
	live := serve(t, mux)

	tab.Do(chromedp.Navigate(live + "/bare"))
	checkViews(t, tab, "admin-markup")
	assert.Contains(t, text(tab), markup)
	assert.Zero(t, browsertest.Eval[int](tab, `document.querySelectorAll("img, script").length`))

	// From here on only the keyboard is used.
	tabTo(t, tab, `[name=caller]`)
	tab.Do(chromedp.KeyEvent("secret-token" + kb.Enter))
	await(t, tab, "Usage")
	assert.Contains(t, text(tab), "60 of 60 used")
	tabTo(t, tab, `summary`)
	tab.Do(chromedp.KeyEvent(kb.Enter))
	tabTo(t, tab, `.danger`)
	assert.Equal(t, "solid", browsertest.Eval[string](tab, `getComputedStyle(document.activeElement).outlineStyle`))
	tab.Screenshot("admin-focus")
	tab.Do(chromedp.KeyEvent(kb.Enter))
	await(t, tab, "The count has been reset")
	assert.Equal(t, "/bare", browsertest.Eval[string](tab, `location.pathname`))
	assert.Equal(t, http.StatusOK, s.send(60, "/", "secret-token", "192.0.2.1"))

	tab.Do(chromedp.Navigate(live + "/ops/limits/"))
	tabTo(t, tab, `[aria-labelledby=bans] a`)
	tab.Do(chromedp.KeyEvent(kb.Enter))
	await(t, tab, "banned until")
	checkViews(t, tab, "admin-client")
	tabTo(t, tab, `[action*=lift] button`)
	tab.Do(chromedp.KeyEvent(kb.Enter))
	await(t, tab, "The ban has been lifted")
	assert.Equal(t, "/ops/limits/", browsertest.Eval[string](tab, `location.pathname`))
	assert.Contains(t, text(tab), "5 of 5 used")
	assert.NotContains(t, text(tab), "banned until")

	assert.Empty(t, tab.Problems())
	for _, url := range tab.Requests() {
		assert.True(t, strings.HasPrefix(url, live) || strings.HasPrefix(url, recorded), url)
		assert.NotContains(t, url, "secret")
	}
}

// checkViews leaves the tab in the first view.
func checkViews(t *testing.T, tab *browsertest.Tab, name string) {
	for _, view := range browsertest.Views {
		tab.Show(view)
		assert.LessOrEqual(t, browsertest.Eval[int64](tab, `document.documentElement.scrollWidth`), view.Width, view.Name)
		red := browsertest.Eval[int](tab, `Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0])`)
		assert.Equal(t, view.Dark, red < 128, view.Name)
		tab.Screenshot(name + "-" + view.Name)
	}
	tab.Show(browsertest.Views[0])
}

func text(tab *browsertest.Tab) string {
	return browsertest.Eval[string](tab, `document.body.innerText`)
}

// await waits for the page that a key has asked for.
func await(t *testing.T, tab *browsertest.Tab, want string) {
	t.Helper()
	tab.Do(chromedp.WaitVisible(fmt.Sprintf(`//main[contains(., %q)]`, want)))
	assert.Contains(t, text(tab), want)
}

func tabTo(t *testing.T, tab *browsertest.Tab, selector string) {
	t.Helper()
	for range 40 {
		tab.Do(chromedp.KeyEvent(kb.Tab))
		if browsertest.Eval[bool](tab, fmt.Sprintf(`document.activeElement.matches(%q)`, selector)) {
			return
		}
	}
	require.Fail(t, "the keyboard does not reach "+selector)
}
