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

// This file reads the body of a waiting request into memory. On HTTP/1, the server notices that a client has
// hung up only after the whole body has been read.

// MaxReadAhead is the size of the longest body that is read ahead, in bytes. It bounds the memory of a waiting request.
const MaxReadAhead = 64 << 10

// CanReadAhead reports whether reading r's body early is useful and safe. It is not safe with
// "Expect: 100-continue", because a read tells the client to send the body. Nor is it safe before an upgrade
// or a CONNECT, because a read could take bytes from the handler that hijacks the connection.
func CanReadAhead(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Body != nil && r.Body != http.NoBody && r.ContentLength <= MaxReadAhead &&
		r.Method != http.MethodConnect && len(r.Header["Expect"]) == 0 && len(r.Header["Upgrade"]) == 0
}

// ReadAhead is a request body that a goroutine reads into memory until Stop is called. Read then returns the
// same bytes and the same error as the original body would have.
type ReadAhead struct {
	body io.ReadCloser
	// mayOverlap is set if the handler can start while the goroutine is still in a read.
	mayOverlap bool
	// done is closed when the goroutine has ended. Until then, only the goroutine reads body.
	done chan struct{}

	mu      sync.Mutex   // guards the fields below
	read    bytes.Buffer // what the goroutine has read, and Read has not returned yet
	err     error        // the error of the goroutine's last read
	stopped bool
	closed  bool
}

// StartReadAhead starts to read the body of r.
func StartReadAhead(r *http.Request) *ReadAhead {
	a := &ReadAhead{body: r.Body, mayOverlap: readsAlone(r), done: make(chan struct{})}
	go a.fill()
	return a
}

// readsAlone reports whether reading r's body changes nothing else in the request or the response. That is true
// of the server's own body, unless it fills in trailers. It may be false of a wrapper: http.MaxBytesReader writes
// to the response's headers, and a concurrent write to that map would crash the process. The server's body type
// is unexported, so only its name identifies it. If that name changes, the answer is false, which is safe.
func readsAlone(r *http.Request) bool {
	isServed := r.Context().Value(http.ServerContextKey) != nil
	return !isServed || len(r.Trailer) == 0 && reflect.TypeOf(r.Body).String() == "*http.body"
}

// fill reads the body until it ends, the bound is reached or Stop is called.
func (a *ReadAhead) fill() {
	defer close(a.done)
	defer func() { // The server recovers from panics only on the handler's goroutine.
		if failure := recover(); failure != nil {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.err = fmt.Errorf("ratelimit: reading the request's body panicked: %v", failure)
		}
	}()
	chunk := make([]byte, 2<<10)
	// A chunked body reports its end only on one more read, so this reads one byte past the bound.
	for room, more := MaxReadAhead+1, true; more; {
		n, err := a.body.Read(chunk[:min(len(chunk), room)])
		room -= n
		a.mu.Lock()
		a.read.Write(chunk[:n])
		a.err, more = err, err == nil && room > 0 && !a.stopped
		a.mu.Unlock()
	}
}

// lastReadTime is how long an admitted request waits for the end of a read that must not overlap its handler.
const lastReadTime = time.Second

// Stop prevents further reads by the goroutine. It reports whether the request can go on to its handler, which
// is never true unless isAdmitted. If the request cannot go on and a read is still blocked, Stop interrupts
// that read, and marks the connection to be closed.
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
	// A deadline in the past interrupts the read. If the writer cannot set one, the read has to end by itself.
	err := http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0))
	if err == nil {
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

// Read returns the buffered bytes first, and then the rest of the body. It must not be called before Stop.
func (a *ReadAhead) Read(p []byte) (int, error) {
	n, err := a.readBuffered(p)
	if n > 0 || err != nil || len(p) == 0 {
		return n, err
	}
	<-a.done // The goroutine's last read may add to the buffer.
	n, err = a.readBuffered(p)
	if n > 0 || err != nil {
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
