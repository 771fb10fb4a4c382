package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Transport is an [http.RoundTripper] that stays under a server's rate limit. The requests to one
// host with the same credentials share what the responses say, as [ReadQuota] reads it: they spend
// what is left without delay, wait in order for the reset, and pause together after a refusal.
//
// A refused request is sent again if that is safe, and never earlier than the server asked. When
// the attempts run out, or the wait would pass MaxWait or the context's deadline, the refusal is
// returned at once with a nil error. Errors from Base are not retried.
//
// The zero value is ready to use. Do not change or copy a Transport after its first use.
type Transport struct {
	// Base sends the requests. Nil means [http.DefaultTransport].
	Base http.RoundTripper
	// Clock replaces the system's clock.
	Clock Clock

	// MaxAttempts is how often one request may be sent. 0 means 5, and 1 turns retries off.
	MaxAttempts int
	// MaxWait caps each wait. 0 means 2 minutes. A request that the server's limit would hold for
	// longer is sent, and the server decides.
	MaxWait time.Duration
	// Backoff gives the wait after a refusal that names none. Its Rand is the source of all jitter.
	Backoff Backoff
	// CanRepeat allows more requests to be sent again than those with an idempotent method or an
	// Idempotency-Key. A body is only ever repeated through [http.Request.GetBody].
	CanRepeat func(*http.Request) bool

	// Group says which of a host's requests share a limit. Nil means those with the same
	// Authorization, Cookie and X-API-Key headers. Only a hash of the result is kept.
	Group func(*http.Request) string
	// Limiter, if set, is a budget of your own that each attempt waits for. Each host has one, or
	// with Group each of its groups. A request whose turn cannot come in time gets an error.
	Limiter Limiter

	// OnWait is called before each wait, on the request's goroutine and with its context.
	OnWait func(context.Context, Wait)

	prepared sync.Once
	invalid  error
	clock    Clock
	maxWait  time.Duration
	budget   *queue
	paces    paces
}

// Wait tells [Transport.OnWait] of a wait. It holds no URL or header, as those may be secret.
type Wait struct {
	Host string
	// Reason is one of:
	//   - "retry": the request was refused, and the server named a time
	//   - "backoff": the request was refused, and the server named none
	//   - "pause": another request was refused
	//   - "quota": what is left is spent, or promised to the requests in flight and in line
	//   - "limiter": Transport.Limiter has no room yet
	Reason string
	// Duration is the time that the wait is known to last. A place in line can add to it.
	Duration time.Duration
	// Attempt is the one that waits, from 1.
	Attempt int
}

const (
	reasonRetry   = "retry"
	reasonBackoff = "backoff"
	reasonPause   = "pause"
	reasonQuota   = "quota"
	reasonLimiter = "limiter"

	defaultMaxAttempts = 5
	defaultMaxWait     = 2 * time.Minute
)

func (t *Transport) prepare() {
	t.clock, t.maxWait = cmp.Or[Clock](t.Clock, systemClock{}), cmp.Or(t.MaxWait, defaultMaxWait)
	switch {
	case t.MaxAttempts < 0:
		t.invalid = errorf("MaxAttempts %d is negative", t.MaxAttempts)
	case t.MaxWait < 0:
		t.invalid = errorf("MaxWait %v is negative", t.MaxWait)
	case t.Limiter != nil:
		t.budget, t.invalid = t.newBudget()
	}
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// CloseIdleConnections closes those of Base, if it can.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.prepared.Do(t.prepare)
	if t.invalid != nil || req.URL == nil {
		closeBody(req.Body)
		return nil, cmp.Or(t.invalid, errorf("the request has no URL"))
	}
	c := call{Transport: t, req: req, ctx: req.Context(), host: hostOf(req), attempt: 1}
	if t.Group != nil {
		c.group = t.Group(req)
	}
	c.paceID = c.identify()

	var refusal *http.Response
	for {
		resp, told, err := c.send()
		if refusal != nil && errors.As(err, new(noTimeError)) {
			return refusal, nil
		}
		if err != nil || !told.Refused || !c.prepareRetry(told) {
			return resp, err
		}
		refusal = resp
		if err := c.awaitRetry(refusal, told); err != nil {
			closeBody(c.req.Body)
			return nil, err
		}
	}
}

// call is one RoundTrip, over all its attempts.
type call struct {
	*Transport
	req     *http.Request // of this attempt
	ctx     context.Context
	host    string
	group   string // from Transport.Group
	paceID  uint64
	attempt int
}

// answer is what a response says, and what the caller makes of it.
type answer struct {
	Quota
	at time.Time
	// wait is RetryAfter, or the backoff after a refusal that names no time.
	wait time.Duration
}

// send makes one attempt, once the server's limit and the user's allow it.
func (c *call) send() (resp *http.Response, told answer, err error) {
	turn, charge, err := c.admit()
	if err != nil {
		closeBody(c.req.Body)
		return nil, told, err
	}
	defer func() { // also if Base panics
		c.paces.finish(turn, &told, c.maxWait)
		releaseAfter(c.ctx, charge, resp)
	}()
	if resp, err = c.base().RoundTrip(c.req); err != nil || resp == nil {
		return nil, told, err
	}
	told.at = c.clock.Now()
	told.Quota = ReadQuota(resp, told.at)
	if told.wait = told.RetryAfter; told.Refused && told.wait == 0 {
		told.wait = min(c.Backoff.Delay(c.attempt-1), c.maxWait)
	}
	return resp, told, nil
}

// admit waits for both limits. A pause can start while the request waits for the budget, and then
// it starts over, so that it neither goes during the pause nor saves its unit for the rush after.
func (c *call) admit() (flight, *Reservation, error) {
	now := c.clock.Now()
	for start := now; ; {
		turn, err := c.awaitPace(now)
		if err != nil || c.budget == nil {
			return turn, nil, err
		}
		charge, err := c.awaitBudget()
		now = c.clock.Now()
		if err == nil && (now.Sub(start) >= c.maxWait || !c.paces.pausedSince(turn, now)) {
			return turn, charge, nil
		}
		if c.paces.abandon(turn); err != nil {
			return flight{}, nil, err
		}
		_ = charge.Settle(c.ctx, 0) // a refund that fails only leaves the budget stricter
	}
}

// noTimeError is why a request was not sent: its turn could not come in time.
type noTimeError struct{ error }

func (e noTimeError) Unwrap() error { return e.error }

// timeLeft returns the time until the context's deadline, which is on the system's clock.
func (c *call) timeLeft() time.Duration {
	if deadline, ok := c.ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return Never
}

func (c *call) announce(reason string, d time.Duration) {
	if c.OnWait != nil {
		c.OnWait(c.ctx, Wait{Host: c.host, Reason: reason, Duration: max(d, 0), Attempt: c.attempt})
	}
}

// hostOf returns the host that the server sees, in one spelling.
func hostOf(req *http.Request) string {
	defaultPort := ":80"
	if req.URL.Scheme == "https" {
		defaultPort = ":443"
	}
	return strings.TrimSuffix(strings.ToLower(cmp.Or(req.Host, req.URL.Host)), defaultPort)
}
