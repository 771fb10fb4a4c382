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
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/pace"
)

// newBudget returns t.Limiter with a queue. One that the user made keeps its own bounds.
func (t *Transport) newBudget() (engine.Limiter, error) {
	budget := describe(t.Limiter)
	if budget.Queue != nil {
		return budget, nil
	}
	return withQueue(budget, &engine.Queue{
		MaxWait: min(t.maxWait, algo.MaxWindow), MaxWaiters: math.MaxInt, Clock: t.Clock, IsDefault: true,
	})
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

// budgetCharge is one attempt's unit of the budget. It is also the engine.Caller that waits for it.
type budgetCharge struct {
	engine.Charge
	call call
}

func (*budgetCharge) Name() string            { return "" }
func (*budgetCharge) TimeLeft() time.Duration { return Never }

func (b *budgetCharge) WillSleep(expected time.Duration) {
	if expected > 0 {
		b.call.announce(reasonLimiter, expected)
	}
}

// awaitBudget takes one unit from the user's limiter.
func (c *call) awaitBudget() (*budgetCharge, error) {
	charge, maxWait := &budgetCharge{call: *c}, c.budget.Queue.MaxWait
	d, err := c.budget.Reserve(c.ctx, c.budgetKey(), 1, charge, &charge.Charge)
	switch {
	case err != nil:
		return nil, err
	case d.Allowed:
		return charge, nil
	case d.RetryAfter != Never && pace.TimeLeft(c.ctx) <= maxWait:
		err = errorf("the limiter has no room for %s in time: %w", c.host, context.DeadlineExceeded)
		return nil, noTimeError{err}
	}
	return nil, noTimeError{errorf("the limiter has no room for %s within %v", c.host, maxWait)}
}

// releaseAfter gives back the unit of an in-flight limit once resp, if any, has been consumed.
func releaseAfter(ctx context.Context, charge *budgetCharge, resp *http.Response) {
	if charge == nil || !charge.IsHeld() {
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
