// Package httpwrap has the middleware's wrappers around a response's writer and a request's body.
package httpwrap

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
)

// ServeForStatus calls next and returns the status that the client gets. That is unknown if next
// takes over the connection before it has sent one, or sends none to a client that has gone.
func ServeForStatus(w http.ResponseWriter, r *http.Request, next http.Handler) (status int, known bool) {
	watcher := &statusWriter{ResponseWriter: w}
	next.ServeHTTP(watcher, r)
	if r.Context().Err() == nil {
		watcher.sent(http.StatusOK)
	}
	return watcher.status, watcher.status != 0
}

// statusWriter notes the status. It has each optional method through which a handler can send one,
// so that none goes past it. Where the writer below cannot do the same, they return http.ErrNotSupported.
type statusWriter struct {
	http.ResponseWriter
	status   int
	hijacked bool
}

// sent keeps the first final status, as net/http does.
func (w *statusWriter) sent(status int) {
	if w.status == 0 && !w.hijacked && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.status = status
	}
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *statusWriter) WriteHeader(status int) {
	w.sent(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Write(p []byte) (int, error) {
	w.sent(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *statusWriter) WriteString(text string) (int, error) {
	w.sent(http.StatusOK)
	return io.WriteString(w.ResponseWriter, text)
}

// ReadFrom does not unwrap the writer below, which may change what is written.
func (w *statusWriter) ReadFrom(src io.Reader) (n int64, err error) {
	if direct, ok := w.ResponseWriter.(io.ReaderFrom); ok {
		n, err = direct.ReadFrom(src)
	} else {
		n, err = io.Copy(w.ResponseWriter, src)
	}
	if n > 0 { // An empty source sends no header.
		w.sent(http.StatusOK)
	}
	return n, err
}

func (w *statusWriter) Flush() { _ = w.FlushError() }

func (w *statusWriter) FlushError() error {
	err := http.NewResponseController(w.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		w.sent(http.StatusOK)
	}
	return err
}

func (w *statusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	w.hijacked = w.hijacked || err == nil
	return conn, buffered, err
}

// CloseNotify is here because gin's Stream asserts it without a check, and would panic.
func (w *statusWriter) CloseNotify() <-chan bool {
	if notifier, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
