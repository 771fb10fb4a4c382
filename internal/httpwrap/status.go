// Package httpwrap holds the middleware's wrappers around a response writer and a request body.
package httpwrap

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
)

// This file records a response's status, and calls a hook just before the headers are sent.

// Hook is called just before a response's headers are sent.
type Hook interface {
	// WillSend receives the final status, and can still change the headers. It can be called more than once,
	// if an earlier call sent nothing after all, as when ReadFrom copies an empty source.
	WillSend(status int)
}

// StatusWriter records a response's status. It has every optional method that can send a status, so that a handler
// cannot bypass it. If the wrapped writer lacks such a method, FlushError and Hijack return http.ErrNotSupported.
type StatusWriter struct {
	http.ResponseWriter
	Hook Hook

	status   int
	hijacked bool
}

// Status returns the final status. There is none if nothing has been sent, or if the handler hijacked the connection first.
func (w *StatusWriter) Status() (status int, isSent bool) { return w.status, w.status != 0 }

// IsHijacked reports whether the handler has taken over the connection.
func (w *StatusWriter) IsHijacked() bool { return w.hijacked }

// isFirstFinal reports whether status would become the response's status. As in net/http, the first final status wins.
func (w *StatusWriter) isFirstFinal(status int) bool {
	return w.status == 0 && !w.hijacked && (status >= http.StatusOK || status == http.StatusSwitchingProtocols)
}

func (w *StatusWriter) announce(status int) {
	if w.isFirstFinal(status) {
		w.Hook.WillSend(status)
	}
}

// NoteSent calls the hook and records status, unless the response already has one. It sends nothing itself.
func (w *StatusWriter) NoteSent(status int) {
	w.announce(status)
	w.keep(status)
}

func (w *StatusWriter) keep(status int) {
	if w.isFirstFinal(status) {
		w.status = status
	}
}

// Unwrap returns the wrapped writer, for http.ResponseController.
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

// ReadFrom implements io.ReaderFrom. It does not call Unwrap on the wrapped writer to find a faster path, because
// that writer may change the bytes, as a compressor does.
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

// CloseNotify implements http.CloseNotifier. That is deprecated, but gin's Stream panics without it.
func (w *StatusWriter) CloseNotify() <-chan bool {
	if notifier, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
