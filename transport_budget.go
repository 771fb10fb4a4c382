package ratelimit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// newBudget returns the queue for t.Limiter. One that the user made keeps its own bounds.
func (t *Transport) newBudget() (*queue, error) {
	if q, ok := t.Limiter.(*queue); ok {
		return q, nil
	}
	var opts []Option
	if t.Clock != nil {
		opts = append(opts, WithClock(t.Clock))
	}
	l, err := NewQueue(t.Limiter, min(t.maxWait, algo.MaxWindow), math.MaxInt, opts...)
	q, _ := l.(*queue)
	return q, err
}

// budgetKey is the same in every process. The default credentials are no part of it: a token that
// rotates, or a signature, would get a new budget each time.
func (c *call) budgetKey() string {
	if c.Group == nil {
		return c.host
	}
	digest := sha256.Sum256([]byte(c.group))
	return c.host + " " + hex.EncodeToString(digest[:16])
}

// awaitBudget takes one unit from the user's limiter.
func (c *call) awaitBudget() (*Reservation, error) {
	key := c.budgetKey()
	d, err := c.budget.wait(c.ctx, key, 1, func(d time.Duration) { c.announce(reasonLimiter, d) })
	switch {
	case err != nil:
		return nil, err
	case d.Allowed:
		return &Reservation{Decision: d, limiter: c.budget, key: key, estimate: 1}, nil
	case d.RetryAfter != Never && c.timeLeft() <= c.budget.maxWait:
		err = errorf("the limiter has no room for %s in time: %w", c.host, context.DeadlineExceeded)
		return nil, noTimeError{err}
	}
	return nil, noTimeError{errorf("the limiter has no room for %s within %v", c.host, c.budget.maxWait)}
}

// releaseAfter gives back the unit of an in-flight limit once resp, if any, has been consumed.
func releaseAfter(ctx context.Context, charge *Reservation, resp *http.Response) {
	if charge == nil || charge.Receipt != algo.Held {
		return
	}
	release := func() { _ = charge.Settle(ctx, 0) } // only the first call counts
	if resp == nil || resp.Body == nil || resp.Body == http.NoBody {
		release()
		return
	}
	body := &heldBody{resp.Body, release, context.AfterFunc(ctx, release)}
	if upgraded, ok := resp.Body.(io.Writer); ok { // after a 101, the body is the connection
		resp.Body = struct {
			*heldBody
			io.Writer
		}{body, upgraded}
	} else {
		resp.Body = body
	}
}

// heldBody calls release when it is closed or has been read to its end.
type heldBody struct {
	io.ReadCloser
	release     func()
	stopWatcher func() bool
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *heldBody) Close() error {
	defer b.release()
	b.stopWatcher()
	return b.ReadCloser.Close()
}
