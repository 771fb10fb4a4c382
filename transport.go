package ratelimit

// This file holds the Transport, and the steps of one attempt.

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/pace"
	"github.com/ratelimit/ratelimit/internal/sysclock"
)

// Transport is an [http.RoundTripper] that stays under a server's rate limit. It reads the limit from
// each response, as [ReadQuota] does. Requests to one host with the same credentials share that limit.
// They go at once while quota is left, wait in order when none is, and pause together after a refusal.
// On a slow API, the Transport predicts the server's count from the requests that it has sent.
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

	// MaxAttempts is how many times one request may be sent. 0 means 5, and 1 turns retries off.
	MaxAttempts int
	// MaxWait caps each wait. 0 means 2 minutes. A request that would have to wait longer for the
	// server's limit is sent anyway, and the server decides.
	MaxWait time.Duration
	// Backoff gives the wait after a refusal that names no time. Its Rand is the source of all jitter.
	Backoff Backoff
	// CanRepeat reports whether a request is safe to retry. Requests with an idempotent method or an
	// Idempotency-Key always are. A request with a body also needs [http.Request.GetBody].
	CanRepeat func(*http.Request) bool

	// Group says which of a host's requests share a limit. Only a hash of its result is kept.
	// Nil groups them by their credentials. Those are the keys and tokens in the URL, Authorization, Cookie,
	// and any unknown header. A cookie, header or parameter stops counting once the server's answers show
	// that its values share one quota.
	Group func(*http.Request) string
	// Limiter, if set, is a budget of your own that each attempt waits for. Each host has its own
	// budget, or with Group each group does. A request that cannot get its turn in time gets an error.
	Limiter Limiter
	// Cost returns what a request takes from Limiter, or an estimate of that. Nil means 1. A cost
	// above the limit waits until the whole limit is free. An attempt that is refused costs at most 1.
	// To see the body, it must call GetBody and leave Body unread.
	Cost func(*http.Request) int64
	// ActualCost reads the real cost from a response. That cost replaces the estimate, unless it is negative
	// or there is an error. It is not called for a refusal. It gets a copy of the response, whose body yields
	// the bytes as the caller reads them. So it can read a whole stream without delaying or buffering it.
	// If it panics, the estimate stands, and RoundTrip or the body's next Read or Close panics.
	ActualCost func(*http.Response) (int64, error)

	// OnWait is called before each wait, on the request's goroutine and with its context.
	OnWait func(context.Context, Wait)

	prepared sync.Once
	invalid  error
	clock    Clock
	maxWait  time.Duration
	budget   engine.Limiter
	paces    pace.Table
}

// Wait describes a wait to [Transport.OnWait]. It has no URL or header, as those may be secret.
type Wait struct {
	Host string
	// Reason is one of the Reason constants.
	Reason string
	// Duration is the least that the wait will last. Requests ahead in line can add to it.
	Duration time.Duration
	// Attempt is the number of the attempt that waits. The first is 1.
	Attempt int
}

// The values of [Wait.Reason].
const (
	ReasonRetry   = "retry"   // The request was refused, and the server named a time.
	ReasonBackoff = "backoff" // The request was refused, and the server named none.
	ReasonPause   = "pause"   // Another request was refused.
	ReasonQuota   = "quota"   // The quota is spent, or the requests in flight and in line need the rest.
	ReasonLimiter = "limiter" // Transport.Limiter has no room yet.
)

