// Package httpwrap has the middleware's wrappers around a response's writer and a request's body.
package httpwrap

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
)

// This file watches for the moment at which a response's status and headers are sent.

// Hook is told when a response's headers are about to go out.
type Hook interface {
	// WillSend is called with the final status, and can still change the headers. It is called
	// again if nothing was sent after all, as by a copy from an empty source.
	WillSend(status int)
}

// StatusWriter notes the status. It has each optional method through which a handler can send one,
// so that none goes past it. Where the writer below cannot do the same, they return http.ErrNotSupported.
type StatusWriter struct {
	http.ResponseWriter
	Hook Hook

	status   int
	hijacked bool
}

// Status returns the final status. There is none if the handler took over the connection first.
func (w *StatusWriter) Status() (status int, isSent bool) { return w.status, w.status != 0 }

// IsHijacked reports whether the handler has taken over the connection.
func (w *StatusWriter) IsHijacked() bool { return w.hijacked }

// isFirstFinal reports whether status would be the response's. As in net/http, the first final one is.
func (w *StatusWriter) isFirstFinal(status int) bool {
	return w.status == 0 && !w.hijacked && (status >= http.StatusOK || status == http.StatusSwitchingProtocols)
}

func (w *StatusWriter) announce(status int) {
	if w.isFirstFinal(status) {
		w.Hook.WillSend(status)
	}
}

// NoteSent calls the hook and keeps status, unless the response has one already. It sends nothing.
func (w *StatusWriter) NoteSent(status int) {
	w.announce(status)
	w.keep(status)
}

func (w *StatusWriter) keep(status int) {
	if w.isFirstFinal(status) {
		w.status = status
	}
}

// Unwrap serves http.ResponseController.
func (w *StatusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteHeader implements http.ResponseWriter.
func (w *StatusWriter) WriteHeader(status int) {
	w.NoteSent(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *StatusWriter) Write(p []byte) (int, error) {
	w.NoteSent(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// WriteString implements io.StringWriter.
func (w *StatusWriter) WriteString(text string) (int, error) {
	w.NoteSent(http.StatusOK)
	return io.WriteString(w.ResponseWriter, text)
}

// ReadFrom does not unwrap the writer below, which may change what is written.
func (w *StatusWriter) ReadFrom(src io.Reader) (n int64, err error) {
	w.announce(http.StatusOK)
	if direct, ok := w.ResponseWriter.(io.ReaderFrom); ok {
		n, err = direct.ReadFrom(src)
	} else {
		n, err = io.Copy(w.ResponseWriter, src)
	}
	if n > 0 { // An empty source sends no header.
		w.keep(http.StatusOK)
	}
	return n, err
}

// Flush implements http.Flusher.
func (w *StatusWriter) Flush() { _ = w.FlushError() }

// FlushError is the Flush that http.ResponseController prefers.
func (w *StatusWriter) FlushError() error {
	w.announce(http.StatusOK)
	err := http.NewResponseController(w.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		w.keep(http.StatusOK)
	}
	return err
}

// Hijack implements http.Hijacker.
func (w *StatusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	w.hijacked = w.hijacked || err == nil
	return conn, buffered, err
}

// CloseNotify is here because gin's Stream asserts it without a check, and would panic.
func (w *StatusWriter) CloseNotify() <-chan bool {
	if notifier, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
