// Package browsertest opens pages in a real Chromium, for the tests of pages that this project makes.
package browsertest

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

// View is a screen and a colour scheme.
type View struct {
	Name          string
	Width, Height int64
	Dark, Phone   bool
}

// Views are those in which every page has to work.
var Views = []View{
	{Name: "light", Width: 1200, Height: 900},
	{Name: "dark", Width: 1200, Height: 900, Dark: true},
	{Name: "phone", Width: 375, Height: 740, Phone: true},
}

// Tab is the one tab of a browser that ends with its test. Its methods fail the test on an error.
type Tab struct {
	t   *testing.T
	ctx context.Context

	mu                 sync.Mutex
	requests, problems []string
}

// Start starts the chromium on the PATH. Without one the test is skipped, or in CI fails.
func Start(t *testing.T) *Tab {
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testutil.Need(t, "chromium")),
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), // Tests stay on loopback.
	})
	ctx, stopTimer := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(stopTimer)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	tab := &Tab{t: t, ctx: ctx}
	require.NoError(t, chromedp.Listen(ctx, tab.note))
	return tab
}

func (tab *Tab) note(event any) {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		tab.requests = append(tab.requests, e.Request.URL)
	case *runtime.EventExceptionThrown:
		tab.problems = append(tab.problems, e.ExceptionDetails.Text)
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" || e.Entry.Level == "warning" {
			tab.problems = append(tab.problems, e.Entry.Text)
		}
	}
}

// Requests returns the URL of each request so far.
func (tab *Tab) Requests() []string {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	return slices.Clone(tab.requests)
}

// Problems returns the browser's errors and warnings so far, such as breaches of a Content-Security-Policy.
func (tab *Tab) Problems() []string {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	return slices.Clone(tab.problems)
}

// Do runs steps, such as chromedp.Navigate or chromedp.KeyEvent.
func (tab *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	require.NoError(tab.t, chromedp.Do(tab.ctx, steps...))
}

// Run returns the result of an action.
func Run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	result, err := chromedp.Run(tab.ctx, action)
	require.NoError(tab.t, err)
	return result
}

// Eval returns the value of a JavaScript expression. The page's Content-Security-Policy does not stop it.
func Eval[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	return Run(tab, chromedp.Evaluate[T](expression))
}

// Show changes to a view.
func (tab *Tab) Show(view View) {
	tab.t.Helper()
	scheme := &emulation.MediaFeature{Name: "prefers-color-scheme", Value: "light"}
	if view.Dark {
		scheme.Value = "dark"
	}
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{scheme}})
	require.NoError(tab.t, err)
	var options []chromedp.EmulateViewportOption
	if view.Phone {
		options = append(options, chromedp.EmulateMobile, chromedp.EmulateTouch)
	}
	tab.Do(chromedp.EmulateViewport(view.Width, view.Height, options...))
}

// Screenshot saves the whole page as name.png in the directory that $SCREENSHOTS names, if it is set.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		const lossless = 100
		picture := Run(tab, chromedp.FullScreenshot(lossless))
		require.NoError(tab.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600))
	}
}
