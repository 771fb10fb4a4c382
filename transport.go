package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/header"
	"github.com/ratelimit/ratelimit/internal/pace"
	"github.com/ratelimit/ratelimit/internal/sysclock"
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
	budget   engine.Limiter
	paces    pace.Table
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
	t.clock, t.maxWait = cmp.Or[Clock](t.Clock, sysclock.Clock{}), cmp.Or(t.MaxWait, defaultMaxWait)
	t.paces.Clock, t.paces.MaxWait, t.paces.Jitter = t.clock, t.maxWait, t.Backoff.upTo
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

var paceSeed = maphash.MakeSeed()

// identify returns the ID of the call's pace, which is a seeded hash of its host and credentials.
func (c *call) identify() uint64 {
	id := maphash.String(paceSeed, c.host)
	add := func(part uint64, text string) {
		const oddMultiplier = 0x9e3779b97f4a7c15 // makes the order count; the seed does the rest
		id = (id+part)*oddMultiplier + maphash.String(paceSeed, text)
	}
	if c.Group != nil {
		add(0, c.group)
		return id
	}
	for i, name := range [...]string{"Authorization", "Cookie", "X-Api-Key"} {
		for _, value := range c.req.Header[name] {
			add(uint64(i), value)
		}
	}
	return id
}

// send makes one attempt, once the server's limit and the user's allow it.
func (c *call) send() (resp *http.Response, told pace.Answer, err error) {
	turn, charge, err := c.admit()
	if err != nil {
		closeBody(c.req.Body)
		return nil, told, err
	}
	defer func() { // also if Base panics
		c.paces.Finish(turn, &told)
		releaseAfter(c.ctx, charge, resp)
	}()
	if resp, err = c.base().RoundTrip(c.req); err != nil || resp == nil {
		return nil, told, err
	}
	told.At = c.clock.Now()
	told.Report = header.Read(resp, told.At)
	told.Wait = told.RetryAfter
	if told.Refused && told.Wait == 0 {
		told.Wait = min(c.Backoff.Delay(c.attempt-1), c.maxWait)
	}
	return resp, told, nil
}

// admit waits for both limits. A pause can start while the request waits for the budget, and then
// it starts over, so that it neither goes during the pause nor saves its unit for the rush after.
func (c *call) admit() (pace.Flight, *budgetCharge, error) {
	now := c.clock.Now()
	for start := now; ; {
		turn, err := c.awaitPace(now)
		if err != nil || c.Limiter == nil {
			return turn, nil, err
		}
		charge, err := c.awaitBudget()
		now = c.clock.Now()
		if err == nil && (now.Sub(start) >= c.maxWait || !c.paces.PausedSince(turn, now)) {
			return turn, charge, nil
		}
		c.paces.Abandon(turn)
		if err != nil {
			return pace.Flight{}, nil, err
		}
		_ = charge.Settle(c.ctx, 0) // A refund that fails only leaves the budget stricter.
	}
}

// awaitPace waits until the server's limit, as far as it is known, has room for the request.
func (c *call) awaitPace(now time.Time) (pace.Flight, error) {
	turn, err := c.paces.Await(c.ctx, c.paceID, now, func(d time.Duration, refusal bool) {
		if refusal {
			c.announce(reasonPause, d)
		} else {
			c.announce(reasonQuota, d)
		}
	})
	if err == nil {
		return turn, nil
	}
	if pause, ok := errors.AsType[pace.PauseError](err); ok {
		err = noTimeError{errorf("%s %w: %w", c.host, pause, context.DeadlineExceeded)}
	}
	return turn, err
}

// noTimeError is why a request was not sent: its turn could not come in time.
type noTimeError struct{ error }

func (e noTimeError) Unwrap() error { return e.error }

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
