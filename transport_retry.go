package ratelimit

import (
	"cmp"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/pace"
)

// This file sends a refused request again.

// prepareRetry readies the next attempt of a refused request, or reports that there is none.
func (c *call) prepareRetry(told *pace.Answer) bool {
	if c.attempt >= cmp.Or(c.MaxAttempts, defaultMaxAttempts) ||
		told.Wait > c.maxWait || told.Wait >= pace.TimeLeft(c.ctx) || !c.isRepeatable() {
		return false
	}
	if c.req.Body != nil && c.req.Body != http.NoBody {
		if c.req.GetBody == nil {
			return false
		}
		body, err := c.req.GetBody()
		if err != nil {
			return false
		}
		c.req = c.req.WithContext(c.ctx) // a shallow copy: the caller's request stays as it is
		c.req.Body = body
	}
	c.attempt++
	return true
}

// isRepeatable reports whether the request may arrive twice. A 429 does not promise that it had
// no effect.
func (c *call) isRepeatable() bool {
	switch c.req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace,
		http.MethodPut, http.MethodDelete:
		return true
	}
	_, hasKey := c.req.Header["Idempotency-Key"]
	_, hasOldKey := c.req.Header["X-Idempotency-Key"]
	return hasKey || hasOldKey || c.CanRepeat != nil && c.CanRepeat(c.req)
}

// awaitRetry frees the refusal's connection, and waits until the request may go again.
func (c *call) awaitRetry(refusal *http.Response, told *pace.Answer) error {
	reason, wait := ReasonBackoff, told.Wait
	if told.RetryAfter > 0 {
		spare := min(c.maxWait-wait, (pace.TimeLeft(c.ctx)-wait)/2)
		reason, wait = ReasonRetry, wait+c.Backoff.upTo(max(min(pace.SpreadAfter(wait), spare), 0))
	}
	refusal.Body = detach(c.ctx, refusal.Body)
	c.announce(reason, wait)
	return c.clock.SleepUntil(c.ctx, told.At.Add(wait))
}
