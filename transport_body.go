package ratelimit

// This file lets the Transport look into the bodies of responses, and see when they end.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/header"
)

// A refusal's body is read to reuse its connection, or to find its cause. These bound that work.
const (
	maxRefusalBytes = 64 << 10
	maxCauseBytes   = 2 << 10
	maxRefusalTime  = 100 * time.Millisecond // It is the network's time, so not on Transport.Clock.
)

// bodyStart is the first bytes of a body, which are read in the background. As a reader it yields
// them, and then the error or the panic that ended them, or io.EOF.
type bodyStart struct {
	done  chan struct{} // guards the other fields
	bytes bytes.Buffer
	err   error // It is nil if the body goes on.
	// panicked is from the body, which may run the ActualCost of another Transport.
	panicked any
}

// readStart reads up to limit bytes of body, and reports whether they have come in time.
func readStart(ctx context.Context, body io.Reader, limit int64) (start *bodyStart, isInTime bool) {
	start = &bodyStart{done: make(chan struct{})}
	go func() {
		defer close(start.done)
		defer func() { start.panicked = recover() }()
		_, start.err = io.CopyN(&start.bytes, body, limit)
	}()
	ctx, cancel := context.WithTimeout(ctx, maxRefusalTime)
	defer cancel()
	select {
	case <-start.done:
		return start, true
	case <-ctx.Done():
		return start, false
	}
}

func (s *bodyStart) Read(p []byte) (int, error) {
	<-s.done
	if s.bytes.Len() == 0 && s.panicked != nil {
		panic(s.panicked)
	}
	if s.bytes.Len() == 0 && s.err != nil {
		return 0, s.err
	}
	return s.bytes.Read(p)
}

// bodyTellsOfRefusal reports whether the start of the body names a rate limit. The caller still gets the whole body.
func bodyTellsOfRefusal(ctx context.Context, resp *http.Response) bool {
	if !hasBody(resp) {
		return false
	}
	start, isInTime := readStart(ctx, resp.Body, maxCauseBytes)
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(start, resp.Body), resp.Body}
	return isInTime && header.TellsOfRefusal(start.bytes.Bytes())
}

// detach closes body and returns a copy in memory, in case no retry can be sent after all. The
// copy of a body that is too long or too slow ends in [io.ErrUnexpectedEOF].
func detach(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	if body == nil {
		return http.NoBody
	}
	defer body.Close() // That also ends a read that has stalled.
	start, isInTime := readStart(ctx, body, maxRefusalBytes)
	if !isInTime {
		return io.NopCloser(cutShort{})
	}
	if !errors.Is(start.err, io.EOF) {
		start.err = io.ErrUnexpectedEOF
	}
	return io.NopCloser(start)
}

// cutShort is the copy of a body that did not arrive in time.
type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

func hasBody(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody
}

func closeBody(body io.Closer) {
	if body != nil {
		_ = body.Close() // Nothing was written to it.
	}
}

// watchedBody shows each read to a function, and calls another at the body's end, perhaps more than once.
type watchedBody struct {
	io.ReadCloser
	onRead      func([]byte)
	onEnd       func(error)
	stopWatcher func() bool
}

