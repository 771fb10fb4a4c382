package browsertest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
)

// Other tests assert that a page has no problems, which would prove nothing if none were ever noted.
func TestATabNotesRequestsAndProblems(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'none'")
		_, _ = io.WriteString(w, `<!doctype html><meta name="viewport" content="width=device-width"><style>p{}</style>`)
	}))
	defer server.Close()
	tab := Start(t)
	tab.Do(chromedp.Navigate(server.URL))
	for _, view := range Views {
		tab.Show(view)
		assert.Equal(t, view.Width, Eval[int64](tab, "innerWidth"))
		assert.Equal(t, view.Dark, Eval[bool](tab, "matchMedia('(prefers-color-scheme: dark)').matches"))
	}
	assert.Contains(t, tab.Requests(), server.URL+"/")
	assert.NotEmpty(t, tab.Problems())
}
