package httpwrap

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"sync"
	"time"
)

// This file reads the body of a request that waits. On HTTP/1 the server notices that a client has
// gone only once the body has been read to its end.

// MaxReadAhead is how many bytes of a body are read ahead at most.
const MaxReadAhead = 64 << 10

// CanReadAhead reports whether reading r's body early is of use and changes nothing for the client.
// It would answer "Expect: 100-continue", and it could get in the way of a hijack.
func CanReadAhead(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Body != nil && r.Body != http.NoBody && r.ContentLength <= MaxReadAhead &&
		r.Method != http.MethodConnect && len(r.Header["Expect"]) == 0 && len(r.Header["Upgrade"]) == 0
}

// ReadAhead is a body that a goroutine reads into memory until it is stopped. Its Read gives the
// same bytes and the same error as the body would have.
type ReadAhead struct {
	body       io.ReadCloser
	mayOverlap bool          // A read may still be under way while others use the request and the response.
	done       chan struct{} // closed when the goroutine has left the body alone

	mu      sync.Mutex
	read    bytes.Buffer
	err     error
	stopped bool
	closed  bool
}

// StartReadAhead starts to read the body of r.
func StartReadAhead(r *http.Request) *ReadAhead {
	a := &ReadAhead{body: r.Body, mayOverlap: readsAlone(r), done: make(chan struct{})}
	go a.fill()
	return a
}

// readsAlone reports whether reading the body of r touches nothing else. The server's own body does not,
// unless it fills in trailers. A wrapper may: http.MaxBytesReader writes to the response's headers,
// and two goroutines in one map would end the process.
func readsAlone(r *http.Request) bool {
	isServed := r.Context().Value(http.ServerContextKey) != nil
	return !isServed || len(r.Trailer) == 0 && reflect.TypeOf(r.Body).String() == "*http.body"
}

func (a *ReadAhead) fill() {
	defer close(a.done)
	defer func() { // On the handler's goroutine, the server would have recovered.
		if failure := recover(); failure != nil {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.err = fmt.Errorf("ratelimit: reading the request's body panicked: %v", failure)
		}
	}()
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

// lastReadTime is how long an admitted request waits for a read that must not overlap its handler.
const lastReadTime = time.Second

// Stop lets no further read start. It reports whether the request, if it is admitted, can go on to its
// handler. If not, it ends any read that is under way, which uses up the connection.
func (a *ReadAhead) Stop(ctx context.Context, w http.ResponseWriter, isAdmitted bool) (goesOn bool) {
	a.mu.Lock()
	a.stopped = true
	isReading := a.err == nil && a.read.Len() <= MaxReadAhead
	a.mu.Unlock()
	if !isReading || isAdmitted && a.mayOverlap {
		return isAdmitted
	}
	if isAdmitted {
		select {
		case <-a.done:
			return true
		case <-time.After(lastReadTime):
		}
	}
	if err := http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)); err == nil {
		<-a.done
	} else if !a.mayOverlap {
		select {
		case <-a.done:
		case <-ctx.Done():
		}
	}
	w.Header().Set("Connection", "close") // Otherwise the server would wait for the rest of the body.
	return false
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