// watch wraps the body of resp. Its end is an error from Read or a call of Close. If ctx ends before
// that, onCancel runs on a goroutine where no one could recover a panic.
func watch(ctx context.Context, resp *http.Response, onRead func([]byte), onEnd func(error), onCancel func()) *watchedBody {
	return &watchedBody{resp.Body, onRead, onEnd, context.AfterFunc(ctx, onCancel)}
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.onRead(p[:n])
	}
	if err != nil {
		b.stopWatcher()
		b.onEnd(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.onEnd(io.ErrUnexpectedEOF)
	b.stopWatcher()
	return b.ReadCloser.Close()
}

// Unwrap returns the body from Base, for callers that need a method which withMethodsOf does not keep.
func (b *watchedBody) Unwrap() io.ReadCloser { return b.ReadCloser }

// releaseAfter calls release once resp, which may be nil, has been consumed.
func releaseAfter(ctx context.Context, resp *http.Response, release func()) {
	if !hasBody(resp) {
		release()
		return
	}
	resp.Body = withMethodsOf(resp.Body, watch(ctx, resp, func([]byte) {}, func(error) { release() }, release))
}

type closeWriter interface{ CloseWrite() error }

// watchedConn is a connection that is read and closed through a watchedBody.
type watchedConn struct {
	net.Conn
	body *watchedBody
}

func (c watchedConn) Read(p []byte) (int, error) { return c.body.Read(p) }
func (c watchedConn) Unwrap() io.ReadCloser      { return c.body.Unwrap() }
func (c watchedConn) Close() error               { return c.body.Close() }

// withMethodsOf gives watched the other methods of body, which after a 101 is the connection.
func withMethodsOf(body io.ReadCloser, watched *watchedBody) io.ReadCloser {
	conn, isConn := body.(net.Conn)
	writer, isWriter := body.(io.Writer)
	closer, closesWrite := body.(closeWriter)
	switch {
	case isConn && closesWrite:
		return struct {
			watchedConn
			closeWriter
		}{watchedConn{conn, watched}, closer}
	case isConn:
		return watchedConn{conn, watched}
	case isWriter && closesWrite:
		return struct {
			*watchedBody
			io.Writer
			closeWriter
		}{watched, writer, closer}
	case isWriter:
		return struct {
			*watchedBody
			io.Writer
		}{watched, writer}
	}
	return watched
}

// readAlong calls read with a copy of resp, whose body yields the bytes as the caller reads them from
// resp. An upgraded connection is left alone, and its copy has no body. A panic in read is raised
// here, which closes the body, or else in the caller's next Read or Close.
func readAlong(ctx context.Context, resp *http.Response, read func(*http.Response)) {
	f, copied := &follower{wakes: make(chan struct{}), yields: make(chan struct{})}, *resp
	copied.Header, copied.Body = resp.Header.Clone(), io.NopCloser(f)
	if !hasBody(resp) || resp.StatusCode == http.StatusSwitchingProtocols {
		copied.Body = http.NoBody
	}
	go func() {
		defer close(f.yields)
		defer func() { f.panicked = recover() }()
		read(&copied)
	}()
	f.awaitYield()
	switch {
	case !f.isDone:
		resp.Body = watch(ctx, resp, f.feedBytes, f.feedEnd, func() { f.feed(nil, ctx.Err()) })
	case f.panicked != nil:
		closeBody(resp.Body)
		f.raise()
	}
}

// follower is a reader of the bytes that the caller has just read. The goroutine that reads from it and
// the one that feeds it never run at the same time. So it needs no buffer, and when feed returns the
// bytes have been dealt with.
type follower struct {
	wakes, yields chan struct{}
	unread        []byte
	err           error
	panicked      any

	feeding sync.Mutex
	isDone  bool
}

func (f *follower) Read(p []byte) (int, error) {
	if len(f.unread) == 0 && f.err == nil {
		f.yields <- struct{}{}
		<-f.wakes
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, f.err
}

// feedBytes and feedEnd are for the caller's goroutine, which can recover a panic.
func (f *follower) feedBytes(p []byte) {
	f.feed(p, nil)
	f.raise()
}

func (f *follower) feedEnd(err error) {
	f.feed(nil, err)
	f.raise()
}

// feed hands over either bytes or the error that ends them.
func (f *follower) feed(p []byte, err error) {
	f.feeding.Lock()
	defer f.feeding.Unlock()
	if f.isDone {
		return
	}
	f.unread, f.err = p, err
	f.wakes <- struct{}{}
	f.awaitYield()
}

// awaitYield waits until the goroutine needs more or has ended.
func (f *follower) awaitYield() {
	_, needsMore := <-f.yields
	f.isDone = !needsMore
}

// raise passes on the goroutine's panic, if it had one, and does so only once.
func (f *follower) raise() {
	f.feeding.Lock()
	defer f.feeding.Unlock()
	if panicked := f.panicked; panicked != nil {
		f.panicked = nil
		panic(panicked)
	}
}
