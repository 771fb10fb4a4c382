package httpwrap

import (
	"bytes"
	"io"
	"net/http"
	"sync"
)

// This file reads the body of a request that waits. On HTTP/1 the server notices that a client has
// gone only once the body has been read to its end.

// MaxReadAhead is how many bytes of a body are read ahead at most.
const MaxReadAhead = 64 << 10

// CanReadAhead reports whether reading r's body early is of use and changes nothing for the client.
// It would answer "Expect: 100-continue", and it could get in the way of a hijack.
func CanReadAhead(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Body != nil && r.Body != http.NoBody && r.Method != http.MethodConnect &&
		len(r.Header["Expect"]) == 0 && len(r.Header["Upgrade"]) == 0
}

// ReadAhead is a body that a goroutine reads into memory until it is stopped. Its Read gives the
// same bytes and the same error as the body would have.
type ReadAhead struct {
	body io.ReadCloser
	done chan struct{} // closed when the goroutine has left the body alone

	mu      sync.Mutex
	read    bytes.Buffer
	err     error
	stopped bool
	closed  bool
}

// StartReadAhead starts to read body.
func StartReadAhead(body io.ReadCloser) *ReadAhead {
	a := &ReadAhead{body: body, done: make(chan struct{})}
	go a.fill()
	return a
}

func (a *ReadAhead) fill() {
	defer close(a.done)
	chunk := make([]byte, 2<<10)
	// A chunked body tells of its end only on a further read, so this goes one byte past the bound.
	for room, more := MaxReadAhead+1, true; more; {
		n, err := a.body.Read(chunk[:min(len(chunk), room)])
		room -= n
		a.mu.Lock()
		a.read.Write(chunk[:n])
		a.err, more = err, err == nil && room > 0 && !a.stopped
		a.mu.Unlock()
	}
}

// Stop lets no further read start, and reports whether one is still under way. The server ends that
// read when it is done with the request, as it does for a handler's.
func (a *ReadAhead) Stop() (isReading bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	return a.err == nil && a.read.Len() <= MaxReadAhead
}

// Read must not be called before Stop.
func (a *ReadAhead) Read(p []byte) (int, error) {
	if n, err := a.readBuffered(p); n > 0 || err != nil || len(p) == 0 {
		return n, err
	}
	<-a.done
	if n, err := a.readBuffered(p); n > 0 || err != nil {
		return n, err
	}
	return a.body.Read(p)
}

func (a *ReadAhead) readBuffered(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.closed:
		return 0, http.ErrBodyReadAfterClose
	case a.read.Len() > 0:
		return a.read.Read(p)
	}
	return 0, a.err
}

// Close closes the body.
func (a *ReadAhead) Close() error {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	return a.body.Close()
}
