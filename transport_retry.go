package ratelimit

// This file sends a refused request again.

import (
	"cmp"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/pace"
)

// prepareRetry readies the next attempt of a refused request, or reports that there is none.
func (c *call) prepareRetry(answer *pace.Answer) bool {
	if c.attempt >= cmp.Or(c.MaxAttempts, defaultMaxAttempts) ||
		answer.Wait > c.maxWait || answer.Wait >= pace.TimeLeft(c.ctx) || !c.isRepeatable() {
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
		c.req = c.req.WithContext(c.ctx) // This makes a copy, so the caller's request is not changed.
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
func (c *call) awaitRetry(refusal *http.Response, answer *pace.Answer) error {
	reason, wait := ReasonBackoff, answer.Wait
	if answer.RetryAfter > 0 {
		spare := min(c.maxWait-wait, (pace.TimeLeft(c.ctx)-wait)/2)
		reason, wait = ReasonRetry, wait+c.Backoff.upTo(max(min(pace.SpreadAfter(wait), spare), 0))
	}
	refusal.Body = detach(c.ctx, refusal.Body)
	c.announce(reason, wait)
	return c.clock.SleepUntil(c.ctx, answer.At.Add(wait))
}