const (
	defaultMaxAttempts = 5
	defaultMaxWait     = 2 * time.Minute
	// A request with up to usualFields cookies and other possible credentials needs no allocation.
	usualFields = 16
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
	case t.Cost != nil || t.ActualCost != nil:
		t.invalid = errorf("Cost and ActualCost need a Limiter to charge")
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
	c := call{Transport: t, req: req, ctx: req.Context(), host: hostOf(req), cost: 1, attempt: 1}
	fields := c.identify(make([]pace.Field, 0, usualFields))
	if t.Cost != nil {
		c.cost = t.Cost(req)
	}
	if err := checkCost(c.cost); err != nil {
		closeBody(req.Body)
		return nil, err
	}

	var refusal *http.Response
	for {
		var answer pace.Answer
		resp, err := c.send(fields, &answer)
		if refusal != nil && errors.As(err, new(noTimeError)) {
			return refusal, nil
		}
		if err != nil || !answer.Refused || !c.prepareRetry(&answer) {
			return resp, err
		}
		refusal = resp
		if err := c.awaitRetry(refusal, &answer); err != nil {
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
	target  pace.Target
	cost    int64
	attempt int
}

// identify works out whose limit the call counts against, and appends the fields that this rests on.
// They are no part of the call, because a budgetCharge copies that, which would move them to the heap.
func (c *call) identify(fields []pace.Field) []pace.Field {
	host := pace.Hash(0, c.host)
	c.target = pace.Target{Host: host, Method: c.req.Method, Path: c.req.URL.Path}
	if c.Group == nil {
		caller, fields := pace.Caller(c.req, fields)
		c.target.Group = host + caller
		return fields
	}
	c.group = c.Group(c.req)
	c.target.Group = pace.Hash(host, c.group)
	return fields
}

// send makes one attempt, once the server's limit and the user's allow it. It fills in answer, which must be zero.
func (c *call) send(fields []pace.Field, answer *pace.Answer) (resp *http.Response, err error) {
	var turn pace.Flight
	charge, err := c.admit(&turn, fields)
	if err != nil {
		closeBody(c.req.Body)
		return nil, err
	}
	defer func() { // It also runs if Base panics.
		c.paces.Finish(&turn, fields, answer)
		if charge != nil {
			charge.finish(resp, answer.Refused)
		}
	}()
	resp, err = c.base().RoundTrip(c.req)
	if err != nil || resp == nil {
		return nil, err
	}
	answer.At = c.clock.Now()
	answer.Read(resp, answer.At)
	if resp.StatusCode == http.StatusForbidden && !answer.Refused && bodyTellsOfRefusal(c.ctx, resp) {
		answer.Refuse(resp.Header)
	}
	answer.Wait = answer.RetryAfter
	if answer.Refused && answer.Wait == 0 {
		answer.Wait = min(c.Backoff.Delay(c.attempt-1), c.maxWait)
	}
	return resp, nil
}

// admit waits for the server's limit and then for the budget. If a pause starts during the second wait,
// the request gives its units back and starts over. Otherwise it would either go during the pause, or
// go after it together with all the others that had saved their units.
func (c *call) admit(turn *pace.Flight, fields []pace.Field) (*budgetCharge, error) {
	now := c.clock.Now()
	for start := now; ; {
		if err := c.awaitPace(turn, fields, now); err != nil || c.Limiter == nil {
			return nil, err
		}
		charge, err := c.awaitBudget()
		if err != nil {
			c.paces.Abandon(turn)
			return nil, err
		}
		now = c.clock.Now()
		isPaused := c.paces.Postpone(turn, now)
		if !isPaused || now.Sub(start) >= c.maxWait {
			return charge, nil
		}
		c.paces.Abandon(turn)
		charge.settle(0)
	}
}

// awaitPace waits until the server's limit, as far as it is known, has room for the request.
func (c *call) awaitPace(turn *pace.Flight, fields []pace.Field, now time.Time) (err error) {
	*turn, err = c.paces.Await(c.ctx, c.target, fields, now, func(d time.Duration, refusal bool) {
		if refusal {
			c.announce(ReasonPause, d)
		} else {
			c.announce(ReasonQuota, d)
		}
	})
	if err == nil {
		return nil
	}
	if pause, ok := errors.AsType[pace.PauseError](err); ok {
		return noTimeError{errorf("%s %w: %w", c.host, pause, context.DeadlineExceeded)}
	}
	return err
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
