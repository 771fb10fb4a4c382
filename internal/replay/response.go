package replay

// This file answers a request as the log says that its handler did.

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
)

// ServeHTTP sends the logged status, or without one a 200.
func (r *Request) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if r.Entry.Location != "" {
		w.Header().Set("Location", r.Entry.Location)
	}
	if r.Entry.Status != 0 {
		w.WriteHeader(r.Entry.Status)
	}
}

// HasFailed reports whether a limit with failures_only keeps its charge for r.
func (r *Request) HasFailed() bool {
	w := new(discardWriter)
	r.ServeHTTP(w, r.HTTP)
	return !ratelimit.UnlessFailed(r.Entry.Status) || httpwrap.RedirectsBack(r.HTTP, r.Entry.Status, w)
}

// discardWriter is a ResponseWriter that keeps only the headers.
type discardWriter struct{ header http.Header }

func (w *discardWriter) Header() http.Header {
	if w.header == nil {
		w.header = http.Header{}
	}
	return w.header
}

func (*discardWriter) Write(p []byte) (int, error) { return len(p), nil }
func (*discardWriter) WriteHeader(int)             {}
