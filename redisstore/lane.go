package redisstore

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// maxSenders batches are under way at once, so that the server works while we prepare the next.
	maxSenders = 2
	// Fewer calls than worthOwnSender wait for the batch ahead: a script's start costs as much as
	// a dozen decisions.
	worthOwnSender = 24
	// maxBatchKeys bounds how long one script keeps the server to itself.
	maxBatchKeys = 256
	// retryEvery is how often one call tries a server that is down.
	retryEvery = 500 * time.Millisecond
	// soonWithin is how long a call that no one waits for may wait for another to travel with.
	soonWithin = 20 * time.Millisecond
)

// lane carries the calls for one server, and knows whether that is down. Calls that arrive while
// its senders are busy travel together.
type lane struct {
	store *Store

	mu        sync.Mutex
	waiting   []*batch
	soon      []*call // They go ahead of the next call.
	soonTimer *time.Timer
	busy      int       // senders at work since the last failure
	idle      []*sender // without a goroutine
	epoch     int       // counts failures; a sender from an earlier one may be stuck, and is let go
	outage    error     // nil while up
	retryAt   time.Time
	retired   bool // it gets no more calls, so its state is no one's concern
}

// batch is calls that share a round trip and a deadline.
type batch struct {
	calls  []*call
	keys   int
	trial  bool // it tries a server that is down
	epoch  int
	timer  *time.Timer
	ctx    context.Context // ends with the batch
	cancel context.CancelFunc

	ended bool
	err   error // if set, the calls' own results are not to be read
}

func (l *lane) do(ctx context.Context, c *call) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b, err := l.join(c)
	if err != nil {
		return err
	}
	select {
	case <-b.ctx.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	if b.err != nil {
		return b.err
	}
	return c.err
}

// doSoon sends c with the next call, or after a moment by itself. In an outage it is dropped.
func (l *lane) doSoon(c *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.soon = append(l.soon, c)
	switch {
	case l.soonTimer == nil:
		l.soonTimer = time.AfterFunc(soonWithin, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.addSoon()
		})
	case len(l.soon) == 1:
		l.soonTimer.Reset(soonWithin)
	}
}

func (l *lane) addSoon() {
	for _, c := range l.soon {
		if l.outage == nil {
			l.add(c)
		}
	}
	l.soon = nil
}

func (l *lane) join(c *call) (*batch, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outage != nil {
		if time.Now().Before(l.retryAt) {
			return nil, l.outage
		}
		l.retryAt = time.Now().Add(l.store.timeout + retryEvery)
	}
	l.addSoon()
	return l.add(c), nil
}

// add puts c in the newest batch, and returns that.
func (l *lane) add(c *call) *batch {
	if n := len(l.waiting); n == 0 || l.waiting[n-1].keys >= maxBatchKeys {
		l.open()
	}
	b := l.waiting[len(l.waiting)-1]
	b.calls, b.keys = append(b.calls, c), b.keys+len(c.keys)
	if l.busy == 0 || l.busy < maxSenders && len(b.calls) == worthOwnSender {
		l.startSender()
	}
	return b
}

func (l *lane) open() {
	b := &batch{trial: l.outage != nil, epoch: l.epoch}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	// The margin leaves time for the fallback's decision.
	b.timer = time.AfterFunc(l.store.timeout-l.store.timeout/25, func() {
		err := unavailable(fmt.Errorf("no answer within %v", l.store.timeout))
		l.end(b, err, err)
	})
	l.waiting = append(l.waiting, b)
}

func (l *lane) startSender() {
	l.busy++
	var s *sender
	if n := len(l.idle); n > 0 {
		s, l.idle = l.idle[n-1], l.idle[:n-1]
	} else {
		s = newSender(l.store)
	}
	go l.work(s, l.epoch)
}

func (l *lane) work(s *sender, epoch int) {
	for b := l.next(s, epoch); b != nil; b = l.next(s, epoch) {
		failure := s.send(b)
		l.end(b, nil, failure)
		l.store.router.learn(failure != nil)
		if len(b.calls) > 1 {
			runtime.Gosched() // the callers just answered may be back at once, and a fuller batch is cheaper
		}
	}
}

// next returns the oldest waiting batch, or nil when s is to stop.
func (l *lane) next(s *sender, epoch int) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch != l.epoch {
		return nil
	}
	if len(l.waiting) == 0 {
		l.busy, l.idle = l.busy-1, append(l.idle, s)
		return nil
	}
	b := l.waiting[0]
	l.waiting = append(l.waiting[:0], l.waiting[1:]...)
	return b
}

// end gives b's callers err, or if that is nil their own results. A failure starts an outage.
func (l *lane) end(b *batch, err, failure error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case b.ended || b.epoch != l.epoch: // old news
	case failure != nil:
		l.epoch, l.busy, l.retryAt = l.epoch+1, 0, time.Now().Add(retryEvery)
		l.setOutage(failure)
		for _, unsent := range l.waiting {
			unsent.end(failure)
		}
		l.waiting = nil
	case b.trial:
		l.setOutage(nil)
	}
	b.end(err)
}

func (b *batch) end(err error) {
	if !b.ended {
		b.ended, b.err = true, err
		b.timer.Stop()
		b.cancel()
	}
}

func (l *lane) setOutage(cause error) {
	if l.outage = cause; !l.retired {
		l.store.router.report(l, cause)
	}
}

func (l *lane) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setOutage(nil)
	l.retired = true
}

// unavailable keeps cause out of the chain, where a cancelled send would pass for the caller's own.
func unavailable(cause error) error {
	return fmt.Errorf("%w: %s", ratelimit.ErrUnavailable, cause.Error())
}
