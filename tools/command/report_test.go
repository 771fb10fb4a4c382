package command_test

// This file opens the HTML report in Chromium.

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/internal/report"
	"github.com/ratelimit/ratelimit/internal/samplelog"
	"github.com/ratelimit/ratelimit/tools/browsertest"
)

// lowestContrast is the least ratio in luminance between any text and what is behind it.
const lowestContrast = `(() => {
	const luminance = colour => colour.match(/[\d.]+/g).slice(0, 3)
		.map(c => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
		.reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
	const behind = e => (colour => colour == 'rgba(0, 0, 0, 0)' ? behind(e.parentElement) : colour)(getComputedStyle(e).backgroundColor);
	return Math.min(...[...document.querySelectorAll('main *')].map(e => {
		const ratio = luminance(getComputedStyle(e).color) / luminance(behind(e));
		return Math.max(ratio, 1 / ratio);
	}));
})()`

// open replays the log, and opens the page.
func open(t *testing.T, tab *browsertest.Tab, log string, flags ...string) (r replay.Report, url string) {
	dir := t.TempDir()
	writeFile(t, dir, "policy.yaml", samplelog.Policy)
	writeFile(t, dir, "access.log", log)
	args := slices.Concat(strings.Fields("replay -policy policy.yaml -json -html report.html"), flags, []string{"access.log"})
	require.NoError(t, json.Unmarshal(ratelimit(t, dir, args...), &r))
	url = "file://" + filepath.Join(dir, "report.html")
	tab.Do(chromedp.Navigate(url))
	return r, url
}

func assertFits(t *testing.T, tab *browsertest.Tab, name string) {
	for _, view := range browsertest.Views {
		tab.Show(view)
		assert.LessOrEqual(t, browsertest.Eval[int64](tab, "document.documentElement.scrollWidth"), view.Width, view.Name)
		assert.GreaterOrEqual(t, browsertest.Eval[float64](tab, lowestContrast), 4.5, view.Name)
		red := browsertest.Eval[int](tab, `+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]`)
		assert.Equal(t, view.Dark, red < 128, view.Name)
		tab.Screenshot(name + "-" + view.Name)
	}
}

func TestTheReportInChromium(t *testing.T) {
	tab := browsertest.Start(t)
	var log strings.Builder
	require.NoError(t, samplelog.Write(&log, samplelog.Options{Lines: 20_000, Visits: 500}))
	r, url := open(t, tab, log.String(), "-duration", "10")
	require.Positive(t, r.Refused)
	assertFits(t, tab, "report")
	assert.Equal(t, []string{url}, slices.DeleteFunc(tab.Requests(), func(url string) bool { return url == "data:," }))

	assert.Equal(t,
		[]string{"20,000", report.Count(r.Refused), report.Count(r.Waited), report.Share(r.ClientsRefused, r.Clients)},
		browsertest.Eval[[]string](tab, "[...document.querySelectorAll('.value')].map(e => e.innerText)"))
	// The bar that is drawn tallest is the step with most refusals, and its height can be read off the axis.
	most := slices.Max(r.Timeline.Refused)
	assert.InEpsilon(t, most, browsertest.Eval[float64](tab, fmt.Sprintf(`(() => {
		const figure = document.querySelectorAll('figure')[1], bars = figure.querySelector('path.refused');
		let height = 0;
		for (let y = 0.05; y < 100; y += 0.1) height += bars.isPointInFill(new DOMPoint(%d.5, y)) ? 0.1 : 0;
		return height / 100 * figure.querySelector('.levels span').innerText.replaceAll(',', '');
	})()`, slices.Index(r.Timeline.Refused, most))), 0.02)

	// The keyboard reaches the charts' figures, and each table that may have to be scrolled.
	var stops []string
	for i := range 6 {
		tab.Do(chromedp.KeyEvent(kb.Tab))
		stops = append(stops, browsertest.Eval[string](tab, "document.activeElement.ariaLabel ?? document.activeElement.tagName"))
		if i == 1 {
			tab.Do(chromedp.KeyEvent(kb.Enter))
		}
	}
	assert.Equal(t, []string{"A", "SUMMARY", "The charts as a table", "Limits", "Routes", "Most affected clients"}, stops)

	// A caller's name is only text, however long it is.
	name := `</th><img src=x onerror="document.title='ran'"><script>document.title='ran'</script>` + strings.Repeat("W", 15)
	line := fmt.Sprintf(`{"ts":1772452800,"ip":"192.0.2.1","method":"GET","path":"/","status":200,"user":%q}`+"\n", name)
	open(t, tab, strings.Repeat(line, 70)+"junk\n", "-caller", "user", "-show-callers")
	assertFits(t, tab, "odd")
	assert.Contains(t, browsertest.Eval[string](tab, "document.body.innerText"), name)
	assert.Zero(t, browsertest.Eval[int](tab, "document.querySelectorAll('img, script').length"))
	assert.Empty(t, tab.Problems())
}
