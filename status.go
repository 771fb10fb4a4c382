package ratelimit

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"
)

// serveForStatus calls next and returns the status that the client gets. That is unknown if next
// takes over the connection before it has sent one, or sends none to a client that has gone.
func serveForStatus(w http.ResponseWriter, r *http.Request, next http.Handler) (status int, known bool) {
	var s statusWatcher
	next.ServeHTTP(httpsnoop.Wrap(w, s.hooks()), r)
	if !s.hijacked && r.Context().Err() == nil {
		s.sent(http.StatusOK)
	}
	return s.status, s.status != 0
}

// statusWatcher stands in for httpsnoop.CaptureMetrics, which overlooks the 200 that a Flush sends
// and reports 200 for a hijacked connection.
type statusWatcher struct {
	status   int
	hijacked bool
}

// sent keeps the first final status, as net/http does.
func (s *statusWatcher) sent(status int) {
	if s.status == 0 && !s.hijacked && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		s.status = status
	}
}

func (s *statusWatcher) hooks() httpsnoop.Hooks {
	return httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) { s.sent(status); next(status) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) { s.sent(http.StatusOK); return next(p) }
		},
		WriteString: func(next httpsnoop.WriteStringFunc) httpsnoop.WriteStringFunc {
			return func(text string) (int, error) { s.sent(http.StatusOK); return next(text) }
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { s.sent(http.StatusOK); next() }
		},
		FlushError: func(next httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() error { s.sent(http.StatusOK); return next() }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) {
				n, err := next(src)
				if n > 0 { // an empty source sends no header
					s.sent(http.StatusOK)
				}
				return n, err
			}
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buffered, err := next()
				s.hijacked = s.hijacked || err == nil
				return conn, buffered, err
			}
		},
	}
}
